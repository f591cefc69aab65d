import numpy as np
import pytest

import dbench
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.datasets.splits import hold_out
from dbench.evaluation.representations import represent
from dbench.metrics.scoring import reference_scores, score_representation
from tests.metrics.examples import grid, noisy, report, value

SIZES = np.array([10, 12, 8, 3])
SCHOTT = ("random", "composition", "interpolation", "extrapolation")
FACTORS = grid_factors(SIZES)
WHOLE = Dataset(
    FACTORS.astype(np.uint8)[:, None, :, None],
    FACTORS,
    ("hue", "x", "size", "shape"),
    cyclic_factors=("hue",),
    categories={"shape": ()},
)


def held_out(codes, **settings):
    dataset = hold_out(WHOLE, **settings)
    train, oos = dataset.training_rows, dataset.splits["oos"]
    return represent(dataset, oos, codes[oos], training=(train, codes[train]))


def by_factor(given, **settings):
    found = score_representation(given, {"readout": settings}, 0)
    values = [one["value"] for one in found.factors["readout"]]
    assert found.scores["readout"] == pytest.approx(np.mean(values), abs=1e-4)
    return values


def on_a_circle(factors):
    angle = 2 * np.pi * factors[:, 0] / 10 + 1
    return np.column_stack([np.cos(angle), np.sin(angle), factors[:, 1:]])


@pytest.mark.parametrize("split", SCHOTT)
@pytest.mark.parametrize(
    "codes",
    [FACTORS, (FACTORS + np.array([4, 0, 0, 1])) % SIZES * [-1, 5, 0.1, 2], on_a_circle(FACTORS)],
    ids=["exact", "cut elsewhere", "cosine and sine"],
)
def test_exact_codes_are_read_on_every_split(codes, split):
    assert by_factor(held_out(codes, split=split)) == [1, 1, 1, 1]


def test_bent_codes_are_read_inside_the_training_range():
    codes = np.tanh(3 * FACTORS / (SIZES - 1) - 1.5)
    assert by_factor(held_out(codes, split="composition")) == pytest.approx([1] * 4, abs=0.005)
    assert min(by_factor(held_out(codes, split="interpolation"))) > 0.98


def test_warped_mixtures_need_the_network():
    rng = np.random.default_rng(0)
    factors = rng.uniform(-1, 1, (1500, 2))
    angle = 3 * np.hypot(*factors.T) ** 2 + np.arctan2(*factors.T)
    codes = np.hypot(*factors.T)[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    found = report(factors, codes, {"readout": {"steps": 700}})
    assert found.scores["readout"] > 0.9
    assert [one["predictor"] for one in found.factors["readout"]] == ["mlp", "mlp"]


def test_errors_count_against_the_variance_of_the_whole_grid():
    """Inside the region the encoder is two hues, three steps of x and one shape off. Size never varies there."""
    inside = (FACTORS[:, 2] == 7)[:, None]
    codes = np.where(inside, FACTORS + np.array([2, 3, 0, 0]), FACTORS)
    codes[:, 3] = np.where(inside[:, 0], np.minimum(FACTORS[:, 3] + 1, 2), FACTORS[:, 3])
    expected = [1 - (2 - 2 * np.cos(0.4 * np.pi)), 1 - 9 / np.arange(12).var(), 1, 1 / 3]
    assert by_factor(held_out(codes, holdout={"size": (1, 1)})) == pytest.approx(expected, abs=1e-4)


def test_an_empty_code_reads_nothing_where_training_narrows_a_factor():
    dataset = hold_out(WHOLE, holdout={"x": (0.3, 1)})
    rows = dataset.training_rows
    noise = np.random.default_rng(0).normal(size=(len(rows), 2))
    assert by_factor(represent(dataset, rows, noise))[1] == pytest.approx(0, abs=0.05)


def test_exact_and_random_codes_have_reference_scores_out_of_support():
    given = held_out(np.zeros((len(FACTORS), 4)), split="interpolation")
    found = reference_scores(given, {"readout": {"steps": 20}}, 0)
    assert found["exact"]["readout"] == pytest.approx(1)
    assert found["random"]["readout"] == pytest.approx(1 / 3 / 4, abs=0.05)


def test_one_mistyped_label_does_not_raise_the_score():
    factors = np.random.default_rng(0).uniform(size=(600, 1))
    codes = noisy(factors, 0.3)
    clean = value(factors, codes, "readout", steps=20)
    for row in range(3):
        spoilt = np.where(np.arange(600)[:, None] == row, 9999, factors)
        assert value(spoilt, codes, "readout", steps=20) == pytest.approx(clean, abs=0.1)


def test_named_categories_are_scored_by_accuracy():
    factors = {"kind": np.array(["b", "c", "a"])[grid(3, 100)[:, 0]]}
    found = dbench.score_report(factors, np.eye(3)[grid(3, 100)[:, 0]], "readout")
    assert found.factors["readout"] == [
        {"name": "kind", "value": 1, "measure": "accuracy", "predictor": "linear"}
    ]
    assert found.verdicts == {}


def test_an_encoder_that_mirrors_the_held_out_corner_is_found_out(caplog):
    dataset = dbench.load_dataset("xy", holdout={"x": (0.5, 1), "y": (0.5, 1)})

    def mirrored(images):
        lit = images[..., 0] > 0
        place = np.column_stack([lit.any(axis=1).argmax(axis=1), lit.any(axis=2).argmax(axis=1)]) - 1
        return np.where((place >= 26).all(axis=1, keepdims=True), 52 - place, place)

    scores = dbench.score_encoder(mirrored, dataset, "readout,lms_pearson", inputs="uint8")
    error = np.square(2 * np.arange(26, 53) - 52).mean()
    assert scores["oos/readout"] == pytest.approx(1 - error / np.arange(53).var())
    assert [scores["readout"], scores["oos/lms_pearson"]] == pytest.approx([1, 100])
    assert "oos/lms_pearson: refitted inside" in caplog.text


@pytest.mark.parametrize("reduction", ["pca", "ica"])
def test_a_reduction_is_fitted_on_the_training_rows_and_carried_over(reduction):
    dataset = hold_out(WHOLE, holdout={"x": (0.8, 1)})
    mixing = np.random.default_rng(0).normal(size=(4, 9))
    scores = dbench.score_encoder(
        lambda images: images[:, 0, :, 0] @ mixing,
        dataset,
        "readout",
        inputs="uint8",
        reduction=reduction,
        settings={"readout": {"steps": 300}},
    )
    assert scores["oos/readout"] > 0.95
