"""One process at a time in a run's folder, and the ways in which a job can be held up."""

from collections.abc import Iterator
from contextlib import contextmanager

import filelock

from dbench.errors import InputError
from dbench.results.store import RunFolder

# Long enough to outlast `is_held`.
_PATIENCE_SECONDS = 0.1


class Busy(Exception):
    """Another process holds the run."""


class Halt(InputError):
    """Trouble that every further job would meet too, such as a full disk."""


@contextmanager
def holding(folder: RunFolder) -> Iterator[None]:
    """Be the only process at work in `folder`. The system frees the lock if its holder dies."""
    folder.path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder.lock)
    try:
        lock.acquire(timeout=_PATIENCE_SECONDS)
    except filelock.Timeout:
        raise Busy from None
    try:
        yield
    finally:
        lock.release()


def is_held(folder: RunFolder) -> bool:
    try:
        with filelock.FileLock(folder.lock).acquire(timeout=0):
            return False
    except filelock.Timeout:
        return True
