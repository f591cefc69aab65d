import random
from dataclasses import replace

import numpy as np
import pytest
import torch

import dbench
from dbench.evaluation.representations import represent_model, scored_rows
from dbench.metrics.scoring import score_representation
from tests.support import grid_dataset, model_for

METRICS = "dcimig,z_min_var,mig,gf_score"


@pytest.fixture(scope="module")
def dataset():
    dataset = grid_dataset((2, 3, 3), (10, 10, 8))
    dataset.pixels[:, 0, 1] = dataset.factors * 20 + dataset.pixels[:, 0, 1] // 8
    return dataset


class Pixel(torch.nn.Module):
    def forward(self, images):
        assert not self.training
        return images.view(len(images), 3, -1)[:, :, 1]


def test_a_module_a_function_and_saved_codes_get_the_same_scores(dataset):
    module = Pixel()
    expected = dbench.score(dataset.factors, dataset.pixels[:, 0, 1].astype("float32") / 255, METRICS, seed=3)
    assert expected["dcimig"] > 0.3
    assert dbench.score_encoder(module, dataset, METRICS, 3) == expected
    assert module.training
    assert dbench.score_encoder(module.forward, dataset, METRICS, 3, batch_size=7) == expected
    assert dbench.score_encoder(lambda images: images[:, 0, 1], dataset, METRICS, 3) == expected


@pytest.mark.parametrize(
    "draw",
    [
        lambda shape: torch.randn(shape).numpy(),
        lambda shape: np.random.standard_normal(shape),
        lambda shape: np.reshape([random.gauss() for _ in range(np.prod(shape))], shape),
    ],
    ids=["torch", "numpy", "python"],
)
def test_an_encoder_that_samples_is_warned_of_and_seeded(dataset, draw):
    def sampled(seed):
        with pytest.warns(dbench.ScoreWarning, match="Return the means"):
            return dbench.score_encoder(lambda x: x[:, 0, 1] + 0.1 * draw((len(x), 3)), dataset, "mig", seed)

    def states():
        numpy_state = np.random.get_state()
        return torch.get_rng_state().tolist(), numpy_state[1].tolist(), numpy_state[2:], random.getstate()

    before, first = states(), sampled(0)
    assert states() == before
    draw((5,))
    assert sampled(0) == first != sampled(1)


@pytest.mark.filterwarnings("error::dbench.ScoreWarning")
def test_rounding_is_not_taken_for_sampling(dataset):
    rng = np.random.default_rng(0)
    assert dbench.score_encoder(lambda x: x[:, 0, 1] * (1 + 1e-7 * rng.normal()), dataset, "mig")["mig"] > 0.3


def test_a_module_inside_a_function_is_evaluated_and_left_as_it_was(dataset):
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.BatchNorm1d(18), torch.nn.Dropout())
    wrapped = dbench.score_encoder(lambda images: net(images), dataset, "mig", inputs="torch")
    assert wrapped == dbench.score_encoder(net, dataset, "mig")
    assert all(part.training for part in net.modules()) and net[1].num_batches_tracked == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "fix",
    [
        lambda net, images: torch.export.export(net, (images,)).module(),
        lambda net, images: torch.jit.freeze(torch.jit.trace(net, images)),
    ],
    ids=["exported", "frozen"],
)
def test_a_module_with_no_mode_to_set_is_scored(dataset, fix):
    net = torch.nn.Sequential(torch.nn.Flatten()).eval()
    fixed, expected = fix(net, torch.ones(100, 3, 2, 3)), dbench.score_encoder(net, dataset, "mig")
    for encoder in (fixed, lambda images: fixed(images)):
        assert dbench.score_encoder(encoder, dataset, "mig", inputs="torch", batch_size=100) == expected


def test_an_encoder_that_depends_on_its_batch_is_warned_of(dataset):
    with pytest.warns(dbench.ScoreWarning, match="depends on its batch"):
        dbench.score_encoder(lambda x: x[:, 0, 1] - x[:, 0, 1].mean(0), dataset, "mig")


def test_a_named_dataset():
    def centre(images):
        mass = images[..., 0] / images.sum((1, 2))[:, :, None]
        return np.stack([mass.sum(1) @ np.arange(84), mass.sum(2) @ np.arange(84)], axis=1)

    assert dbench.score_encoder(centre, "xy", "lms_pearson", inputs="uint8") == {
        "lms_pearson": pytest.approx(100)
    }


@pytest.mark.parametrize(
    "encoder", [lambda images: (images, images), lambda images: images, lambda _: np.ones((2, 2))]
)
def test_an_output_that_is_no_table_of_codes(dataset, encoder):
    with pytest.raises(dbench.InputError, match="images x latents"):
        dbench.score_encoder(encoder, dataset)


def test_scored_rows_are_the_test_split_if_there_is_one():
    assert scored_rows(grid_dataset(), 1000).tolist() == list(range(144))
    split = grid_dataset(splits={"train": np.arange(100), "test": np.arange(100, 144)})
    assert len(set(scored_rows(split, 20))) == 20
    assert scored_rows(split, 20).min() >= 100


def test_real_values_are_not_divided_as_pixels_are(dataset):
    values = replace(dataset, pixels=dataset.factors[:, None, :, None].astype(np.float32))
    scores = dbench.score_encoder(lambda rows: np.round(rows[:, 0, :, 0]), values, "lms_pearson")
    assert scores == {"lms_pearson": pytest.approx(100)}


@pytest.mark.filterwarnings("ignore::dbench.ScoreWarning")
def test_a_models_own_coordinates_are_scored_as_in_a_run():
    circles = replace(grid_dataset(), cyclic_factors=grid_dataset().factor_names[:1])
    model = model_for("dae", dataset=circles)
    in_a_run = score_representation(represent_model(model, circles, np.arange(144)), {"d_lsbd": {}}, 0).scores
    assert dbench.score_encoder(model, circles, "d_lsbd") == pytest.approx(in_a_run)
