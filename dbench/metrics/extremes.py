"""Values that would set a column's range, and with it every bin and scale, though few rows have them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dbench.metrics.columns import Floats, Indices, cut_by_count, cut_into_bins, entropy, information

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
