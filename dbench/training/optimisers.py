"""A model's optimisers: their rates, their update and their state."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

from dbench.models.contract import Model
from dbench.training.devices import device_of


class CannotResume(Exception):
    """Going on from the checkpoint would give another result than an undisturbed run."""


class Optimisers:
    """The rates follow `Model.learning_rate_share`, except those that the model or its torch scheduler sets."""

    def __init__(self, model: Model) -> None:
        self._model, self.optimizers = model, model.optimizers() if model.takes_steps else []
        self._clip_norm = model.context.training.clip_norm
        self._groups = self._current_groups()
        self._full_rates = [group["lr"] for group in self._groups]
        # The rate that each group was last given here. None once the model has taken it over.
        self._given = [None if "initial_lr" in group else group["lr"] for group in self._groups]
        # For a graph to read: each group's rate as a tensor on the device, after the number that it holds.
        self._sent: dict[int, tuple[float, Tensor]] = {}
        self.are_stepping = False

    def __len__(self) -> int:
        return len(self.optimizers)

    def set_rates(self, step: int) -> None:
        share = self._model.learning_rate_share(step)
        self._notice_takeovers()
        for index, group in enumerate(self._groups):
            if self._given[index] is not None:
                group["lr"] = self._given[index] = self._full_rates[index] * share

    def has_own_rates(self) -> bool:
        self._notice_takeovers()
        return None in self._given

    def send_rates(self) -> None:
        for index, group in enumerate(self._groups):
            sent, tensor = self._sent.get(index) or (None, torch.zeros((), device=device_of(self._model)))
            if sent != group["lr"]:
                self._sent[index] = (group["lr"], tensor.fill_(group["lr"]))

    @contextmanager
    def capturable(self) -> Iterator[None]:
        """With the rates as sent. Eager steps need it too: float32 rounds them, and a resume repeats those steps."""
        before = [
            (group.get("capturable", False), self._sent[index][1]._version)
            for index, group in enumerate(self._groups)
        ]
        for index, group in enumerate(self._groups):
            group.update(lr=self._sent[index][1], capturable=True)
        for optimizer in self.optimizers:
            for parameter, values in optimizer.state.items():
                if isinstance(values.get("step"), Tensor):  # a checkpoint's is on the CPU
                    values["step"] = values["step"].to(parameter.device)
        try:
            yield
        finally:
            for index, (group, (capturable, version)) in enumerate(zip(self._groups, before, strict=True)):
                rate, tensor = self._sent[index]
                if group["lr"] is not tensor or tensor._version != version:
                    self._given[index] = None
                group.update(lr=rate, capturable=capturable)

    def update(self, objectives: Sequence[Tensor]) -> None:
        # Every backward pass comes before any update, which would change weights that the graphs still need.
        for optimizer, objective in zip(self.optimizers, objectives, strict=True):
            optimizer.zero_grad()
            own = [one for group in optimizer.param_groups for one in group["params"] if one.requires_grad]
            objective.backward(inputs=own, retain_graph=optimizer is not self.optimizers[-1])
            if self._clip_norm:
                torch.nn.utils.clip_grad_norm_(own, self._clip_norm)
        self.are_stepping = True
        for optimizer in self.optimizers:
            optimizer.step()
        self.are_stepping = False

    def schedulers(self) -> list[LRScheduler]:
        """Those that the model keeps as attributes, alone or in lists."""
        values = [value for part in self._model.modules() for value in vars(part).values()]
        items = (one for value in values for one in (value if isinstance(value, list | tuple) else [value]))
        return [one for one in items if isinstance(one, LRScheduler)]

    def state(self) -> dict[str, Any]:
        self._notice_takeovers()
        # A scheduler may set the betas too.
        own = [
            {name: value for name, value in group.items() if name in ("lr", "betas", "momentum")}
            if given is None
            else None
            for group, given in zip(self._groups, self._given, strict=True)
        ]
        return {
            "optimizers": [optimizer.state_dict()["state"] for optimizer in self.optimizers],
            "own_rates": own,
            "schedulers": [scheduler.state_dict() for scheduler in self.schedulers()],
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        schedulers, saved = self.schedulers(), state.get("schedulers", [])
        driven = [scheduler.optimizer for scheduler in schedulers]
        scheduled = [
            one for one in self.optimizers if any("initial_lr" in group for group in one.param_groups)
        ]
        if len(saved) != len(schedulers) or any(one not in driven for one in scheduled):
            raise CannotResume(
                "The checkpoint lacks the state of a learning-rate scheduler. Make it in optimizers() and keep it "
                "as an attribute of the model, or write learning_rate_share(step) in its place."
            )
        for optimizer, moments in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
            # Fused Adam walks memory in order, and another device may have laid the weights out otherwise.
            for parameter, values in optimizer.state.items():
                for name, value in values.items():
                    if isinstance(value, Tensor) and value.ndim and value.shape == parameter.shape:
                        values[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
        self._groups = self._current_groups()
        for index, own in enumerate(state.get("own_rates", ())):
            if own is not None:
                self._groups[index].update(own)
                self._given[index] = None
        for scheduler, values in zip(schedulers, saved, strict=True):
            scheduler.load_state_dict(values)

    def _current_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def _notice_takeovers(self) -> None:
        for index, group in enumerate(self._groups):
            if self._given[index] is not None and group["lr"] != self._given[index]:
                self._given[index] = None
