"""Statistics over seeds."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import stdtr

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Summary:
    n: int
    mean: float
    se: float | None  # None for one value


def summarise(values: Sequence[float]) -> Summary:
    """Mean, and SE = s / sqrt(n) with n - 1 in s. The sums are exact, so order and machine do not matter."""
    n = len(values)
    return Summary(
        n, float(statistics.mean(values)), statistics.stdev(values) / math.sqrt(n) if n > 1 else None
    )


def welch_p_value(a: Summary, b: Summary) -> float:
    """Two-sided p of Welch's t-test (1947) for equal means. 1 if either side has a single value."""
    if a.se is None or b.se is None:
        return 1.0
    spread = math.hypot(a.se, b.se)
    if spread == 0:
        return float(a.mean == b.mean)
    freedom = 1 / ((a.se / spread) ** 4 / (a.n - 1) + (b.se / spread) ** 4 / (b.n - 1))
    return float(2 * stdtr(freedom, -abs(a.mean - b.mean) / spread))


def leaders(summaries: Sequence[Summary | None], higher_is_better: bool | None) -> set[int]:
    """Positions of the best mean and of all that Welch's test cannot tell from it.

    A single seed has no spread to test, so it takes no part, and one contender alone leads nothing.
    """
    contenders = {index: one for index, one in enumerate(summaries) if one and one.n > 1}
    if higher_is_better is None or len(contenders) < 2:
        return set()
    top = (max if higher_is_better else min)(one.mean for one in contenders.values())
    best = [one for one in contenders.values() if one.mean == top]
    return {
        index
        for index, one in contenders.items()
        if all(welch_p_value(one, leader) >= SIGNIFICANCE for leader in best)
    }


def ranks(values: Sequence[float], higher_is_better: bool) -> list[float]:
    """1 is the best. Equal values share the mean of their places."""
    ordered = sorted(values, reverse=higher_is_better)
    return [ordered.index(value) + (ordered.count(value) + 1) / 2 for value in values]
