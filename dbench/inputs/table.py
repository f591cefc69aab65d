"""The table in a file of any format: named columns of numbers or words."""

import logging
import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError
from dbench.inputs.arrays import FileArray, as_strings, describe_arrays, find_array, list_arrays
from dbench.inputs.cells import Row, Sheet, parse_column, parse_number, read_delimited, read_workbook
from dbench.inputs.formats import file_kind
from dbench.inputs.header import is_axis, split_header
from dbench.inputs.options import TableOptions

_log = logging.getLogger(__name__)

MAX_COLUMNS = 65_536
SAMPLE_NAME = re.compile(
    r"(uu|u)?id|idx|index|name|path|#|no\.?|nr\.?|level_0|obs/_index|col_attrs/(cellid|obs_name)"
    r"|(row|sample|image|img|file|obs)[ _.-]?(id|idx|index|no|nr|num|number|name|path)?"
)

_SUMMARY_ROW = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|\.\.\.1")  # what pandas and R call a column that had no name


class Role(NamedTuple):
    name: str
    usual_keys: tuple[str, ...]
    names_key: str


CODES = Role("codes", ("codes", "representations", "embeddings", "mu", "z"), "code_names")
VALUES = Role(*CODES)  # the same, but for measurements, whose columns may be named by numbers
_FACTOR_KEYS = ("factors", "latents_classes", "latents/classes", "labels", "labs", "gts", "targets", "y")
FACTORS = Role("factors", _FACTOR_KEYS, "factor_names")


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
        is_usable = self.name[:1].isalpha() and "," not in self.name
        return shlex.quote(self.name) if is_usable else str(self.position)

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
        return f"{self.source}, " + (f"row index {row}" if self.lines is None else f"line {self.lines[row]}")

    def without(self, columns: Sequence[Column]) -> "Table":
        return replace(self, columns=[column for column in self.columns if column not in columns])


def fold(text: str) -> str:
    """Text without the differences of letter case and of how accents are stored."""
    return unicodedata.normalize("NFKC", text).casefold()


def natural_order(name: str) -> tuple[list[tuple[str, int]], str]:
    """Puts img2 before img10, alike on every system."""
    name = unicodedata.normalize("NFC", name)
    parts = re.findall("([^0-9]*)([0-9]*)", name.casefold())
    return [(text, int(digits or -1)) for text, digits in parts], name


def names_samples(name: str) -> bool:
    """Whether an array of this name, such as ids or file, holds the labels of the others' rows."""
    return any(SAMPLE_NAME.fullmatch(one) for one in (fold(name), fold(name).removesuffix("s")))


def read_table(
    path: Path, role: Role, options: TableOptions, key: str | None = None, expected_rows: int | None = None
) -> Table:
    kind = file_kind(path)
    if kind in ("text", "xlsx"):
        names = options.sheet, role.name
        sheet = read_delimited(path, options.decimal) if kind == "text" else read_workbook(path, *names)
        table = _table_of(sheet, options, expected_rows)
        return _without_axes(table) if role is VALUES and options.header in (None, "yes") else table
    arrays = list_arrays(path)
    array = find_array(arrays, key, role.usual_keys)
    tables = [array] if array else [one for name, one in arrays.items() if name != role.names_key]
    tables = [one for one in tables if not names_samples(one.member)] or tables
    other_role = CODES if role is FACTORS else FACTORS
    if len(tables) != 1 or (not array and find_array(arrays, None, other_role.usual_keys)):
        raise InputError(
            f"{path} has no array named {role.name!r}; it holds {describe_arrays(arrays)}. "
            f"Choose one with --{role.name}-key."
        )
    return replace(table_in(arrays, tables[0], role), beside=labels_beside(arrays, tables[0], options))


def labels_beside(arrays: Mapping[str, FileArray], array: FileArray, options: TableOptions) -> list[Column]:
    """The file's arrays that label the rows of `array`, such as one called ids."""
    labels = []
    for name, one in arrays.items():
        is_named_so = names_samples(name) or fold(name) in map(fold, options.id_column)
        if is_named_so and one is not array and one.shape in (array.shape[:1], (*array.shape[:1], 1)):
            if one.dtype.hasobject and one.kind == "npz":
                _log.warning(f"{one.source} is pickled, so rows are not paired by it. Save it as text.")
            else:
                labels += table_of_array(one.source, one.read(), [name]).columns[:1]
    return [replace(label, position=0) for label in labels]


