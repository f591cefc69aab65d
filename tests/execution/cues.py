"""How a plugin is told to misbehave, and logs what it did: through files in the folder $PUPPET."""

import errno
import os
import signal
import sys
import time
from pathlib import Path

import torch

from tests import stand_in_gpu

if '"device": "cpu:' in sys.argv[-1]:  # the options of a worker that stands in for a GPU's
    stand_in_gpu.install()


def follow(cue):
    """Do what the file `cue` says, if there is one."""
    path = Path(os.environ["PUPPET"], cue)
    action = path.read_text() if path.exists() else None
    if action == "wait":
        note(f"{cue}.waiting", os.getpid())
        while path.exists():
            time.sleep(0.02)
    elif action == "crash":
        raise RuntimeError(f"cannot open {path}")
    elif action == "no memory":
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")
    elif action == "full disk":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    elif action == "interrupt":
        raise KeyboardInterrupt
    elif action == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return action


def note(log, value):
    with Path(os.environ["PUPPET"], log).open("a") as stream:
        stream.write(f"{value}\n")
