"""Writing a leaderboard folder, and checking that one is up to date.

The folder lists the files that were generated in it. No other file is ever replaced or removed.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path

from dbench.errors import InputError
from dbench.files import partial_files, replacing
from dbench.reporting.collection import RECORDS
from dbench.reporting.formats import csv_files, json_files, latex_files, markdown_files, site_files
from dbench.reporting.pages import FOLDER, Leaderboard
from dbench.reporting.pictures import boxplots_png, cost_png
from dbench.results.store import require_writable

LISTING = "generated.txt"
_LISTING_HEADER = "# Written by `dbench leaderboard`, which replaces or removes these files and no others."
FIGURES = "figures"
TEXT_FORMATS: dict[str, Callable[[Leaderboard], dict[str, str]]] = {
    "markdown": markdown_files,
    "html": site_files,
    "latex": latex_files,
    "csv": csv_files,
    "json": json_files,
}
# The listing is anyone's to edit, so only names that a format could have written are believed.
_TABLE = rf"{FOLDER}/[a-z0-9_-]+"
_OWN_NAMES = {
    "markdown": rf"README\.md|{_TABLE}\.md",
    "html": rf"index\.html|site\.css|site\.js|{_TABLE}\.html",
    "latex": rf"leaderboard\.tex|{_TABLE}\.tex",
    "csv": rf"leaderboard\.csv|runs\.csv|{_TABLE}\.csv",
    "json": r"leaderboard\.json",
    FIGURES: rf"{_TABLE}\.png",
}
FORMATS = tuple(_OWN_NAMES)
COMMITTED = ("markdown", FIGURES)  # a checkout's .gitignore names the rest


def write_leaderboard(board: Leaderboard, out: Path, formats: Collection[str] = FORMATS) -> None:
    require_writable(out)
    files = _texts(board, formats) | {name: draw() for name, draw in _figures(board, formats).items()}
    try:
        listed = _listed(out)
        for name in files.keys() - listed:
            if (out / name).exists() and not _holds(out / name, files[name]):
                raise _in_the_way(out / name)
        stale = _of_formats(listed, formats) - files.keys()
        # Listed before they are written, so that an interrupted build can be repeated.
        _write_listing(out, listed | files.keys())
        for name, content in files.items():
            _write(out / name, content)
        for name in stale:
            (out / name).unlink(missing_ok=True)
        _write_listing(out, (listed | files.keys()) - stale)
        for path in _half_written(out):
            path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write the leaderboard in {out}: {error.strerror}. The records are untouched. "
            "Make room, or choose another folder with --out."
        ) from error


def stale_files(board: Leaderboard, out: Path, formats: Collection[str] = FORMATS) -> list[str]:
    """What a rebuild would change. A figure need only exist, as its bytes depend on the fonts at hand."""
    files, figures = _texts(board, formats), _figures(board, formats)
    try:
        leftovers = _of_formats(_listed(out), formats) - files.keys() - figures.keys()
        outdated = [name for name, content in files.items() if not _holds(out / name, content)]
        outdated += [name for name in figures if not (out / name).is_file()]
        outdated += [path.relative_to(out).as_posix() for path in _half_written(out)]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from error
    return sorted([*outdated, *(name for name in leftovers if (out / name).exists())])


def _half_written(out: Path) -> list[Path]:
    """What a killed `leaderboard` or `submit` left, which would otherwise be committed."""
    records = [Path(folder) for folder, _, _ in os.walk(out / RECORDS)]
    return [path for folder in (out, out / FOLDER, *records) for path in partial_files(folder)]


def _texts(board: Leaderboard, formats: Collection[str]) -> dict[str, bytes]:
    chosen = (render for name, render in TEXT_FORMATS.items() if name in formats)
    return {name: text.encode() for render in chosen for name, text in render(board).items()}


def _figures(board: Leaderboard, formats: Collection[str]) -> dict[str, Callable[[], bytes]]:
    if FIGURES not in formats:
        return {}
    pages = (page for page in (*board.pages, *board.spans) if page.figure)
    drawn = {f"{FOLDER}/{page.figure}": partial(boxplots_png, page.boxplots) for page in pages}
    if board.cost_figure:
        drawn[board.cost_figure] = partial(cost_png, board.timed_tables)
    return {**drawn, **{name: path.read_bytes for name, path in board.copies.items()}}


def _of_formats(names: Iterable[str], formats: Iterable[str]) -> set[str]:
    patterns = [_OWN_NAMES[one] for one in formats]
    return {name for name in names if any(re.fullmatch(pattern, name) for pattern in patterns)}


def _listed(out: Path) -> set[str]:
    if (out / FOLDER).is_symlink() or (out / FOLDER).is_file():
        raise _in_the_way(out / FOLDER)
    if not (out / LISTING).exists():
        return set()
    lines = (out / LISTING).read_text("utf-8", errors="replace").splitlines()
    if _LISTING_HEADER not in lines:
        raise _in_the_way(out / LISTING)
    return _of_formats(lines, FORMATS)


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"{path} is in the way, and dbench did not write it. Move it, or choose another folder with --out."
    )


def _holds(path: Path, content: bytes) -> bool:
    """Git on Windows may have changed the line ends."""
    return path.is_file() and content in (found := path.read_bytes(), found.replace(b"\r\n", b"\n"))


def _write(path: Path, content: bytes) -> None:
    if not _holds(path, content):
        with replacing(path) as temporary:
            temporary.write_bytes(content)


def _write_listing(out: Path, names: Iterable[str]) -> None:
    _write(out / LISTING, "\n".join([_LISTING_HEADER, *sorted(names), ""]).encode())
