"""A plugin that misbehaves on cue, and logs what it did."""

import os

import numpy as np
import torch

import dbench
from dbench.datasets.cache import cached_images
from dbench.hashing import stream_seed
from dbench.models.vae import VAE
from tests.execution.cues import follow, note


@dbench.register_model("puppet")
class Puppet(VAE):
    """A VAE, so that its result depends on the random streams."""

    def __init__(self, context, *, weight: float = 1.0):
        starts = [stream_seed(seed, "initialisation") for seed in range(10)]
        seed = starts.index(torch.initial_seed())
        super().__init__(context)
        self.seed, self.weight = seed, weight

    def loss(self, batch, step):
        action = follow(f"seed-{self.seed}-step-{int(step) + 1}")
        note(f"seed-{self.seed}.steps", int(step) + 1)
        loss = super().loss(batch, step).objectives[0] + self.weight * self.encode(batch).square().mean()
        return dbench.Losses(loss * torch.nan if action == "diverge" else loss)

    def encode(self, images):
        follow("encode")
        return super().encode(images)


@dbench.register_dataset("specks")
def specks():
    """Random images that go through the cache."""

    def slabs():
        note("cache.builds", os.getpid())
        for index, slab in enumerate(np.random.default_rng(0).integers(0, 256, (2, 32, 16, 16, 1), np.uint8)):
            follow(f"slab-{index}")
            yield slab

    factors = np.indices((8, 8)).reshape(2, -1).T
    return dbench.Dataset(cached_images("specks", (64, 16, 16, 1), slabs), factors, ("a", "b"))


@dbench.register_metric("fickle", range=(None, None))
def fickle(representation, rng):
    """Depends on the codes and on the scoring stream."""
    follow("metric")
    return float(representation.codes.mean() + rng.random())
