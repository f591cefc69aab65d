"""Column-wise arithmetic that several metrics share, and the extreme values that would upset it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# In bin widths: more than float32 rounding moves a value, less than the step of any real grid.
_EDGE_SLACK = 1e-5
_ROUNDING_STEPS = 4


def unit_scale(table: Floats) -> Floats:
    """(x - min) / (max - min) per column; a constant column becomes 0."""
    shifted = table - table.min(axis=0)
    span = shifted.max(axis=0)
    return shifted / np.where(span > 0, span, 1)


def standardise(table: Floats, rows: Indices | slice = slice(None)) -> Floats:
    """Mean 0 and sd 1 per column over `rows`; a column that is constant there is only centred."""
    unit = unit_scale(table)  # first, so that neither a large offset nor a tiny scale costs precision
    varies = np.ptp(unit[rows], axis=0) > 0
    return (unit - unit[rows].mean(axis=0)) / np.where(varies, unit[rows].std(axis=0), 1)


def correlations(left: Floats, right: Floats) -> Floats:
    """Pearson correlation of each left column with each right one; 0 where either is constant."""
    return np.clip(standardise(left).T @ standardise(right) / len(left), -1, 1)


def is_whole(column: Floats) -> bool:
    return bool(np.all(column == np.round(column)))


def is_live(codes: Floats) -> NDArray[np.bool_]:
    """Per code, whether it varies by more than rounding: that of float32, if it holds these fractions exactly."""
    span, size = np.ptp(codes, axis=0), np.abs(codes).max(axis=0)
    live = span > _ROUNDING_STEPS * np.finfo(np.float32).eps * size
    for column in np.flatnonzero(~live & (span > _ROUNDING_STEPS * np.finfo(np.float64).eps * size)):
        code = codes[:, column]
        with np.errstate(over="ignore"):
            live[column] = is_whole(code) or (code.astype(np.float32) != code).any()
    return live


def is_grid(column: Floats) -> bool:
    """Whether it has at most 256 values, which occur five times or more on average."""
    return len(np.unique(column)) <= min(256, len(column) / 5)


def cut_into_bins(column: Floats, bins: int) -> Indices:
    """min(floor(bins (x - min) / (max - min)), bins - 1). Whole numbers are binned exactly."""
    span = np.ptp(column)
    position = bins * (column - column.min()) / (span if span > 0 else 1)
    if not is_whole(column) and 2 * len(np.unique(column)) <= len(column):
        # A grid such as 0.1, 0.2, ... has values on bin edges, which rounding must not push down a bin.
        position += _EDGE_SLACK
    return np.minimum(position.astype(np.intp), bins - 1)


def cut_by_count(column: NDArray[Any], bins: int) -> Indices:
    """Bins of equal counts, as far as ties allow. With no more values than bins, each has its own."""
    values, labels, counts = np.unique(column, return_inverse=True, return_counts=True)
    if len(values) <= bins:
        return labels
    return (bins * (2 * np.cumsum(counts) - counts) // (2 * len(column)))[labels]


def relabel(column: NDArray[Any]) -> Indices:
    """Each value's index among the sorted distinct values."""
    return np.unique(column, return_inverse=True)[1]


def entropy(labels: Indices) -> float:
    """In nats, from plain counts."""
    # Counting by value takes memory for the largest label, so sparse labels are sorted instead.
    sparse = labels.max() > 16 * len(labels)
    counts = np.unique(labels, return_counts=True)[1] if sparse else np.bincount(labels)
    shares = counts[counts > 0] / len(labels)
    return float(-(shares * np.log(shares)).sum()) + 0.0


def information(left: Indices, right: Indices) -> float:
    """Mutual information from counts, less the part that comes from having few rows (Miller and Madow)."""
    counted = entropy(left) + entropy(right) - entropy(left * (right.max() + 1) + right)
    return counted - (len(np.unique(left)) - 1) * (len(np.unique(right)) - 1) / (2 * len(left))


def gap(matrix: Floats, axis: int) -> Floats:
    """The largest entry minus the second largest along `axis`. A missing entry counts 0."""
    lines = np.moveaxis(matrix, axis, -1)
    ordered = np.sort(np.pad(lines, ((0, 0), (2, 0))), axis=-1)
    return ordered[:, -1] - ordered[:, -2]


def divide(numerator: Floats, denominator: Floats, otherwise: float = 0.0) -> Floats:
    """The quotient where the denominator is positive."""
    positive = denominator > 0
    return np.where(positive, numerator / np.where(positive, denominator, 1), otherwise)


