"""Which factors the codes hold, and in which latents. `verdicts.py` puts these numbers into words."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

from dbench.metrics.columns import (
    Floats,
    Indices,
    cut_by_count,
    entropy,
    is_grid,
    relabel,
    unit_scale,
)
from dbench.metrics.contract import NotApplicable, Score, as_kept, register_metric
from dbench.metrics.fitting import MAX_CLASSES
from dbench.metrics.representation import MaxRows, Representation
from dbench.metrics.verdicts import FactorValues

_LEAVES = 16
_STEPS_PER_LEAF = 64
_DIGITS = 5
_GOOD_ENOUGH = 0.995
_MOST_BOOSTED = 8  # columns of a target, each of which takes its own model
_CONTINUOUS_STRATA = 20
_BINS_PER_STRATUM = 3
_LEAST_KEPT = 0.05


@register_metric("recovery")
def recovery(
    representation: Representation, rng: np.random.Generator, *, max_rows: MaxRows = 15_000
) -> Score:
    """How well each factor can be read from one latent, however that is bent, scaled or cut.

    M[k, j] is the test R^2, floored at 0, of a tree with max(16, categories) leaves on the rank of code j. Its
    target is factor k's rank, or (cos, sin) if that is cyclic, or one-hot if a category. The score is the mean of
    M over the best one-to-one matching. It extends lms_tree (Lachapelle et al., 2023) to circles and categories.
    """
    sample = representation.sample(max_rows)
    fit, test, live = sample.fit_rows, sample.test_rows, np.flatnonzero(sample.live)
    targets = [_target(sample, name) for name in sample.factor_names]
    ranks = np.zeros((len(sample), len(live)), dtype=np.intp)
    for place, column in enumerate(live):
        ranks[:, place] = rankdata(_rounded(sample.codes[:, column]), "min")
    # Ties go by the order of the codes, so they get one of their own.
    order = np.lexsort(ranks[:_STEPS_PER_LEAF])
    ranks, live = ranks[:, order], live[order]
    matrix = np.zeros((sample.n_factors, sample.n_codes))
    sparse = [sample.factor_names.index(name) for name in sample.sparse_categories]
    for column, code in zip(live, ranks.T, strict=True):
        matrix[:, column] = _alone(code, targets, fit, test)
        for (
            index
        ) in sparse:  # Ranks hide the gaps between classes, and most rows of a small class are near one.
            nearest = code[_nearest(sample.codes[:, column], fit)]
            matrix[index, column] = _alone(nearest, [targets[index]], fit, test)[0]
    rows, places = linear_sum_assignment(matrix[:, live], maximize=True)
    partners = dict(zip(rows.tolist(), live[places].tolist(), strict=True))
    per_factor = np.zeros(sample.n_factors)
    per_factor[rows] = matrix[rows, live[places]]
    codes, factors = sample.standard_codes[:, order], []
    for index, name in enumerate(sample.factor_names):
        latent = partners.get(index)
        together = matrix[index].max()
        for prediction in _together(codes, ranks, targets[index], fit, test) if len(live) else ():
            if (together := max(together, _explained(targets[index][test], prediction))) >= _GOOD_ENOUGH:
                break
        held = {} if latent is None else _other_information(sample, index, latent, rng)
        factors.append(
            FactorValues(
                name=name,
                latent=latent,
                alone=as_kept(per_factor[index]),
                together=as_kept(together),
                others={
                    sample.factor_names[other]: {
                        "alone": as_kept(matrix[other, latent]),
                        "information": as_kept(information),
                    }
                    for other, information in held.items()
                    if information >= _LEAST_KEPT
                },
            )
        )
    details = {"matrix": matrix, "per_factor": per_factor}
    return Score(per_factor.mean(), details, len(sample), factors=factors)


def _rounded(code: Floats) -> Floats:
    """Or a tree would tell cos(a) from cos(-a) by their last digits. No outlier, offset or unit sets the step."""
    centred = code - np.quantile(code, 0.5, method="lower")
    if not centred.any():
        return centred
    return np.round(centred / np.quantile(np.abs(centred[centred != 0]), 0.75, method="higher"), _DIGITS)


def _nearest(code: Floats, rows: Indices) -> Indices:
    """For each value, which of `rows` has the nearest."""
    rows = rows[code[rows].argsort()]
    return rows[np.searchsorted((code[rows[1:]] + code[rows[:-1]]) / 2, code)]


def _target(sample: Representation, name: str) -> Floats:
    factor = sample.factors[:, sample.factor_names.index(name)]
    if name in sample.categorical_factors:
        if len(classes := np.unique(factor)) > MAX_CLASSES:
            raise NotApplicable(f"predicts up to {MAX_CLASSES} categories, and {name!r} has {len(classes):,}")
        return (factor[:, None] == classes).astype(np.float64)
    # By rank, a circle needs no period or unit.
    rank = rankdata(factor) / len(factor)
    if name in sample.cyclic_factors:
        return np.column_stack([np.cos(2 * np.pi * rank), np.sin(2 * np.pi * rank)])
    return rank[:, None]


def _explained(truth: Floats, prediction: Floats) -> float:
    """R^2 of all the columns as one, so that turning a circle cannot change it. At least 0."""
    if not np.ptp(truth, axis=0).any():
        return 0.0
    errors = np.square(truth - prediction.reshape(truth.shape)).sum()
    return max(0.0, float(1 - errors / np.square(truth - truth.mean(axis=0)).sum()))


def _pooled(steps: Indices, target: Floats) -> tuple[Indices, Floats, Indices]:
    """The steps that occur, the target's mean at each, and their counts."""
    counts = np.bincount(steps)
    seen = np.flatnonzero(counts)
    sums = np.column_stack([np.bincount(steps, column)[seen] for column in target.T])
    return seen, sums / counts[seen, None], counts[seen]


