"""Telling the title, the header and the data of a table apart."""

import logging
import re
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError
from dbench.inputs.cells import Row, Sheet, is_missing, is_number, is_word

_SAMPLE_ROWS = 200
SERIES_LENGTH = 8  # Fewer numbers are often in order by chance.
_MEASUREMENT = re.compile(r"[0-9][.,][0-9]|^[+-]?[0-9]+ ")
_FILE_NAME = re.compile(r".+\.[A-Za-z]{3,4}")


class DoubtfulHeader(InputError):
    """The first row may be names or data."""


def split_header(sheet: Sheet, header: str | None, expected_rows: int | None) -> tuple[list[str], list[Row]]:
    """The names (empty without a header) and the data rows. `expected_rows` settles a doubtful first row."""
    body = [row for row in sheet.rows if not row.is_comment]
    if not body:
        raise InputError(f"{sheet.source} is empty. Save the table again.")
    layout = _Layout(body[len(body) // 3 :][-_SAMPLE_ROWS:], sheet.separator)
    start = next((n for n, row in enumerate(sheet.rows) if layout.is_data(row)), 0)
    above, rows = sheet.rows[:start], sheet.rows[start:]
    candidates = [row for row in above if layout.is_header(row)]
    # Of two rows that could be names, the upper is a title, unless the lower is data with a typo in it.
    if len(candidates) > 1 and any(map(_MEASUREMENT.search, candidates[-1].cells)):
        candidates.pop()
    names = candidates[-1] if candidates else None
    if names:
        rows = [row for row in sheet.rows if row.line > names.line]
    else:  # A first row with a gap or a typo is data, to be refused later; it is never a title.
        rows = [row for row in above if layout.has_numbers(row)] + rows
    rows = [row for row in rows if not row.is_comment]
    could_be_names = not names or names.is_comment
    if could_be_names and _first_row_is_header(sheet.source, rows, layout, header, expected_rows):
        names, rows = rows[0], rows[1:]
    if header == "2":  # The first of the two names the columns.
        names, rows = (candidates[-2], rows) if len(candidates) > 1 else (names, rows[1:])
    if not rows:
        raise InputError(f"{sheet.source} has no rows below its header. Save the table again.")
    _report_skipped(sheet, [*rows, names] if names else rows)
    if not names:
        return [], rows
    # R, and pandas when it prints, write no name above the row labels.
    lacks_first = sheet.separator and len(names.cells) == len(rows[0].cells) - 1 and rows[0].cells[-1]
    return ["", *names.cells] if lacks_first else names.cells, rows


class _Layout:
    """Which columns the data fills, and which of those hold numbers."""

    def __init__(self, sample: list[Row], separator: str) -> None:
        filled = Counter(column for row in sample for column, cell in enumerate(row.cells) if cell)
        numbers = Counter(n for row in sample for n, cell in enumerate(row.cells) if is_number(cell))
        self.filled = sorted(column for column, count in filled.items() if 2 * count >= len(sample))
        self.filled = self.filled or sorted(filled)
        self.numeric = [column for column in self.filled if 2 * numbers[column] >= filled[column]]
        self._separator = separator
        self._width = max(len(row.cells) for row in sample)
        first = [row.cells[0] for row in sample]
        are_fractions = any(is_number(cell) and not cell.isdigit() for cell in first)
        self._may_have_row_labels = len(set(first)) == len(first) and not are_fractions

    def is_data(self, row: Row) -> bool:
        if row.is_comment or not all(is_number(_cell(row, column)) for column in self.numeric):
            return False
        words = [column for column in self.filled if column not in self.numeric]
        return bool(self.numeric) or all(_cell(row, column) for column in words[len(words) > 1 :])

    def has_numbers(self, row: Row) -> bool:
        cells = [_cell(row, column) for column in self.numeric]
        if len(row.cells) == 1 and len(self.filled) > 1:
            return is_number(row.cells[0])
        return any(map(is_number, cells)) or (any(cells) and all(cell and is_missing(cell) for cell in cells))

    def is_header(self, row: Row) -> bool:
        names = [cell for cell in row.cells if cell]
        numbers = [name for name in names if not is_word(name)]
        may_be_prose = row.is_comment or self._separator == " "
        fits = self._width - self._may_have_row_labels <= len(row.cells) <= self._width
        if not fits and (may_be_prose or len(row.cells) < len(self.filled)):
            return False
        # Only the first column may lack a name, and a lone phrase above two columns is a title.
        is_short = len(names) == len(self.filled) - 1
        if is_short and len(names) == 1 and _cell(row, self.filled[0]):
            return False
        lacks_last = len(row.cells) >= len(self.filled) and not _cell(row, self.filled[-1])
        if len(names) < len(self.filled) - 1 or (is_short and lacks_last):
            return False
        return not numbers or (_counts_up(numbers) and (len(numbers) > 1 or names == ["0"]))


def _cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _counts_up(cells: list[str]) -> bool:
    """Whether these are the names that pandas or a spreadsheet gives to columns: 0, 1, 2 or 1, 2, 3."""
    return any(cells == [str(first + n) for n in range(len(cells))] for first in (0, 1))


def _first_row_is_header(
    source: str, rows: list[Row], layout: _Layout, header: str | None, expected_rows: int | None
) -> bool:
    if header:
        return header != "no"
    if not rows:
        return False
    first, rest = rows[0], rows[1:]
    if layout.numeric and not _counts_up([_cell(first, column) for column in layout.numeric]):
        return False
    words = [column for column in layout.filled if column not in layout.numeric]
    for column in words:
        cell = _cell(first, column)
        if _FILE_NAME.fullmatch(cell) or any(_cell(row, column) == cell for row in rest):
            return False
    if not layout.numeric:
        return expected_rows != len(rows)
    if expected_rows in (len(rows), len(rest)):
        return expected_rows == len(rest)
    below = [_cell(row, column) for row in rest[:_SAMPLE_ROWS] for column in layout.numeric]
    if below and not any(cell.lstrip("-").isdigit() for cell in below):
        return True  # No other number is written as a whole one.
    raise DoubtfulHeader(
        f"{source}, line {first.line}: {', '.join(first.cells[:6])} may be column names or data. "
        "Give --header yes or --header no."
    )


def _report_skipped(sheet: Sheet, used: list[Row]) -> None:
    if len(used) < len(sheet.rows):
        lines = {row.line for row in used}
        skipped = [row for row in sheet.rows if row.line not in lines]
        text = " ".join(cell for cell in skipped[0].cells if cell)
        more = f" and {len(skipped) - 1} more" if len(skipped) > 1 else ""
        logging.getLogger(__name__).warning(
            f"{sheet.source}: skipped line {skipped[0].line} ({text[:60]!r}){more} as a title or comment."
        )


def is_axis(numbers: NDArray[Any], place: str, is_below_names: bool) -> bool:
    """Whether the first row of `numbers` is no sample, but an axis such as wavelengths: in order, unlike the rest."""
    is_numeric = np.isfinite(numbers[1:]).mean(axis=0) > 0.5
    first, rest = np.split(numbers[:, is_numeric & np.isfinite(numbers[0])], [1])
    if first.size < 3 or not _in_order(first)[0]:
        return False
    is_long, is_usual = first.size >= SERIES_LENGTH, _in_order(rest)
    more_axes = is_usual[:3].argmin() if is_long else 0
    rest, is_usual = rest[more_axes:], is_usual[more_axes:]
    rest = np.ma.masked_invalid(rest)
    low, high = rest.min(axis=0), rest.max(axis=0)
    # Where a sample is expected, or one row is all there is to compare with, it must lie far outside the rest.
    margin = 10 * (high.max() - low.min()) if is_below_names or len(rest) == 1 else 0
    is_apart = ((first < low - margin) | (first > high + margin)).mean() > 0.9
    has_words = not is_below_names and np.isnan(numbers[0, is_numeric]).any()
    if has_words or (is_apart and is_long and not is_usual.all()):
        return True
    if is_apart or (is_long and is_usual.mean() < 0.05):
        remedy = "2 if it is a second header, or --header 1" if is_below_names else "yes or --header no"
        raise InputError(f"{place}: these numbers in order may be names or data. Give --header {remedy}.")
    return False


def _in_order(rows: NDArray[Any]) -> NDArray[np.bool_]:
    """Rounding may make some neighbours in a long row equal."""
    steps = np.sign(np.diff(rows, axis=1))
    least = 0.5 if rows.shape[1] > 4 * SERIES_LENGTH else 1
    return np.asarray((abs(steps.sum(axis=1)) == abs(steps).sum(axis=1)) & (abs(steps).mean(axis=1) >= least))
