"""What watches the training loop."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dbench.files import write_text
from dbench.training import checkpoints
from dbench.training.history import as_csv
from dbench.training.loop import Observer, Trainer

# Checkpoints take at most this share of the time.
_SAVING_SHARE = 0.02
_PROGRESS_SECONDS = 1.0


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
        self._path = path

    def at_end(self, trainer: Trainer) -> None:
        if trainer.history.rows:
            write_text(self._path, as_csv(trainer.history.rows))


class ProgressNotes(Observer):
    def __init__(self, note: Callable[[int], None]) -> None:
        self._note, self._due = note, 0.0

    def after_step(self, trainer: Trainer) -> None:
        if trainer.step == trainer.settings.steps or time.monotonic() > self._due:
            self._note(trainer.step)
            self._due = time.monotonic() + _PROGRESS_SECONDS
