"""A replayable plugin that misbehaves on cue, between its steps."""

import os

import torch

import dbench
from dbench.hashing import stream_seed
from dbench.models.vae import VAE
from tests.execution.cues import follow, note


@dbench.register_model("marionette")
class Marionette(VAE):
    replayable = True

    def __init__(self, context, *, counts: bool = False):
        starts = [stream_seed(seed, "initialisation") for seed in range(10)]
        seed = starts.index(torch.initial_seed())
        super().__init__(context)
        self.seed, self.counts, self.count = seed, counts, 1
        self.register_buffer("weight", torch.ones(()))

    def learning_rate_share(self, step):
        if follow(f"seed-{self.seed}-step-{step + 1}") == "diverge":
            self.weight.fill_(torch.nan)
        note(f"seed-{self.seed}.steps", step + 1)
        note(f"seed-{self.seed}.workers", os.getpid())
        return 0.5 ** (step // 4)  # exact in float32, as a replayed step has it

    def regulariser(self, posterior, step):
        self.count += self.counts
        return self.count * self.weight * posterior.kl()
