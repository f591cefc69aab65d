"""A model whose codes and images are known exactly, so that the content of a figure can be checked."""

import numpy as np
import pytest
import torch

from dbench.config.spec import Training
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.figures._drawing import paper_style
from dbench.figures._run import Encoded, TrainedRun
from dbench.models.contract import Context, Model
from dbench.results.store import RunFolder

LEVELS = 9


class Brightness(Model):
    """Latent k is the brightness of pixel column k, scaled to `span` around 3."""

    def __init__(self, context, span):
        super().__init__(context)
        self.span = span
        self.latent_blocks = tuple((latent,) for latent in range(context.latent_size))

    def encode(self, images):
        return 3 + self.span * images.mean((1, 2))[:, : self.context.latent_size]

    def block_images(self, codes):
        channels, height, width = self.context.image_shape
        columns = ((codes - 3) / self.span)[:, :, None] * torch.eye(codes.shape[1], width)
        return columns[:, :, None, None].expand(-1, -1, channels, height, -1)

    def decode(self, codes):
        return self.block_images(codes).sum(1)


@pytest.fixture(autouse=True)
def styled():
    with paper_style():
        yield


@pytest.fixture
def known_run(tmp_path):
    """Factor k, from 0 to 8, is the brightness of pixel column k. Further columns are random."""

    def make(latents=2, names=("a", "b"), shape=(6, 12, 3), span=1.0, keep=slice(None), **declared):
        factors = grid_factors([LEVELS] * max(len(names), 2))[keep]
        levels = np.random.default_rng(0).integers(0, 256, (len(factors), shape[1]))
        levels[:, : factors.shape[1]] = np.rint(factors * 255 / (LEVELS - 1))
        pixels = np.broadcast_to(levels[:, None, :, None], (len(factors), *shape)).astype(np.uint8)
        dataset = Dataset(pixels, factors[:, : len(names)], names, **declared)
        model = Brightness(Context((shape[2], *shape[:2]), latents, None, Training(), len(factors)), span)
        run = TrainedRun(RunFolder(tmp_path), {"status": "ok"})
        run.encoded = Encoded(model, dataset)
        return run

    return make
