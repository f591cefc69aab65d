"""Input that a published definition is unfit for gets the right score by default, and one line that says how."""

import numpy as np
import pytest

import dbench
from tests.metrics.examples import QUICK, grid

pytestmark = pytest.mark.filterwarnings("ignore::dbench.ScoreWarning")

FACTORS = grid(20, 20, 5)
NOISE = np.random.default_rng(0).normal(size=(2000, 10))
CODES = FACTORS + 0.05 * NOISE[:, :3]
SCALED = ["dcimig", "jemmig", "mig", "z_min_var", "sap", "lms_pearson", "irs", "gf_score", "active_latents"]
FIXING = ["z_diff", "z_min_var", "beta_vae_score", "factor_vae_score"]


def scored(factors, codes, names, **options):
    settings = {name: QUICK[name] for name in names if name in QUICK}
    return dbench.score_report(factors, codes, names, **{"settings": settings} | options)


def changed(table, rows, value, columns=slice(None)):
    table = np.array(table, dtype=float)
    table[rows, columns] = value
    return table


def says(report, words):
    return any(words in notice for notice in report.notices)


@pytest.mark.parametrize("value", [50, 1000, -9999, 1e30])
@pytest.mark.parametrize("columns", [0, slice(None)], ids=["one code", "a whole row"])
def test_an_outlier_costs_no_more_than_any_wrong_row(value, columns):
    codes = np.column_stack([CODES, NOISE[:, 3], np.zeros(2000)])
    found = scored(FACTORS, changed(codes, 777, value, columns), SCALED)
    others = np.delete(codes, 777, axis=0)
    nearest = (others.max(axis=0) if value > 0 else others.min(axis=0))[columns]
    expected = scored(FACTORS, changed(codes, 777, nearest, columns), SCALED)
    assert found.scores == expected.scores
    assert found.scores["dcimig"] > 0.99
    assert says(found, "extreme values") and not says(expected, "extreme values")


@pytest.mark.parametrize(
    ("step", "value"), [(101, 100), (23, -9999), (150, np.geomspace(25, 1000, 14)[:, None])]
)
def test_many_outliers(step, value):
    found = scored(FACTORS, changed(CODES, slice(None, None, step), value), ["dcimig", "z_min_var"])
    assert min(found.scores.values()) > 0.85


def test_an_outlier_among_the_factors_or_before_a_reduction():
    assert scored(changed(FACTORS, 777, 999, 1), CODES, ["dcimig"]).scores["dcimig"] > 0.99
    vectors = CODES[:, :, None] * [1, 2, -1]
    vectors[777, :, 0] = 1e6
    assert scored(FACTORS, vectors, ["dcimig"]).scores["dcimig"] > 0.99


def test_the_code_of_a_rare_class_or_a_rare_level_is_no_outlier():
    rare = np.arange(2000) % 200 == 0
    factors = np.column_stack([FACTORS[:, 0], rare])
    levels = np.where(np.arange(2000) % 301 == 0, 2.3, FACTORS[:, 1] % 2)
    found = scored(factors, np.column_stack([factors + 0.001 * NOISE[:, :2], levels]), ["lms_pearson"])
    assert found.scores["lms_pearson"] > 99.9
    assert not says(found, "extreme values")


def test_long_tails_get_bins_of_equal_counts():
    found = scored(FACTORS, np.exp(FACTORS * [1, 1, 0.1]), ["dcimig"])
    assert found.scores["dcimig"] == pytest.approx(1)
    assert says(found, "Codes [0, 1] (counting from 0) crowd")
    assert scored(np.exp(FACTORS * [1, 1, 0.1]), FACTORS, ["dcimig"]).scores["dcimig"] == pytest.approx(1)


@pytest.mark.parametrize("units", [[1e7, 1, 1], [1e30, 1, 1e-30]])
def test_a_code_is_not_dead_by_its_neighbours_unit(units):
    names = [name for name in SCALED if name != "irs"]  # which weighs codes by their widths
    found = scored(FACTORS, CODES * units, names)
    assert found.scores == pytest.approx(scored(FACTORS, CODES, names).scores)
    assert found.scores["dcimig"] > 0.99
    assert scored(FACTORS, CODES * units, ["lms_pearson"], reduction="ica").scores["lms_pearson"] > 99


