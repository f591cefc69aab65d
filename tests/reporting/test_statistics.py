import math
import random

import numpy as np
import pytest
from scipy import stats

from dbench.reporting.comparison import difference_of
from dbench.reporting.tables import marks
from dbench.reporting.text import format_mean, format_seeds
from dbench.results.row import summarise


def samples(seed):
    generator = random.Random(seed)
    return [
        [generator.gauss(generator.random(), 0.3) for _ in range(generator.randint(2, 25))] for _ in range(2)
    ]


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_scipy(seed):
    a, b = samples(seed)
    assert summarise(a).se == pytest.approx(stats.sem(a))
    assert summarise(a) == summarise(a[::-1])
    tied = [round(value, 1) for value in a]
    wins = stats.mannwhitneyu(tied, np.round(b, 1)).statistic / (len(a) * len(b))
    assert difference_of(tied, list(np.round(b, 1)), True).probability_a_beats_b == pytest.approx(wins)
    assert difference_of(tied, list(np.round(b, 1)), False).probability_a_beats_b == pytest.approx(1 - wins)


@pytest.mark.parametrize("seed", range(3))
def test_the_bootstrap_interval_is_the_normal_one_for_many_seeds_and_mirrors(seed):
    a, b = (list(np.random.default_rng([seed, size]).normal(0, size, size)) for size in (60, 90))
    reach = 1.96 * math.sqrt(np.var(a) / 60 + np.var(b) / 90)
    low, high = difference_of(a, b, True).interval
    # A Monte Carlo estimate, with an error of about 1% of the width.
    expected = np.mean(a) - np.mean(b) + np.array([-reach, reach])
    assert (low, high) == pytest.approx(expected, abs=0.03 * (high - low))
    assert difference_of(b, a, True).interval == pytest.approx((-high, -low))


def test_one_seed_has_no_error_and_no_interval():
    assert summarise([0.5]).se is None
    assert difference_of([0.5], [0.1, 0.2], True).interval is None


def test_extreme_values_stay_finite():
    assert math.isfinite(summarise([1e300, -1e300, 1e300]).se)
    assert marks([summarise([1e300, 0.0]), summarise([-1e300, 0.0])], True) == ["best", "tied"]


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
        ([[0.0010, 0.0011, 0.0012], [0.001, 0.002, 0.03]], False, ["best", None]),
    ],
)
def test_marks(rows, higher, expected):
    assert marks([summarise(row) for row in rows], higher) == expected


@pytest.mark.parametrize("seed", range(10))
def test_a_tie_is_a_mean_that_a_t_test_of_the_leader_does_not_reject(seed):
    worse, leader = sorted(samples(seed), key=np.mean)
    is_tied = stats.ttest_1samp(leader, np.mean(worse)).pvalue >= 0.05
    assert marks([summarise(leader), summarise(worse)], True) == ["best", "tied" if is_tied else None]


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
