"""Unfit input gets a notice whose remedy works, and ordinary input gets none."""

import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

import dbench
from dbench.datasets.renderers import balls
from dbench.metrics.representation import Representation
from tests.metrics import parity
from tests.metrics.examples import BUILT_IN, QUICK, grid, noisy, report, scores, value

FACTORS = grid(10, 10, 10)
CODES = FACTORS + np.random.default_rng(0).normal(scale=0.05, size=FACTORS.shape)
FAST = [name for name in BUILT_IN if name not in ("dci_gbt", "downstream", "dci_rf", "explicitness", "infoe")]


def the_notice(result, words):
    (notice,) = (notice for notice in result.notices if words in notice)
    return notice


@pytest.mark.parametrize("name", ["z_diff", "z_min_var", "beta_vae_score", "factor_vae_score"])
def test_wide_noise_is_shown_up_by_shuffled_rows_and_by_holding_rows_out(name):
    rng = np.random.default_rng(0)
    factors, codes = rng.integers(64, size=(400, 2)), rng.normal(size=(400, 384))
    settings = {"train_size": 800, "test_size": 200}
    chance = 0.5 if name.endswith("vae_score") else 0
    result = report(factors, codes, {name: settings})
    assert result.scores[name] > 0.75
    assert f"{name}.held_out=True" in the_notice(result, "with the rows shuffled")
    assert "400 rows are too few for 384 codes" in result.notices[0]
    assert value(factors, codes, name, **settings, held_out=True) == pytest.approx(chance, abs=0.2)
    assert value(FACTORS, CODES, name, **settings, held_out=True) == 1


@pytest.mark.parametrize(("rows", "codes", "values"), [(800, 512, 2), (400, 12, 60)])
def test_infoe_on_noise_is_shown_up_by_shuffled_rows(rows, codes, values):
    rng = np.random.default_rng(0)
    result = report(rng.integers(values, size=(rows, 2)), rng.normal(size=(rows, codes)), ["infoe"])
    assert "Use explicitness" in the_notice(result, "with the rows shuffled")