def test_nor_is_a_circle():
    turns = 2 * np.pi * grid(20, 20) / 20
    codes = np.hstack([np.cos(turns), np.sin(turns)]) * [1e7, 1, 1e7, 1]
    found = scored(grid(20, 20), codes, ["d_lsbd"], cyclic_factors=["factor_0", "factor_1"])
    assert found.scores["d_lsbd"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_a_code_is_dead_by_its_own_rounding(precision):
    level = precision(3e8 if precision is np.float64 else 0.3)
    rounding = np.where(FACTORS[:, 2] > 1, level, np.nextafter(level, precision(0)))
    found = scored(FACTORS, np.column_stack([CODES, rounding]), ["active_latents", "mig"])
    assert found.scores == scored(FACTORS, CODES, ["active_latents", "mig"]).scores


@pytest.mark.parametrize("count", [20, 100])
def test_categories_get_as_many_bins_and_noise_gains_nothing_by_them(count):
    factors = grid(count, 10)[np.arange(2000) % (10 * count)]
    named = {"object": [f"o{number}" for number in factors[:, 0]], "x": factors[:, 1]}
    names = ["dcimig", "jemmig", "mig", "mig_code_norm", "mig_sup"]
    exact = scored(named, factors, names)
    assert exact.scores == pytest.approx(dict.fromkeys(names, 1))
    assert says(exact, f"dcimig cuts codes into {count} bins")
    assert scored(named, factors ** np.array([1.5, 1]), ["dcimig"]).scores["dcimig"] == pytest.approx(1)
    assert scored(named, NOISE, ["dcimig"]).scores["dcimig"] < 0.02


def test_noise_is_at_chance_on_the_labels_of_coil():
    factors = grid(20, 72)
    draws = [np.random.default_rng(seed).normal(size=(1440, 10)) for seed in range(6)]
    reports = [dbench.score_report(factors, codes, "z_min_var") for codes in draws]
    assert np.mean([one.scores["z_min_var"] for one in reports]) == pytest.approx(0, abs=0.04)
    assert all(says(one, "z_min_var is tested on held-out rows") for one in reports)
    assert dbench.score(factors, factors, "z_min_var") == {"z_min_var": 1}


@pytest.mark.parametrize("name", FIXING)
def test_wide_noise_is_at_chance_and_good_codes_among_it_are_not(name):
    rng = np.random.default_rng(0)
    factors, noise = rng.integers(20, size=(400, 2)), rng.normal(size=(400, 64))
    chance = 0.5 if name.endswith("vae_score") else 0
    assert scored(factors, noise, [name]).scores[name] == pytest.approx(chance, abs=0.15)
    assert scored(factors, np.hstack([factors, noise]), [name]).scores[name] > 0.9


def test_noise_gains_nothing_by_a_rare_class():
    factors = np.column_stack([FACTORS[:, 0], np.arange(2000) % 100 == 0])
    assert dbench.score(factors, NOISE, "z_min_var")["z_min_var"] < 0.15


@pytest.mark.parametrize(("name", "best"), [("infoe", 1), ("lms_pearson", 100), ("lms_spearman", 100)])
def test_codes_that_are_many_for_the_rows_do_not_match_by_chance(name, best):
    rng = np.random.default_rng(0)
    factors, noise = rng.integers(2, size=(300, 3)), rng.normal(size=(300, 280))
    found = scored(factors, noise, [name])
    assert found.scores[name] < 0.1 * best
    assert says(found, f"{name} is tested on held-out rows")
    assert scored(factors, np.hstack([factors, noise]), [name]).scores[name] > best / 2


def test_noise_does_not_predict_categories_by_having_put_them_in_order():
    labels = np.arange(2000) % 300
    assert scored(labels, NOISE, ["lms_pearson"], categorical_factors=["factor_0"]).scores["lms_pearson"] < 10
    assert (
        scored(labels, -labels, ["lms_pearson"], categorical_factors=["factor_0"]).scores["lms_pearson"]
        > 99.9
    )


def test_repeated_rows_are_not_tested_on_themselves():
    factors, codes = np.tile(FACTORS[::7], (7, 1)), np.tile(NOISE[::7, :4], (7, 1))
    found = scored(factors, codes, ["dci_rf_fixed", "lms_tree", "recovery"])
    assert found.scores["dci_rf_fixed/informativeness_heldout"] < 0.05
    assert found.scores["lms_tree"] < 5
    assert set(found.verdicts.values()) == {"not learnt"}
    assert set(found.rows.values()) == {286}
    assert says(found, "86% of the rows repeat")
    assert scored(factors, factors, ["lms_tree"]).rows == {"lms_tree": 2002}


class Frame:
    """As much of a data frame as dbench reads."""

    def __init__(self, values, index):
        self.values, self.index = values, index

    def __array__(self, dtype=None, copy=None):
        return self.values


def test_data_frames_are_paired_by_index_unless_that_may_only_number_the_rows():
    order = np.random.default_rng(0).permutation(2000)
    found = scored(Frame(FACTORS, range(2000)), Frame(CODES[order], order), ["dcimig"])
    assert found.scores == dbench.score(FACTORS, CODES, "dcimig")
    assert says(found, "paired by index")
    with pytest.raises(dbench.InputError, match=r"codes\.loc"):
        scored(Frame(FACTORS[order], order), Frame(CODES, range(2000)), ["dcimig"])


@pytest.mark.parametrize("width", [None, 4], ids=["scalars", "vectors"])
def test_slots_that_swap_places_are_named(width):
    positions = np.random.default_rng(0).uniform(size=(2000, 2))
    slots = positions if width is None else positions[:, :, None] * np.arange(1, width + 1)
    assert scored(positions, slots, ["lms_pearson"]).notices == []
    swapped = slots.copy()
    swapped[::2] = slots[::2, ::-1]
    assert says(
        scored(positions, swapped, ["lms_pearson"]), "Codes [0, 1] (counting from 0) seem to swap places"
    )
