"""Doubtful input gets a notice, and ordinary input gets none."""

import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

import dbench
from dbench.datasets.renderers import balls
from dbench.metrics.notices import about_input
from dbench.metrics.representation import Representation
from tests.metrics import parity
from tests.metrics.examples import BUILT_IN, QUICK, grid, noisy, report, scores

FACTORS = grid(10, 10, 10)
CODES = FACTORS + np.random.default_rng(0).normal(scale=0.05, size=FACTORS.shape)
FAST = [name for name in BUILT_IN if name not in ("dci_gbt", "downstream", "dci_rf", "explicitness", "infoe")]


def the_notice(result, words):
    (notice,) = (notice for notice in result.notices if words in notice)
    return notice


def test_few_rows_for_the_codes():
    noise = np.random.default_rng(0).normal(size=(400, 100))
    assert "400 rows are too few for 100 codes" in next(about_input(Representation(noise)))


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


def test_bins_of_equal_counts():
    metrics = {name: {"binning": "equal_count"} for name in ("mig", "dcimig", "jemmig")}
    assert scores(FACTORS, CODES**3, metrics) == pytest.approx(scores_of_ranks(CODES))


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
    assert named.details["dcimig"]["matrix"][0][0] == pytest.approx(np.log(40))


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
    collapsed = 1e-3 * rng.standard_t(5, size=len(unit))
    tiny = (3 + 1e-5 * unit[:, 0]).astype(np.float32)
    quantised = np.round(unit[:, -1] ** 4 * 9) / 9
    return np.column_stack([mixed, collapsed, tiny, quantised, unit[:, 0] > 0.98, np.ones(len(unit))])


@pytest.mark.parametrize("rows", [500, 15_000])
@pytest.mark.parametrize("sizes", [(53, 53), (53, 53, 5), (53, 53, 5, 3), (64, 64), (10, 10, 10, 8, 4, 15)])
def test_ordinary_grids_get_no_notice(sizes, rows):
    rng = np.random.default_rng(0)
    factors = rng.permutation(np.indices(sizes).reshape(len(sizes), -1).T)[:rows]
    names = ["dcimig", "mig", *(["z_min_var"] if rows > 500 else [])]
    assert report(factors, learnt_codes(factors, rng), names).notices == []


@pytest.mark.parametrize("rows", [500, 15_000])
@pytest.mark.parametrize(
    "make", [balls.balls_scalar, balls.balls_disconnected, balls.balls_block, balls.balls_block_dependent]
)
def test_supports_that_are_dependent_by_design_get_no_notice(make, rows):
    dataset = make()
    for split in {"test", "oos"} & set(dataset.splits):
        factors = dataset.factors[dataset.splits[split][:rows]]
        codes = learnt_codes(factors, np.random.default_rng(0))
        assert list(about_input(Representation(codes, factors, factor_blocks=dataset.factor_blocks))) == []


@pytest.mark.parametrize("case", parity.CASES)
def test_the_parity_cases_get_no_notice(case):
    assert report(*parity.load(case), ["z_min_var", "dcimig", "lms_pearson"]).notices == []