def scores_of_ranks(codes):
    """From scikit-learn's information between FACTORS and the codes' ranks. Code k is the best for factor k."""
    ranks = codes.argsort(axis=0).argsort(axis=0)
    fine, coarse = (
        np.array([[mutual_info_score(factor, code) for code in (ranks // size).T] for factor in FACTORS.T])
        / np.log(10)
        for size in (50, 100)
    )

    def gaps(matrix):
        return np.diff(np.sort(matrix))[:, -1]

    joint = 2 - coarse.diagonal()
    return {
        "mig": gaps(fine).mean(),
        "dcimig": gaps(coarse.T).mean(),
        "jemmig": 1 - (joint - gaps(coarse)).mean() / 2,
    }


@pytest.mark.parametrize("distance", [15, 100, -100, 10_000])
@pytest.mark.parametrize("columns", [[1], [0, 1, 2]])
def test_an_outlier_is_named_and_equal_counts_undo_it(distance, columns):
    codes = CODES.copy()
    codes[7, columns] = distance * CODES.std()
    assert f"Codes {columns}" in the_notice(report(FACTORS, codes, ["mig"]), "binning='equal_count'")
    metrics = {name: {"binning": "equal_count"} for name in ("mig", "dcimig", "jemmig")}
    found = scores(FACTORS, codes, metrics)
    # Not quite the clean codes' scores: the outlier shifts the ranks, so one row crosses each bin's edge.
    assert found == pytest.approx(scores_of_ranks(codes))
    assert min(found.values()) > 0.95


def test_outliers_among_factors_and_without_factors():
    stretched = CODES.copy()
    stretched[7, 0] = 500
    assert "'factor_0' has extreme values: 500 leaves 99.9%" in Representation(CODES, stretched).notices[0]
    assert "Codes [0]" in Representation(stretched).notices[0]


def test_faint_codes_are_dead_in_every_metric():
    faint, constant = np.hstack([CODES, 1e-9 * CODES]), np.hstack([CODES, 0 * CODES])
    metrics = {name: QUICK.get(name, {}) for name in [*FAST, "dci_rf"]}
    result = report(FACTORS[::3], faint[::3], metrics)
    assert "Codes [3, 4, 5]" in the_notice(result, "count as dead")
    assert result.scores == pytest.approx(scores(FACTORS[::3], constant[::3], metrics), abs=1e-9)
    assert value(FACTORS, faint, "mig") > 0.95


@pytest.mark.filterwarnings("ignore::dbench.ScoreWarning")
def test_the_spelling_of_categories_changes_no_score():
    factors = grid(40, 10)
    codes = np.column_stack([factors[:, 0], noisy(factors)[:, 1]])
    settings = {name: QUICK[name] for name in FAST if name in QUICK}
    spellings = [np.random.default_rng(seed).permutation(40)[factors[:, 0]] for seed in (0, 1)]
    words = {"object": [f"o{number}" for number in spellings[0]], "x": factors[:, 1]}
    named = dbench.score_report(words, codes, FAST, settings=settings)
    numbers = {"object": spellings[1], "x": factors[:, 1]}
    assert (
        dbench.score(numbers, codes, FAST, settings=settings, categorical_factors=["object"]) == named.scores
    )
    assert named.details["lms_spearman"]["per_factor"][0] == pytest.approx(100)
    assert named.details["dcimig"]["matrix"][0][0] == pytest.approx(np.log(10))
    assert "40 categories of 'object'" in the_notice(named, "Set dcimig.bins=40")
    finer = {"dcimig": {"bins": 40}}
    assert dbench.score(words, factors, "dcimig", settings=finer) == {"dcimig": pytest.approx(1)}


def test_a_category_cannot_be_continuous():
    with pytest.raises(dbench.InputError, match="Choose one"):
        Representation(CODES, FACTORS, categorical_factors=["factor_0"], continuous_factors=["factor_0"])


@pytest.mark.parametrize(("sizes", "rows"), [((183, 24, 4), 15_000), ((60, 50), 1000), ((250, 3), 2000)])
def test_infom_of_exact_codes_for_many_values(sizes, rows):
    factors = np.random.default_rng(0).integers(sizes, size=(rows, len(sizes)))
    assert min(scores(factors, factors, ["infom", "infoc"]).values()) > 0.97


@pytest.mark.parametrize("link", [lambda x: x, lambda x: -x, lambda x: x**2], ids=["up", "down", "bent"])
def test_correlated_factors(link):
    first, noise = np.random.default_rng(0).normal(size=(2, 2000))
    factors = np.column_stack([first, 0.9 * link(first) + 0.436 * noise])
    result = report(factors, factors.mean(axis=1)[:, None] * [1, 1], ["lms_pearson"])
    assert "'factor_0' and 'factor_1'" in the_notice(result, "are correlated")


def test_noise_that_scores_through_repeated_rows_a_rare_class_or_many_categories():
    rng = np.random.default_rng(0)
    factors, codes = (
        np.tile(rng.integers(10, size=(200, 3)), (5, 1)),
        np.tile(rng.normal(size=(200, 6)), (5, 1)),
    )
    result = report(factors, codes, ["dci_rf_fixed"])
    assert result.scores["dci_rf_fixed/informativeness_heldout"] > 0.8
    assert "80% of the rows repeat" in the_notice(result, "Score each sample once")
    assert (
        report(np.tile(FACTORS[::7], (7, 1)), np.tile(FACTORS[::7], (7, 1)), ["dci_rf_fixed"]).notices == []
    )
    noise = rng.normal(size=(1000, 4))
    rare = np.column_stack([FACTORS[:, 0], np.arange(1000) % 200 == 0])
    assert the_notice(report(rare, noise, ["z_min_var"]), "with the rows shuffled")
    many = Representation(noise, rng.integers(150, size=1000), categorical_factors=["factor_0"])
    assert the_notice(many, "even noise seems to predict")


def test_disentanglement_without_informativeness():
    assert "means nothing" in report(*parity.load("grid_noise"), ["dci_lasso"]).notices[0]


def test_notices_are_warnings_at_the_callers_line():
    with pytest.warns(dbench.ScoreWarning) as caught:
        result = dbench.score_report(FACTORS[::9], CODES[::9], "mig")
    assert [str(one.message) for one in caught] == result.notices != []
    assert caught[0].filename == __file__


def learnt_codes(factors, rng):
    """As models give them: entangled, collapsed, quantised, tiny on an offset, and constant."""
    unit = noisy(factors - factors.min(axis=0), 0.01)
    mixed = np.tanh((unit - 0.5) @ rng.normal(size=(unit.shape[1], 3)))
    collapsed = 1e-3 * rng.standard_t(3, size=len(unit))
    tiny = (3 + 1e-5 * unit[:, 0]).astype(np.float32)
    quantised = np.round(unit[:, -1] ** 4 * 9) / 9
    return np.column_stack([mixed, collapsed, tiny, quantised, unit[:, 0] > 0.98, np.ones(len(unit))])


@pytest.mark.parametrize("rows", [500, 15_000])
@pytest.mark.parametrize("sizes", [(53, 53), (53, 53, 5), (53, 53, 5, 3), (64, 64), (10, 10, 10, 8, 4, 15)])
def test_ordinary_grids_get_no_notice(sizes, rows):
    rng = np.random.default_rng(0)
    factors = rng.permutation(np.indices(sizes).reshape(len(sizes), -1).T)[:rows]
    assert report(factors, learnt_codes(factors, rng), ["z_min_var", "dcimig", "mig"]).notices == []


@pytest.mark.parametrize("rows", [500, 15_000])
@pytest.mark.parametrize(
    "make", [balls.balls_scalar, balls.balls_disconnected, balls.balls_block, balls.balls_block_dependent]
)
def test_supports_that_are_dependent_by_design_get_no_notice(make, rows):
    dataset = make()
    for split in {"test", "oos"} & set(dataset.splits):
        factors = dataset.factors[dataset.splits[split][:rows]]
        codes = learnt_codes(factors, np.random.default_rng(0))
        assert Representation(codes, factors, factor_blocks=dataset.factor_blocks).notices == ()


@pytest.mark.parametrize("case", parity.CASES)
def test_the_parity_cases_get_no_notice(case):
    assert report(*parity.load(case), ["z_min_var", "dcimig", "lms_pearson"]).notices == []
