"""Figures to files, none of them ever half written."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from dbench.errors import InputError
from dbench.files import replacing

_TITLE_LETTERS_PER_INCH = 13
_FRAME_MILLISECONDS = 80


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    try:
        with replacing(path) as temporary:
            yield temporary
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Make room, or choose another folder."
        ) from error


def save_figure(figure: Figure, title: str, path: Path) -> Path:
    """The title goes above the figure's own area, which keeps its layout."""
    width = int(_TITLE_LETTERS_PER_INCH * figure.get_figwidth())
    figure.text(
        0.5,
        1,
        "\n".join(textwrap.fill(line, width) for line in title.splitlines()),
        ha="center",
        va="bottom",
        size="large",
    )
    with writing(path) as temporary:
        figure.savefig(temporary, bbox_inches="tight")
    return path


def save_animation(frames: Sequence[Image.Image], path: Path) -> Path:
    with writing(path) as temporary:
        frames[0].save(
            temporary, save_all=True, append_images=frames[1:], duration=_FRAME_MILLISECONDS, loop=0
        )
    return path
