import math

import numpy as np
import pytest
import torch

import dbench
from dbench.errors import InputError
from dbench.models.dae import MinMax, euler_encoding, latent_scales, nearest_different_distance
from dbench.networks.pca import singular_values
from tests.support import grid_dataset, model_for, random_images, trained, training_images


@pytest.mark.parametrize(
    ("ratios", "scales"),
    [
        ([1, 1], [1, 0.05]),
        ([1, 0.996, 0.81], [1, 1, 0.05]),
        ([1, 0.98, 0.96, 0.951, 0.55, 0.53], [1, 1, 1, 1, 0.05, 0.05]),
        ([1, 0.949, 0.2], [1, 0.05, 0.05]),
    ],
)
def test_algorithm_1(ratios, scales):
    assert latent_scales(ratios, 0.05) == scales


def test_singular_values_equal_those_of_a_full_svd():
    rng = np.random.default_rng(0)
    images = (rng.normal(size=(300, 100)) * 0.85 ** np.arange(100)) @ np.linalg.qr(
        rng.normal(size=(100, 100))
    ).Q + 3
    found = singular_values(lambda: torch.tensor(images).float().split(64), 5)
    np.testing.assert_allclose(found, np.linalg.svd(images - images.mean(0), compute_uv=False)[:5], rtol=1e-4)


@pytest.mark.slow
def test_the_pca_of_xyc_agrees_with_table_12():
    images = training_images(dbench.load_dataset("xyc"))
    values = singular_values(lambda: images.sample(len(images), 256), 3)
    np.testing.assert_allclose(values / values[0], [1, 0.996, 0.81], atol=0.005)


def test_lambda_comes_from_the_data_and_is_recorded():
    dataset = grid_dataset((4, 4, 1))
    dataset.pixels[:] = 0
    dataset.pixels[:, 0, :3, 0] = dataset.factors * [40, 40, 10]
    assert trained("dae", "dae.alpha=0.05", dataset=dataset).model.facts() == {"lambda": [1, 1, 0.05]}


def test_pinned_ratios_must_match_the_latents():
    with pytest.raises(InputError, match="singular_ratios=None"):
        model_for("dae", "dae.singular_ratios=[1, 1]")


def test_euler_encoding():
    half = math.sqrt(0.5)
    expected = torch.tensor([[0, 1, -1, 0], [1, 0, half, half]])
    torch.testing.assert_close(euler_encoding(torch.tensor([[0.25, 0.5], [3.0, 0.125]])), expected)


def test_interpolation_uses_the_nearest_different_value_and_has_no_gradient():
    codes = torch.tensor([[0.0, 5], [0, 5], [1, 5], [4, 5]], requires_grad=True)
    distances = nearest_different_distance(codes)
    assert distances.tolist() == [[1, 0], [1, 0], [1, 0], [3, 0]]
    assert not distances.requires_grad


def test_min_max_layer():
    layer, scales = MinMax(2, initial_gain=0.5), torch.tensor([1, 0.1])
    outputs = torch.tensor([[2.0, 7], [4, 7], [10, 7]])
    torch.testing.assert_close(layer(outputs, scales) - math.pi, torch.tensor([[0, 0], [0.125, 0], [0.5, 0]]))
    torch.testing.assert_close(layer.minimum, torch.tensor([0.02, 0.07]))
    torch.testing.assert_close(layer.span, torch.tensor([0.99 + 0.08, 0.99]))
    random = torch.randn(
        5, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True
    )
    assert torch.autograd.gradcheck(lambda outputs: layer.double()(outputs, scales), random)


def test_a_short_run_is_evaluated_with_current_statistics():
    dataset = grid_dataset()
    model = trained("dae", "training.batch_size=144", "training.steps=5", dataset=dataset).model
    codes = model.encode(next(training_images(dataset).sample(144, 144)))
    unit = (codes - model.min_max.offset) / (model.min_max.gain * model.scales)
    torch.testing.assert_close(
        unit[:, 0].aminmax()[:], (torch.tensor(0.0), torch.tensor(1.0)), atol=1e-3, rtol=0
    )


def test_the_loss_is_the_mean_cross_entropy_and_noise_is_for_training_only():
    model, images = model_for("dae").eval(), random_images()
    expected = torch.nn.functional.binary_cross_entropy(model.decode(model.encode(images)), images)
    torch.testing.assert_close(model.loss(images, torch.tensor(0)).objectives[0], expected)


def test_symmetry_metrics_get_the_circles():
    model, images = model_for("dae").eval(), random_images()
    torch.testing.assert_close(model.raw_codes(images), euler_encoding(model.encode(images)))
    assert model_for("dae", "dae.euler=False").raw_codes(images) is None


@pytest.mark.parametrize(("step", "noise"), [(0, 0.25), (20, 0.125), (40, 0), (90, 0)])
def test_the_ease_in_gives_fading_noise_to_weak_latents_alone(step, noise):
    settings = ["dae.ease_in=0.4", "training.steps=100", "dae.euler=False", "dae.interpolation=False"]
    model, read = model_for("dae", *settings, "dae.initial_gain=0.5"), []
    model.scales.copy_(torch.tensor([1, 1, 0.8]))
    model.decoder.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0]))
    torch.manual_seed(0)
    images = torch.rand(2000, *model.context.image_shape)
    model.loss(images, torch.tensor(step))
    added = read[0] - model.encode(images)
    assert (added.std(0) / (0.5 * 0.8)).tolist() == pytest.approx([0, 0, noise], rel=0.05)


@pytest.mark.parametrize(("step", "noise", "closed"), [(0, 0.25, True), (20, 0.125, True), (40, 0, False)])
def test_the_warm_up_closes_weak_latents_and_its_noise_fades(step, noise, closed):
    settings = ["dae.warm_up=0.4", "training.steps=100", "dae.euler=False", "dae.interpolation=False"]
    model, read = model_for("dae", *settings, "dae.initial_gain=0.5"), []
    model.scales.copy_(torch.tensor([1, 1, 0.1]))
    model.decoder.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0]))
    torch.manual_seed(0)
    images = torch.rand(2000, *model.context.image_shape)
    model.loss(images, torch.tensor(step))
    added = read[0] - model.encode(images)
    assert (added[:, :2].std(0) / 0.5).tolist() == pytest.approx([noise, noise], rel=0.05)
    assert (read[0][:, 2].max() - read[0][:, 2].min()).item() == pytest.approx(
        0 if closed else 0.05, abs=1e-5
    )
