"""The table in an xlsx workbook, as rows of cells."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

from dbench.errors import InputError, suggest
from dbench.inputs.delimited import MAX_TABLE_CELLS, Row, Sheet, too_many_cells

MAX_UNPACKED_BYTES = 2**30


def read_workbook(path: Path, sheet_name: str | None) -> Sheet:
    sheets = _read_sheets(path)
    if sheet_name in sheets:
        return sheets[sheet_name]
    # A sheet of notes is far smaller than the table, or has a single column.
    longest = max((len(sheet.rows) for sheet in sheets.values()), default=0)
    tables = {name: sheet for name, sheet in sheets.items() if _may_be_the_table(sheet, longest)}
    if len(sheets) == 1 or (len(tables) == 1 and sheet_name is None):
        return next(iter((tables or sheets).values()))
    if not sheets:
        return Sheet(str(path), [])
    if sheet_name is not None:
        raise InputError(f"{path} has no sheet {sheet_name!r} with data. {suggest(sheet_name, sheets)}")
    raise InputError(f"{path} has several sheets with data: {', '.join(sheets)}. Choose one with --sheet.")


def _may_be_the_table(sheet: Sheet, longest: int) -> bool:
    is_prose = all(sum(map(bool, row.cells)) == 1 and not row.cells[-1][-1].isdigit() for row in sheet.rows)
    return not is_prose and 10 * len(sheet.rows) > longest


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
