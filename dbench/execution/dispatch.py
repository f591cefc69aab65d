"""The one dispatcher: which worker on this machine takes each job, and what follows when a job ends.

A GPU's replayed runs share one worker. Any other run has a worker to itself. The CPU scores what a GPU has encoded.
"""

import logging
import queue
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from joblib import cpu_count

from dbench.execution.jobs import Job
from dbench.execution.life import Performer, record_death
from dbench.execution.options import RUNS_PER_GPU, WORKERS_PER_GPU, Options
from dbench.execution.status import noted_step, noted_values
from dbench.execution.worker import Worker
from dbench.progress import progress_bar
from dbench.results.store import RunFolder
from dbench.results.wording import duration, named_values, row_title
from dbench.training.devices import choose_devices, describe_device, workers_that_fit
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
        steps = sum(self._left.values())
        self._bar = progress_bar(
            f"0/{len(jobs)} runs", steps, "step", delay=0, smoothing=0.05, disable=not steps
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


_BUSY_PAUSE_SECONDS = 0.5


@dataclass(eq=False)
class Device:
    name: str
    most_runs: int
    most_workers: int
    unshared_runs: int = 1  # so many do not slow each other
    workers: list[Worker] = field(default_factory=list)

    def jobs(self) -> list[Job]:
        return [job for worker in self.workers for job in worker.jobs.values()]


def devices_for(options: Options, jobs: Sequence[Job]) -> list[Device]:
    """Unless --jobs says, a GPU gets no more workers than can each hold their data there."""
    names, cores = choose_devices(options.device), _cores(options)
    if _is_local(jobs):
        return [Device(names[0], 1, 1)]
    if names == ["cpu"]:
        return [Device("cpu", options.jobs or cores, options.jobs or cores, cores)]
    if options.jobs:
        shares = [len(range(index, options.jobs, len(names))) for index in range(len(names))]
        return [Device(name, share, share) for name, share in zip(names, shares, strict=True) if share]
    size = max((job.data_bytes for job in jobs), default=0)
    most = min(WORKERS_PER_GPU, -(-cores // len(names)))
    return [Device(name, RUNS_PER_GPU, min(most, workers_that_fit(name, size))) for name in names]


def places(devices: Sequence[Device], jobs: Sequence[Job]) -> int:
    """The most of these jobs that can be side by side."""
    any_replayed = any(job.placed_on(devices[0].name).replayed for job in jobs)
    return sum(device.most_runs if any_replayed else device.most_workers for device in devices)


def _is_local(jobs: Sequence[Job]) -> bool:
    """Code that was defined in this process, as in a notebook, cannot reach a worker."""
    return any(job.plugins() is None for job in jobs)


def _cores(options: Options) -> int:
    return max(1, cpu_count() // options.threads)  # within the CPU affinity and a container's quota


class Dispatcher:
    def __init__(self, jobs: Sequence[Job], options: Options) -> None:
        self._options, self._devices = options, devices_for(options, jobs)
        first, is_local = self._devices[0].name, _is_local(jobs)
        if is_local and len(jobs) > 1 and options.jobs != 1:
            log.warning("Code registered in this process runs one seed at a time. A plugin file runs more.")
        names = " and ".join(describe_device(device.name) for device in self._devices[: len(jobs)])
        log.info("Running on %s, %d at a time.", names, min(len(jobs), places(self._devices, jobs)))
        self._here = Performer(replace(options, device=first), scores=True) if is_local else None
        self._scorers = Device("cpu", 1, _cores(options), _cores(options))
        self._progress = Progress(jobs, on_cpu=first == "cpu")
        self._waiting = deque(replace(job.placed_on(first), alone=is_local) for job in jobs)
        self._encoded: deque[Job] = deque()
        self._paused: deque[tuple[float, deque[Job], Job]] = deque()
        self._events: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        self._blocked: list[str] = []
        self._device_faults: list[str] = []
        self._said: set[str] = set()
        self._is_halted = False

    def run(self) -> list[str]:
        """Perform the jobs. Returns the messages of those that were blocked, and so have no new record."""
        try:
            with closing(self._progress):
                while self._assign():
                    # Python sees a signal that a library's thread received only when this one wakes.
                    with suppress(queue.Empty):
                        self._handle(*self._events.get(timeout=0.2))
        finally:
            for worker in (worker for one in (*self._devices, self._scorers) for worker in one.workers):
                worker.stop()
        if self._waiting or self._encoded:  # a device's fault counts only if no other worker did the work
            return [*self._blocked, *(f"{one} No seed counts as failed." for one in self._device_faults)]
        for fault in self._device_faults:
            self._say(f"{fault} Other workers took over.")
        return self._blocked

    def _assign(self) -> bool:
        """Fill every free place, the emptiest device first. Returns whether there is anything to wait for."""
        while self._paused and self._paused[0][0] < time.monotonic():
            _, line, job = self._paused.popleft()
            line.append(job)
        for device in (*self._devices, self._scorers):
            is_needed = self._waiting or self._paused or device is self._scorers
            for worker in [one for one in device.workers if not (one.jobs or (is_needed and one.is_open()))]:
                device.workers.remove(worker)
                worker.stop()  # its memory is of more use to the others
        while any(
            self._start(one, self._waiting) for one in sorted(self._devices, key=lambda one: len(one.jobs()))
        ):
            pass
        feeding = [(device, worker) for device in self._devices for worker in device.workers if worker.jobs]
        for device, worker in feeding:
            worker.send(company=max(1, len(device.jobs()) / device.unshared_runs))
        self._scorers.most_runs = max(1, self._scorers.unshared_runs - len(feeding))
        while self._start(self._scorers, self._encoded):
            pass
        self._progress.follow([job for device in self._devices for job in device.jobs()])
        return bool(self._paused or feeding or self._scorers.jobs())

    def _start(self, device: Device, line: deque[Job]) -> bool:
        if self._is_halted or not line or len(device.jobs()) >= device.most_runs:
            return False
        workers = [worker for worker in device.workers if worker.is_open()]
        # A cohort is filled before another worker starts, as a GPU serves one process at a time.
        joining = ((one, index) for one in workers if (index := one.first_to_join(line)) is not None)
        worker, index = next(joining, (next((one for one in workers if not one.jobs), None), 0))
        if worker is None:
            if len(device.workers) >= device.most_workers:
                return False
            device.workers.append(worker := Worker())
        worker.jobs[folder := str(line[index].folder.path.absolute())] = job = line[index]
        del line[index]
        if self._here:
            for _, ending in self._here.perform(job, partial(self._progress.follow, [job])):
                self._events.put((device, worker, *ending, folder))
        else:
            options = replace(self._options, device=device.name)
            worker.start(options, lambda *event: self._events.put((device, worker, *event)))
            worker.send(**job.as_message())
        return True

    def _handle(self, device: Device, worker: Worker, kind: str, text: str, folder: str) -> None:
        if kind == "notice":
            log.warning("%s", text)
            return
        # After some errors, a GPU refuses all further work of a process.
        worker.is_spoilt |= device.name != "cpu" and kind in ("eager", "raised", "blocked")
        line = self._encoded if device is self._scorers else self._waiting
        # What names no folder is about the worker, and so about all its jobs.
        for job in map(worker.jobs.pop, [folder] if folder else list(worker.jobs)[::-1]):
            if kind == "encoded":
                self._encoded.append(replace(job, replayed=False))
            elif kind == "busy":
                self._say("Another command is at work on some of these runs. Its results will be used.")
                self._paused.append((time.monotonic() + _BUSY_PAUSE_SECONDS, line, job))
            elif kind == "eager":
                self._say(f"{row_title(job.spec)} is not replayed, since {text}. It goes on eagerly.")
                line.appendleft(job)
                for one in [line.popleft() for _ in range(len(line))]:
                    is_alike = one.folder.path.parent == job.folder.path.parent
                    line.append(replace(one, replayed=False) if is_alike else one)
            elif kind in ("died", "raised") and job.in_cohort:
                if kind == "died":
                    self._say(f"A worker process {text}. Its runs resume, each in a worker of its own.")
                line.appendleft(replace(job, alone=True))
            elif kind == "device":
                self._device_faults.append(text)
                line.appendleft(job)
                if worker.jobs:  # it may have the memory for those
                    device.most_runs = len(device.jobs())
                else:
                    device.most_workers, worker.is_spoilt = device.most_workers - 1, True
            else:
                outcome, problem = record_death(job, text) if kind == "died" else (kind, text)
                self._blocked += [problem] if problem else []
                self._is_halted |= outcome == "halt"
                if outcome != "halt":
                    self._progress.finish(job)

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning("%s", message)
