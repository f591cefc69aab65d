"""The progress bar, and an early estimate of the whole command's time."""

import logging
import sys
import time
from collections.abc import Sequence

from tqdm import tqdm

from dbench.execution.jobs import Job
from dbench.execution.status import noted_step, noted_values
from dbench.execution.wording import duration, named_values
from dbench.results.store import RunFolder
from dbench.training.replay import EAGER_STEPS

log = logging.getLogger(__name__)

_READING_SECONDS = 0.5
_ESTIMATE_AFTER_SECONDS = 5.0
_LONG_SECONDS = 3600


class Progress:
    """Follows the notes that the runs leave in their folders, as `dbench status` does."""

    def __init__(self, jobs: Sequence[Job], on_cpu: bool) -> None:
        self._left = {job.folder: job.steps_left() for job in jobs}
        self._on_cpu, self._finished, self._due, self._estimated = on_cpu, 0, 0.0, False
        self._first_seen: dict[RunFolder, tuple[float, int]] = {}
        self._bar = tqdm(
            total=sum(self._left.values()),
            unit="step",
            desc=f"0/{len(jobs)} runs",
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else 60,  # a log file needs few lines
            maxinterval=60,
            disable=not any(self._left.values()),
        )

    def close(self) -> None:
        self._bar.close()

    def finish(self, job: Job) -> None:
        self._finished += 1
        self._bar.set_description(f"{self._finished}/{len(self._left)} runs", refresh=False)
        self._advance(job, 0)

    def follow(self, training: Sequence[Job]) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + _READING_SECONDS
        for job in training:
            # The first steps are slower, and a resumed run first repeats those since its checkpoint.
            if (step := noted_step(job.folder)) > EAGER_STEPS and job.spec.steps - step < self._left[
                job.folder
            ]:
                if latest := noted_values(job.folder):
                    self._bar.set_postfix_str(f"seed {job.spec.seed}: {named_values(latest)}", refresh=False)
                self._advance(job, job.spec.steps - step)
                since, first = self._first_seen.setdefault(job.folder, (now, step))
                if not self._estimated and now - since > _ESTIMATE_AFTER_SECONDS:
                    self._announce(job, (now - since) / (step - first), len(training))

    def _advance(self, job: Job, left: int) -> None:
        self._bar.update(self._left[job.folder] - left)
        self._left[job.folder] = left

    def _announce(self, job: Job, seconds_per_step: float, at_a_time: int) -> None:
        self._estimated, places = True, [0] * at_a_time
        for left in self._left.values():
            places[places.index(min(places))] += left
        # A GPU's last runs speed up as their neighbours end.
        seconds = seconds_per_step * (max(places) if self._on_cpu else sum(places) / at_a_time)
        log.info("About %s of training left, at this pace. Scoring comes on top.", duration(seconds))
        if seconds > _LONG_SECONDS and self._on_cpu:
            is_quick = job.spec.protocol["name"] in ("quick", "components")
            remedy = "Use fewer seeds or a GPU" if is_quick else "--protocol quick takes minutes a seed"
            log.warning("That is hours on this CPU. %s. After Ctrl-C, the same command resumes.", remedy)
