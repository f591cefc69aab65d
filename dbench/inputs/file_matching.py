"""Matching the rows of a table to image files by name."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dbench.errors import InputError, suggest
from dbench.inputs.formats import IMAGE_SUFFIXES
from dbench.inputs.table import Column, Table, fold

_SAMPLE_ROWS = 1000


class _FileIndex:
    """Finds a file by its path or the end of it, with or without extension, letter case or leading zeros."""

    def __init__(self, files: Sequence[str]) -> None:
        self._exact = {unicodedata.normalize("NFC", file): number for number, file in enumerate(files)}
        self._paths: dict[str, list[int]] = defaultdict(list)
        self._ends: dict[str, list[int]] = defaultdict(list)
        for number, file in enumerate(files):
            path = fold(file)
            stem = path.rpartition(".")[0]
            for spelling in (path, stem):
                self._paths[spelling].append(number)
            for end in {*_ends(path), *_ends(stem), _without_zeros(stem.rpartition("/")[2])}:
                self._ends[end].append(number)

    def find(self, cell: str) -> list[int]:
        cell = unicodedata.normalize("NFC", cell).replace("\\", "/").removeprefix("./")
        if cell in self._exact:
            return [self._exact[cell]]
        cell = fold(cell)
        if found := self._paths.get(cell) or self._ends.get(cell) or self._ends.get(_without_zeros(cell)):
            return found
        # The table's paths may start above the folder, as absolute ones do.
        return next((self._paths[end] for end in _ends(cell) if end in self._paths), [])


def match_files(
    table: Table, files: Sequence[str], choice: str | None, ids: Sequence[str] = ()
) -> tuple[Column, dict[int, int]]:
    """The column of file names, and the table row of each file that has one, by its place in `files`."""
    index = _FileIndex(files)
    column = _file_column(table, index, files[0], choice, ids)
    rows: dict[int, int] = {}
    for row, cell in enumerate(column.text()):
        found = index.find(cell)
        if not found:
            raise InputError(
                f"{table.place(row)}: there is no image {cell!r}. Add the file or delete the row."
            )
        if len(found) > 1:
            raise InputError(
                f"{table.place(row)}: {cell!r} may be {files[found[0]]} or {files[found[1]]}. Write the full path."
            )
        if rows.setdefault(found[0], row) != row:
            raise InputError(
                f"{table.place(row)}: {cell!r} is listed a second time. Give each image one row."
            )
    return column, rows


def _file_column(
    table: Table, index: _FileIndex, example: str, choice: str | None, ids: Sequence[str]
) -> Column:
    if choice is not None:
        for column in table.columns:
            if column.is_among([choice]):
                return column
        names = [column.name or str(column.position) for column in table.columns]
        raise InputError(f"{table.source} has no column {choice!r}. {suggest(choice, names)}")

    def evidence(column: Column) -> tuple[bool, int, bool]:
        cells = column.text()[:_SAMPLE_ROWS]
        matched = {cell for cell in cells if index.find(cell)}
        has_extensions = any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in matched)
        is_named_so = column.is_among(ids) or any(
            word in fold(column.name) for word in ("file", "path", "image", "img", "name", "id")
        )
        return has_extensions, len(matched), is_named_so or bool(np.isnan(column.numbers).all())

    scores = [evidence(column) for column in table.columns]
    has_extensions, matches, is_likely = best = max(scores)
    leaders = [column for column, score in zip(table.columns, scores, strict=True) if score == best]
    # Small whole numbers of any factor would match files called 0.png, 1.png and so on.
    if not has_extensions and (not is_likely or 2 * matches < min(table.row_count, _SAMPLE_ROWS)):
        raise InputError(
            f"{table.source} has no column that clearly holds the names of the images, such as {example!r}. "
            "Add one, or run dbench data import with --file-column NAME."
        )
    if len({tuple(str(index.find(cell)) for cell in column.text()[:_SAMPLE_ROWS]) for column in leaders}) > 1:
        raise InputError(
            f"{table.source}: both {leaders[0].title} and {leaders[1].title} name image files. "
            "Run dbench data import with --file-column NAME."
        )
    return leaders[0]


def _ends(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _without_zeros(name: str) -> str:
    """0007 as a spreadsheet saves it."""
    return name.lstrip("0") or "0" if name.isdigit() else name
