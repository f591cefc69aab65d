"""A text table or a workbook as rows of cells, and the numbers in them."""

import csv
import io
import logging
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError, suggest
from dbench.inputs.formats import blaming, read_text

MAX_TABLE_BYTES = 256 * 2**20
MAX_TABLE_CELLS = 20_000_000
MAX_UNPACKED_BYTES = 2**30

_MAX_NOTE_ROWS = 30
_SAMPLE_LINES = 60
_COMMENT = re.compile(r"^#+[ \t]+", re.MULTILINE)
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]
    is_comment: bool = False


class Sheet(NamedTuple):
    source: str
    rows: list[Row]  # those that are not blank
    separator: str = ""


def _number_pattern(fraction: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '’][0-9]{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:{fraction})?|(?=.[0-9]){fraction})(?:[eE][+-]?[0-9]+)?")


# NumPy prints 1.0 as "1.", but "1," is a number followed by a separator.
_PATTERNS = {"point": _number_pattern(r"\.[0-9]*", ","), "comma": _number_pattern(",[0-9]+", ".")}
_MISSING = re.compile(
    r"|[-–—?.]|[+-]?(?:nan|inf|infinity|∞)|n/?a|<na>|null|#n/a|#[a-z/0]+[!?]", re.IGNORECASE
)


def parse_number(cell: str, decimal: str) -> float | None:
    """The value of a cell whose decimal mark is a "point" or a "comma"; None if it is no such number."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if not _PATTERNS[decimal].fullmatch(cell):
        return None
    cell = cell.replace(",", "") if decimal == "point" else cell.replace(".", "").replace(",", ".")
    return float(cell.replace(" ", "").replace("'", "").replace("’", ""))


def is_number(cell: str) -> bool:
    return parse_number(cell, "point") is not None or parse_number(cell, "comma") is not None


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, NaN, infinite or a spreadsheet error."""
    return _MISSING.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return not is_number(cell) and not is_missing(cell)


def parse_column(cells: Sequence[str], decimal: str) -> NDArray[np.float64]:
    """The value of each cell, and NaN for one that is no number."""
    joined = "".join(cells)
    if joined.isascii() and "_" not in joined and (decimal == "point" or "." not in joined):
        try:  # Plain numbers need no pattern, which is several times faster.
            plain = cells if decimal == "point" else [cell.replace(",", ".") for cell in cells]
            return np.array(plain, dtype=np.float64)
        except ValueError:
            pass
    values = {cell: parse_number(cell, decimal) for cell in set(cells)}
    return np.array([values[cell] for cell in cells], dtype=np.float64)


def _check_size(path: Path, size: int, limit: int, unit: str = "cells") -> None:
    if size > limit:
        raise InputError(f"{path} is over the limit of {limit:,} {unit}. Save the numbers as .npy or .npz.")


def read_delimited(path: Path, decimal: str | None) -> Sheet:
    text = read_text(path, MAX_TABLE_BYTES)
    if declared := _SEPARATOR_LINE.match(text):  # Excel's way to name the separator
        separator, text = declared[1], "\n" + text[declared.end() :]
    else:
        separator = _find_separator(path, text, decimal)
    # Aligned columns are padded with spaces, so there the cells are counted as they come.
    _check_size(path, text.count("\n") + (0 if separator == " " else text.count(separator)), MAX_TABLE_CELLS)
    rows, cell_count = [], 0
    for row in _split(path, text, separator):
        _check_size(path, cell_count := cell_count + len(row.cells), MAX_TABLE_CELLS)
        if any(row.cells):
            rows.append(row)
    return Sheet(str(path), rows, separator)


def _split(path: Path, text: str, separator: str) -> Iterator[Row]:
    comments = set()

    def lines() -> Iterator[str]:
        for number, line in enumerate(io.StringIO(text), start=1):
            if mark := _COMMENT.match(line) if not line.startswith("#\t") else None:
                comments.add(number)
                line = line[mark.end() :].replace('"', "")
            yield line.replace("\t", " ").strip() + "\n" if separator == " " else line

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            yield Row(start, [cell.strip() for cell in cells], start in comments)
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start}: a cell is too long or its quotation marks do not pair up ({error}). "
            "Mend that line."
        ) from error


