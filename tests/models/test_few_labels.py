import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import dbench
from dbench.cli.main import main
from dbench.datasets.few_labels import unseen
from dbench.evaluation.representations import scored_rows
from dbench.training.loop import Trainer
from dbench.tuning.rules import judging_rows
from tests.support import CPU, grid_dataset, model_for, spec_for, trained, training_images


def numbered(dataset):
    """Each image holds its own row number."""
    rows = np.arange(len(dataset), dtype=np.uint8)[:, None, None, None]
    return replace(dataset, pixels=np.broadcast_to(rows, dataset.pixels.shape).copy())


def batches(name, dataset, *bindings, seed=0, step=0, count=60):
    trainer = Trainer(model_for(name, *bindings, dataset=dataset), seed, CPU)
    trainer.step = step
    return list(itertools.islice(trainer.batches(training_images(dataset)), count))


def rows_of(images):
    return (255 * images[:, 0, 0, 0]).round().long().numpy()


def partly_labelled(count):
    dataset = grid_dataset(sizes=(6, 6, 7))
    factors = dataset.factors.astype(float)
    factors[np.random.default_rng(1).permutation(len(factors))[count:]] = np.nan
    return replace(dataset, factors=factors)


def test_the_label_error_is_that_of_disentanglement_lib():
    heads = model_for("s2_vae", dataset=grid_dataset(sizes=(3, 5))).heads
    means = torch.tensor([[0.5, -1], [-0.5, 0], [1.5, 1], [-1, -0.5]], dtype=torch.float64)
    labels = torch.tensor([[0, 2], [1, 0], [2, 4], [0, 1]]) / torch.tensor([3, 5])
    assert heads.error(means, labels).item() == pytest.approx(5.123243, abs=1e-5)


def test_circles_and_categories_take_one_latent_each():
    dataset = grid_dataset(sizes=(4, 3), cyclic_factors=("a",), categories={"b": ("x", "y", "z")})
    heads = model_for("supervised", dataset=dataset).heads
    # Value 2 of 4 lies an eighth of a turn past the middle. The category's doubt is between its ends.
    outputs = torch.tensor([[2.0, 2.0, math.log(3), -30, math.log(2)]])
    labels = torch.tensor([[2.5 / 4, 0.5 / 3]])
    torch.testing.assert_close(heads.codes(outputs), labels)
    assert heads.error(outputs, labels).item() == pytest.approx((8**0.5 - 1) ** 2 / 2 - math.log(0.6))
    sure = torch.tensor([[2.0, 2.0, 0, 0, 30]])
    torch.testing.assert_close(heads.means_of_codes(heads.codes(sure)), heads.means(sure))


def test_every_model_and_seed_gets_the_same_labels_from_training_rows_alone():
    rows = np.random.default_rng(0).permutation(144)
    splits = dict(zip(("train", "validation", "test", "oos"), np.split(rows, [60, 80, 110]), strict=True))
    dataset = numbered(grid_dataset(splits=splits))

    def seen(name, *bindings, seed=0):
        drawn = batches(name, dataset, *bindings, seed=seed)
        found = np.concatenate([rows_of(batch.labelled_images) for batch in drawn])
        labels = torch.cat([batch.labels for batch in drawn])
        np.testing.assert_allclose(labels * torch.tensor([6, 6, 4]), dataset.factors[found], atol=1e-5)
        return set(found)

    few = seen("s2_vae", "s2_vae.labels=12")
    assert len(few) == 12 and few == seen("s2_vae", "s2_vae.labels=12", "s2_vae.beta=2", seed=1)
    assert few < seen("s2_vae", "s2_vae.labels=30") < seen("supervised") == set(splits["train"])


def test_a_resumed_run_draws_what_it_would_have():
    dataset = numbered(grid_dataset())
    whole, resumed = batches("s2_vae", dataset, count=260), batches("s2_vae", dataset, step=254, count=6)
    assert all(map(torch.equal, itertools.chain(*whole[254:]), itertools.chain(*resumed)))


def test_an_unsupervised_model_is_told_of_no_factor():
    model = model_for("vae")
    assert not model.context.factors and not {"labels", "factors"} & set(model.context.method)
    assert isinstance(batches("vae", grid_dataset(), count=1)[0], torch.Tensor)


@pytest.mark.parametrize(("name", "count"), [("s2_vae", 1000), ("supervised", 3000)])
def test_where_there_is_room_the_usual_rows_are_scored(name, count):
    dataset = grid_dataset((4, 4, 1), (40, 100))
    spec = spec_for(name, dataset)
    scored = scored_rows(dataset, spec.evaluation["rows"])
    assert spec.model["labels"] == count and len(scored) == 500
    np.testing.assert_array_equal(unseen(dataset, scored, spec.model), scored)
    judged = judging_rows(dataset, 500, spec.model)[1]
    assert len(judged) == 500 and not np.isin(judged, dataset.label_rows(count)).any()


