"""Tables of named columns, read from text, a workbook or an array."""

import logging
import re
import shlex
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError
from dbench.inputs.delimited import Row, Sheet, read_delimited
from dbench.inputs.header import split_header
from dbench.inputs.numbers import parse_column, parse_number
from dbench.inputs.options import TableOptions
from dbench.inputs.workbook import read_workbook

_SUMMARY_ROW = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|\.\.\.1")  # what pandas and R call a column that had no name


@dataclass(frozen=True, eq=False)
class Column:
    position: int  # from 1
    name: str  # empty if it has none
    numbers: NDArray[Any]  # NaN where a cell is no number
    cells: Sequence[str] | None = None  # None in an array of numbers

    @property
    def title(self) -> str:
        return f"column {self.name!r}" if self.name else f"column {self.position}"

    @property
    def option_value(self) -> str:
        """How to name this column on the command line."""
        if self.name.isidentifier():
            return self.name
        return (
            shlex.quote(self.name) if self.name[:1].isalpha() and "," not in self.name else str(self.position)
        )

    def is_among(self, names: Sequence[str]) -> bool:
        return any(fold(name) == fold(self.name) or name == str(self.position) for name in names)

    def text(self) -> Sequence[str]:
        if self.cells is not None:
            return self.cells
        form = ".17g" if self.numbers.dtype.kind == "f" else "d"
        return [format(number, form) for number in self.numbers.tolist()]


@dataclass(frozen=True, eq=False)
class Table:
    source: str
    columns: list[Column]
    row_count: int
    lines: Sequence[int] | None = None  # None in an array
    beside: Sequence[Column] = ()  # row labels that the file holds as arrays of their own
    vectors: NDArray[Any] | None = None  # N x K x D codes, in place of columns

    def place(self, row: int) -> str:
        return (
            f"{self.source}, row index {row}"
            if self.lines is None
            else f"{self.source}, line {self.lines[row]}"
        )

    def without(self, columns: Sequence[Column]) -> "Table":
        return replace(self, columns=[column for column in self.columns if column not in columns])


def fold(text: str) -> str:
    """Text without the differences of letter case and of how accents are stored."""
    return unicodedata.normalize("NFKC", text).casefold()


def natural_order(name: str) -> tuple[list[tuple[str, int]], str]:
    """Puts img2 before img10, alike on every system."""
    name = unicodedata.normalize("NFC", name)
    return [
        (text, int(digits or -1)) for text, digits in re.findall("([^0-9]*)([0-9]*)", name.casefold())
    ], name


def read_text_table(path: Path, options: TableOptions, expected_rows: int | None = None) -> Table:
    return _table_of(read_delimited(path, options.decimal), options, expected_rows)


def read_workbook_table(
    path: Path, options: TableOptions, usual_sheet: str, expected_rows: int | None = None
) -> Table:
    return _table_of(read_workbook(path, options.sheet, usual_sheet), options, expected_rows)


def table_of_array(source: str, array: NDArray[Any], names: Sequence[str] = ()) -> Table:
    """A matrix, a single column or a record array. Axes of length 1, as in N x L x 1 x 1, are dropped."""
    if array.dtype.names and array.ndim == 1:
        names, vectors = array.dtype.names, [array[name] for name in array.dtype.names]
    elif array.size and array.ndim and sum(length > 1 for length in array.shape[1:]) <= 1:
        vectors = list(array.reshape(len(array), -1).T)
    else:
        vectors = []
    if not vectors or any(vector.ndim != 1 or not len(vector) for vector in vectors):
        raise InputError(f"{source} has shape {array.shape}. Save it with one row for each sample.")
    if names and len(names) != len(vectors):
        raise InputError(
            f"{source} has {len(vectors)} columns but {len(names)} names. Give one name for each."
        )
    columns = []
    for position, (name, vector) in enumerate(
        zip(names or [""] * len(vectors), vectors, strict=True), start=1
    ):
        if vector.dtype.kind in "biuf":
            columns.append(Column(position, name, vector))
        elif vector.dtype.kind in "SU":
            cells = as_strings(vector)
            columns.append(Column(position, name, parse_column(cells, "point"), cells))
        else:
            raise InputError(f"{source} holds values of type {vector.dtype}. Save real numbers or text.")
    return Table(source, columns, len(array))


