"""Asking before a large download."""

import os
import sys

from dbench.datasets.sources import SourceFile
from dbench.errors import InputError

LARGE_BYTES = 10**9
_VARIABLE = "DBENCH_LARGE_DOWNLOADS"
_YES = ("y", "yes", "1", "true")


def require_consent(file: SourceFile, size: int, remedy: str) -> None:
    """Return if the user agrees to download `size` bytes, now or in advance."""
    if os.environ.get(_VARIABLE, "").strip().lower() in _YES:
        return
    facts = f"{file.name} is a download of up to {size / 1e9:.1f} GB from {file.address}"
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        raise InputError(
            f"{facts}, and there is no terminal to ask on. To agree in advance, set {_VARIABLE}=yes. "
            f"Otherwise: {remedy}"
        )
    print(f"{facts}. Save it in {file.destination.parent}? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in _YES:
        raise InputError(f"{file.name} was not downloaded. Run this again and answer yes, or: {remedy}")
