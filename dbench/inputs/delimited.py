"""Text tables as rows of cells: finding the separator, and splitting by it."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dbench.errors import InputError
from dbench.inputs.numbers import is_number, parse_number
from dbench.inputs.text import read_text

MAX_TABLE_BYTES = 256 * 2**20
MAX_TABLE_CELLS = 20_000_000

_SAMPLE_LINES = 60
_COMMENT = re.compile(r"^#+[ \t]+", re.MULTILINE)
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]
    is_comment: bool = False


@dataclass(frozen=True)
class Sheet:
    """The rows of a file that are not blank."""

    source: str
    rows: list[Row]
    separator: str = ""


def too_many_cells(source: str | Path) -> InputError:
    return InputError(
        f"{source} has more than the limit of {MAX_TABLE_CELLS:,} cells. Save the numbers as .npy or .npz."
    )


def read_delimited(path: Path, decimal: str | None) -> Sheet:
    text = read_text(path, MAX_TABLE_BYTES)
    if declared := _SEPARATOR_LINE.match(text):  # Excel's way to name the separator
        separator, text = declared[1], "\n" + text[declared.end() :]
    else:
        separator = _find_separator(path, text, decimal)
    # Aligned columns are padded with spaces, so there the cells are counted as they come.
    if text.count("\n") + (0 if separator == " " else text.count(separator)) > MAX_TABLE_CELLS:
        raise too_many_cells(path)
    rows, cell_count = [], 0
    for row in _split(path, text, separator):
        cell_count += len(row.cells)
        if cell_count > MAX_TABLE_CELLS:
            raise too_many_cells(path)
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