def table_in(arrays: Mapping[str, FileArray], array: FileArray, role: Role) -> Table:
    """`array` as a table, with the column names that are stored beside it."""
    array.require_readable()
    if max(array.shape[1:], default=0) > MAX_COLUMNS:
        raise InputError(
            f"{array.source} has shape {array.shape}, beyond the limit of {MAX_COLUMNS:,} columns. "
            "Save it with one row for each sample."
        )
    if role is CODES and sum(length > 1 for length in array.shape[1:]) == 2:
        return Table(array.source, [], array.shape[0], vectors=array.read())
    names = arrays.get(role.names_key)
    if names and names.dtype.hasobject:
        _log.warning(f"{names.source} is pickled, so these names are not used.")
        names = None
    own_name = [array.member.rpartition("/")[2]] * (array.member.startswith("obs/") and len(array.shape) == 1)
    return table_of_array(array.source, array.read(), as_strings(names.read()) if names else own_name)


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
        raise InputError(f"{source} has {len(vectors)} columns but {len(names)} names. Give one for each.")
    named = enumerate(zip(names or [""] * len(vectors), vectors, strict=True), start=1)
    return Table(source, [_column_of(source, position, *one) for position, one in named], len(array))


def _column_of(source: str, position: int, name: str, vector: NDArray[Any]) -> Column:
    if classes := dict(vector.dtype.metadata or ()).get("enum"):  # They are words, even if called 1 and 2.
        labels = {code: label for label, code in classes.items()}
        cells = [labels.get(code, "") for code in vector.tolist()]
        return Column(position, name, np.full(len(cells), np.nan), cells)
    if vector.dtype.kind in "biuf":
        return Column(position, name, vector)
    if vector.dtype.kind not in "SU":
        raise InputError(f"{source} holds values of type {vector.dtype}. Save real numbers or text.")
    cells = as_strings(vector)
    return Column(position, name, parse_column(cells, "point"), cells)


def _table_of(sheet: Sheet, options: TableOptions, expected_rows: int | None) -> Table:
    names, rows = split_header(sheet, options.header, expected_rows)
    width = _checked_width(sheet, names, rows)
    cells = list(zip(*((row.cells + [""] * width)[:width] for row in rows), strict=True))
    first = next(column for column in cells if column[-1])
    if _SUMMARY_ROW.fullmatch(first[-1]) and first.count(first[-1]) == 1:
        place = f"{sheet.source}, line {rows[-1].line}"
        raise InputError(f"{place}: {first[-1]!r} starts a summary row. Delete that line.")
    if width == 1 and rows[-1].line - rows[0].line >= len(rows):
        _log.warning(f"{sheet.source} has one column, and its blank lines are not samples.")
    decimal = _decimal_mark(sheet, rows, cells, options.decimal)
    columns = [
        Column(position, _as_name(name), parse_column(column, decimal), column)
        for position, (name, column) in enumerate(zip(names + [""] * width, cells, strict=False), start=1)
        if name or any(column)
    ]
    return Table(sheet.source, columns, len(rows), [row.line for row in rows])


def _as_name(cell: str) -> str:
    return "" if _UNNAMED.fullmatch(cell) else " ".join(unicodedata.normalize("NFC", cell).split())


def _without_axes(table: Table) -> Table:
    """A first row such as wavelengths names the columns. Such a row below their names is left out."""
    has_names = any(column.name for column in table.columns)
    series = [column for column in table.columns if re.search("[0-9]", column.name)]
    numbers = np.column_stack([column.numbers for column in (series if len(series) > 2 else table.columns)])
    if table.row_count < 2 or not is_axis(numbers, table.place(0), has_names):
        return table
    finding = "is left out as a second header" if has_names else "is taken to name the columns"
    _log.warning(f"{table.place(0)} {finding}. If it is a sample, give --header {1 if has_names else 'no'}.")
    columns = [replace(one, numbers=one.numbers[1:], cells=one.text()[1:]) for one in table.columns]
    if not has_names:
        columns = [replace(one, name=_as_name(table.columns[n].text()[0])) for n, one in enumerate(columns)]
    return _without_axes(Table(table.source, columns, table.row_count - 1, (table.lines or ())[1:]))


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


def _decimal_mark(sheet: Sheet, rows: list[Row], cells: list[tuple[str, ...]], choice: str | None) -> str:
    """ "point" or "comma". A value such as 0,25 proves one; 1,234 could be either."""
    if sheet.separator != ";" and choice != "comma" and not any("," in "".join(column) for column in cells):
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
