"""The command's side of a worker process: starting it, talking to it, and recording its death."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from dbench.errors import InputError
from dbench.execution.jobs import DeviceFault, Halt, Job
from dbench.execution.options import Options
from dbench.execution.status import Busy, holding, noted_step, remove_note, write_note
from dbench.execution.wording import run_title
from dbench.results.record import failed_record, write_record

log = logging.getLogger(__name__)

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# A signal to all our processes is an interruption, and no fault of a run. Ours may come this much later.
_GRACE_SECONDS = 2


class Stopped(Exception):
    """The supervisor was stopped in the middle of a job."""


class Supervisor:
    """Performs jobs on one worker process, which it starts again whenever it has died."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._process: subprocess.Popen[str] | None = None
        self._ready = False
        self._stopped, self._changing = threading.Event(), threading.Lock()

    def perform(self, job: Job) -> None:
        process = self._running_process()
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(job.as_message(self._options)), file=process.stdin, flush=True)
        while (line := process.stdout.readline()).endswith("\n"):
            match json.loads(line):
                case ["ready", _]:
                    self._ready = True
                case ["notice", text]:
                    log.warning("%s", text)
                case ["busy", _]:
                    raise Busy
                case ["halt", text]:
                    raise Halt(text)
                case ["device", text]:
                    raise DeviceFault(text)
                case ["blocked", text]:
                    raise InputError(text)
                case _:
                    if self._options.device != "cpu" and job.folder.error_log.exists():
                        self._end_process()  # after some errors, a GPU refuses all further work of a process
                    return
        status = process.wait()
        if self._stopped.wait(_GRACE_SECONDS):
            raise Stopped
        if status > 0 and not self._ready:
            raise Halt(f"A worker process could not start (exit status {status}). Its own message is above.")
        self._record_death(job, status)

    def stop(self) -> None:
        """For good, and from any thread."""
        with self._changing:
            self._stopped.set()
            self._end_process()

    def _running_process(self) -> "subprocess.Popen[str]":
        with self._changing:
            if self._stopped.is_set():
                raise Stopped
            if self._process is None or self._process.poll() is not None:
                self._end_process()
                self._process, self._ready = self._start(), False
            return self._process

    def _start(self) -> "subprocess.Popen[str]":
        environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(self._options.threads))
        environment["PYTHONPATH"] = os.pathsep.join(path or os.curdir for path in sys.path)
        command = [sys.executable, "-P", "-m", "dbench.execution.worker"]
        try:
            return subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, encoding="utf-8"
            )
        except OSError as error:
            raise Halt(f"Cannot start a worker process: {error.strerror}. Try fewer --jobs.") from error

    def _end_process(self) -> None:
        if process := self._process:
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with suppress(OSError):
                    pipe.close()

    def _record_death(self, job: Job, status: int) -> None:
        cause = f"the worker process {_ending(status)}"
        try:
            with holding(job.folder):
                step = job.spec.steps if job.folder.weights.exists() else noted_step(job.folder)
                state = job.state(retry_failed=True)
                if state == "score":  # its record is sound, and stays
                    write_note(job.folder, step, cause)
                    raise InputError(f"{run_title(job.spec)}: while scoring, {cause}. The weights are kept.")
                if state == "train":
                    write_record(job.folder.record, failed_record(job.spec, step, cause))
                remove_note(job.folder)
        except OSError as error:
            raise Halt(
                f"{run_title(job.spec)}: {cause}, and that could not be recorded ({error.strerror}). "
                "Make room, then repeat the command to resume."
            ) from error


def leave_signals_to_main_thread() -> None:
    """Keep the signals that this process handles from this thread, and so from the workers that it starts.

    Ctrl-C, and Slurm's warnings of a timeout or preemption, are sent to every process at once.
    """
    if hasattr(signal, "pthread_sigmask"):
        handled = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
        signal.pthread_sigmask(signal.SIG_BLOCK, [one for one in handled if callable(signal.getsignal(one))])


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", perhaps for lack of memory" if -status == signal.SIGKILL else ""
    return f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
