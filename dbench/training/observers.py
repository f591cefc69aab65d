"""What watches the training loop."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dbench.files import write_text
from dbench.training import checkpoints
from dbench.training.history import SCORED_ROWS
from dbench.training.loop import Observer, Trainer

# Checkpoints take at most this share of the time.
_SAVING_SHARE = 0.02
_PROGRESS_SECONDS = 1.0
_HISTORY_SECONDS = 2.0


class Checkpoints(Observer):
    def __init__(self, path: Path, seconds: float, stamp: Callable[[], dict[str, Any]]) -> None:
        self._path, self._seconds, self._stamp = path, seconds, stamp
        self._due = time.monotonic() + seconds

    def after_step(self, trainer: Trainer) -> None:
        if (now := time.monotonic()) >= self._due:
            checkpoints.save(self._path, {**self._stamp(), "trainer": trainer.state()})
            cost = time.monotonic() - now
            self._due = now + max(self._seconds, cost / _SAVING_SHARE if self._seconds else 0)


class HistoryFile(Observer):
    def __init__(self, path: Path) -> None:
        self._path, self._due, self._written = path, 0.0, (0, 0)

    def after_step(self, trainer: Trainer) -> None:
        rows, scores = len(trainer.history.rows), len(trainer.history.scores)
        if scores > self._written[1] or (rows > self._written[0] and time.monotonic() > self._due):
            self.at_end(trainer)
            self._due, self._written = time.monotonic() + _HISTORY_SECONDS, (rows, scores)

    def at_end(self, trainer: Trainer) -> None:
        if trainer.history.rows or trainer.history.scores:
            write_text(self._path, trainer.history.as_csv())


class ProgressNotes(Observer):
    def __init__(self, note: Callable[..., None]) -> None:
        self._note, self._due = note, 0.0

    def after_step(self, trainer: Trainer) -> None:
        if trainer.step == trainer.settings.steps or time.monotonic() > self._due:
            self._note(trainer.step, latest=trainer.history.latest())
            self._due = time.monotonic() + _PROGRESS_SECONDS


class TensorBoard(Observer):
    """The curves of history.csv. A resumed run writes them anew, without the steps that it has to repeat."""

    def __init__(self, folder: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        shutil.rmtree(folder, ignore_errors=True)
        self._writer = SummaryWriter(str(folder))
        self._written = {"losses": 0, "scores": 0}

    def after_step(self, trainer: Trainer) -> None:
        for kind, rows in (("losses", trainer.history.rows), ("scores", trainer.history.scores)):
            for row in rows[self._written[kind] :]:
                for name in row.keys() - {"step", SCORED_ROWS}:
                    self._writer.add_scalar(f"{kind}/{name}", row[name], row["step"])
                self._writer.flush()
            self._written[kind] = len(rows)

    def at_end(self, trainer: Trainer) -> None:
        self._writer.close()