def _alone(code: Indices, targets: list[Floats], fit: Indices, test: Indices) -> list[float]:
    """Rows of nearly equal rank are pooled, which makes a tree ten times as fast."""
    leaves = [max(_LEAVES, target.shape[1]) for target in targets]
    steps = {count: cut_by_count(code, _STEPS_PER_LEAF * count) for count in set(leaves)}
    values = []
    for target, count in zip(targets, leaves, strict=True):
        seen, means, weights = _pooled(steps[count][fit], target[fit])
        tree = DecisionTreeRegressor(max_leaf_nodes=count, random_state=0).fit(seen[:, None], means, weights)
        values.append(_explained(target[test], tree.predict(steps[count][test, None])))
    return values


def _together(codes: Floats, ranks: Indices, target: Floats, fit: Indices, test: Indices) -> Iterator[Floats]:
    """Predictions for the test rows, the cheapest first. No one predictor suits every kind of code."""
    yield Ridge(alpha=1e-3).fit(codes[fit], target[fit]).predict(codes[test])
    for code in ranks.T:  # a factor that is packed within the steps of another
        seen, means, _ = _pooled(code[fit], target[fit])
        yield np.column_stack([np.interp(code[test], seen, column) for column in means.T])
    if target.shape[1] > _MOST_BOOSTED:
        tree = DecisionTreeRegressor(min_samples_leaf=3, random_state=0)
        yield tree.fit(ranks[fit], target[fit]).predict(ranks[test])
    else:
        boosted = HistGradientBoostingRegressor(
            learning_rate=0.3, max_iter=40, max_bins=63, early_stopping=False, random_state=0
        )
        yield np.column_stack([boosted.fit(ranks[fit], one).predict(ranks[test]) for one in target[fit].T])


def _other_information(
    sample: Representation, own: int, latent: int, rng: np.random.Generator
) -> dict[int, float]:
    """I(z; y_l | y_own) / H(y_l) for each other factor l, with chance at 0.

    Given its own factor, an exact code says nothing of a correlated one. The code is blurred to a third of its
    factor's step: ranks would magnify a wobble that is too small to matter.
    """
    factor, code = sample.factors[:, own], sample.codes[:, latent]
    strata = relabel(cut_by_count(factor, MAX_CLASSES if is_grid(factor) else _CONTINUOUS_STRATA))
    count = strata.max() + 1
    bins = _BINS_PER_STRATUM * count
    position = bins * unit_scale(np.clip(code, *np.quantile(code, [0.01, 0.99])))
    # The two ends are one bin, as a circle may be cut within a value.
    cells = relabel(strata * bins + (position + rng.random(len(code))).astype(np.intp) % bins)
    classes = int(np.clip(len(code) / count // 8, 2, 10))
    grouped, shuffled = np.argsort(strata, kind="stable"), np.lexsort([rng.random(len(code)), strata])
    found = {}
    for other in np.delete(np.arange(sample.n_factors), own).tolist():
        labels = cut_by_count(sample.factors[:, other], classes)
        # H(y_l | cell), as the rows are and with y_l shuffled within each stratum.
        left, by_chance = (
            entropy(cells[grouped] * classes + labels[rows]) - entropy(cells) for rows in (grouped, shuffled)
        )
        room = entropy(labels) - (entropy(strata * classes + labels) - entropy(strata) - by_chance)
        found[other] = (by_chance - left) / room if room > _LEAST_KEPT else 0.0
    return found
