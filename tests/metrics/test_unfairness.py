import numpy as np
import pytest

from dbench.metrics.scoring import describe_metric
from dbench.metrics.unfairness import variations
from tests.metrics.examples import grid, report

FACTORS = np.repeat(grid(2, 3), 300, axis=0)


def scored(factors, codes):
    return report(factors, codes, {"unfairness": {"stages": 20}})


def test_the_distances_of_known_counts():
    distances = variations(np.array([[8, 2, 0], [5, 5, 0], [2, 4, 4]]))
    assert [distances.mean(), distances.max()] == pytest.approx([0.244444, 0.3], abs=1e-6)


def test_exact_codes_are_fair_even_if_the_factors_are_correlated():
    factors = FACTORS[(FACTORS != [0, 2]).any(axis=1)][200:]
    assert list(scored(factors, factors).scores.values()) == pytest.approx([0, 0, 1])


def test_a_constant_code_is_fair_too_and_its_accuracy_tells_it_apart():
    scores = scored(FACTORS, np.zeros((len(FACTORS), 1))).scores
    assert list(scores.values()) == pytest.approx([0, 0, (1 / 2 + 1 / 3) / 2], abs=0.04)
    directions = [one["higher_is_better"] for one in describe_metric("unfairness")["scores"].values()]
    assert directions == [False, False, True]


def test_a_code_that_hides_the_target_in_one_group_is_unfair():
    """Where the sensitive factor is 0, all get one answer: the predictions are (1, 0), (1/2, 1/2) and (1/2, 1/2)."""
    target, sensitive = FACTORS.T
    found = scored(FACTORS, np.column_stack([np.where(sensitive == 0, 0, target), sensitive]))
    assert found.details["unfairness"]["mean"][0][1] == pytest.approx(2 / 9, abs=0.02)
    assert found.details["unfairness"]["max"][0][1] == pytest.approx(1 / 3, abs=0.03)
    assert found.scores["unfairness/mean"] == pytest.approx(1 / 9, abs=0.01)
