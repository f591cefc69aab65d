"""Running jobs side by side on this machine."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from dbench.errors import InputError
from dbench.execution.jobs import Job, Options
from dbench.execution.perform import Busy, Performer, holding
from dbench.execution.progress import Progress
from dbench.results.record import failed_record, write_record
from dbench.training.devices import choose_devices

log = logging.getLogger(__name__)

# These networks leave most of a GPU idle.
_RUNS_PER_GPU = 4
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_BUSY_PAUSE_SECONDS = 0.5

Perform = Callable[[Job, Callable[[int], None]], None]


def worker_devices(options: Options, job_count: int) -> list[str]:
    """The device of each worker."""
    devices = choose_devices(options.device)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    room = max(1, cores // options.threads)
    count = options.jobs or (room if devices == ["cpu"] else min(room, _RUNS_PER_GPU * len(devices)))
    return [devices[index % len(devices)] for index in range(min(count, job_count))]


def run_locally(jobs: Sequence[Job], options: Options) -> list[str]:
    """Perform `jobs`. Returns the messages of those that were blocked, and so have no new record."""
    devices = worker_devices(options, len(jobs))
    in_this_process = any(job.plugins() is None for job in jobs)
    if in_this_process and len(devices) > 1:
        log.warning(
            "Code registered in this process runs one seed at a time. Put it in a plugin file for more."
        )
    waiting, blocked = deque(jobs), list[str]()
    stopping = threading.Event()

    def work_through(perform: Perform) -> None:
        while not stopping.is_set():
            try:
                job = waiting.popleft()
            except IndexError:
                return
            try:
                perform(job, progress.follower(job))
            except Busy:
                progress.note_busy()
                waiting.append(job)
                time.sleep(_BUSY_PAUSE_SECONDS)
                continue
            except InputError as error:
                blocked.append(str(error))
            if not stopping.is_set():
                progress.finish(job)

    with Progress(jobs, devices[:1] if in_this_process else devices) as progress:
        if in_this_process:
            work_through(Performer(replace(options, device=devices[0])).perform)
            return blocked
        workers = [_Worker(replace(options, device=device), stopping) for device in devices]
        threads = [threading.Thread(target=work_through, args=(one.perform,), daemon=True) for one in workers]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        finally:
            stopping.set()
            for worker in workers:
                worker.stop()
    return blocked


class _Worker:
    """A worker process, started again whenever it dies."""

    def __init__(self, options: Options, stopping: threading.Event) -> None:
        self._options, self._stopping = options, stopping
        self._process: subprocess.Popen[str] | None = None

    def perform(self, job: Job, on_step: Callable[[int], None]) -> None:
        if self._process is None or self._process.poll() is not None:
            self._process = self._start()
        process, step = self._process, 0
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(job.as_message(self._options)), file=process.stdin, flush=True)
        for line in process.stdout:
            event, value = json.loads(line)
            if event == "step":
                on_step(step := value)
            elif event == "notice":
                log.warning("%s", value)
            elif event == "busy":
                raise Busy
            elif event == "blocked":
                raise InputError(value)
            else:
                return
        status = process.wait()
        # A signal to the whole process group is an interruption, and no fault of this run.
        if not self._stopping.wait(timeout=1):
            self._record_death(job, step, status)

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            with suppress(OSError):
                assert self._process.stdin
                self._process.stdin.close()

    def _start(self) -> "subprocess.Popen[str]":
        environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(self._options.threads))
        environment["PYTHONPATH"] = os.pathsep.join(path or os.curdir for path in sys.path)
        command = [sys.executable, "-P", "-m", "dbench.execution.worker"]
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, encoding="utf-8"
        )

    def _record_death(self, job: Job, step: int, status: int) -> None:
        ending = (
            f"was ended by signal {-status} ({signal.strsignal(-status)})"
            if status < 0
            else f"exited ({status})"
        )
        cause = f"the worker process {ending}, perhaps for lack of memory"
        try:
            with holding(job):
                if job.state(retry_failed=True) == "train":
                    write_record(job.folder.record, failed_record(job.spec, step, cause))
                    return
        except OSError as error:
            cause += f", and that could not be recorded ({error.strerror})"
        raise InputError(f"{job.spec.label}: {cause}. Repeat the command to go on.")
