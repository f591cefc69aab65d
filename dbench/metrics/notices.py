"""Says what was done about unfit codes and factors, and what no remedy can settle."""

import itertools
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from dbench.errors import ScoreWarning
from dbench.metrics.columns import correlations, information, relabel, standardise
from dbench.metrics.reduction import reduction_notices
from dbench.metrics.representation import Representation

FEW_ROWS = 300

_BINS = 10
_ROWS_PER_CELL = 5
_MOST_SLOTS = 16
_SLOT_ROWS = 2_000
_PAIRED_ROWS = 5_000
_MOST_NAMED = 8

_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())  # or a script that sets up no logging would print each notice twice


def warn(notices: Iterable[str]) -> None:
    """Logs each, which is what commands show, and warns. The warnings point at the line that called dbench."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "dbench":
        level, frame = level + 1, frame.f_back
    for notice in notices:
        _log.warning("%s", notice)
        warnings.warn(notice, ScoreWarning, stacklevel=level)


def alphabetical(names: Iterable[str]) -> list[str]:
    """For factors that hold words, yet were declared to have an order."""
    return [
        f"The names of the factor {name!r} are taken in alphabetical order. Give numbers to choose another."
        for name in names
    ]


def about_input(given: Representation) -> Iterator[str]:
    """What holds whichever metrics run."""
    yield from reduction_notices(given.reduction or {})
    rows, live = len(given), int(given.live.sum())
    for name in given.constant_factors:
        yield f"The factor {name!r} has only one value, so it is left out."
    if rows < FEW_ROWS:
        yield f"Scores from only {rows} samples are noisy and biased. Use a thousand or more."
    elif rows < _ROWS_PER_CELL * live:
        yield (
            f"{rows:,} rows are too few for {live:,} codes: some codes will match the factors by chance. "
            "Score more rows, or the codes' leading principal components."
        )
    yield from _row_numbers(given)
    yield from _sparse_factors(given)
    yield from _remedies(given)
    yield from _dependent_factors(given)
    yield from _swapped_slots(given)


def about_score(name: str, scores: Mapping[str, float]) -> Iterator[str]:
    """What holds for the built-in metric `name`, which has given its `scores`."""
    informativeness = scores.get(f"{name}/informativeness_heldout", 1)
    if informativeness < 0.05 and scores.get(f"{name}/disentanglement", 0) > 0.2:
        yield (
            f"{name}/disentanglement means nothing here, as the codes do not predict the factors "
            f"(held-out R² {informativeness:.2f}). Check that the rows of codes and factors correspond."
        )


def _remedies(given: Representation) -> Iterator[str]:
    moved = "which count as the nearest ordinary value."
    if codes := given.extreme_codes:
        yield f"Codes {_listed(codes)} have extreme values such as {next(iter(codes.values())):.4g}, {moved}"
    for name, value in given.extreme_factors.items():
        yield f"The factor {name!r} has extreme values such as {value:.4g}, {moved}"
    crowded = "into few bins of equal width, so bins of equal counts are used."
    if given.crowded_codes:
        yield f"Codes {_listed(given.crowded_codes)} crowd {crowded}"
    for name in given.crowded_factors:
        yield f"The factor {name!r} crowds {crowded}"
    for name in given.sparse_categories:
        yield (
            f"The factor {name!r} has {given.category_counts[name]:,} categories in only {len(given):,} rows, so "
            "they are put in order by the fit rows alone."
        )
    if repeated := 1 - len(given.distinct()) / len(given):
        yield f"{repeated:.0%} of the rows repeat another, so metrics that fit a predictor take each sample once."


def _row_numbers(given: Representation) -> Iterator[str]:
    for column in np.flatnonzero(np.ptp(given.codes, axis=0) == len(given) - 1).tolist():
        if (np.diff(np.sort(given.codes[:, column])) == 1).all():
            yield f"Code {column} (counting from 0) numbers the rows. If it is an index or an id, leave it out."


def _sparse_factors(given: Representation) -> Iterator[str]:
    for name, factor in zip(given.factor_names, given.factors.T, strict=True):
        if name not in (given.continuous_factors or ()) and 2 * (count := len(np.unique(factor))) > len(
            given
        ):
            yield (
                f"The factor {name!r} counts as discrete, yet has {count:,} values in {len(given):,} rows. "
                "If it labels the rows, leave it out. If it is a quantity, declare it continuous."
            )


def _dependent_factors(given: Representation) -> Iterator[str]:
    if given.n_factors < 2 or len(given) < _ROWS_PER_CELL * _BINS:
        return
    sample = given.sample(_PAIRED_ROWS)
    linear = correlations(sample.factors, sample.factors)
    labels = list(map(relabel, sample.factor_labels("binned", _BINS, "equal_count")))
    pairs = []
    for first, second in itertools.combinations(range(given.n_factors), 2):
        strength = abs(linear[first, second])
        # Factors come in blocks where objects constrain each other by design, so there more is tolerated.
        if strength > (0.8 if given.factor_blocks else 0.6):
            pairs.append((strength, first, second, f"are correlated (r = {linear[first, second]:.2f})"))
        # Normal variables with a correlation of 0.7 share 0.34 nats.
        elif not given.factor_blocks and (shared := information(labels[first], labels[second])) > 0.34:
            pairs.append((0, first, second, f"are correlated, though not linearly ({shared:.2f} nats)"))
    if pairs:
        _, first, second, finding = max(pairs)
        more = f", as are {len(pairs) - 1} more pairs" if len(pairs) > 1 else ""
        yield (
            f"The factors {given.factor_names[first]!r} and {given.factor_names[second]!r} {finding}{more}. "
            "A code that mixes them can score high, and exact codes low. Score rows in which they vary "
            "independently, or compare with exact codes (`--references`)."
        )


def _swapped_slots(given: Representation) -> Iterator[str]:
    """Rows with nearly the same factors have nearly the same codes, unless two of those change places."""
    from scipy.spatial import KDTree

    live = np.flatnonzero(given.live).tolist()
    if not given.n_factors or not 2 <= len(live) <= _MOST_SLOTS or len(given) < FEW_ROWS:
        return
    sample = given.sample(_SLOT_ROWS)
    factors = standardise(sample.factors)
    nearest = KDTree(factors).query(factors, k=2)[1]
    others = np.where(nearest[:, 0] == np.arange(len(sample)), nearest[:, 1], nearest[:, 0])
    for pair in itertools.combinations(live, 2):
        own, near = sample.codes[:, pair], sample.codes[others][:, pair]
        straight, crossed = (np.square(own - one).sum(axis=1) for one in (near, near[:, ::-1]))
        # Noise leaves two thirds of the distance.
        if np.minimum(straight, crossed).sum() < 0.25 * straight.sum() and (crossed < straight).mean() > 0.1:
            yield (
                f"Codes {_listed(pair)} seem to swap places from row to row, as slots do, which lowers the scores. "
                "Put the slots in one order first."
            )
            return


def _listed(codes: Iterable[int]) -> str:
    codes = list(codes)
    more = f" and {len(codes) - _MOST_NAMED:,} more" if len(codes) > _MOST_NAMED else ""
    return f"{codes[:_MOST_NAMED]}{more} (counting from 0)"
