"""Seeing jobs done: side by side on this machine, or through Slurm."""

import logging
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from joblib import cpu_count

from dbench.errors import InputError
from dbench.execution.jobs import DeviceFault, Halt, Job
from dbench.execution.life import Performer
from dbench.execution.options import RUNS_PER_GPU, Options
from dbench.execution.progress import Progress
from dbench.execution.status import Busy
from dbench.execution.supervision import Supervisor, leave_signals_to_main_thread
from dbench.execution.wording import run_title
from dbench.results.record import Record
from dbench.training.devices import choose_devices, describe_device, workers_that_fit

log = logging.getLogger(__name__)

_BUSY_PAUSE_SECONDS = 0.5

Perform = Callable[[Job], None]


class Outcome(list[Record]):
    """The records of the runs that were asked for, and what else came of the request."""

    def __init__(
        self,
        records: Iterable[Record] = (),
        problems: Sequence[str] = (),
        queued: int = 0,
        folders: Sequence[Path] = (),
        report: str = "",
    ) -> None:
        super().__init__(records)
        self.problems = problems  # failed runs and metrics, and jobs that were blocked
        self.queued = queued  # runs left to Slurm
        self.folders = folders  # of the rows
        self.report = report  # a plan, or what belongs to whole rows

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        return cls(
            [record for part in parts for record in part],
            [problem for part in parts for problem in part.problems],
            sum(part.queued for part in parts),
            [folder for part in parts for folder in part.folders],
            "\n\n".join(part.report for part in parts if part.report),
        )


def checked_options(**options: Any) -> Options:
    from dbench.execution import slurm  # whose jobs run this module

    checked = Options(**options)
    if checked.executor == "slurm":
        slurm.Request.of(checked).parameters()
    else:
        choose_devices(checked.device)
    return checked


def execute(jobs: Sequence[Job], options: Options) -> Outcome:
    from dbench.execution import slurm

    pending = [job for job in jobs if job.is_pending(options.retry_failed)]
    if len(pending) < len(jobs):
        log.info("%d of %d runs are already finished.", len(jobs) - len(pending), len(jobs))
    problems, queued = [], set()
    if pending and options.executor == "slurm":
        slurm.submit(pending, options)
        queued = {job.folder for job in pending}
    elif pending:
        problems = run_locally(pending, options)
    records, was_blocked = [], bool(problems)
    for job in jobs:
        if job.folder in queued:
            continue
        if record := job.folder.read():
            records.append(record)
            problems += job.faults(record)
        elif not was_blocked:
            problems.append(f"{run_title(job.spec)} left no record. Repeat the command.")
    return Outcome(
        records, list(dict.fromkeys(problems)), len(queued), [job.folder.path.parent for job in jobs]
    )


def worker_devices(options: Options, job_count: int, data_bytes: int = 0) -> list[str]:
    """The device of each worker. Unless --jobs says, a GPU gets no more than can each hold `data_bytes` there."""
    devices = choose_devices(options.device)
    cores = max(1, cpu_count() // options.threads)  # within the CPU affinity and a container's quota
    if options.jobs or devices == ["cpu"]:
        return [devices[index % len(devices)] for index in range(min(options.jobs or cores, job_count))]
    room = {device: workers_that_fit(device, data_bytes) for device in devices}
    places = [device for place in range(RUNS_PER_GPU) for device in devices if place < room[device]]
    return places[: min(cores, job_count)]


def run_locally(jobs: Sequence[Job], options: Options) -> list[str]:
    """Perform `jobs`. Returns the messages of those that were blocked, and so have no new record."""
    devices = worker_devices(options, len(jobs), max(job.data_bytes for job in jobs))
    in_this_process = any(job.plugins() is None for job in jobs)
    if in_this_process and len(devices) > 1:
        log.warning(
            "Code registered in this process runs one seed at a time. Put it in a plugin file for more."
        )
    devices = devices[:1] if in_this_process else devices
    log.info(
        "Running on %s, %d at a time.",
        " and ".join(map(describe_device, dict.fromkeys(devices))),
        len(devices),
    )
    with Progress(jobs, devices) as progress:
        backlog = _Backlog(jobs, progress)
        if in_this_process:
            backlog.work_through(Performer(replace(options, device=devices[0])).perform)
        else:
            _on_workers(backlog, [Supervisor(replace(options, device=device)) for device in devices])
    return backlog.problems()


class _Backlog:
    """The jobs that wait. Several threads may work through it at once."""

    def __init__(self, jobs: Sequence[Job], progress: Progress) -> None:
        self.blocked: list[str] = []
        self._device_faults: list[str] = []
        self.closed = threading.Event()
        self._waiting, self._progress = deque(jobs), progress

    def problems(self) -> list[str]:
        """A device's fault is one only if no other worker did the work."""
        if self._waiting:
            return [*self.blocked, *(f"{one} No seed counts as failed." for one in self._device_faults)]
        for fault in self._device_faults:
            log.warning("%s Other workers took over.", fault)
        return self.blocked

    def work_through(self, perform: Perform) -> None:
        while not self.closed.is_set():
            try:
                job = self._waiting.popleft()
            except IndexError:
                return
            try:
                with self._progress.following(job):
                    perform(job)
            except Busy:
                self._progress.note_busy()
                self._waiting.append(job)
                self.closed.wait(_BUSY_PAUSE_SECONDS)
                continue
            except DeviceFault as error:
                self._device_faults.append(str(error))
                self._waiting.appendleft(job)
                return
            except Halt as error:
                self.blocked.append(str(error))
                self.closed.set()
                return
            except InputError as error:
                self.blocked.append(str(error))
            self._progress.finish(job)


def _on_workers(backlog: _Backlog, supervisors: Sequence[Supervisor]) -> None:
    """One thread for each worker. Whatever ends one of them unexpectedly ends them all, and is raised here."""
    endings: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def supervise(supervisor: Supervisor) -> None:
        try:
            leave_signals_to_main_thread()
            backlog.work_through(supervisor.perform)
            supervisor.stop()  # its memory is of more use to the others
            endings.put(None)
        except BaseException as error:
            endings.put(error)

    try:
        for supervisor in supervisors:
            threading.Thread(target=supervise, args=(supervisor,), daemon=True).start()
        running = len(supervisors)
        while running:
            try:
                # Python sees a signal that a library's thread received only when this one wakes.
                error = endings.get(timeout=0.2)
            except queue.Empty:
                continue
            if error:
                raise error
            running -= 1
    finally:
        backlog.closed.set()
        for supervisor in supervisors:
            supervisor.stop()
