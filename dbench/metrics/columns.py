"""Column-wise arithmetic that several metrics share."""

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
