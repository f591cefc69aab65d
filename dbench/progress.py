"""The one progress bar: live on a screen, and a line now and then in a log file."""

import sys
from typing import Any

from tqdm import tqdm

_FIRST_SECONDS, _LATER_SECONDS = 10, 60


def progress_bar(title: str, total: float, unit: str, **options: Any) -> "tqdm[Any]":
    """`options` are tqdm's. Work that ends within `delay` seconds shows nothing."""
    options = {"desc": title, "total": total, "unit": unit, "delay": 1, **options}
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        return tqdm(**options)
    return _LoggedBar(**options, file=_Lines(), ncols=0, position=0, miniters=1, mininterval=_FIRST_SECONDS)


class _LoggedBar(tqdm):
    """Its first line comes early, or a series of tasks that each take under a minute would look like a hang."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        self.mininterval = _LATER_SECONDS
        super().display(msg, pos)


class _Lines:
    """Takes a bar's redrawings as lines. Not being stderr itself, it is not redrawn around each notice."""

    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass
