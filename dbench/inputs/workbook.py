"""The table in an xlsx workbook, as rows of cells."""

import logging
import warnings
import zipfile
from pathlib import Path
from typing import Any

from dbench.errors import InputError, suggest
from dbench.inputs.delimited import MAX_TABLE_CELLS, Row, Sheet, too_many_cells
from dbench.inputs.numbers import is_number

MAX_UNPACKED_BYTES = 2**30

_MAX_NOTE_ROWS = 30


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
        raise InputError(
            f"{path} has several sheets with data: {', '.join(sheets)}. Choose one with --sheet."
        )
    logging.getLogger(__name__).warning(f"Reading {tables[0].source}, as its other sheets look like notes.")
    return tables[0]


def _is_notes(sheet: Sheet) -> bool:
    rows_with_numbers = sum(any(map(is_number, row.cells)) for row in sheet.rows[:_MAX_NOTE_ROWS])
    return len(sheet.rows) <= _MAX_NOTE_ROWS and 2 * rows_with_numbers <= len(sheet.rows)


def _read_sheets(path: Path) -> dict[str, Sheet]:
    import openpyxl  # Slow to import, and most tables are text.

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes. "
                    "Save the numbers as .npy or .npz."
                )
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which hold no data
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: _read_sheet(path, sheet) for sheet in workbook.worksheets}
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise.
        raise InputError(
            f"{path} is not a readable workbook ({error}). Save it again as .xlsx or .csv."
        ) from error
    return {name: sheet for name, sheet in sheets.items() if sheet.rows}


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
        if max(len(rows) * width, line) > MAX_TABLE_CELLS:
            raise too_many_cells(path)
    return Sheet(f"{path}, sheet {worksheet.title!r}", rows)


def _as_text(value: Any) -> str:
    text = "" if value is None else str(value).strip()
    # With three decimals, a stored number would look as if it might have a thousands point.
    return text + "0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text
