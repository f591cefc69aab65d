"""Faults of the public implementations, each with the right outcome."""

import numpy as np
import pytest

from dbench.errors import InputError
from dbench.metrics.columns import cut_into_bins
from dbench.metrics.dci import disentanglement_and_completeness
from tests.metrics.examples import grid, noisy, report, scores, value

FACTORS = grid(6, 10, 16)
NOISE = np.random.default_rng(0).normal(size=FACTORS.shape)


def test_dci_goes_on_past_a_code_of_no_importance():
    assert disentanglement_and_completeness(np.array([[0.0, 1, 0], [0, 0, 1]]), False) == (1, 1)
    result = scores(FACTORS, np.column_stack([np.ones(960), FACTORS]), ["dci_lasso", "dci_rf"])
    assert min(result.values()) > 0.99


@pytest.mark.parametrize("name", ["z_min_var", "factor_vae_score", "infom", "infoc"])
def test_small_codes_are_not_dropped_and_no_codes_score_zero(name):
    assert value(FACTORS, FACTORS * [1, 1e-4, 1], name) == pytest.approx(1)
    assert value(FACTORS, FACTORS * 1e-4, name) == pytest.approx(1)
    assert value(FACTORS, FACTORS * 0, name) == 0


def test_held_out_informativeness_is_not_fooled_by_a_forest_that_memorises():
    result = scores(FACTORS, NOISE, ["dci_rf_fixed"])
    assert result["dci_rf_fixed/informativeness"] > 0.5
    assert result["dci_rf_fixed/informativeness_heldout"] == 0


@pytest.mark.parametrize(
    "name", ["mig_code_norm", "mig_sup", "gaussian_total_correlation", "explicitness", "lms_spearman"]
)
def test_a_constant_code_breaks_nothing(name):
    padded = np.column_stack([np.ones(960), noisy(FACTORS)])
    assert scores(FACTORS, padded, [name]) == pytest.approx(scores(FACTORS, noisy(FACTORS), [name]))


def test_duplicate_codes_have_a_finite_total_correlation():
    expected = -(np.log(2) + np.log(1e-12)) / 2
    assert value(None, NOISE[:, [0, 0]], "gaussian_total_correlation") == pytest.approx(expected)


def test_noise_has_no_active_code_for_infomec():
    assert scores(FACTORS, NOISE, ["infom", "infoc"]) == {"infom": 0, "infoc": 0}


def test_a_factor_with_no_repeated_value_is_named():
    factors = np.column_stack([FACTORS[:, 0], np.arange(960)])
    result = report(factors, NOISE, {"z_diff": {"factor_mode": "discrete"}}, factor_names=("a", "serial"))
    assert "'serial'" in result.skipped["z_diff"]


def test_explicitness_skips_a_value_that_one_split_lacks():
    factors = np.random.default_rng(0).permutation(grid(3, 4, 50)[:, :2])
    factors[0, 0], factors[-1, 1] = 7, 9  # one only among the fit rows, one only among the test rows
    result = scores(factors, factors, ["explicitness"], fit_rows=range(400), test_rows=range(400, 600))
    assert result["explicitness/test"] > 0.99


def test_non_finite_codes_are_refused():
    with pytest.raises(InputError, match="NaN"):
        scores(FACTORS, np.where(FACTORS == 3, np.nan, FACTORS), ["mig"])


def test_mig_notices_a_code_that_merges_factor_values():
    factors = grid(8, 8, 8)
    assert scores(factors, factors // 4, ["mig", "mig_code_norm"]) == pytest.approx(
        {"mig": 1 / 3, "mig_code_norm": 1}
    )


@pytest.mark.parametrize("name", ["z_diff", "beta_vae_score"])
def test_the_penalised_classifier_sees_tiny_codes(name):
    assert scores(FACTORS, FACTORS * 0.001, [name]) == {name: 1}


def test_pearson_is_the_true_correlation():
    factor, code = FACTORS[::40, 0], noisy(FACTORS)[::40, 0]
    assert value(factor, code, "lms_pearson") == pytest.approx(100 * np.corrcoef(factor, code)[0, 1])
    assert value(factor, -factor, "lms_pearson") == pytest.approx(100)


@pytest.mark.parametrize("name", ["lms_spearman", "lms_pearson", "lms_tree"])
def test_matching_takes_any_number_of_codes(name):
    assert value(FACTORS, np.column_stack([NOISE, FACTORS]), name) == pytest.approx(100)
    assert value(FACTORS, FACTORS[:, :2], name) == pytest.approx(200 / 3)


def test_minus_one_is_a_label_like_any_other():
    metrics = {name: {"factor_mode": "discrete"} for name in ("jemmig", "dcimig")}
    assert scores(FACTORS - 1, noisy(FACTORS), metrics) == scores(FACTORS, noisy(FACTORS), metrics)


def test_values_on_bin_edges_go_in_the_upper_bin():
    for count in range(2, 200):
        steps = np.repeat(np.arange(count), 2)
        expected = np.minimum(10 * steps // (count - 1), 9)
        for column in (steps, steps - 7, steps * 0.1, (steps / (count - 1)).astype(np.float32)):
            assert np.array_equal(cut_into_bins(column.astype(np.float64), 10), expected), count


def test_a_sorted_grid_is_shuffled_before_it_is_split():
    result = scores(FACTORS, FACTORS, {"dci_rf": {"search": "ten_fold"}, "lms_tree": {}})
    assert result["dci_rf/informativeness_heldout"] == pytest.approx(1)
    assert result["lms_tree"] == pytest.approx(100)


def test_the_global_random_state_is_neither_read_nor_changed():
    names = ["z_diff", "z_min_var", "dci_rf", "dci_lasso", "dci_gbt", "lms_tree", "infom", "downstream"]
    results = []
    for seed in (1, 2):
        np.random.seed(seed)
        results.append(scores(FACTORS, noisy(FACTORS, 1), names))
        value(FACTORS, FACTORS, "sap", mode="discrete")
        assert np.random.random() == np.random.RandomState(seed).random()
    assert results[0] == results[1]
