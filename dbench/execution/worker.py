"""A worker process: reads one job per line of JSON, and answers with lines of JSON.

It ends the moment its input closes, so it never outlives the command that started it.
"""

import json
import logging
import os
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, TextIO

Send = Callable[[str, Any], None]


class _Forward(logging.Handler):
    def __init__(self, send: Send) -> None:
        super().__init__(logging.WARNING)
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send("notice", record.getMessage())


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the command's to handle
    requests, replies = os.fdopen(os.dup(0), encoding="utf-8"), os.fdopen(os.dup(1), "w", encoding="utf-8")
    # Whatever a plugin prints or reads stays out of the conversation.
    os.dup2(2, 1)
    sys.stdout = sys.stderr  # unbuffered, as workers are ended without warning
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    if hasattr(os, "register_at_fork"):  # a plugin's own children would hide this process's death
        os.register_at_fork(after_in_child=lambda: os.dup2(nothing, replies.fileno()))
    messages: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, messages), daemon=True).start()

    def send(event: str, value: Any) -> None:
        try:
            replies.write(json.dumps([event, value]) + "\n")
            replies.flush()
        except BrokenPipeError:
            os._exit(0)

    logging.getLogger("dbench").addHandler(_Forward(send))
    try:
        _serve(lambda: json.loads(messages.get()), send)
    except BaseException:
        traceback.print_exc()
    os._exit(1)  # an orderly exit would wait for any thread that a plugin left running


def _listen(requests: TextIO, messages: "queue.SimpleQueue[str]") -> None:
    for line in requests:
        messages.put(line)
    os._exit(0)


def _serve(receive: Callable[[], dict[str, Any]], send: Send) -> None:
    # Imported once the listener runs, as loading torch takes seconds.
    from dbench.errors import InputError
    from dbench.execution.jobs import DeviceFault, Halt, Job
    from dbench.execution.life import Performer
    from dbench.execution.options import Options
    from dbench.execution.status import Busy
    from dbench.networks.allocator import keep_freed_memory
    from dbench.plugins import load_listed

    keep_freed_memory()
    send("ready", None)
    performer = None
    while message := receive():
        job = Job.from_message(message)
        performer = performer or Performer(Options(**message["options"]))
        try:
            load_listed(**message["plugins"])
            performer.perform(job)
            send("finished", None)
        except Busy:
            send("busy", None)
        except Halt as error:
            send("halt", str(error))
        except DeviceFault as error:
            send("device", str(error))
        except InputError as error:
            send("blocked", str(error))


if __name__ == "__main__":
    main()
