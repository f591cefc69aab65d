"""The progress bar, and an early estimate of the whole command's time."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Self

from tqdm import tqdm

from dbench.execution.jobs import Job
from dbench.execution.wording import duration

log = logging.getLogger(__name__)

_ESTIMATE_AFTER_SECONDS = 5.0
_LONG_SECONDS = 3600


class Progress:
    def __init__(self, jobs: Sequence[Job], devices: Sequence[str]) -> None:
        self._left = {job.folder: job.steps_left() for job in jobs}
        self._jobs, self._devices = jobs, devices
        self._finished = 0
        self._estimated = self._told_busy = False
        self._lock = threading.Lock()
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
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def follower(self, job: Job) -> Callable[[int], None]:
        """What to call with the job's count of finished steps."""
        first: list[float] = []

        def on_step(step: int) -> None:
            with self._lock:
                self._advance(job, job.spec.training["steps"] - step)
                if not first:
                    first.extend((time.monotonic(), step))
                elapsed = time.monotonic() - first[0]
                if not self._estimated and elapsed > _ESTIMATE_AFTER_SECONDS and step > first[1]:
                    self._estimated = True
                    self._announce(job, elapsed / (step - first[1]))

        return on_step

    def finish(self, job: Job) -> None:
        with self._lock:
            self._finished += 1
            self._bar.set_description(self._title(), refresh=False)
            self._advance(job, 0)

    def note_busy(self) -> None:
        if not self._told_busy:
            self._told_busy = True
            log.warning("Another command is at work on some of these runs. Its results will be used.")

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
            is_quick = job.spec.protocol["name"] == "quick"
            remedy = "Use fewer seeds or a GPU" if is_quick else "--protocol quick takes minutes a seed"
            log.warning("That is hours on this CPU. %s. After Ctrl-C, the same command resumes.", remedy)
