"""Scores that hold one factor fixed and ask whether the codes reveal which.

Two of them come in two conventions. Ubisoft's draws strata uniformly and rescales accuracy so that chance is
0; disentanglement_lib's draws strata as often as they occur and reports raw accuracy.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from dbench.metrics.columns import Floats, Indices, above_chance
from dbench.metrics.contract import NotApplicable, Score, register_metric
from dbench.metrics.fitting import fit_logistic
from dbench.metrics.representation import Bins, FactorMode, Representation
from dbench.settings import ADDED_LATER, AtLeastTwo, Fraction, PositiveInt


class Strata:
    """The groups of two or more rows with equal labels, among `rows`."""

    def __init__(self, labels: Indices, rows: Indices | slice = slice(None)) -> None:
        sizes = np.bincount(labels[rows])
        self._rows = np.arange(len(labels))[rows][np.argsort(labels[rows], kind="stable")]
        self._starts = (np.cumsum(sizes) - sizes)[sizes >= 2]
        self.sizes = sizes[sizes >= 2]

    def __len__(self) -> int:
        return len(self.sizes)

    def rows(self, stratum: int) -> Indices:
        return self._rows[self._starts[stratum] :][: self.sizes[stratum]]

    def choose(self, rng: np.random.Generator, shape: tuple[int, ...], by_size: bool) -> Indices:
        """Strata, all equally likely, or as likely as their share of the rows."""
        if by_size:
            return np.searchsorted(np.cumsum(self.sizes), rng.integers(self.sizes.sum(), size=shape), "right")
        return rng.integers(len(self), size=shape)

    def pairs(self, rng: np.random.Generator, chosen: Indices) -> tuple[Indices, Indices]:
        """Two different rows of each chosen stratum."""
        starts, sizes = self._starts[chosen], self.sizes[chosen]
        first = (rng.random(chosen.shape) * sizes).astype(np.intp)
        second = (rng.random(chosen.shape) * (sizes - 1)).astype(np.intp)
        return self._rows[starts + first], self._rows[starts + second + (second >= first)]

    def independent_batches(self, rng: np.random.Generator, chosen: Indices, size: int) -> Indices:
        """A batch from each chosen stratum, drawn with replacement."""
        offsets = rng.integers(self.sizes[chosen, None], size=(len(chosen), size))
        return self._rows[self._starts[chosen, None] + offsets]

    def shuffled_batches(self, rng: np.random.Generator, chosen: Indices, size: int) -> Indices:
        """A batch from each chosen stratum: successive slices of repeated shuffles of its rows."""
        batches = np.empty((len(chosen), size), dtype=np.intp)
        for stratum, count in zip(*np.unique(chosen, return_counts=True), strict=True):
            rows = self.rows(stratum)
            shuffles = rng.permuted(np.tile(rows, (math.ceil(count * size / len(rows)), 1)), axis=1)
            batches[chosen == stratum] = shuffles.ravel()[: count * size].reshape(count, size)
        return batches


def strata_of_factors(
    representation: Representation, mode: FactorMode, bins: int, rows: Indices | slice = slice(None)
) -> list[Strata]:
    strata = [Strata(labels, rows) for labels in representation.factor_labels(mode, bins)]
    for name, groups in zip(representation.factor_names, strata, strict=True):
        if not len(groups):
            raise NotApplicable(f"needs rows that share a value of each factor, and none do for {name!r}")
    return strata


# As published, the test examples are drawn from the same rows as the training examples. With this, or where the
# rows are too few for that, they are not.
HeldOut = Annotated[bool, ADDED_LATER]

_SPLITS = 10
# Up to these loads, noise scores under about 0.1 on the rows that it was fitted to.
_MOST_VOTE_LOAD, _MOST_DIFFERENCE_LOAD = 1.0, 0.01
_CHUNK_VALUES = 250_000


@register_metric("z_diff", version=2, range=(-1, 1), needs=("factors", "two_factors"))
def z_diff(
    representation: Representation,
    rng: np.random.Generator,
    *,
    factor_mode: FactorMode = "binned",
    bins: Bins = 10,
    batch_size: PositiveInt = 200,
    train_size: PositiveInt = 10_000,
    test_size: PositiveInt = 5_000,
    held_out: HeldOut = False,
) -> Score:
    """How well differences between codes show which factor two images share; chance is 0.

    The beta-VAE metric, as in Ubisoft's metrics.
    Logistic regression names the fixed factor from the mean |z - z'| of pairs that share its value.
    """
    plan = _Plan(factor_mode, bins, batch_size, train_size, test_size, held_out, ubisoft=True)
    return _measure(representation, rng, plan, _by_differences)


@register_metric("beta_vae_score", needs=("factors", "two_factors"))
def beta_vae_score(
    representation: Representation,
    rng: np.random.Generator,
    *,
    bins: Bins = 20,
    batch_size: PositiveInt = 64,
    train_size: PositiveInt = 10_000,
    test_size: PositiveInt = 5_000,
    held_out: HeldOut = False,
) -> Score:
    """The beta-VAE metric (Higgins et al., 2017) as in disentanglement_lib: raw accuracy.

    As z_diff, with factor values drawn as often as they occur. Only continuous factors are binned.
    """
    plan = _Plan("discrete", bins, batch_size, train_size, test_size, held_out, ubisoft=False)
    return _measure(representation, rng, plan, _by_differences)


@register_metric("z_min_var", version=2, range=(-1, 1), needs=("factors", "two_factors"))
def z_min_var(
    representation: Representation,
    rng: np.random.Generator,
    *,
    factor_mode: FactorMode = "binned",
    bins: Bins = 10,
    batch_size: AtLeastTwo = 200,
    train_size: PositiveInt = 800,
    test_size: PositiveInt = 800,
    held_out: HeldOut = False,
) -> Score:
    """How well the code that varies least shows which factor is held fixed; chance is 0.

    The FactorVAE metric, as in Ubisoft's metrics.
    A batch with one factor fixed votes for the code that varies least. Each code then predicts the factor
    that gave it most votes.
    """
    plan = _Plan(factor_mode, bins, batch_size, train_size, test_size, held_out, ubisoft=True)
    return _measure(representation, rng, plan, _by_votes)


@register_metric("factor_vae_score", needs=("factors", "two_factors"))
def factor_vae_score(
    representation: Representation,
    rng: np.random.Generator,
    *,
    bins: Bins = 20,
    batch_size: AtLeastTwo = 64,
    train_size: PositiveInt = 10_000,
    test_size: PositiveInt = 5_000,
    held_out: HeldOut = False,
) -> Score:
    """The FactorVAE metric (Kim and Mnih, 2018) as in disentanglement_lib: raw accuracy.

    As z_min_var, with independent draws from the data. Only continuous factors are binned.
    """
    plan = _Plan("discrete", bins, batch_size, train_size, test_size, held_out, ubisoft=False)
    return _measure(representation, rng, plan, _by_votes)


@register_metric("irs", version=2, range=(-1, 1))
def irs(
    representation: Representation, rng: np.random.Generator, *, bins: Bins = 20, quantile: Fraction = 0.99
) -> Score:
    """Interventional robustness score (Suter et al., 2019), as in disentanglement_lib.

    e[k, j] is the mean over strata of a quantile of |z_j - stratum mean|, and w[j] = max |z_j - mean z_j|.
    The score is the w-weighted mean over live codes of max_k 1 - e[k, j] / w[j].
    """
    live = representation.live
    if not live.any():
        return Score(0.0)
    codes = representation.codes[:, live]
    widths = _deviations(codes).max(axis=0)
    matrix = np.zeros((representation.n_factors, representation.n_codes))
    for factor, groups in enumerate(strata_of_factors(representation, "binned", bins)):
        # A stratum of one row is left out: it would pass for perfect robustness.
        spreads = [
            np.quantile(_deviations(codes[groups.rows(one)]), quantile, axis=0) for one in range(len(groups))
        ]
        matrix[factor, live] = 1 - np.mean(spreads, axis=0) / widths
    per_code = matrix.max(axis=0)
    return Score(np.average(per_code[live], weights=widths), {"matrix": matrix, "per_code": per_code})


def _deviations(codes: Floats) -> Floats:
    return np.abs(codes - codes.mean(axis=0))


def _chunks(rows: Indices, values_per_row: int) -> Iterator[Indices]:
    """Pieces small enough for the cache, whatever the number of codes."""
    step = math.ceil(_CHUNK_VALUES / values_per_row)
    return (rows[start : start + step] for start in range(0, len(rows), step))


class _Draws(NamedTuple):
    fixed: Indices  # the factor that each example holds fixed, with the training examples first
    train_size: int
    groups: list[tuple[Strata, Indices]]  # strata, and the examples to draw from them


class _Plan(NamedTuple):
    mode: FactorMode
    bins: int
    batch_size: int
    train_size: int
    test_size: int
    held_out: bool
    ubisoft: bool


def _measure(
    representation: Representation, rng: np.random.Generator, plan: _Plan, method: Callable[..., Score]
) -> Score:
    representation, notices = representation.distinct(), []
    if not plan.held_out and _would_overfit(representation, plan, by_votes=method is _by_votes):
        plan = plan._replace(held_out=True)
        notices.append(
            "is tested on held-out rows, as these are too few to test it on those that it learnt from."
        )
    rounds = _rounds(representation, rng, plan)
    score = _mean([method(representation, rng, draws, plan.batch_size, plan.ubisoft) for draws in rounds])
    return replace(score, rows=len(representation), notices=notices)


def _would_overfit(representation: Representation, plan: _Plan, by_votes: bool) -> bool:
    """Whether batches are so large for their strata that they show what sets those few rows apart by chance.

    A vote reads one stratum, in the code that stands out most. Differences average over strata, in all codes.
    """
    codes, loads = max(1, representation.live.sum()), []
    for strata in strata_of_factors(representation, plan.mode, plan.bins):
        odds = np.full(len(strata), 1 / len(strata)) if plan.ubisoft else strata.sizes / strata.sizes.sum()
        by_differences = codes * np.square(odds / strata.sizes).sum() / _MOST_DIFFERENCE_LOAD
        loads.append(
            np.log(codes) * (odds / strata.sizes).sum() / _MOST_VOTE_LOAD if by_votes else by_differences
        )
    return bool(plan.batch_size * np.mean(loads) > 1)


def _rounds(representation: Representation, rng: np.random.Generator, plan: _Plan) -> Iterator[_Draws]:
    """One round on all rows, or one for each of several splits: few rows make a single split very noisy."""
    rows, train_size, test_size, held_out = (
        np.arange(len(representation)),
        plan.train_size,
        plan.test_size,
        plan.held_out,
    )
    if held_out:
        train_size, test_size = math.ceil(train_size / _SPLITS), math.ceil(test_size / _SPLITS)
    for _ in range(_SPLITS if held_out else 1):
        fixed = rng.integers(representation.n_factors, size=train_size + test_size)
        examples = np.arange(len(fixed))
        sources = [(rows, examples)]
        if held_out:
            halves = np.array_split(rng.permutation(rows), 2)
            sources = list(zip(halves, np.split(examples, [train_size]), strict=True))
        groups = [
            (strata, members[fixed[members] == factor])
            for source, members in sources
            for factor, strata in enumerate(strata_of_factors(representation, plan.mode, plan.bins, source))
        ]
        yield _Draws(fixed, train_size, groups)


def _mean(scores: list[Score]) -> Score:
    if len(scores) == 1:
        return scores[0]
    details = {key: np.mean([score.details[key] for score in scores], axis=0) for key in scores[0].details}
    return Score(float(np.mean(np.array([score.value for score in scores]))), details)


def _by_differences(
    representation: Representation,
    rng: np.random.Generator,
    draws: _Draws,
    batch_size: int,
    ubisoft: bool,
) -> Score:
    codes = np.ascontiguousarray(representation.standard_codes)
    if not codes.size:
        return Score(0.0)
    fixed, train_size = draws.fixed, draws.train_size
    features = np.empty((len(fixed), codes.shape[1]))
    for groups, members in draws.groups:
        # Draws are cut up apart from the codes, so that adding a code does not change which rows are drawn.
        for examples in _chunks(members, batch_size):
            chosen = groups.choose(rng, (batch_size, len(examples)), by_size=not ubisoft)
            first, second = groups.pairs(rng, chosen)
            for part in _chunks(np.arange(len(examples)), batch_size * codes.shape[1]):
                differences = codes.take(first[:, part], axis=0) - codes.take(second[:, part], axis=0)
                features[examples[part]] = np.abs(differences).mean(axis=0)
    classifier = fit_logistic(features[:train_size], fixed[:train_size], max_iter=10_000 if ubisoft else 100)
    return _accuracy(
        fixed[train_size:], classifier.predict(features[train_size:]), representation.n_factors, ubisoft
    )


def _by_votes(
    representation: Representation,
    rng: np.random.Generator,
    draws: _Draws,
    batch_size: int,
    ubisoft: bool,
) -> Score:
    codes = np.ascontiguousarray(representation.standard_codes)
    if not codes.size:
        return Score(0.0)
    fixed, train_size = draws.fixed, draws.train_size
    stillest = np.empty_like(fixed)
    for groups, members in draws.groups:
        chosen = groups.choose(rng, members.shape, by_size=not ubisoft)
        draw = groups.shuffled_batches if ubisoft else groups.independent_batches
        batches = draw(rng, chosen, batch_size)
        for part in _chunks(np.arange(len(members)), batch_size * codes.shape[1]):
            stillest[members[part]] = codes.take(batches[part].T, axis=0).var(axis=0).argmin(axis=1)
    stillest = np.flatnonzero(representation.live)[stillest]
    votes = np.zeros((representation.n_factors, representation.n_codes), dtype=np.intp)
    np.add.at(votes, (fixed[:train_size], stillest[:train_size]), 1)
    score = _accuracy(
        fixed[train_size:], votes.argmax(axis=0)[stillest[train_size:]], representation.n_factors, ubisoft
    )
    return Score(score.value, {"matrix": votes, **score.details})


def _accuracy(fixed: Indices, predicted: Indices, factors: int, rescale: bool) -> Score:
    right = predicted == fixed
    recall = np.bincount(fixed, right, factors) / np.maximum(np.bincount(fixed, minlength=factors), 1)
    if rescale:
        return Score(above_chance(right.mean(), factors), {"per_factor": above_chance(recall, factors)})
    return Score(right.mean(), {"per_factor": recall})
