"""A worker process, and the command's end of it. They talk in lines of JSON.

A worker ends the moment its input closes, so it never outlives the command that started it.
"""

import json
import logging
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from subprocess import PIPE
from typing import TYPE_CHECKING, Any

from dbench.execution.options import Options

if TYPE_CHECKING:
    from dbench.execution.jobs import Job

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# A signal to all our processes is an interruption, and no fault of a run. Ours may come this much later.
_GRACE_SECONDS = 2

Report = Callable[[str, str, str], None]  # a kind, a text, and the folder of the job that it is about


class Worker:
    """The command's end. One that is never started stands for the command's own process."""

    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}  # by folder
        self.is_spoilt = False
        self._process: subprocess.Popen[str] | None = None

    def is_open(self) -> bool:
        return not self.is_spoilt and (self._process is None or self._process.poll() is None)

    def first_to_join(self, line: Iterable["Job"]) -> int | None:
        """The place of the first job that its cohort can take, if it has one."""
        if not (own := next(iter(self.jobs.values()), None)) or not own.in_cohort:
            return None
        fits = (job.in_cohort and job.spec.dataset == own.spec.dataset for job in line)
        return next((index for index, fit in enumerate(fits) if fit), None)

    def start(self, options: Options, report: Report) -> None:
        """Once. It reports each job's ending and any "notice"; at last "died", or "halt" if it never started."""
        if self._process:
            return
        environment = {"CUDA_DEVICE_MAX_CONNECTIONS": "32", **os.environ}  # a queue for each run's stream
        environment |= dict.fromkeys(_THREAD_VARIABLES, str(options.threads))
        environment["PYTHONPATH"] = os.pathsep.join(path or os.curdir for path in sys.path)
        command = [sys.executable, "-P", "-m", __name__, json.dumps(asdict(options))]
        try:
            with _leaving_signals_to_the_command():
                self._process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, env=environment, text=True)
                threading.Thread(target=_relay, args=(self._process, report), daemon=True).start()
        except OSError as error:
            report("halt", f"Cannot start a worker process: {error.strerror}. Try fewer --jobs.", "")

    def send(self, **message: Any) -> None:
        """A `job`, or the `company` that its runs have on their device."""
        if self._process:
            with suppress(BrokenPipeError):
                print(json.dumps(message), file=self._process.stdin, flush=True)

    def stop(self) -> None:
        if self._process and self._process.stdin:
            self._process.kill()
            self._process.wait()
            with suppress(OSError):
                self._process.stdin.close()


def _relay(process: "subprocess.Popen[str]", report: Report) -> None:
    assert process.stdout
    has_started = False
    with process.stdout as replies:
        while (line := replies.readline()).endswith("\n"):
            if (event := json.loads(line))[0] == "ready":
                has_started = True
            else:
                report(*event)
    status = process.wait()
    time.sleep(_GRACE_SECONDS)
    if status < 0:
        hint = ", perhaps for lack of memory" if -status == signal.SIGKILL else ""
        report("died", f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}", "")
    elif has_started:
        report("died", f"exited with status {status}", "")
    else:
        report("halt", f"A worker process could not start (exit status {status}). Its message is above.", "")


@contextmanager
def _leaving_signals_to_the_command() -> Iterator[None]:
    """What starts in here never gets the signals that this process handles.

    Ctrl-C, and Slurm's warnings of a timeout or preemption, are sent to every process at once.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    handled = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
    before = signal.pthread_sigmask(
        signal.SIG_BLOCK, [one for one in handled if callable(signal.getsignal(one))]
    )
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the command's to handle
    requests, replies = os.fdopen(os.dup(0), encoding="utf-8"), os.fdopen(os.dup(1), "wb")
    # Whatever a plugin prints or reads stays out of the conversation.
    os.dup2(2, 1)
    sys.stdout = sys.stderr  # unbuffered, as workers are ended without warning
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    if hasattr(os, "register_at_fork"):  # a plugin's own children would hide this process's death
        os.register_at_fork(after_in_child=lambda: os.dup2(nothing, replies.fileno()))
    messages: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in requests:
            messages.put(line)
        os._exit(0)

    def report(kind: str, text: str, folder: str = "") -> None:
        try:
            replies.write(json.dumps([kind, text, folder]).encode() + b"\n")
            replies.flush()
        except BrokenPipeError:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    logging.getLogger("dbench").addHandler(forwarding := logging.Handler(logging.WARNING))
    forwarding.emit = lambda record: report("notice", record.getMessage())  # type: ignore[method-assign]
    try:
        _serve(Options(**json.loads(sys.argv[1])), messages, report)
    except BaseException:
        traceback.print_exc()
    os._exit(1)  # an orderly exit would wait for any thread that a plugin left running


def _serve(options: Options, messages: "queue.SimpleQueue[str]", report: Report) -> None:
    # Imported once the listener runs, as loading torch takes seconds.
    from dbench.errors import InputError
    from dbench.execution.jobs import Job
    from dbench.execution.life import Performer
    from dbench.networks.allocator import keep_freed_memory
    from dbench.plugins import load_listed

    def arrivals(waits: bool = False) -> Iterator[Job]:
        while waits or not messages.empty():
            message = json.loads(messages.get())
            performer.cohort.company = message.get("company", performer.cohort.company)
            if "job" in message:
                try:
                    load_listed(**message["plugins"])
                    yield Job.from_message(message)
                except InputError as error:
                    report("blocked", str(error), message["job"]["folder"])

    keep_freed_memory()
    sys.setswitchinterval(1e-4)  # a thread of errands would hold up each call to torch by 5 ms
    performer = Performer(options, scores=options.device == "cpu")
    report("ready", "", "")
    for first in arrivals(waits=True):
        for job, ending in performer.perform(first, arrivals):
            report(*ending, str(job.folder.path))


if __name__ == "__main__":
    main()
