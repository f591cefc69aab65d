"""What watches the training loop: the clock, checkpoints, history, progress."""

import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map_only

from dbench.files import write_text
from dbench.training import checkpoints
from dbench.training.batches import DeviceImages
from dbench.training.cohort import Cohort
from dbench.training.history import SCORED_ROWS
from dbench.training.loop import Trainer

# Checkpoints take at most this share of the time.
_SAVING_SHARE = 0.02
_PROGRESS_SECONDS = 1.0
_HISTORY_SECONDS = 2.0
_MOST_ERRANDS = 8


class Errands:
    """A run's writing and scoring, in order. `aside` gives them a thread, so that its neighbours need not wait.

    An errand must not touch the device, where a neighbour may be capturing its graph.
    """

    def __init__(self, aside: bool) -> None:
        self._thread = ThreadPoolExecutor(1) if aside else None
        self._pending: deque[Future[None]] = deque()

    def send(self, errand: Callable[..., None], *arguments: Any, **named: Any) -> None:
        if self._thread:
            self._pending.append(self._thread.submit(errand, *arguments, **named))
        else:
            errand(*arguments, **named)

    def left(self) -> int:
        """Raises what a finished one raised."""
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()
        return len(self._pending)

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()


class Observer:
    """Watches a Trainer, and changes nothing that its weights depend on."""

    def after_step(self, trainer: Trainer, errands: Errands) -> None:
        """`trainer.step` steps are done."""

    def at_end(self, trainer: Trainer) -> None:
        """Training is over, for whatever reason, and so are the errands."""


class Clock:
    """A run's share of its device's time: while eight runs share it, a second counts as an eighth."""

    def __init__(self, cohort: Cohort, saved: Mapping[str, Any]) -> None:
        self._cohort, self._last = cohort, cohort.now()
        self._seconds = saved.get("seconds", 0.0)
        self._elapsed = saved.get("elapsed", self._seconds)

    def tick(self, counts: bool = True) -> None:
        before, self._last = self._last, self._cohort.now()
        if counts:
            self._seconds += (self._last - before) / self._cohort.company
            self._elapsed += self._last - before

    def read(self) -> dict[str, float]:
        self.tick()
        return {"seconds": self._seconds, "elapsed": self._elapsed}

    def mean_company(self) -> float:
        self.tick()
        return round(self._elapsed / self._seconds, 2) if self._seconds else 1.0


def train(
    trainer: Trainer,
    images: DeviceImages,
    validation: DeviceImages | None,
    clock: Clock,
    observers: Sequence[Observer],
) -> Iterator[bool]:
    """To the end, as a run in a cohort. Only a replayed run has neighbours."""

    def waiting(most_left: int) -> Iterator[bool]:
        while errands.left() > most_left:
            clock.tick()
            yield False
            clock.tick(counts=False)

    try:
        with (
            closing(Errands(bool(trainer.replay))) as errands,
            closing(trainer.steps(images, validation)) as steps,
        ):
            for _ in steps:
                for observer in observers:
                    observer.after_step(trainer, errands)
                clock.tick()
                yield True
                yield from waiting(_MOST_ERRANDS)
            yield from waiting(0)
    finally:
        for observer in observers:
            observer.at_end(trainer)


class Checkpoints(Observer):
    def __init__(self, path: Path, seconds: float, stamp: Callable[[], dict[str, Any]]) -> None:
        self._path, self._seconds, self._stamp = path, seconds, stamp
        self._due = time.monotonic() + seconds

    def after_step(self, trainer: Trainer, errands: Errands) -> None:
        # A run that turns out not to be replayable goes back to its checkpoint, which would lack its Python state.
        if (now := time.monotonic()) >= self._due and not (trainer.replay and trainer.replay.is_untried):
            state = tree_map_only(Tensor, lambda one: one.to("cpu", copy=True), trainer.state())
            # The list itself, so that it holds the scores that earlier errands have yet to add.
            state["history"]["scores"] = trainer.history.scores
            errands.send(checkpoints.save, self._path, {**self._stamp(), "trainer": state})
            cost = time.monotonic() - now
            self._due = now + max(self._seconds, cost / _SAVING_SHARE if self._seconds else 0)


class HistoryFile(Observer):
    def __init__(self, path: Path) -> None:
        self._path, self._due, self._written = path, 0.0, (0, 0)

    def after_step(self, trainer: Trainer, errands: Errands) -> None:
        rows, scores = len(trainer.history.rows), len(trainer.history.scores)
        if scores > self._written[1] or (rows > self._written[0] and time.monotonic() > self._due):
            errands.send(write_text, self._path, trainer.history.as_csv())
            self._due, self._written = time.monotonic() + _HISTORY_SECONDS, (rows, scores)

    def at_end(self, trainer: Trainer) -> None:
        if trainer.history.rows or trainer.history.scores:
            write_text(self._path, trainer.history.as_csv())


class ProgressNotes(Observer):
    def __init__(self, note: Callable[..., None]) -> None:
        self._note, self._due = note, 0.0

    def after_step(self, trainer: Trainer, errands: Errands) -> None:
        if trainer.step == trainer.settings.steps or time.monotonic() > self._due:
            errands.send(self._note, trainer.step, latest=trainer.history.latest())
            self._due = time.monotonic() + _PROGRESS_SECONDS


class TensorBoard(Observer):
    """The curves of history.csv. A resumed run writes them anew, without the steps that it has to repeat."""

    def __init__(self, folder: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        shutil.rmtree(folder, ignore_errors=True)
        self._writer = SummaryWriter(str(folder))
        self._written = {"losses": 0, "scores": 0}

    def after_step(self, trainer: Trainer, errands: Errands) -> None:
        for kind, rows in (("losses", trainer.history.rows), ("scores", trainer.history.scores)):
            for row in rows[self._written[kind] :]:
                errands.send(self._add, kind, row)
                self._written[kind] += 1

    def at_end(self, trainer: Trainer) -> None:
        self.after_step(trainer, Errands(aside=False))
        self._writer.close()

    def _add(self, kind: str, row: Mapping[str, float]) -> None:
        for name in row.keys() - {"step", SCORED_ROWS}:
            self._writer.add_scalar(f"{kind}/{name}", row[name], row["step"])
        self._writer.flush()
