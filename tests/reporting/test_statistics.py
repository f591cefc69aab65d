import math
import random

import numpy as np
import pytest
from scipy import stats

from dbench.reporting import significance
from dbench.reporting.comparison import difference_of
from dbench.reporting.tables import ScoreColumn, marks
from dbench.results.row import Row, Summary, summarise
from dbench.results.wording import format_mean, format_seeds


def samples(seed):
    generator = random.Random(seed)
    return [
        [generator.gauss(generator.random(), 0.3) for _ in range(generator.randint(2, 25))] for _ in range(2)
    ]


def compared(a, b, higher_is_better=True):
    rows = (Row([{"status": "ok", "scores": {"score": value}} for value in side]) for side in (a, b))
    return difference_of(*rows, [], ScoreColumn("score", "score", higher_is_better, True))


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_scipy(seed):
    a, b = samples(seed)
    assert summarise(a).se == pytest.approx(stats.sem(a))
    assert summarise(a) == summarise(a[::-1])
    tied = [round(value, 1) for value in a]
    wins = stats.mannwhitneyu(tied, np.round(b, 1)).statistic / (len(a) * len(b))
    assert compared(tied, np.round(b, 1)).probability_a_beats_b == pytest.approx(wins)
    assert compared(tied, np.round(b, 1), False).probability_a_beats_b == pytest.approx(1 - wins)


@pytest.mark.parametrize("seed", range(5))
def test_the_interval_and_p_value_are_welchs(seed):
    a, b = samples(seed)
    shares = [np.var(side, ddof=1) / len(side) for side in (a, b)]
    freedom = sum(shares) ** 2 / (shares[0] ** 2 / (len(a) - 1) + shares[1] ** 2 / (len(b) - 1))
    gap, error, found = np.mean(a) - np.mean(b), math.sqrt(sum(shares)), compared(a, b)
    assert (
        found.p_value == found.corrected_p_value == pytest.approx(2 * stats.t.sf(abs(gap) / error, freedom))
    )
    assert found.interval == pytest.approx(stats.t.interval(0.95, freedom, gap, error))


def test_rows_without_spread():
    same, apart = compared([1, 1], [1, 1, 1]), compared([1, 1], [0.5, 0.5])
    assert (same.interval, same.p_value, apart.interval, apart.p_value) == ((0, 0), 1, (0.5, 0.5), 0)


def test_the_correction_is_holms_over_the_pairs_that_can_be_tested():
    a, b, c = [0.1, 0.2, 0.3], [0.3, 0.4, 0.5], [0.52, 0.62, 0.72]
    ac, bc, ab = (stats.ttest_ind(*pair, equal_var=False).pvalue for pair in ((a, c), (b, c), (a, b)))
    found = significance.corrected_p_values([*map(summarise, (a, b, c, [9.0])), None])
    assert ac < bc < ab < 2 * bc
    assert (found[0, 2], found[2, 1], found[0, 1]) == pytest.approx((3 * ac, 2 * bc, 2 * bc))
    assert np.isnan(found[3:]).all()


def error_rate(seeds, spreads, draws):
    """The share of tables of truly equal rows in which the marks set some row below the leader."""
    scores = np.random.default_rng(seeds).normal(size=(draws, len(spreads), seeds)) * np.c_[spreads]
    means, errors = scores.mean(axis=2).tolist(), stats.sem(scores, axis=2).tolist()
    tables = (
        [Summary(seeds, *one) for one in zip(*table, strict=True)]
        for table in zip(means, errors, strict=True)
    )
    return np.mean([None in marks(table, True) for table in tables])


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
@pytest.mark.parametrize(
    ("rows", "draws"),
    [(2, 600), *(pytest.param(rows, 5000, marks=pytest.mark.slow) for rows in (2, 5, 10))],
)
def test_equal_rows_are_told_apart_no_more_than_once_in_twenty(seeds, rows, draws):
    rate = error_rate(seeds, np.ones(rows), draws)
    print(f"{rows} rows of {seeds} seeds: {rate:.1%}")
    # The most that a true rate of 5% gives in 99 of 100 such simulations.
    assert 0 < rate <= stats.binom.ppf(0.99, draws, 0.05) / draws


def test_one_seed_has_no_error_and_no_interval():
    assert summarise([0.5]).se is None
    assert compared([0.5], [0.1, 0.2]).interval is compared([0.5], [0.1, 0.2]).p_value is None


def test_extreme_values_stay_finite():
    assert math.isfinite(summarise([1e300, -1e300, 1e300]).se)
    assert marks([summarise([1e300, 0.0]), summarise([-1e300, 0.0])], True) == ["best", "tied"]
    assert compared([1e300, 0.0], [-1e300, 0.0]).p_value == pytest.approx(compared([1, 0], [-1, 0]).p_value)


@pytest.mark.parametrize(
    ("rows", "higher", "expected"),
    [
        ([[0.8, 0.9, 1.0], [0.7, 0.85, 1.0], [0.1, 0.11, 0.12]], True, ["best", "tied", None]),
        ([[0.8, 0.9, 1.0], [0.7, 0.85, 1.0], [0.1, 0.11, 0.12]], False, [None, None, "best"]),
        ([[1, 1], [1, 1], [0.9, 0.9]], True, ["best", "best", None]),
        ([[1.0], [0.5, 0.51], [0.1, 0.11]], True, [None, "best", None]),
        ([[1.0], [0.5, 0.51]], True, [None, None]),
        ([[1, 2], [8, 9]], None, [None, None]),
        # Welch's test cannot tell the noisy row from the steady leader.
        ([[0.0010, 0.0011, 0.0012], [0.001, 0.002, 0.03]], False, ["best", "tied"]),
    ],
)
def test_marks(rows, higher, expected):
    assert marks([summarise(row) for row in rows], higher) == expected


@pytest.mark.parametrize("seed", range(10))
def test_a_tie_is_a_row_that_the_comparison_cannot_tell_from_the_leader(seed):
    worse, leader = sorted(samples(seed), key=np.mean)
    is_tied = stats.ttest_ind(leader, worse, equal_var=False).pvalue >= 0.05
    assert marks([summarise(leader), summarise(worse)], True) == ["best", "tied" if is_tied else None]
    assert (compared(leader, worse).interval[0] <= 0) == is_tied


@pytest.mark.parametrize(
    ("mean", "se", "text"),
    [
        (0.8123, 0.0121, "0.812 ± 0.012"),
        (0.000812, 0.00003, "0.00081 ± 0.00003"),
        (92.21, 4.38, "92.2 ± 4.4"),
        (1, 0, "1.000 ± 0.000"),
        (0, None, "0.000"),
        (-0.25, None, "-0.250"),
        (3e-9, 1e-10, "3.0e-09 ± 1.0e-10"),
        (1e300, None, "1.0e+300"),
    ],
)
def test_numbers_keep_their_digits(mean, se, text):
    assert format_mean(mean, se) == text


def test_gaps_in_the_seeds_show():
    assert (format_seeds([0, 1, 2]), format_seeds([0, 1, 3])) == ("0 to 2", "0, 1, 3")
