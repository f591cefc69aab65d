"""Values that the parity cases do not cover, against figures worked out independently."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import digamma
from sklearn.feature_selection import mutual_info_classif
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold

from dbench.metrics.dci import OutOfBag, forest
from dbench.metrics.infomec import neighbour_information
from dbench.metrics.intervention import Strata
from tests.metrics.examples import grid, noisy, report, scores, value

TORUS = grid(8, 8)
ANGLES = 2 * np.pi * TORUS / 8
BOTH_CYCLIC = {"cyclic_factors": ("factor_0", "factor_1")}


def circles(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


def test_reconstruction_error():
    errors = np.tile([0.01, 0.07], 32)
    assert scores(None, TORUS, ["mse", "rmse"], squared_errors=errors) == pytest.approx(
        {"mse": 0.04, "rmse": 0.2}
    )


def test_active_latents():
    assert value(None, noisy(grid(3, 3, 3, 3)) * [1, 1e-7, 1e-15, 0] + 3, "active_latents") == 2


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        (circles(ANGLES), 0),
        (circles(ANGLES @ [[1, 1], [1, -1]]), 0.984375),  # from the code of Tonnaer et al.
        (circles(ANGLES * [-1, 3] + 0.4) @ np.linalg.qr(noisy(grid(2, 2, 4, 2))[::8])[0] * 5 + 2, 0),
        (circles(ANGLES) * [1e-5, 1, 1e-5, 1] + 3, 0),
        (circles(ANGLES[:, :1]), 0.5),
        (np.ones((64, 4)), 1),
    ],
    ids=["equivariant", "mixed", "turned and scaled", "one tiny circle", "one factor ignored", "collapsed"],
)
def test_d_lsbd(codes, expected):
    assert scores(TORUS, codes, ["d_lsbd"], **BOTH_CYCLIC) == {"d_lsbd": pytest.approx(expected, abs=1e-9)}


def test_d_lsbd_reads_raw_codes_and_only_cyclic_factors():
    result = scores(TORUS, TORUS, ["d_lsbd"], raw_codes=circles(ANGLES[:, 1]), cyclic_factors=("factor_1",))
    assert result == {"d_lsbd": pytest.approx(0, abs=1e-9)}


@pytest.mark.parametrize("rows", [np.arange(1, 64), np.maximum(np.arange(64), 1)])
def test_d_lsbd_needs_the_full_grid(rows):
    assert "full 8 x 8 grid" in report(TORUS[rows], ANGLES[rows], ["d_lsbd"], **BOTH_CYCLIC).skipped["d_lsbd"]


@pytest.mark.parametrize(("degrees", "expected"), [(0, 0), (5, 1.2), (15, 3.2), (45, 6.9)])
def test_gf_score_grows_as_a_grid_turns(degrees, expected):
    turned = (grid(53, 53) @ [1, 1j]) * np.exp(1j * np.radians(degrees))
    assert value(None, np.column_stack([turned.real, turned.imag]), "gf_score") == pytest.approx(
        expected, abs=0.05
    )


def test_gf_score_says_when_it_samples_pairs():
    result = report(None, noisy(grid(3, 3, 3, 3, 4)), {"gf_score": {"max_pairs": 4}})
    assert result.notices == ["gf_score averages over a random 4 of the 10 pairs of codes."]
    assert len(result.details["gf_score"]["per_pair"]) == 4


def test_bins_cap_what_exact_codes_can_score():
    factors = grid(53, 53, 5)
    metrics = {"jemmig": {"factor_mode": "discrete"}, "dcimig": {"factor_mode": "discrete"}, "mig": {}}
    assert scores(factors, factors, metrics) == pytest.approx(
        {"jemmig": 0.82, "dcimig": 0.65, "mig": 0.83}, abs=0.005
    )


@pytest.mark.parametrize("classes", [2, 15])
def test_neighbour_information_equals_scikit_learns(classes):
    rng = np.random.default_rng(classes)
    labels = rng.integers(classes, size=500)
    code = labels / classes + 0.1 * rng.normal(size=500)
    expected = mutual_info_classif(code[:, None], labels, n_neighbors=10, random_state=0)[0]
    assert neighbour_information(code, labels, 10) == pytest.approx(expected, abs=1e-9)


def test_neighbour_information_in_small_classes():
    # scikit-learn is no reference here: its distances round in small classes, which miscounts neighbours.
    rng = np.random.default_rng(0)
    labels = rng.integers(150, size=500)
    code = labels / 150 + 0.1 * rng.normal(size=500)
    kept = np.bincount(labels)[labels] > 1
    terms = []
    for label, position in zip(labels[kept], code[kept], strict=True):
        distances = np.abs(code[kept] - position)
        own = np.sort(distances[labels[kept] == label])
        k = min(10, len(own) - 1)
        terms.append(
            digamma(kept.sum()) + digamma(k) - digamma(len(own)) - digamma((distances < own[k]).sum())
        )
    assert neighbour_information(code, labels, 10) == pytest.approx(np.mean(terms), abs=1e-9)


def test_infomec_on_quantised_codes():
    factors = grid(4, 4, 30)[:, :2]
    codes = np.column_stack([factors[:, 0] % 2, factors[:, 0] // 2, np.array([2, 0, 3, 1])[factors[:, 1]]])
    metrics = {name: {"quantised": True} for name in ("infom", "infoc", "infoe")}
    expected = {"infom": 1, "infoc": (0.75 - 1 / 3) / (2 / 3), "infoe": 1}
    assert scores(factors, codes, metrics) == pytest.approx(expected, abs=1e-3)
    assert "quantised=False" in report(factors, noisy(factors), metrics).skipped["infom"]


def test_downstream_equals_a_grid_search():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    codes = np.column_stack([labels, labels == 1]) + rng.normal(size=(600, 2))
    codes = (codes - codes.mean(axis=0)) / codes.std(axis=0)
    search = GridSearchCV(LogisticRegression(), {"C": np.logspace(-4, 4, 10)}, cv=KFold(5))
    expected = search.fit(codes[:100], labels[:100]).score(codes[400:], labels[400:])
    result = report(labels, codes, {"downstream": {}}, fit_rows=range(400), test_rows=range(400, 600))
    assert list(result.scores) == ["downstream/accuracy_10", "downstream/accuracy_100"]
    assert result.scores["downstream/accuracy_100"] == pytest.approx(expected)
    assert "stops at 100 labels" in result.notices[0]


@pytest.mark.parametrize("predictor", ["logistic", "boosted_trees"])
def test_downstream_reaches_ten_thousand_labels_without_testing_on_them(predictor):
    rng = np.random.default_rng(0)
    factors = rng.integers(2, size=(12_000, 2))
    result = report(
        factors, factors[:, 0] + 0.1 * rng.normal(size=12_000), {"downstream": {"predictor": predictor}}
    )
    assert result.details["downstream"]["per_factor"]["accuracy_10000"] == pytest.approx([1, 0.5], abs=0.04)
    assert result.rows == {"downstream": 12_000}


def test_the_out_of_bag_estimate_is_the_error_on_new_rows():
    rng = np.random.default_rng(0)
    codes = rng.random((40_000, 2), dtype=np.float32)
    factor = codes.sum(axis=1) + 0.2 * rng.normal(size=40_000)
    estimate = OutOfBag(codes[:10_000], factor[:10_000], 2)
    for seed in range(6):
        estimate.add_tree(128, seed)
    for depth, error in estimate.errors().items():
        model = forest(depth, 2, 1).fit(codes[:10_000], factor[:10_000])
        assert error == pytest.approx(
            np.mean((model.predict(codes[10_000:]) - factor[10_000:]) ** 2), rel=0.05
        )
        assert np.mean(estimate.importances[depth], axis=0) == pytest.approx(
            model.feature_importances_, abs=0.01
        )


def test_dci_rf_is_steady_between_seeds_when_settings_tie():
    rng = np.random.default_rng(1)
    factors = rng.random((2000, 3))
    factors[:, 1] = 0.75 * factors[:, 0] + 0.25 * factors[:, 1]
    codes = factors @ (np.eye(3) + 0.3 * rng.normal(size=(3, 3))).T + 0.05 * rng.normal(size=(2000, 3))
    values = [scores(factors, codes, ["dci_rf"], seed)["dci_rf/disentanglement"] for seed in range(5)]
    assert np.std(values, ddof=1) < 0.02
    assert 0.5 < np.mean(values) < 0.7  # a single winner gives anything from 0.47 to 0.75


@pytest.mark.parametrize("sizes", [(8, 12, 4), (5, 10, 10), (3, 4, 5, 6), (20, 20)])
def test_dci_rf_of_exact_codes_is_one(sizes):
    assert min(scores(grid(*sizes), grid(*sizes), ["dci_rf"]).values()) == pytest.approx(1)


def test_draws_stay_within_a_stratum():
    rng = np.random.default_rng(0)
    labels = rng.permutation([0] * 2 + [1] + [2] * 18)
    strata = Strata(labels)
    chosen = strata.choose(rng, (4000,), by_size=True)
    assert chosen.mean() == pytest.approx(0.9, abs=0.02)
    assert strata.choose(rng, (4000,), by_size=False).mean() == pytest.approx(0.5, abs=0.03)
    first, second = strata.pairs(rng, chosen)
    assert (first != second).all()
    for rows in (
        first,
        second,
        *strata.shuffled_batches(rng, chosen, 5).T,
        *strata.independent_batches(rng, chosen, 5).T,
    ):
        assert np.array_equal(labels[rows], 2 * chosen)


def test_memory_stays_bounded_when_a_discrete_factor_has_many_values():
    factors = np.column_stack([np.arange(20_000) // 2, np.arange(20_000) % 7])
    discrete = {"factor_mode": "discrete", "bins": 10_000}
    metrics = dict.fromkeys(("jemmig", "dcimig", "mig_sup", "z_min_var"), discrete)
    metrics |= {name: {} for name in ("mig", "infom", "infoe", "explicitness", "dci_gbt", "downstream")}
    report(TORUS, TORUS, list(metrics))  # so that imports are not counted
    tracemalloc.start()
    result = report(factors, noisy(factors), metrics)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # one dense 10,000 x 10,000 histogram takes 800 MB
    assert sorted(result.skipped) == ["dci_gbt", "downstream", "explicitness", "infoe"]
    assert "up to 256 values" in result.skipped["infoe"]
