"""What `recovery` gives, and says, for codes whose content is known."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata
from sklearn.tree import DecisionTreeRegressor

import dbench
from dbench.metrics.verdicts import verdicts
from tests.metrics.examples import grid, noisy, report

pytestmark = pytest.mark.filterwarnings("ignore::dbench.ScoreWarning")

OWN, SPREAD, MISSED = "own latent", "spread over several", "not learnt"
FACTORS = grid(20, 20, 5)
A, B, C = FACTORS.T
NOISE = np.random.default_rng(0).normal(size=FACTORS.shape)
NEAR = FACTORS + 0.05 * NOISE
ANGLES = grid(64, 64)


def recovered(factors, codes, **kinds):
    names = "abc"[: factors.shape[1]]
    result = dbench.score_report(factors, codes, "recovery", factor_names=list(names), **kinds)
    return result.scores["recovery"], list(result.verdicts.values()), result.factors["recovery"]


def test_it_is_the_plain_definition():
    codes = np.column_stack([noisy(FACTORS, 0.15) @ [[1, 0.4, 0], [0, 1, 0.3], [0.5, 0, 1]], NOISE[:, 0]])
    fit, test = np.split(np.random.default_rng(0).permutation(2000), [1400])
    turn = 2 * np.pi * B / 20
    targets = [A[:, None], np.column_stack([np.cos(turn), np.sin(turn)]), np.eye(5)[C]]

    def r_squared(code, target):
        tree = DecisionTreeRegressor(max_leaf_nodes=16).fit(code[fit, None], target[fit])
        errors = tree.predict(code[test, None]).reshape(600, -1) - target[test]
        return max(0, 1 - np.mean(errors**2, axis=0).sum() / target[test].var(axis=0).sum())

    matrix = np.array([[r_squared(code, one) for code in rankdata(codes, axis=0).T] for one in targets])
    kinds = {"cyclic_factors": ["factor_1"], "categorical_factors": ["factor_2"]}
    found = report(FACTORS, codes, ["recovery"], fit_rows=fit, test_rows=test, **kinds)
    assert found.details["recovery"]["matrix"] == pytest.approx(matrix, abs=0.02)
    rows, columns = linear_sum_assignment(-matrix)
    assert found.scores["recovery"] == pytest.approx(matrix[rows, columns].mean(), abs=0.01)
    assert [one["latent"] for one in found.factors["recovery"]] == columns.tolist()


@pytest.mark.parametrize(
    "codes",
    [
        FACTORS,
        (NEAR - 9) ** 3,
        np.exp(NEAR),
        NEAR * [1e7, 1, 1e-9] + [0, 1e9, 0],
        np.where(np.arange(2000)[:, None] == 777, 1e9, NEAR),
        FACTORS + 1e-3 * FACTORS[:, [1, 2, 0]],
        np.hstack([NEAR, NEAR, NOISE, 0 * NEAR]),
    ],
    ids=["exact", "cubed", "exponential", "units", "outlier", "wobble", "spare codes"],
)
def test_how_a_code_is_bent_or_scaled_does_not_matter(codes):
    score, words, _ = recovered(FACTORS, codes)
    assert score > 0.98
    assert words == [OWN] * 3


@pytest.mark.parametrize("zero", [0, 13, 32.01])
def test_where_a_circle_is_cut_does_not_matter(zero):
    codes = (ANGLES + 0.02 * (ANGLES[:, ::-1] % 2) - zero) % 64
    score, words, _ = recovered(ANGLES, codes, cyclic_factors=["a", "b"])
    assert score == pytest.approx(np.sinc(1 / 16) ** 2, abs=0.005)  # what 16 equal arcs explain
    assert words == [OWN] * 2


@pytest.mark.parametrize("precision", [np.float64, np.float32])
def test_a_cosine_holds_half_a_circle_whatever_its_last_digits_say(precision):
    turns = (2 * np.pi * ANGLES / 64).astype(precision)
    score, words, values = recovered(
        ANGLES, np.hstack([np.cos(turns), np.sin(turns)]), cyclic_factors=["a", "b"]
    )
    assert score == pytest.approx(0.5, abs=0.02)
    assert words == [SPREAD] * 2
    assert min(one["together"] for one in values) > 0.99


@pytest.mark.parametrize(
    ("codes", "score", "words"),
    [
        ([A + B, A - B, C], 2 / 3, [SPREAD, SPREAD, OWN]),
        ([20 * A + B, C], 2 / 3, ["shares one with b", "shares one with a", OWN]),
        ([NOISE[:, 0], A, (20 * C + B - 50) ** 3], 2 / 3, [OWN, "shares one with c", "shares one with b"]),
        ([A, NOISE[:, 1], C], 2 / 3, [OWN, MISSED, OWN]),
        ([A + A.std() / 2 * NOISE[:, 0], B, C], 2.8 / 3, [OWN] * 3),
        (NOISE.T, 0, [MISSED] * 3),
        ([0 * A], 0, [MISSED] * 3),
    ],
    ids=["turned", "packed", "packed and bent", "one missed", "one noisy", "noise", "dead"],
)
def test_the_words(codes, score, words):
    assert recovered(FACTORS, np.transpose(codes))[:2] == (pytest.approx(score, abs=0.03), words)


def test_correlated_factors_do_not_share_their_exact_codes():
    factors = NOISE[:, :2] @ [[1, 0.9], [0, 0.44]]
    for given in (factors, np.round(2 * factors)):
        assert recovered(given, given)[1] == [OWN] * 2


def test_categories_may_lie_in_any_order():
    factors = grid(40, 30)
    codes = np.column_stack([np.random.default_rng(0).permutation(40)[factors[:, 0]], factors[:, 1]])
    assert recovered(factors, codes, categorical_factors=["a"])[2][0]["alone"] == 1


@pytest.mark.parametrize(("own", "other"), [(0.3, 0.87), (0.63, 0.69)])
def test_a_latent_is_shared_though_it_tells_more_of_a_factor_that_was_matched_elsewhere(own, other):
    held = {"shape": {"alone": other, "information": 0.82}}
    scale = {"name": "scale", "latent": 1, "alone": own, "together": 0.99, "others": held}
    shape = {"name": "shape", "latent": 6, "alone": 0.81, "together": 0.97, "others": {}}
    assert list(map(str, verdicts([scale, shape]).values())) == [
        "shares one with shape",
        "shares one with scale",
    ]


def test_many_categories_with_few_rows_each():
    person, pose = grid(40, 10).T
    codes = np.column_stack([np.random.default_rng(0).permutation(40)[person], pose]) + 0.01 * NOISE[:400, :2]
    factors = np.column_stack([person, pose])
    _, words, values = recovered(factors, codes, categorical_factors=["a"])
    assert words == [OWN, OWN] and values[0]["alone"] == 1
    assert recovered(factors, NOISE[:400], categorical_factors=["a"])[0] < 0.02
