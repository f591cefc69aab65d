"""The values are those of disentanglement_lib, Pythae or the formula, for four images and two latents."""

import math
from dataclasses import replace

import pytest
import torch

from dbench.models.factor_vae import shuffle_columns
from dbench.models.lsbd_vae import circle_kl, diffuse
from dbench.models.penalties import log_densities, mmd, total_correlation
from dbench.models.vae import Posterior
from tests.support import CPU, Trainer, grid_dataset, model_for, random_images, trained, training_images


def table(rows):
    return torch.tensor(rows, dtype=torch.float64)


POSTERIOR = Posterior(
    mean=table([[0.5, -1], [-0.5, 0], [1.5, 1], [-1, -0.5]]),
    log_variance=table([[0, -1], [-1, -0.5], [-2, 0], [0.5, -1.5]]),
    sample=table([[1, -0.5], [-1, 0.5], [1.5, 2], [0, -1]]),
)
PRIOR = table([[0, 1], [1, -1], [-1.5, 0], [0.5, 0.5]])
KL = 1.106185
SMALL_DISCRIMINATOR = "factor_vae.discriminator_width=16"
FIRST_STEP = torch.tensor(0)


def close(value):
    return pytest.approx(value, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "bindings", "expected"),
    [
        ("vae", [], KL),
        ("beta_vae", ["beta_vae.beta=3"], 3 * KL),
        ("beta_tcvae", ["beta_tcvae.beta=2"], KL + 0.268018),
        ("beta_tcvae", ["beta_tcvae.beta=2", "beta_tcvae.sampling='stratified'"], KL + 0.028849),
        ("dip_vae_i", ["dip_vae_i.weight=1"], KL + 2.419434),
        ("dip_vae_ii", ["dip_vae_ii.weight=1"], KL + 0.818342),
    ],
)
def test_regularisers(name, bindings, expected):
    model = model_for(name, *bindings, dataset=grid_dataset(sizes=(10, 10)))
    assert model.regulariser(POSTERIOR, FIRST_STEP).item() == close(expected)


@pytest.mark.parametrize(("step", "expected"), [(2000, 60.618453), (4000, 10.618453), (10_000, 139.381547)])
def test_capacity(step, expected):
    model = model_for("cci_vae", "cci_vae.gamma=100", "training.steps=300000")
    assert model.regulariser(POSTERIOR, table(step)).item() == close(expected)
    assert model.regulariser(POSTERIOR, table(200_000)).item() == pytest.approx(100 * (25 - KL))


@pytest.mark.parametrize(("weight", "expected"), [(1, -1.118277), (1 / 400, 4.873188)])
def test_total_correlation_in_other_libraries_conventions(weight, expected):
    densities = log_densities(POSTERIOR.sample, POSTERIOR.mean, POSTERIOR.log_variance)
    assert total_correlation(densities, densities, table([[math.log(weight)] * 4] * 4)).item() == close(
        expected
    )


@pytest.mark.parametrize(("kernel", "expected"), [("imq", -0.857669), ("rbf", -0.232835)])
def test_mmd(kernel, expected):
    assert mmd(POSTERIOR.sample, PRIOR, kernel).item() == close(expected)


def test_info_vae_and_wae_weigh_their_mmd(monkeypatch):
    monkeypatch.setattr(torch, "randn_like", lambda codes: PRIOR.to(codes.dtype))
    assert model_for("info_vae").regulariser(POSTERIOR, FIRST_STEP).item() == pytest.approx(
        KL - 23.2835, abs=1e-4
    )
    model = model_for("wae", "networks.latent_size=2")
    monkeypatch.setattr(model, "encode", lambda images: POSTERIOR.sample.float())
    losses = model.loss(random_images(4), FIRST_STEP)
    assert (losses.objectives[0] - losses.logged["reconstruction"]).item() == pytest.approx(
        -8.57669, abs=1e-3
    )


@pytest.mark.parametrize(("log_time", "expected"), [(-10, 5.418939), (-7.5, 4.168939), (-5, 2.918939)])
def test_circle_kl(log_time, expected):
    assert circle_kl(table([[log_time]])).item() == close(expected)


