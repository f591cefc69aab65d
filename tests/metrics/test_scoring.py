import subprocess
import sys

import numpy as np
import pytest

from dbench.errors import InputError
from dbench.metrics.contract import DEFAULT_METRICS, NotApplicable, Score, register_metric
from dbench.metrics.representation import Representation
from dbench.metrics.scoring import describe_metric, reference_scores, score_representation, select_metrics
from dbench.registry import METRICS
from tests.metrics.examples import grid, noisy, report

FACTORS = grid(8, 10, 12)
NOISY = Representation(noisy(FACTORS), FACTORS)


def run_beside_mig(function, **declared):
    register_metric("mine", **declared)(function)
    result = score_representation(NOISY, {"mine": {}, "mig": {}}, 0)
    assert result.scores.pop("mig") > 0
    return result


def test_a_plugin_gets_its_settings_and_is_described():
    @register_metric("Spread", higher_is_better=None, range=(0, np.inf), needs=())
    def spread(representation, rng, *, power: float = 1.0):
        return np.ptp(representation.codes) ** power

    result = score_representation(Representation(FACTORS), {"spread": {"power": 2}}, 0)
    assert (result.scores, result.settings, result.rows) == (
        {"spread": 121},
        {"spread": {"power": 2}},
        {"spread": 960},
    )
    described = describe_metric("spread")
    assert described["scores"] == {"spread": {"higher_is_better": None, "range": [0, None], "headline": True}}
    assert len(described["source_digest"]) == 64


def test_disentanglement_is_shown_with_informativeness():
    described = describe_metric("DCI-RF")
    headline = [name for name, score in described["scores"].items() if score["headline"]]
    assert headline == ["dci_rf/disentanglement", "dci_rf/informativeness_heldout"]
    assert (described["version"], described["source_digest"]) == (2, None)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda given, rng: 1 / 0, "ZeroDivisionError"),
        (lambda given, rng: np.nan, "finite"),
        (lambda given, rng: None, "finite"),
        (lambda given, rng: "0.5", "finite"),
        (lambda given, rng: np.ones(2), "finite"),
        (lambda given, rng: {"a": 1}, "parts"),
        (lambda given, rng: Score(1, {"model": object()}), "details"),
        (lambda given, rng: given.codes.fill(0), "read-only"),
        (lambda given, rng: given.code_labels(20).fill(0), "read-only"),
    ],
)
def test_a_failure_is_recorded_and_stops_no_other_metric(function, cause):
    result = run_beside_mig(function)
    assert result.scores == {}
    assert cause in result.failed["mine"]


def test_one_bad_part_fails_the_whole_metric():
    result = run_beside_mig(lambda given, rng: Score({"a": 1, "b": np.inf}), parts=("a", "b"))
    assert result.scores == {}
    assert "mine/b" in result.failed["mine"]


def test_a_metric_may_decline():
    def declines(given, rng):
        raise NotApplicable("needs more")

    result = run_beside_mig(declines)
    assert (result.skipped, result.failed) == ({"mine": "needs more"}, {})


def test_a_value_outside_its_range_is_kept_with_a_notice():
    result = run_beside_mig(lambda given, rng: 7)
    assert result.scores == {"mine": 7}
    assert "outside its declared range" in result.notices[0]


def test_unmet_needs_are_explained():
    result = report(None, FACTORS, ["mig", "mse", "gf_score"])
    assert result.scores == {"gf_score": 0}
    assert result.skipped == {
        "mig": "needs ground-truth factors that vary",
        "mse": "needs a model with a decoder",
    }


@pytest.mark.parametrize(
    "declared",
    [{"needs": ("factor",)}, {"parts": ("a",), "headline": ("b",)}, {"range": (1,)}, {"name": "all"}],
)
def test_a_wrong_declaration_is_refused(declared):
    with pytest.raises(InputError):
        register_metric(**{"name": "mine"} | declared)


@pytest.mark.parametrize(
    ("metrics", "seed", "message"),
    [
        ({"mig": {"bin": 3}}, 0, "Did you mean bins"),
        ({"mig": {"bins": 1}}, 0, "from 2"),
        ({"jemig": {}}, 0, "Did you mean jemmig"),
        ({"mig": {}}, None, "seed"),
    ],
)
def test_bad_requests_are_refused(metrics, seed, message):
    with pytest.raises(InputError, match=message):
        score_representation(NOISY, metrics, seed)


def test_selection():
    assert select_metrics(" Z-Diff, mig,z_diff,") == select_metrics(["z_diff", "MIG"]) == ["z_diff", "mig"]
    assert select_metrics("all") == METRICS.names()
    assert select_metrics("none") == select_metrics([]) == []
    assert select_metrics(DEFAULT_METRICS) == list(DEFAULT_METRICS)
    for name, remedy in [
        ("dci_rf/completeness", "Ask for dci_rf"),
        ("oos/rmse", "Ask for rmse"),
        ("migg", "mean mig"),
    ]:
        with pytest.raises(InputError, match=remedy):
            select_metrics(name)


def test_subsampling_is_recorded():
    result = score_representation(NOISY, {"dci_rf_fixed": {"max_rows": 300}, "mig": {}}, 0)
    assert result.rows == {"dci_rf_fixed": 300, "mig": 960}


def test_exact_and_random_codes_give_the_floor_and_the_ceiling():
    given = Representation(noisy(FACTORS), FACTORS, cyclic_factors=("factor_0",), squared_errors=np.ones(960))
    both = reference_scores(given, {name: {} for name in ("dcimig", "d_lsbd", "mse")}, 0)
    assert both["exact"] == pytest.approx({"dcimig": 1, "d_lsbd": 0})
    assert both["random"]["dcimig"] < 0.02
    assert both["random"]["d_lsbd"] > 0.95
    with pytest.raises(InputError, match="factors"):
        reference_scores(Representation(FACTORS), {"gf_score": {}}, 0)


def test_imports_stay_light():
    code = """
import sys
from dbench.metrics.scoring import describe_metric, select_metrics
names = select_metrics("all")
assert not {"scipy", "sklearn"} & set(sys.modules)
for name in names:
    describe_metric(name)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
