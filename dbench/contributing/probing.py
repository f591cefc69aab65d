"""Short, watched training runs for the conformance checks, which also show with no GPU whether a model suits one."""

import copy
import dataclasses
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from dbench.config.spec import RunSpec
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.models.contract import Losses
from dbench.networks.dispatch import stock_layers
from dbench.plugins import place_in_plugin
from dbench.training.batches import DeviceImages, read_images
from dbench.training.building import build_model
from dbench.training.guard import Guard, NotReplayable
from dbench.training.loop import Trainer
from dbench.training.replay import EAGER_STEPS, WAITS, says_replayable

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


# Finding out, with no GPU, whether a model would run on one without stalling it, and could be replayed there.
#
# The model goes to PyTorch's meta device, whose tensors have shapes but no values, and every operation is watched.


_META = torch.device("meta")
# function -> which of its arguments it copies
_UPLOADS = {
    torch.tensor: 0,
    torch.as_tensor: 0,
    Tensor.to: 0,
    Tensor.type_as: 0,
    Tensor.new_tensor: 1,
    Tensor.copy_: 1,
}
_INDEXING = ("index", "index_put", "index_put_")


class _Synchronises(Fault):
    def __init__(self, operation: str) -> None:
        super().__init__(
            f"A step waits for the device to hand over values ({operation}). Avoid .item(), float(), .cpu(), "
            ".tolist(), boolean masks and `if` on a tensor such as `step`: use torch.where and clamp. "
            "Give torch.distributions validate_args=False."
        )


class _Watch(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        if any(one.is_meta for one in tensors):
            if _needs_values(func, args, kwargs or {}):
                raise _Synchronises(name)
            # A GPU accepts scalars, indices and the source of a copy from the CPU.
            operands = args[:1] if name in (*_INDEXING, "copy_") else tensors
            if any(one.is_cpu and one.ndim for one in operands):
                raise Fault(
                    f"{name} mixes a CPU tensor with the device's. Make new tensors with device=batch.device, "
                    "keep constants with register_buffer(), and keep lists of layers in an nn.ModuleList."
                )
        result = func(*args, **(kwargs or {}))
        if torch.Tag.nondeterministic_seeded in func.tags and isinstance(result, Tensor) and result.is_cpu:
            raise Fault(
                f"{name} draws random numbers on the CPU, so a run on a GPU would not resume exactly. "
                "Pass device=batch.device, or use torch.randn_like."
            )
        return result


def _needs_values(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    name = func.overloadpacket.__name__
    if name in _INDEXING:
        masked = any(index is not None and index.is_meta and index.dtype is torch.bool for index in args[1])
        return masked and (name == "index" or args[2].numel() > 1)  # one value becomes a masked_fill
    if name == "_to_copy":
        return kwargs.get("device", _META) != _META
    if name == "copy_":
        return args[0].is_cpu
    if kwargs.get("output_size") is not None:
        return False
    return not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.isdisjoint(func.tags)


def check_device_safety(trained: Trial) -> None:
    model = build_model(trained.spec, trained.dataset)
    trainer, batch = Trainer(model, trained.spec.seed, _META), _on_meta(trained.last_batch)
    images = read_images(trained.dataset, trained.dataset.training_rows[:2], _META)
    with stock_layers(), _Watch():
        if model.takes_steps:
            trainer.take_step(batch)
        # Scoring may wait for the device, but must not mix it with the CPU either.
        with torch.no_grad(), suppress(_Synchronises):
            codes = model.eval().encode(images)
            if model.can_decode:
                model.decode(codes)


def check_replay(trained: Trial) -> str:
    """The guard that a GPU puts on a run's first steps, and its last look at the end."""
    model = build_model(trained.spec, trained.dataset)
    if not model.takes_steps:
        return "It takes no steps."
    trainer, batch = Trainer(model, trained.spec.seed, _META), _on_meta(trained.last_batch)
    guard, is_promised = Guard(model, trainer.optimisers, _META, compiled=False), says_replayable(type(model))
    try:
        for step in range(EAGER_STEPS):
            trainer.step = 0  # at one rate, which is a number here and a tensor on a GPU
            with guard.step(), stock_layers(), _Uploads() if step else nullcontext():
                trainer.take_step(batch)
        for step in range(trainer.settings.steps):
            trainer.optimisers.set_rates(step)
            guard.glance()
        guard.require_unchanged()
        for one in trainer.optimisers.optimizers:
            if type(one).__module__.startswith("torch.") and not (
                "capturable" in one.defaults or one.defaults.get("fused")
            ):
                raise NotReplayable(f"{WAITS}, as {type(one).__name__} reads its rate there")
    except NotReplayable as error:
        cause = f"{error} at {place}" if (place := place_in_plugin(error)) else error
        if not is_promised:
            return f"A GPU runs it eagerly, as it must: {cause}."
        raise Fault(
            f"It says replayable = True, but {cause}. Keep whatever changes in buffers and change them in place, "
            "read time from `step`, and draw random numbers with torch.randn_like. Or set replayable = False."
        ) from None
    return "" if is_promised else "A GPU runs it eagerly. Add replayable = True to its class for more speed."


class _Uploads(TorchFunctionMode):
    """A copy to a GPU from ordinary memory waits for it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (Tensor.__getitem__, Tensor.__setitem__):
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            is_upload = args[0].is_meta and any(_is_on_host(one) and np.ndim(one) for one in indices)
        else:
            source = args[_UPLOADS[func]] if func in _UPLOADS and len(args) > _UPLOADS[func] else None
            is_upload = source is not None and _is_on_host(source) and result.is_meta
        if is_upload:
            raise NotReplayable(f"{WAITS}, to copy values to it ({func.__name__.strip('_')})")
        return result


def _is_on_host(values: Any) -> bool:
    return not (isinstance(values, Tensor) and values.is_meta)


def _on_meta(batch: Any) -> Any:
    """A batch of any make: images, or a tuple, dictionary or dataclass of tensors."""
    if dataclasses.is_dataclass(batch):
        batch = copy.copy(batch)
        vars(batch).update(_on_meta(vars(batch)))
        return batch
    return tree_map(lambda one: one.to(_META) if isinstance(one, Tensor) else one, batch)
