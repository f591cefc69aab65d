"""What must not change a score, for every built-in metric."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from dbench.metrics.contract import DEFAULT_METRICS
from dbench.metrics.scoring import describe_metric
from tests.metrics.examples import BUILT_IN, grid, noisy, report, scores

FACTORS = grid(4, 8, 12)
CYCLIC = {"cyclic_factors": ("factor_1",)}
NEED_A_SCALE = ("irs", "d_lsbd")
# Its cross-validation takes longer than all the other metrics together.
SLOW = ["downstream"]
# These count every code by definition, dead or not.
COUNT_DEAD_CODES = ["modularity", "dci_rf", "dci_rf_fixed", "dci_lasso", "dci_gbt"]


@pytest.fixture(
    params=[pytest.param(False, id="quick"), pytest.param(True, id="slow", marks=pytest.mark.slow)]
)
def names(request):
    return [name for name in BUILT_IN if (name in SLOW) == request.param]


def mixed(seed):
    return noisy(FACTORS, seed=seed) @ (np.eye(3) + 0.3 * np.random.default_rng(seed).normal(size=(3, 3)))


def test_the_same_call_gives_the_same_numbers_and_another_seed_does_not():
    first = scores(FACTORS, mixed(0), BUILT_IN, **CYCLIC)
    assert scores(FACTORS, mixed(0), BUILT_IN[::-1], **CYCLIC) == first
    assert scores(FACTORS, mixed(0), ["dci_rf"]).items() <= first.items()
    assert scores(FACTORS, mixed(0), ["dci_rf"], seed=1) != scores(FACTORS, mixed(0), ["dci_rf"])


@pytest.mark.parametrize(("seed", "repeats"), [(0, 1), (1, 2)])
def test_the_order_of_rows_changes_nothing(seed, repeats, names):
    factors = np.repeat(FACTORS, repeats, axis=0)
    codes, order = noisy(factors, 0.3, seed), np.random.default_rng(seed).permutation(len(factors))
    assert scores(factors[order], codes[order], names, **CYCLIC) == scores(factors, codes, names, **CYCLIC)


@pytest.mark.parametrize("codes", [FACTORS * 0.37, mixed(1)], ids=["exact", "mixed"])
def test_the_order_of_codes_changes_nothing(codes, names):
    expected = scores(FACTORS, codes, names, **CYCLIC)
    assert scores(FACTORS, codes[:, [2, 0, 1]], names, **CYCLIC) == pytest.approx(expected, abs=1e-6)


def test_exact_codes_score_the_same_whatever_the_order_of_factors():
    expected = scores(FACTORS, FACTORS, DEFAULT_METRICS)
    assert scores(FACTORS[:, [1, 2, 0]], FACTORS, DEFAULT_METRICS) == pytest.approx(expected, abs=1e-6)


def test_scale_and_shift_change_nothing(names):
    names = [name for name in names if name not in NEED_A_SCALE]
    expected = pytest.approx(scores(FACTORS, mixed(2), names), abs=1e-5)
    for scale, shift in [([1, 0.01, 1], 0), ([1e-5, 1, 1], [3, 0, -7]), (1e-30, 0), (1e30, 0)]:
        assert scores(FACTORS, mixed(2) * scale + shift, names) == expected, scale


def test_a_tiny_float32_latent_on_a_large_offset_is_live():
    codes = (FACTORS / [3, 7, 11] * [1e-5, 1, 1] + [3, 0, 0]).astype(np.float32)
    result = scores(FACTORS, codes, [*DEFAULT_METRICS, "active_latents", "sap", "lms_tree"])
    assert result.pop("active_latents") == 3
    assert result.pop("gf_score") == 0
    assert result.pop("lms_tree") > 99.9
    assert min(result.values()) > 0.99


def test_constant_codes_change_only_the_metrics_that_count_them():
    padded = np.column_stack([np.full(len(FACTORS), 0.1), mixed(3), np.zeros(len(FACTORS))])
    names = [name for name in BUILT_IN if name not in COUNT_DEAD_CODES]
    expected = scores(FACTORS, mixed(3), names, **CYCLIC)
    assert scores(FACTORS, padded, names, **CYCLIC) == pytest.approx(expected, abs=1e-9)
    before, after = (scores(FACTORS, codes, COUNT_DEAD_CODES) for codes in (mixed(3), padded))
    assert after["modularity"] == pytest.approx(before["modularity"] * 3 / 5)
    assert after["dci_lasso/disentanglement"] == pytest.approx(before["dci_lasso/disentanglement"])
    assert after["dci_rf_fixed/disentanglement"] == pytest.approx(
        before["dci_rf_fixed/disentanglement"], abs=0.02
    )


def test_monotone_maps_leave_rank_correlation_and_a_full_grid_alone():
    result = scores(FACTORS, np.exp(FACTORS * [1, -0.3, 0.2]), ["lms_spearman", "gf_score"])
    assert result == pytest.approx({"lms_spearman": 100, "gf_score": 0})


@pytest.mark.parametrize("rows", [np.random.default_rng(0).permutation(960)[:700], np.arange(2000) % 960])
def test_exact_codes_stay_near_the_top_with_rows_dropped_or_repeated(rows):
    factors = grid(8, 10, 12)[rows]
    result = scores(factors, factors * 0.1, [*DEFAULT_METRICS, "mig", "sap", "infom", "irs", "dci_lasso"])
    assert result.pop("gf_score") < 0.5
    assert min(result.values()) > 0.93


AWKWARD = {
    "collapsed": (FACTORS, np.full((len(FACTORS), 3), 0.1)),
    "one code": (FACTORS, noisy(FACTORS)[:, 0]),
    "one factor": (FACTORS[:, 1], noisy(FACTORS)),
    "no factors": (None, noisy(FACTORS)),
    "equal codes": (FACTORS, noisy(FACTORS)[:, [0, 0, 0]]),
    "ten rows": (grid(2, 5), noisy(grid(2, 5))),
    "a value that occurs once": (np.column_stack([FACTORS[:, 0], np.arange(384) == 5]), noisy(FACTORS)),
    "continuous": (noisy(FACTORS, seed=1), noisy(FACTORS)),
    "all values distinct": (np.column_stack([FACTORS[:, 0], np.arange(384)]), noisy(FACTORS)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_input_gives_a_score_in_range_or_a_reason(kind, names):
    result = report(*AWKWARD[kind], names)
    json.dumps(asdict(result), allow_nan=False)
    assert sorted([*result.rows, *result.skipped]) == names
    for name, number in result.scores.items():
        low, high = describe_metric(name.partition("/")[0])["scores"][name]["range"]
        assert type(number) is float
        assert low is None or number >= low, name
        assert high is None or number <= high, name
