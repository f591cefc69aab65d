import numpy as np
import pytest
import torch

from dbench.config.spec import Training
from dbench.models.contract import Context
from dbench.networks.dense import DenseNetworks
from dbench.registry import MODELS


@pytest.fixture
def quartic():
    """Example 3."""
    powers = np.arange(1, 5)
    return lambda z: z[:, :1] ** powers + (z[:, 1:] + 1) ** powers


@pytest.fixture
def square():
    """A grid on the domain of Example 3."""
    return np.stack(np.meshgrid(np.linspace(-1, 0, 6), np.linspace(0, 1, 6)), axis=-1).reshape(-1, 2)


@pytest.fixture
def normal():
    return lambda *shape: np.random.default_rng(shape).normal(size=shape)


@pytest.fixture
def build():
    """A real model with ReLUs, batch norm and the fast layers, left in training mode."""

    def model(name, latents=4, shape=(3, 8, 8), **settings):
        torch.manual_seed(0)
        networks = DenseNetworks(shape, channels=(4,), encoder_hidden=(16,), decoder_hidden=(32, 32))
        built = MODELS.get(name).target(Context(shape, latents, networks, Training(), 100), **settings)
        for layer in built.modules():
            if isinstance(layer, torch.nn.BatchNorm1d):
                torch.nn.init.normal_(layer.bias, std=0.5)  # or every kink would lie at the origin
        return built

    return model
