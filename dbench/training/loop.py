"""The one training loop."""

import copy
import math
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from dbench.hashing import stream_seed
from dbench.models.contract import Batch, Losses, Model
from dbench.training.batches import DeviceImages
from dbench.training.devices import random_state, set_random_state
from dbench.training.history import Diverged, History
from dbench.training.optimisers import Optimisers
from dbench.training.replay import Replay


class Trainer:
    """Takes a model through its steps. `state()` after any step is enough to continue bit for bit."""

    def __init__(
        self, model: Model, seed: int, device: torch.device, compiled: bool = False, replayed: bool = False
    ) -> None:
        self.model = model.to(device).train()
        # Float32 is faster in NCHW.
        if device.type == "cuda" and model.context.training.precision == "bfloat16":
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if device.type in ("cuda", "mps"):  # building the model seeded the CPU alone
            torch.get_device_module(device).manual_seed(stream_seed(seed, "initialisation"))
        self.compiled = compiled
        self.settings = model.context.training
        self.step = 0
        self.history = History(self.settings.steps)
        self._seed, self._device = seed, device
        self.optimisers = Optimisers(model)
        self._device_step = torch.zeros((), dtype=torch.int64, device=device)
        self._best: dict[str, Any] | None = None
        self.replay = Replay(model, self.optimisers, device, compiled) if replayed else None
        # The compiler's own graphs, for a model that is not replayed.
        mode = "reduce-overhead" if device.type == "cuda" and not replayed else None
        self._loss = torch.compile(model.loss, mode=mode, dynamic=False) if compiled else model.loss

    def steps(
        self, images: DeviceImages, validation: DeviceImages | None = None
    ) -> Generator[int, None, None]:
        """Train to the end, yielding the count of finished steps after each."""
        observation = self.model.context.observation
        if self.step == 0:
            images.fit(observation)
        images, validation = images.observed(observation), validation and validation.observed(observation)
        if self.step == 0:
            with torch.no_grad():
                self.model.prepare(images)
            torch.manual_seed(stream_seed(self._seed, "noise"))
        batches = self.batches(images)
        every = self.settings.validate_every
        try:
            while self.model.takes_steps and self.step < self.settings.steps:
                losses = self.take_step(next(batches))
                self.history.add(self.step, losses)
                if validation and every and (self.step % every == 0 or self.step == self.settings.steps):
                    self._keep_if_best(validation, images)
                yield self.step
            if self.replay:
                self.replay.require_unchanged()
        finally:
            if self.replay:
                self.replay.release()
                self.replay = None
        self._finish(images)

    def batches(self, images: DeviceImages) -> Iterator[Batch]:
        """What the model trains on, from the current step."""
        order = (self.settings.batch_size, self._seed, self.step)
        if self.model.grouping:
            return images.grouped(self.model.grouping, *order)
        return images.with_labels(images.shuffled(*order), self.model.context, self._seed, self.step)

    def take_step(self, batch: Batch) -> Losses:
        """One update, with no wait for the device."""
        self.optimisers.set_rates(self.step)
        losses = self.replay.take_step(self._update, batch) if self.replay else self._update(batch)
        self.step += 1
        return losses

    def _update(self, batch: Batch) -> Losses:
        """What a graph holds."""
        losses = self._loss(batch, self._device_step)
        if not isinstance(losses, Losses) or len(losses.objectives) != len(self.optimisers):
            raise TypeError("loss() must return dbench.Losses(...), with one objective for each optimiser")
        self.optimisers.update(losses.objectives)
        with torch.no_grad():
            self.model.after_update(self._device_step)
        self._device_step.add_(1)
        return losses

    @property
    def kept_step(self) -> int:
        return self._best["step"] if self._best else self.step

    def state(self) -> dict[str, Any]:
        if self.replay:
            self.replay.require_unchanged()
        return {
            "step": self.step,
            "model": self.model.state_dict(),
            **self.optimisers.state(),
            "history": self.history.state(),
            "best": self._best,
            "random": {self._device.type: random_state(self._device)},
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.optimisers.restore(state)
        self.step, self._best = state["step"], state["best"]
        self._device_step.fill_(self.step)
        self.model.load_state_dict(state["model"])
        self.history.restore(state["history"], self._device)
        torch.manual_seed(stream_seed(self._seed, f"noise after {self.step}"))  # if the device has changed
        if self._device.type in state["random"]:
            set_random_state(self._device, state["random"][self._device.type])

    @torch.no_grad()
    def _keep_if_best(self, validation: DeviceImages, images: DeviceImages) -> None:
        self.history.close_interval(self.step)
        self.model.eval()
        # Schedules are read at their end, or losses from different steps could not be compared.
        end = torch.full_like(self._device_step, self.settings.steps)
        batches = validation.sample(len(validation), self.settings.batch_size)
        sums = []
        # Any labels are those of training, the same each time: a model sees no others.
        for batch in images.with_labels(batches, self.model.context, self._seed):
            if (count := len(batch if isinstance(batch, Tensor) else batch.images)) > 1:
                sums.append(self.model.loss(batch, end).objectives[0] * count)
        loss = torch.stack(sums).sum().item() / len(validation)
        self.model.train()
        self.history.rows[-1]["validation_loss"] = loss
        if loss < (self._best["loss"] if self._best else math.inf):
            self._best = {"loss": loss, "step": self.step, "model": copy.deepcopy(self.model.state_dict())}

    @torch.no_grad()
    def _finish(self, images: DeviceImages) -> None:
        if self._best:
            self.model.load_state_dict(self._best["model"])
        self.model.eval().calibrate(images)
        for name, weights in self.model.named_parameters():
            if not weights.isfinite().all():
                raise Diverged(self.step, f"diverged: {name} is not finite")
