import numpy as np
import pytest
import torch

from dbench.errors import InputError
from dbench.metrics.api import MetricFailure, score, score_report
from dbench.metrics.contract import DEFAULT_METRICS, register_metric
from tests.metrics.examples import grid, noisy

FACTORS = grid(3, 12, 10)
CODES = noisy(FACTORS).astype(np.float32)
METRICS = ["mig", "z_min_var", "lms_pearson"]
SHAPES = np.array(["circle", "square", "triangle"])[FACTORS[:, 0]]


def test_the_default_metrics():
    assert {name.partition("/")[0] for name in score(FACTORS, CODES)} == set(DEFAULT_METRICS)


@pytest.mark.parametrize(
    ("factors", "codes"),
    [
        (FACTORS.tolist(), CODES.tolist()),
        (list(FACTORS), np.asfortranarray(CODES)),
        (FACTORS.astype(np.uint8), CODES.astype(">f4")),
        (torch.tensor(FACTORS), torch.tensor(CODES, requires_grad=True)),
        (list(torch.tensor(FACTORS)), list(torch.tensor(CODES, requires_grad=True))),
        (
            [[shape, *rest] for shape, rest in zip(SHAPES.tolist(), FACTORS[:, 1:].tolist(), strict=True)],
            CODES,
        ),
        (np.column_stack([SHAPES, FACTORS[:, 1:]]), CODES),
        ({"shape": SHAPES, "x": torch.tensor(FACTORS[:, 1]), "y": FACTORS[:, 2].tolist()}, CODES),
    ],
)
def test_every_form_of_input_gives_the_same_scores(factors, codes):
    assert score(factors, codes, METRICS) == score(FACTORS, CODES, METRICS)


def test_bfloat16():
    codes = torch.tensor(CODES).bfloat16()
    assert score(FACTORS, codes, METRICS) == score(FACTORS, codes.float().numpy(), METRICS)


@pytest.mark.gpu
def test_tensors_on_a_gpu():
    assert score(torch.tensor(FACTORS).cuda(), torch.tensor(CODES).cuda(), METRICS) == score(
        FACTORS, CODES, METRICS
    )


@pytest.mark.parametrize(
    ("factors", "options", "message"),
    [
        ([None, *SHAPES[1:]], {}, "missing values"),
        (["", *SHAPES[1:]], {}, "missing values"),
        ([np.nan, *SHAPES[1:]], {}, "missing values"),
        (["NA", *FACTORS[1:, 1].astype(str)], {}, "mixes names with numbers"),
        ([[1, 2], [3]], {}, "differ in length"),
        ([], {}, "rows differ"),
        ({"a": SHAPES, "b": SHAPES[1:]}, {}, "differ in length"),
        ({"a": FACTORS}, {}, "one value per sample"),
        (FACTORS, {"settings": {"sap": {"mode": "discrete"}}}, "not among the metrics"),
        (FACTORS, {"settings": {"bins": 5}}, "settings must be"),
    ],
)
def test_bad_input_is_refused(factors, options, message):
    with pytest.raises(InputError, match=message):
        score(factors, CODES, ["mig"], **options)


def test_an_oversized_tensor_is_refused_before_it_is_copied():
    with pytest.raises(InputError, match="limits"):
        score(None, torch.zeros(1).expand(10**6, 10**6))


@pytest.mark.filterwarnings("ignore::dbench.ScoreWarning")
def test_reasons_and_notices_are_logged(caplog):
    assert list(score(None, CODES[:20])) == ["gf_score"]
    score({"shape": SHAPES}, CODES, "mig", cyclic_factors=["shape"])
    assert "jemmig is skipped: it needs ground-truth factors" in caplog.text
    assert "only 20 samples" in caplog.text
    assert "alphabetical order" in caplog.text


def test_a_crash_raises_after_the_other_metrics_have_run():
    register_metric("broken")(lambda given, rng: 1 / 0)
    with pytest.raises(MetricFailure, match="broken failed with ZeroDivisionError") as failure:
        score(FACTORS, CODES, "broken,mig")
    assert failure.value.report.scores == score(FACTORS, CODES, "mig")


def test_the_report_has_matrices_and_per_factor_values():
    factors = {"shape": SHAPES, "still": np.ones(360), "x": FACTORS[:, 1]}
    result = score_report(factors, CODES[:, ::-1], ["mig"], settings={"MIG": {"bins": 12}})
    assert (result.factor_names, result.settings) == (("shape", "x"), {"mig": {"bins": 12}})
    assert np.argmax(result.details["mig"]["matrix"], axis=1).tolist() == [2, 1]
    assert np.mean(result.details["mig"]["per_factor"]) == pytest.approx(result.scores["mig"])
