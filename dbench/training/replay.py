"""A training step, replayed from a CUDA graph: one launch by the host, in place of hundreds."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dbench.models.contract import Batch, Losses, Model
from dbench.plugins import place_in_plugin
from dbench.training.devices import is_device_fault
from dbench.training.guard import Guard, NotReplayable
from dbench.training.optimisers import Optimisers

# They create Adam's state, let cuDNN choose its kernels, and show the guard what a step does.
EAGER_STEPS = 3
WAITS = "a step waits for the device"

Update = Callable[[Batch], Losses]


def says_replayable(kind: Any) -> bool:
    """Only the class itself counts: a parent cannot answer for what a child adds."""
    return kind.takes_steps and vars(kind).get("replayable") is True


def has_graphs(device: str) -> bool:
    return torch.device(device).type == "cuda"


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    losses: Losses


class Replay:
    """Takes a few steps eagerly and under guard, captures the next, and replays it. Use it within a `Lane`.

    After NotReplayable the model may be half way through a step. The run goes on from its checkpoint.
    """

    def __init__(self, model: Model, optimisers: Optimisers, device: torch.device, compiled: bool) -> None:
        self._optimisers, self._guard = optimisers, Guard(model, optimisers, device, compiled)
        # By the shapes of the batch, as a grouping may alternate between pairs and single images.
        self._graphs: dict[tuple[torch.Size, ...], _Graph] = {}
        self._eager_steps: Counter[tuple[torch.Size, ...]] = Counter()

    @property
    def is_untried(self) -> bool:
        """The guard has nothing to compare until its second step."""
        return self._eager_steps.total() < 2

    def take_step(self, update: Update, batch: Batch) -> Losses:
        """The next step overwrites the losses that this returns."""
        inputs = [batch] if isinstance(batch, Tensor) else [one for one in batch if one is not None]
        form = tuple(one.shape for one in inputs)
        self._guard.glance()
        self._optimisers.send_rates()
        if captured := self._graphs.get(form):
            for static, new in zip(captured.inputs, inputs, strict=True):
                static.copy_(new)
        elif self._eager_steps[form] < EAGER_STEPS:
            self._eager_steps[form] += 1
            is_first = self._eager_steps[form] == 1  # tuning and compiling may wait
            with (
                _blaming("a step"),
                self._guard.step(form),
                self._optimisers.capturable(),
                nullcontext() if is_first else _refusing_waits(),
            ):
                return update(batch)
        else:
            graph = torch.cuda.CUDAGraph()
            # On the lane's own stream: cuBLAS keeps one workspace for each stream.
            with (
                _blaming("capturing a step"),
                self._optimisers.capturable(),
                torch.cuda.graph(graph, stream=torch.cuda.current_stream()),
            ):
                losses = update(batch)
            self.require_unchanged()
            captured = self._graphs[form] = _Graph(graph, inputs, losses)
        captured.graph.replay()
        return captured.losses

    def require_unchanged(self) -> None:
        """Some of a model's Python still runs between replays, such as `learning_rate_share`."""
        self._guard.require_unchanged()

    def release(self) -> None:
        """The garbage collector might come in the middle of a neighbour's capture, which CUDA forbids."""
        self._graphs.clear()


@contextmanager
def _blaming(action: str) -> Iterator[None]:
    """An error that is not due to replay comes again in the eager run, and is recorded there."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(capturable=True|Synchronization debug mode)")
            yield
    except Exception as error:
        if isinstance(error, NotReplayable) or is_device_fault(error):
            raise
        text, place = str(error).strip().partition("\n")[0].rstrip("."), place_in_plugin(error)
        cause = WAITS if "synchronizing" in text else f"{action} raised {type(error).__name__}: {text}"
        raise NotReplayable(f"{cause} ({place})" if place else cause) from error


@contextmanager
def _refusing_waits() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
