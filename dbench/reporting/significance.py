"""The one test of whether rows differ, behind both `dbench compare` and the marks in tables.

It is Welch's two-sided t-test (1947) on the seeds' scores, with Holm's correction (1979) over all pairs of rows.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from dbench.results.row import Summary, summarise

LEVEL = 0.05


def p_values(rows: Sequence[Summary | None]) -> NDArray[np.float64]:
    """Rows x rows, uncorrected. NaN on the diagonal, and for a row of fewer than two seeds."""
    known = [(one.mean, one.se, one.n) if one and one.se is not None else (np.nan,) * 3 for one in rows]
    means, errors, counts = np.array(known, dtype=np.float64).reshape(-1, 3).T
    # In units of each pair's larger error, as squares of the scores themselves may overflow.
    units = np.maximum.outer(errors, errors)
    with np.errstate(all="ignore"):
        gaps, spreads = np.subtract.outer(means, means) / units, (errors * np.sqrt(counts))[:, None] / units
        found = stats.ttest_ind_from_stats(
            gaps, spreads, counts[:, None], 0, spreads.T, counts, equal_var=False
        )
    # Rows without any spread differ unless they are equal.
    values = np.where(units == 0, np.equal.outer(means, means), found.pvalue)
    np.fill_diagonal(values, np.nan)
    return values


def corrected_p_values(rows: Sequence[Summary | None]) -> NDArray[np.float64]:
    """The i-th smallest of m becomes (m - i + 1) p, and no less than any before it.

    All pairs count, and not only those with the leader, which is itself picked by its scores.
    """
    values = p_values(rows)
    first, second = np.nonzero(np.triu(~np.isnan(values)))
    order = np.argsort(values[first, second])
    first, second = first[order], second[order]
    scaled = np.maximum.accumulate(values[first, second] * np.arange(len(order), 0, -1))
    values[first, second] = values[second, first] = np.minimum(scaled, 1)
    return values


def interval(a: Sequence[float], b: Sequence[float]) -> tuple[float, float] | None:
    """The differences of means, A minus B, that the uncorrected test does not reject. None for a single seed."""
    ours, theirs = summarise(a), summarise(b)
    if ours.se is None or theirs.se is None:
        return None
    gap, unit = ours.mean - theirs.mean, max(ours.se, theirs.se)
    if not unit:
        return gap, gap
    centred = [(np.array(side) - about.mean) / unit for side, about in ((a, ours), (b, theirs))]
    low, high = stats.ttest_ind(*centred, equal_var=False).confidence_interval(1 - LEVEL)
    reach = float(high - low) / 2 * unit
    return gap - reach, gap + reach