def above_chance(share: Any, choices: int) -> Any:
    """Rescales so that 1 / choices becomes 0 and 1 stays 1."""
    return (share - 1 / choices) / (1 - 1 / choices)


def r_squared(truth: Floats, prediction: Floats) -> Floats:
    """Per column; 0 for a column that is constant."""
    variance = np.where(np.ptp(truth, axis=0) > 0, truth.var(axis=0), 0)
    return 1 - divide(((truth - prediction) ** 2).mean(axis=0), variance, otherwise=1)


# (the largest share of the rows at one end, the gap that sets them apart, in ranges of the other values)
OUTLIERS = ((0.01, 1),)
# A code may also stand in for missing rows with a value such as -9999. In a factor, that many rows are a class.
OUTLIERS_AND_FILLERS = (*OUTLIERS, (0.1, 100))

BINS = 10
_FEWEST_SINGLED_OUT = 3


def pull_in(
    table: Floats, kinds: Sequence[tuple[float, int]], factors: Floats | None = None
) -> dict[int, float]:
    """Moves extreme values, in place, to the nearest ordinary one. Returns column -> the farthest that was moved.

    Values stay if one of the `factors` singles out their rows: they are the code of a rare class.
    """
    moved: dict[int, float] = {}
    spoilt = np.zeros(len(table), dtype=bool)

    def move(index: int, low: float, high: float) -> None:
        column = table[:, index]
        for rows, end in ((column < low, low), (column > high, high)):
            if rows.any() and (factors is None or not any(_singles_out(one, rows) for one in factors.T)):
                moved[index] = max(moved.get(index, end), *column[rows], key=lambda value: abs(value - end))
                column[rows], spoilt[rows] = end, True

    for share, gap in kinds:
        for index, column in enumerate(table.T):
            move(index, *_ordinary_range(np.sort(column), share, gap))
    if 0 < spoilt.sum() < len(table) / 2:
        # A constant has no range to judge by, but it must not come alive in the rows that spoilt other columns.
        for index in np.flatnonzero(np.ptp(table[~spoilt], axis=0) == 0).tolist():
            value = table[spoilt.argmin(), index]
            move(index, value, value)
    return dict(sorted(moved.items()))


def _ordinary_range(ordered: Floats, share: float, gap: int) -> tuple[float, float]:
    count = max(1, int(share * len(ordered)))
    core = ordered[count:-count]
    if core[0] == core[-1]:
        return ordered[0], ordered[-1]
    # The next level of a quantised code is no outlier, however few levels are common.
    margin = 2 * np.diff(core).max()
    low = -_ordinary_end(-ordered[count::-1], -core[-1], gap, margin)
    return low, _ordinary_end(ordered[-count - 1 :], core[0], gap, margin)


def _ordinary_end(tail: Floats, start: float, gap: int, margin: float) -> float:
    """A rising tail ends at such a gap. If it is still long, or was ten times as long, it ends at its first break."""
    steps, spans = np.diff(tail) - margin, gap * (tail[:-1] - start)
    wide = np.flatnonzero(steps > spans)
    end, longest = (tail[wide[0]], spans[0] / 2) if len(wide) else (tail[-1], 10 * spans[0])
    return end if end - tail[0] - margin <= longest else tail[np.argmax(steps > spans / 10)]


def _singles_out(factor: Floats, rows: NDArray[np.bool_]) -> bool:
    alike = (factor >= factor[rows].min()) & (factor <= factor[rows].max())
    return bool(rows.sum() >= _FEWEST_SINGLED_OUT and alike.sum() <= 1.25 * rows.sum())


def is_crowded(column: Floats, share: float = 0.4) -> bool:
    """Whether bins of equal width keep under that share of the entropy that bins of equal counts keep."""
    kept = entropy(cut_into_bins(column, BINS))
    return kept < share * np.log(BINS) and kept < share * entropy(cut_by_count(column, BINS))


def hides_information(code: Floats, factor_labels: Indices) -> bool:
    """A collapsed latent may have long tails too, but then its crowded bin hides nothing."""
    if not is_crowded(code, 0.5):
        return False
    by_width, by_count = cut_into_bins(code, BINS), cut_by_count(code, BINS)
    for factor in factor_labels:
        kept, held = information(factor, by_width), information(factor, by_count)
        if kept < 0.7 * held and held - kept > 0.15 * entropy(factor):
            return True
    return False
