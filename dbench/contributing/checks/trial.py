"""Short training runs, watched, for the conformance checks to examine."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dbench.config.spec import RunSpec
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.models.contract import Losses
from dbench.training.batches import DeviceImages
from dbench.training.building import build_model
from dbench.training.loop import Trainer

CPU = torch.device("cpu")
PROBE_NAME = "conformance-probe"
_PROBE_FACTORS = {"x": 6, "y": 6, "shade": 4}


class Fault(Exception):
    """A model broke the contract. The message says what happened and how to fix it."""


def probe_dataset(height: int, width: int, channels: int) -> Dataset:
    """A shaded patch that wraps around the edges, on a full grid of cyclic factors: any method can train."""
    sizes = tuple(_PROBE_FACTORS.values())
    factors = grid_factors(sizes)
    rng = np.random.default_rng(0)
    patches = np.zeros((sizes[2], height, width, channels), np.uint8)
    patches[:, : height // 2, : width // 3] = rng.integers(64, 256, (sizes[2], 1, width // 3, channels))
    pixels = np.stack(
        [
            np.roll(patches[shade], (y * height // sizes[1], x * width // sizes[0]), (0, 1))
            for x, y, shade in factors
        ]
    )
    names, fingerprint = tuple(_PROBE_FACTORS), f"{PROBE_NAME}-{height}x{width}x{channels}"
    return Dataset(pixels, factors, names, fingerprint, PROBE_NAME, cyclic_factors=names)


class Trial(Trainer):
    """A Trainer of a fresh model on the CPU, which notes its last batch and where gradients arrive."""

    def __init__(self, spec: RunSpec, dataset: Dataset) -> None:
        model = build_model(spec, dataset)
        loss = model.loss
        model.loss = lambda *arguments: _checked(loss(*arguments))  # type: ignore[method-assign]
        super().__init__(model, spec.seed, CPU)
        self.spec, self.dataset = spec, dataset
        self.last_batch: Any = None
        self.with_gradient: set[str] = set()
        self.with_nonzero_gradient: set[str] = set()
        self._remaining: Iterator[int] = self.steps(DeviceImages(dataset, dataset.training_rows, CPU))

    def advance(self, steps: int | None = None) -> "Trial":
        """Train until `steps` are done, or through the very end of the run."""
        for step in self._remaining:
            if step == steps:
                break
        return self

    def weights(self) -> dict[str, Any]:
        return copy.deepcopy(self.model.state_dict())

    def take_step(self, batch: Any) -> Losses:
        self.last_batch = batch
        losses = super().take_step(batch)
        for name, parameter in self.model.named_parameters():
            if parameter.grad is not None:
                self.with_gradient.add(name)
                if name not in self.with_nonzero_gradient and parameter.grad.any():
                    self.with_nonzero_gradient.add(name)
        return losses


def _checked(losses: Any) -> Losses:
    if not isinstance(losses, Losses):
        raise Fault(f"loss() returned a {type(losses).__name__}. Return dbench.Losses(objective).")
    for name, value in [*(("an objective", one) for one in losses.objectives), *losses.logged.items()]:
        if not isinstance(value, Tensor) or value.ndim:
            given = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
            raise Fault(f"loss() gave {given} for {name}. Give a scalar tensor: use .mean(), and no .item().")
    if torch.is_grad_enabled() and not all(one.requires_grad for one in losses.objectives):
        raise Fault("An objective has no gradient at all. Remove the .detach() or no_grad() on its way.")
    return losses
