import math

import numpy as np
import pytest
import torch
from scipy import special, stats
from torch import nn

from dbench.models.torus_vae import circle_rate
from tests.support import model_for


class Given:
    def __init__(self, outputs):
        self.outputs = outputs

    def sample(self, count, batch_size):
        return self.outputs.split(batch_size)


def transparent(*bindings):
    """Its images are its encoder's outputs."""
    model = model_for("torus_vae", "networks.latent_size=1", "torus_vae.spare_latents=1", *bindings)
    model.encoder = nn.Identity()
    return model.eval()


@pytest.mark.parametrize("precision", [0, 1, 2, 5, 20])
def test_the_rate_bounds_the_divergence_from_the_uniform_circle_and_meets_it_at_both_ends(precision):
    along = precision * np.cos(np.linspace(-np.pi, np.pi, 20_000, endpoint=False))
    density = np.exp(-(precision**2) / 2) / (2 * np.pi)
    density += along * stats.norm.cdf(along) * stats.norm.pdf(np.sqrt((precision**2 - along**2).clip(0)))
    divergence = 2 * np.pi * special.xlogy(density.clip(0), 2 * np.pi * density.clip(0)).mean()
    excess = circle_rate(torch.tensor(precision**2.0)).item() - divergence
    assert excess > -1e-6
    assert precision not in (0, 20) or excess < 0.005


def test_an_arc_stays_in_one_piece_despite_strays_and_a_dead_latent_is_constant():
    angles = torch.cat([torch.linspace(1, 5.5, 4996), torch.tensor([5.9, 6.2, 0.3, 0.7])])
    directions = torch.stack([angles.cos(), angles.sin()], dim=1)
    outputs = torch.cat([5 * directions, 0.3 * directions], dim=1)
    model = transparent()
    model.calibrate(Given(outputs))
    codes = model.encode(outputs)[:4996]
    torch.testing.assert_close(codes[:, 0] - codes[0, 0], (angles[:4996] - 1) / (2 * math.pi))
    assert not codes[:, 1].any()
    assert model.facts() == {"live_latents": 1}
    model.decoder = nn.Identity()
    torch.testing.assert_close(model.decode(codes)[:, :2].logit(), 0.3 * directions[:4996])


@pytest.mark.parametrize(("step", "beta", "floor"), [(0, 8, 0.4), (30, 4, 0.4), (60, 2, 0.4), (85, 2, 0)])
def test_the_schedules(step, beta, floor):
    model = model_for(
        "torus_vae",
        "training.steps=100",
        "torus_vae.initial_beta=8",
        "torus_vae.beta=2",
        "torus_vae.floor=0.4",
    )
    model.encoder.register_forward_hook(lambda network, inputs, outputs: 0 * outputs)
    losses = model.loss(torch.rand(4, 3, 16, 16), torch.tensor(step))
    assert losses.objectives[0].item() == pytest.approx(
        losses.logged["reconstruction"].item() / beta + 5 * floor
    )