def test_correlated_factors_give_distinct_labels_and_leave_a_fair_sample():
    dbench.register_dataset("grid")(lambda: grid_dataset((2, 2, 1), (10, 10, 40)))
    dataset = dbench.load_dataset("grid", correlate={"a": {"b": 0.2}})
    labelled, left = dataset.label_rows(1000), unseen(dataset, dataset.scorable_rows, {"labels": 1000})
    assert len(set(labelled)) == 1000 and set(labelled) <= set(dataset.training_rows) - set(left)
    correlations = [np.corrcoef(dataset.factors[rows, :2].T)[0, 1] for rows in (labelled, left)]
    assert correlations[0] > 0.5 and abs(correlations[1]) < 3 / len(left) ** 0.5


def test_with_200_labelled_images_a_quarter_is_kept_to_score_on(tmp_path):
    dataset = partly_labelled(200)
    dbench.register_dataset("cells")(lambda: dataset)
    with pytest.warns(dbench.ScoreWarning, match="saw the labels of 150|only 50 samples"):
        (record,) = dbench.run("s2_vae", "cells", protocol="smoke", steps=2, metrics="mig", out=tmp_path)
    assert record["model"]["labels"] == 150 and record["metrics"]["mig"]["rows"] == {"test": 50}
    assert not np.isnan(dataset.factors[dataset.label_rows(150)]).any()
    model = dbench.load_model(next(tmp_path.glob("cells/*/*/seed-0")))
    assert model.latent_names == ("a", "b", "c") and model.encode(dataset.images([0])).shape == (1, 5)
    with pytest.warns(dbench.ScoreWarning, match="saw the labels of 150|only 50 samples"):
        assert dbench.score_encoder(model, "cells", "mig") == pytest.approx(record["scores"])


@pytest.mark.parametrize(
    ("dataset", "binding", "message"),
    [
        (partly_labelled(200), "s2_vae.labels=1000", "only 200 training images have labels"),
        (partly_labelled(200), "s2_vae.labels=200", "Set s2_vae.labels to 190 or less"),
        (partly_labelled(10), "s2_vae.beta=2", "Label more"),
        (
            replace(grid_dataset(), factors=np.empty((144, 0)), factor_names=()),
            "s2_vae.beta=2",
            "no training image",
        ),
        (
            grid_dataset(splits={"train": np.arange(140), "test": np.arange(140, 144)}),
            "s2_vae.beta=2",
            "4 test images, and scores need 10",
        ),
        (grid_dataset(), "networks.latent_size=2", "--bind 'networks.latent_size=3'"),
    ],
)
def test_what_cannot_work_is_refused_before_training(dataset, binding, message, tmp_path, capsys):
    dbench.register_dataset("cells")(lambda: dataset)
    flags = ["--dataset", "cells", "--protocol", "smoke", "--bind", binding, "--out", str(tmp_path)]
    assert main(["run", "--model", "s2_vae", *flags]) == 2
    assert message in capsys.readouterr().err and not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["s2_vae", "supervised"])
def test_validation_reads_no_label_of_its_own(name):
    dataset = grid_dataset(splits={"train": np.arange(0, 144, 2), "validation": np.arange(1, 144, 2)})
    factors = dataset.factors.copy()
    factors[1::2] = factors[1::2][::-1]
    first, second = (
        trained(name, "training.steps=2", "training.validate_every=1", dataset=one).history.rows
        for one in (dataset, replace(dataset, factors=factors))
    )
    assert first == second and "validation_loss" in first[-1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["s2_vae", "supervised"])
def test_the_codes_estimate_the_factors_of_unseen_rows(name):
    rng = np.random.default_rng(0)
    angle, kind, size = rng.uniform(0, 360, 3000), rng.integers(5, size=3000), rng.uniform(1e6, 2e6, 3000)
    hidden = np.column_stack(
        [np.cos(np.radians(angle)), np.sin(np.radians(angle)), np.eye(5)[kind], size / 5e5]
    )
    dataset = dbench.Dataset(
        (hidden @ rng.normal(size=(8, 20))).astype(np.float32)[:, None, :, None],
        np.column_stack([angle, kind, size]),
        ("angle", "kind", "size"),
        f"mixed-{name}",
        "mixed",
        continuous_factors=("angle", "size"),
        cyclic_factors=("angle",),
        categories={"kind": tuple("abcde")},
    )
    bindings = ("training.components=8", "training.reconstruction='squared_error'", "networks.family='mlp'")
    model = trained(name, *bindings, "training.steps=800", "training.batch_size=64", dataset=dataset).model
    rows = scored_rows(dataset, 500)
    codes = model.encode(torch.from_numpy(dataset.images(rows)).permute(0, 3, 1, 2)).detach().double().numpy()
    values = [one.low + one.span * code for one, code in zip(model.context.factors, codes.T, strict=False)]
    assert np.abs((values[0] - angle[rows] + 180) % 360 - 180).max() < 15
    np.testing.assert_allclose(values[1], kind[rows], atol=1e-5)
    assert np.abs(values[2] - size[rows]).mean() < 5e4