def as_strings(values: Any) -> list[str]:
    items = np.ravel(values).tolist()
    return [
        (item.decode(errors="replace") if isinstance(item, bytes) else str(item)).strip() for item in items
    ]


def _table_of(sheet: Sheet, options: TableOptions, expected_rows: int | None) -> Table:
    names, rows = split_header(sheet, options.header, expected_rows)
    width = _checked_width(sheet, names, rows)
    names = [" ".join(unicodedata.normalize("NFC", name).split()) for name in names] + [""] * width
    cells = list(zip(*((row.cells + [""] * width)[:width] for row in rows), strict=True))
    _refuse_summary_row(sheet.source, rows, cells)
    if width == 1 and rows[-1].line - rows[0].line >= len(rows):
        logging.getLogger(__name__).warning(
            f"{sheet.source} has one column, and its blank lines are not samples."
        )
    decimal = _decimal_mark(sheet, rows, cells, options.decimal)
    columns = [
        Column(position, "" if _UNNAMED.fullmatch(name) else name, parse_column(column, decimal), column)
        for position, (name, column) in enumerate(zip(names, cells, strict=False), start=1)
        if name or any(column)
    ]
    return Table(sheet.source, columns, len(rows), [row.line for row in rows])


def _checked_width(sheet: Sheet, names: list[str], rows: list[Row]) -> int:
    lengths = np.array([len(row.cells) for row in rows])
    if not sheet.separator:  # A workbook stores no cells after a row's last value.
        return max(int(lengths.max()), len(names))
    width = len(names) or int(np.bincount(lengths).argmax())
    needed = max((n + 1 for n, name in enumerate(names or rows[len(rows) // 2].cells) if name), default=0)
    for row in (rows[n] for n in np.flatnonzero(lengths != width)):
        if len(row.cells) < min(needed, width) or any(row.cells[width:]):
            raise InputError(
                f"{sheet.source}, line {row.line} should have {width} cells, not {len(row.cells)}. Mend or "
                "delete that line; a value that contains the separator needs quotation marks."
            )
    return width


def _refuse_summary_row(source: str, rows: list[Row], cells: list[tuple[str, ...]]) -> None:
    first = next(column for column in cells if column[-1])
    if _SUMMARY_ROW.fullmatch(first[-1]) and first.count(first[-1]) == 1:
        raise InputError(
            f"{source}, line {rows[-1].line}: {first[-1]!r} starts a summary row. Delete that line."
        )


def _decimal_mark(sheet: Sheet, rows: list[Row], cells: list[tuple[str, ...]], choice: str | None) -> str:
    """ "point" or "comma". A value such as 0,25 proves one; 1,234 could be either."""
    has_commas = any("," in "".join(column) for column in cells)
    if not has_commas and sheet.separator != ";" and choice != "comma":
        return "point"
    proof: dict[str, tuple[int, str]] = {}
    doubt = None
    for column in cells:
        has_both_marks = {",", "."} <= set("".join(column))
        for row, cell in zip(rows, column, strict=True):
            if "," not in cell and "." not in cell:
                continue
            point, comma = parse_number(cell, "point"), parse_number(cell, "comma")
            if (point is None) != (comma is None):
                proof.setdefault("comma" if point is None else "point", (row.line, cell))
                if not has_both_marks:
                    break
            elif point != comma:
                doubt = doubt or (row.line, cell)
    if len(proof) == 2:
        (line, cell), (other_line, other_cell) = proof["comma"], proof["point"]
        raise InputError(
            f"{sheet.source}, line {line}: {cell!r} has a decimal comma, but {other_cell!r} on line {other_line} "
            "has a decimal point. Use one of them throughout."
        )
    if proof or choice or not doubt:
        return next(iter(proof), choice or "point")
    raise InputError(
        f"{sheet.source}, line {doubt[0]}: the mark in {doubt[1]!r} may be decimal or may group thousands. "
        "Give --decimal point or --decimal comma."
    )
