"""The columns of data in a table, as numbers or named categories."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError, suggest
from dbench.inputs.cells import is_missing
from dbench.inputs.options import TableOptions
from dbench.inputs.table import Column, Table, fold

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Factors:
    values: NDArray[Any]  # N x K, with named categories numbered from 0 in sorted order
    names: tuple[str, ...]
    categories: dict[str, list[str]] = field(default_factory=dict)
    # Only what the user stated; the other kinds follow from the values.
    stated_continuous: tuple[str, ...] = ()
    stated_categorical: tuple[str, ...] = ()
    doubts: Sequence[str] = ()  # about their pairing with the codes


def check_column_options(tables: Sequence[Table], options: TableOptions) -> None:
    """Refuse an option that names no column, since it would silently do nothing."""
    columns = [column for table in tables for column in (*table.columns, *table.beside)]
    stated = (*options.keep_columns, *options.categorical, *options.continuous)
    for name in (*options.id_column, *options.ignore_columns, *stated):
        if not any(column.is_among([name]) for column in columns):
            known = {column.name or str(column.position) for column in columns}
            raise InputError(f"There is no column {name!r}. {suggest(name, known)}")
    for column in columns:
        if column.is_among(options.id_column) and column.is_among((*options.ignore_columns, *stated)):
            raise InputError(f"The {column.title} is in --id-column and in another option. Choose one.")
        if column.is_among(options.categorical) and column.is_among(options.continuous):
            raise InputError(f"The {column.title} is in both --categorical and --continuous. Choose one.")


def as_codes(table: Table) -> NDArray[Any]:
    if table.vectors is not None:
        return table.vectors
    if not table.columns:
        raise InputError(f"{table.source} has no column of codes. Check the file and --ignore-columns.")
    for column in table.columns:
        _require_numbers(table, column, f", or give --ignore-columns {column.option_value}")
    return np.column_stack([column.numbers for column in table.columns])


def as_factors(table: Table, options: TableOptions) -> Factors:
    names = tuple(column.name or f"factor_{n}" for n, column in enumerate(table.columns))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{table.source} has several columns named {repeated[0]!r}. Give each its own name.")
    vectors, categories = [], {}
    for name, column in zip(names, table.columns, strict=True):
        is_number = np.isfinite(column.numbers)
        is_text = column.is_among(options.categorical) or not is_number.any()
        if is_text and not is_number.all() and not column.is_among(options.continuous):
            categories[name], classes = _number_categories(table, column)
            vectors.append(classes)
        else:
            _require_numbers(
                table, column, f", or give --categorical {column.option_value} if it holds classes"
            )
            vectors.append(column.numbers)

    def among(chosen: Sequence[str]) -> tuple[str, ...]:
        return tuple(
            name for name, column in zip(names, table.columns, strict=True) if column.is_among(chosen)
        )

    values = np.column_stack(vectors) if vectors else np.empty((table.row_count, 0), dtype=np.int64)
    return Factors(values, names, categories, among(options.continuous), among(options.categorical))


def _require_numbers(table: Table, column: Column, other_remedy: str) -> None:
    bad = np.flatnonzero(~np.isfinite(column.numbers))
    if len(bad):
        cell = column.text()[bad[0]]
        if is_missing(cell):
            raise _missing_value(table, column, bad)
        raise InputError(
            f"{table.place(bad[0])}: {cell[:60]!r} in {column.title} is not a number. Correct it{other_remedy}."
        )


def _missing_value(table: Table, column: Column, rows: Any) -> InputError:
    cell = column.text()[rows[0]]
    fault = f"has {'NaN' if cell == 'nan' else repr(cell)} instead of a value" if cell else "is empty"
    more = f" (as in {len(rows) - 1:,} more of its rows)" if len(rows) > 1 else ""
    return InputError(
        f"{table.place(rows[0])}: {column.title} {fault}{more}. Missing and infinite values cannot be used: "
        f"fill them in, remove those samples, or give --ignore-columns {column.option_value}."
    )


def _number_categories(table: Table, column: Column) -> tuple[list[str], NDArray[np.int64]]:
    cells = column.text()
    spelling = {cell: " ".join(unicodedata.normalize("NFC", cell).split()) for cell in set(cells)}
    if missing := {cell for cell in spelling if is_missing(cell)}:
        raise _missing_value(table, column, [row for row, cell in enumerate(cells) if cell in missing])
    names = sorted(set(spelling.values()))
    seen: dict[str, str] = {}
    for name in names:
        if (twin := seen.setdefault(fold(name).rstrip("."), name)) != name:
            _log.warning(
                f"{table.source}: {twin!r} and {name!r} in {column.title} count as two classes. "
                "If they are one, spell them alike."
            )
            break
    numbers = {name: number for number, name in enumerate(names)}
    classes = np.array([numbers[spelling[cell]] for cell in cells], dtype=np.int64)
    sizes = np.bincount(classes)
    if sizes.min() == 1 and np.median(sizes) >= 10:
        _log.warning(
            f"{table.place(int(sizes[classes].argmin()))}: {names[sizes.argmin()][:60]!r} in {column.title} "
            "occurs only once, and counts as a class of its own. If it is misspelt, correct it."
        )
    return names, classes
