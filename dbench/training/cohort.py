"""Runs that share a device and one copy of a dataset. One thread goes round them, a step at a time."""

import statistics
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Self

import torch

from dbench.config.spec import RunSpec
from dbench.datasets.dataset import Dataset
from dbench.training.batches import DeviceImages
from dbench.training.building import build_model
from dbench.training.devices import training_settings
from dbench.training.loop import Trainer
from dbench.training.replay import EAGER_STEPS

# A run yields True after a step and False while it waits for something.
Run = Generator[bool, None, Any]

_IDLE_SECONDS = 0.002
_MANY_COMPILATIONS = 100_000
_TIMED_WINDOWS = 5


class Lane:
    """A stream and a random state. Whatever a run does, it does inside `turn`, and so as if it were alone."""

    def __init__(self, stream: torch.cuda.Stream | None) -> None:
        self.stream, self._on_cpu = stream, torch.get_rng_state()
        if stream is not None:
            self._generator = torch.cuda.default_generators[stream.device.index]
            self._on_device = self._generator.clone_state()

    @contextmanager
    def turn(self) -> Iterator[None]:
        torch.set_rng_state(self._on_cpu)
        with nullcontext() if self.stream is None else self._on_stream():
            yield
        self._on_cpu = torch.get_rng_state()

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        before = self._generator.graphsafe_get_state()
        self._generator.graphsafe_set_state(self._on_device)
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            self._generator.graphsafe_set_state(before)


class Cohort:
    """Entering it sets torch up for training, and leaving it ends the runs that are left."""

    def __init__(self, device: torch.device, threads: int, deterministic: bool, compiled: bool) -> None:
        self.device, self._compiled = device, compiled
        self._settings = (threads, deterministic)
        self._runs: dict[Run, tuple[Any, Lane | None]] = {}
        self._free_streams: list[torch.cuda.Stream] = []  # torch has only 32, each with its cuBLAS workspace
        self._splits: dict[str, DeviceImages] = {}
        self._paused_seconds = 0.0
        self.company = 1.0  # how many runs share the device, in all workers
        self.dataset: Dataset

    def __enter__(self) -> Self:
        self._exits = ExitStack()
        self._exits.enter_context(training_settings(self.device, *self._settings))
        if self._compiled:
            torch.compiler.reset()
            # After a few models, torch would quietly stop compiling. A reset would unload the neighbours' kernels.
            limits = dict.fromkeys(("recompile_limit", "accumulated_recompile_limit"), _MANY_COMPILATIONS)
            self._exits.enter_context(torch._dynamo.config.patch(limits))
        return self

    def __exit__(self, *error: object) -> None:
        with self._exits:
            while self._runs:
                self._runs.popitem()[0].close()

    def __len__(self) -> int:
        return len(self._runs)

    def now(self) -> float:
        return time.monotonic() - self._paused_seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Around work that holds up every run, and is no part of training."""
        start = time.monotonic()
        yield
        self._paused_seconds += time.monotonic() - start

    def take_up(self, dataset: Dataset) -> None:
        self.dataset, self._splits = dataset, {}

    def images(self, split: str) -> DeviceImages:
        if split not in self._splits:
            rows = self.dataset.splits.get(split, self.dataset.training_rows)
            self._splits[split] = DeviceImages(self.dataset, rows, self.device)
        return self._splits[split]

    def trainer(self, spec: RunSpec, replayed: bool) -> Trainer:
        return Trainer(build_model(spec, self.dataset), spec.seed, self.device, self._compiled, replayed)

    def admit(self, name: Any, run: Run, replayed: bool) -> None:
        """An eager run has no lane, and must have no neighbours: it may keep state anywhere in the process."""
        stream = None
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
            if replayed:
                stream = self._free_streams.pop() if self._free_streams else torch.cuda.Stream(self.device)
        self._runs[run] = name, Lane(stream) if replayed else None

    def round(self) -> list[tuple[Any, Any]]:
        """Give each run a turn. Returns the name of each that ended, with what it returned."""
        endings, is_idle = [], True
        for run, (name, lane) in list(self._runs.items()):
            try:
                with lane.turn() if lane else nullcontext():
                    is_idle &= not next(run)
            except StopIteration as end:
                endings.append((name, end.value))
                del self._runs[run]
                if lane and lane.stream is not None:
                    self._free_streams.append(lane.stream)
        if is_idle and not endings:
            time.sleep(_IDLE_SECONDS)
        return endings


def seconds_per_step(cohort: Cohort, spec: RunSpec, count: int, replayed: bool, seconds: float) -> float:
    """One seed's step while `count` seeds share an empty cohort: the median of five windows that fill `seconds`."""

    def run(seed: int) -> Run:
        endless = replace(spec, seed=seed, training={**spec.training, "steps": 10**6})
        yield from (True for _ in cohort.trainer(endless, replayed).steps(cohort.images("train")))

    def clock() -> float:
        if cohort.device.type != "cpu":
            torch.get_device_module(cohort.device).synchronize()
        return time.perf_counter()

    def window() -> float:
        start, rounds = clock(), 0
        while not rounds or time.perf_counter() - start < seconds / _TIMED_WINDOWS:
            cohort.round()
            rounds += 1
        return (clock() - start) / rounds / count

    with cohort:
        for seed in range(count):
            cohort.admit(seed, run(seed), replayed)
        for _ in range(EAGER_STEPS + replayed):
            cohort.round()
        return statistics.median(window() for _ in range(_TIMED_WINDOWS))