def _find_separator(path: Path, text: str, decimal: str | None) -> str:
    """Judged on the last lines, which are data whatever stands above the header."""
    tail = text.rstrip().rsplit("\n", _SAMPLE_LINES)[-_SAMPLE_LINES:]
    lines = [re.sub('"[^"]*"', "q", line) for line in tail if line.strip() and not line.startswith("# ")]
    lines = lines[len(lines) // 3 :]

    def in_most_lines(separator: str) -> bool:
        return 2 * sum(separator in line.strip() for line in lines) > len(lines)

    for separator in "\t;|":
        if in_most_lines(separator):
            return separator
    if in_most_lines(","):
        if any(parse_number(word, "comma") is None for word in lines[-1].split()):
            return ","
        if in_most_lines(" "):
            return " "
        return ";" if _is_one_column_with_decimal_commas(path, text, lines, decimal) else ","
    has_numbers = any(is_number(word) for line in lines for word in line.split())
    if in_most_lines(" ") and (has_numbers or path.suffix.lower() not in (".csv", ".tsv")):
        return " "
    return next((separator for separator in ";\t," if any(separator in line for line in lines)), "\t")


def _is_one_column_with_decimal_commas(path: Path, text: str, lines: list[str], decimal: str | None) -> bool:
    """Lines such as 3,25 hold either one number or two."""
    top = [line.strip() for line in text.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]]
    if any("," in line and not is_number(line) for line in top):
        return False  # the header has two names
    if decimal:
        return decimal == "comma"
    has_one_name = not is_number(next(line for line in [*top, "0"] if line))
    odd_as_two = any(re.match(r"-0,|[^,]*,0[0-9]|[^,]*$", line) for line in lines)
    if has_one_name and odd_as_two:
        return True
    if has_one_name or odd_as_two:
        number = next((n for n, line in enumerate(top) if "," in line), 0)
        raise InputError(
            f"{path}, line {number + 1}: {top[number]!r} may be one number or two. Give --decimal comma if "
            "the file has one column, or --decimal point if it has two."
        )
    return False


def read_workbook(path: Path, chosen: str | None, usual_name: str) -> Sheet:
    """The `chosen` sheet; by default the one with the usual name, or the only one that is no page of notes."""
    sheets = _read_sheets(path)
    if not sheets:
        return Sheet(str(path), [])
    for name, sheet in sheets.items():
        if name.casefold() == (chosen or usual_name).casefold() or (len(sheets) == 1 and not chosen):
            return sheet
    if chosen:
        raise InputError(f"{path} has no sheet {chosen!r} with data. {suggest(chosen, sheets)}")
    tables = [sheet for sheet in sheets.values() if not _is_notes(sheet)]
    if len(tables) != 1:
        raise InputError(f"{path} has several sheets with data: {', '.join(sheets)}. Give --sheet NAME.")
    logging.getLogger(__name__).warning(f"Reading {tables[0].source}, as its other sheets look like notes.")
    return tables[0]


def _is_notes(sheet: Sheet) -> bool:
    rows_with_numbers = sum(any(map(is_number, row.cells)) for row in sheet.rows[:_MAX_NOTE_ROWS])
    return len(sheet.rows) <= _MAX_NOTE_ROWS and 2 * rows_with_numbers <= len(sheet.rows)


def _read_sheets(path: Path) -> dict[str, Sheet]:
    import openpyxl  # Slow to import, and most tables are text.

    with blaming(path, "is not a readable workbook"), path.open("rb") as file, warnings.catch_warnings():
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        _check_size(path, size, MAX_UNPACKED_BYTES, "bytes when unpacked")
        warnings.simplefilter("ignore")  # about styles and extensions, which hold no data
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        return {one.title: sheet for one in workbook.worksheets if (sheet := _read_sheet(path, one)).rows}


def _read_sheet(path: Path, worksheet: Any) -> Sheet:
    worksheet.reset_dimensions()  # Some programs declare a size that cuts rows off.
    rows, width = [], 0
    for line, values in enumerate(worksheet.iter_rows(values_only=True), start=1):
        cells = [_as_text(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(Row(line, cells))
            width = max(width, len(cells))
        _check_size(path, max(len(rows) * width, line), MAX_TABLE_CELLS)
    return Sheet(f"{path}, sheet {worksheet.title!r}", rows)


def _as_text(value: Any) -> str:
    text = "" if value is None else str(value).strip()
    # With three decimals, a stored number would look as if it might have a thousands point.
    return text + "0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text
