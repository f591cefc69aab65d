"""The progress bar, and an early estimate of the whole command's time."""

import logging
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from tqdm import tqdm

from dbench.execution.jobs import Job
from dbench.execution.status import noted_step, noted_values
from dbench.execution.wording import duration, named_values
from dbench.results.store import RunFolder

log = logging.getLogger(__name__)

_READING_SECONDS = 0.5
_ESTIMATE_AFTER_SECONDS = 5.0
_LONG_SECONDS = 3600


class Progress:
    """Follows the notes that the runs leave in their folders, as `dbench status` does."""

    def __init__(self, jobs: Sequence[Job], devices: Sequence[str]) -> None:
        self._left = {job.folder: job.steps_left() for job in jobs}
        self._jobs, self._devices = jobs, devices
        self._finished = 0
        self._estimated = self._told_busy = False
        self._followed: dict[RunFolder, Job] = {}
        self._first_seen: dict[RunFolder, tuple[float, int]] = {}
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._bar = tqdm(
            total=sum(self._left.values()),
            unit="step",
            desc=self._title(),
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else 60,  # a log file needs few lines
            maxinterval=60,
            disable=not any(self._left.values()),
        )

    def __enter__(self) -> Self:
        threading.Thread(target=self._read_notes, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closed.set()
        with self._lock:
            self._bar.close()

    @contextmanager
    def following(self, job: Job) -> Iterator[None]:
        self._followed[job.folder] = job
        try:
            yield
        finally:
            del self._followed[job.folder]

    def finish(self, job: Job) -> None:
        with self._lock:
            self._finished += 1
            self._bar.set_description(self._title(), refresh=False)
            self._advance(job, 0)

    def note_busy(self) -> None:
        if not self._told_busy:
            self._told_busy = True
            log.warning("Another command is at work on some of these runs. Its results will be used.")

    def _read_notes(self) -> None:
        while not self._closed.wait(_READING_SECONDS):
            for job in list(self._followed.values()):
                with self._lock:
                    self._show(job, noted_step(job.folder))

    def _show(self, job: Job, step: int) -> None:
        left = job.spec.steps - step
        if left < self._left[job.folder]:
            if latest := noted_values(job.folder):
                self._bar.set_postfix_str(f"seed {job.spec.seed}: {named_values(latest)}", refresh=False)
            self._advance(job, left)
            since, first = self._first_seen.setdefault(job.folder, (time.monotonic(), step))
            if not self._estimated and (elapsed := time.monotonic() - since) > _ESTIMATE_AFTER_SECONDS:
                self._estimated = True
                self._announce(job, elapsed / (step - first))

    def _title(self) -> str:
        return f"{self._finished}/{len(self._jobs)} runs"

    def _advance(self, job: Job, left: int) -> None:
        if left < self._left[job.folder]:  # a resumed run first repeats the steps since its checkpoint
            self._bar.update(self._left[job.folder] - left)
            self._left[job.folder] = left

    def _announce(self, job: Job, seconds_per_step: float) -> None:
        workers = [0] * len(self._devices)
        for left in self._left.values():
            workers[workers.index(min(workers))] += left
        seconds = max(workers) * seconds_per_step
        log.info("About %s of training left, at this pace. Scoring comes on top.", duration(seconds))
        if seconds > _LONG_SECONDS and self._devices[0] == "cpu":
            is_quick = job.spec.protocol["name"] in ("quick", "components")
            remedy = "Use fewer seeds or a GPU" if is_quick else "--protocol quick takes minutes a seed"
            log.warning("That is hours on this CPU. %s. After Ctrl-C, the same command resumes.", remedy)