def test_diffusion_stays_on_the_circle_with_variance_t():
    torch.manual_seed(0)
    points = diffuse(table([1, 0]).expand(20_000, 2), table(-5).expand(20_000))
    torch.testing.assert_close(points.norm(dim=1), torch.ones(20_000, dtype=torch.float64))
    assert points[:, 1].var().item() == pytest.approx(math.exp(-5), rel=0.05)


def test_circles_are_cut_in_their_widest_gap(monkeypatch):
    model = model_for("lsbd_vae", "networks.latent_size=1").eval()
    angles = torch.linspace(2.5, 4.0, 144)[:, None]  # across the branch cut of atan2
    circle = torch.stack([angles.cos(), angles.sin()], dim=2)
    monkeypatch.setattr(model, "posterior", lambda images: (circle, None))
    model.calibrate(training_images(grid_dataset()))
    torch.testing.assert_close(model.encode(None), 0.5 + (angles - 3.25) / (2 * math.pi))
    torch.testing.assert_close(model.decode(model.encode(None)), model.decoder(circle[:, 0]).sigmoid())


def encoder_gradients(name, *bindings):
    model = model_for(name, *bindings)
    trainer = Trainer(model, 0, CPU)
    torch.manual_seed(1)
    with torch.autograd.set_detect_anomaly(True):
        trainer.take_step(random_images())
    return [parameter.grad for parameter in model.encoder.parameters()]


@pytest.mark.parametrize(
    ("name", "bindings"),
    [
        ("beta_vae", ["beta_vae.beta=1"]),
        ("beta_tcvae", ["beta_tcvae.beta=1"]),
        ("factor_vae", ["factor_vae.gamma=0", SMALL_DISCRIMINATOR]),
        ("info_vae", ["info_vae.mmd_weight=0"]),
        ("dip_vae_ii", ["dip_vae_ii.weight=0"]),
    ],
)
def test_with_its_penalty_off_a_variant_is_the_vae(name, bindings):
    torch.testing.assert_close(encoder_gradients(name, *bindings), encoder_gradients("vae"))


def test_the_discriminator_learns_from_cross_entropy_alone():
    trainer = Trainer(model := model_for("factor_vae", SMALL_DISCRIMINATOR), 0, CPU)
    torch.manual_seed(1)
    codes = model.posterior(random_images()).sample.detach()
    logits = model.discriminator(torch.cat([codes, shuffle_columns(codes)]))
    loss = torch.nn.functional.cross_entropy(logits, torch.arange(16) // 8)
    expected = torch.autograd.grad(loss, list(model.discriminator.parameters()))
    torch.manual_seed(1)
    trainer.take_step(random_images())
    torch.testing.assert_close(
        tuple(parameter.grad for parameter in model.discriminator.parameters()), expected
    )


def test_shuffling_keeps_each_column_and_removes_the_correlation():
    torch.manual_seed(0)
    codes = torch.arange(2000.0)[:, None].repeat(1, 2)
    shuffled = shuffle_columns(codes)
    assert torch.equal(shuffled.sort(0).values, codes)
    assert abs(torch.corrcoef(shuffled.T)[0, 1]) < 0.1


@pytest.mark.parametrize("name", ["ae", "vae", "wae", "lsbd_vae"])
def test_reconstruction_is_summed_over_pixels_and_averaged_over_images(name):
    def reconstruction(side, copies):
        model = model_for(name, dataset=grid_dataset((side, side, 3)))
        for parameter in model.decoder.parameters():
            parameter.data.zero_()
        losses = model.loss(random_images(shape=(3, side, side)).repeat(copies, 1, 1, 1), FIRST_STEP)
        return losses.logged.get("reconstruction", losses.objectives[0]).item()

    one = 16 * 16 * 3 * math.log(2)
    assert [reconstruction(16, 1), reconstruction(16, 2), reconstruction(32, 1)] == pytest.approx(
        [one, one, 4 * one], rel=1e-5
    )


def test_training_reduces_the_reconstruction_error():
    dataset = grid_dataset()
    dataset = replace(
        dataset, pixels=dataset.pixels * 0 + (dataset.factors[:, None, None] * 50).astype("uint8")
    )
    rows = trained("vae", "training.steps=150", "training.learning_rate=0.02", dataset=dataset).history.rows
    assert rows[-1]["reconstruction"] < 0.9 * rows[0]["reconstruction"]
