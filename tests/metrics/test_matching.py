import itertools

import numpy as np
import pytest

from tests.metrics.examples import report, scores

FACTORS = np.random.default_rng(0).random((1500, 4))


def turned(pair):
    return pair @ np.array([[1, 1], [-1, 1]])


def test_the_search_finds_unequal_blocks_among_spare_and_dead_codes():
    first, second = turned(FACTORS[:, :2]).T
    codes = np.column_stack([first, FACTORS[:, 3], np.ones(1500), FACTORS[:, 2] ** 3, second])
    result = report(FACTORS[:, :3], codes, ["lms_tree"], factor_blocks=((0, 1), (2,)))
    assert result.details["lms_tree"]["code_blocks"] == [[0, 4], [3]]
    assert result.scores["lms_tree"] > 99


@pytest.mark.parametrize("seed", range(3))
def test_the_search_equals_the_best_of_all_partitions(seed):
    codes = FACTORS @ np.random.default_rng(seed).normal(size=(4, 4))
    blocks = ((0, 1, 2), (3,))
    partitions = [(big, tuple({0, 1, 2, 3} - set(big))) for big in itertools.combinations(range(4), 3)]
    tried = [
        report(FACTORS, codes, ["lms_tree"], factor_blocks=blocks, code_blocks=one) for one in partitions
    ]
    best = max(result.scores["lms_tree"] for result in tried)
    assert scores(FACTORS, codes, ["lms_tree"], factor_blocks=blocks) == {"lms_tree": pytest.approx(best)}


def test_declared_code_blocks_are_not_searched():
    layout = {"factor_blocks": ((0, 1), (2, 3)), "code_blocks": ((0, 2), (1, 3))}
    assert scores(FACTORS, FACTORS, ["lms_tree"], **layout)["lms_tree"] < 50


def test_too_few_codes_leave_a_block_without_a_partner():
    result = report(FACTORS, turned(FACTORS[:, 2:]), ["lms_tree"], factor_blocks=((0, 1), (2, 3)))
    assert result.details["lms_tree"]["per_block"] == pytest.approx([0, 100], abs=1)
    assert scores(FACTORS, FACTORS * 0, ["lms_tree"], factor_blocks=((0, 1), (2, 3))) == {"lms_tree": 0}


def test_a_large_search_is_declined_with_the_limit_and_the_remedy():
    codes = np.random.default_rng(0).random((1500, 13))
    reason = report(FACTORS, codes, ["lms_tree"], factor_blocks=((0, 1), (2, 3))).skipped["lms_tree"]
    assert "at most 12 live codes" in reason
    assert "declare the code blocks" in reason
