"""A table's columns as numbers, as factors with their categories, and as splits."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError
from dbench.inputs.cells import is_missing
from dbench.inputs.ids import NO_ROW
from dbench.inputs.options import TableOptions
from dbench.inputs.table import Column, Table, fold

_log = logging.getLogger(__name__)

SPLIT_SPELLINGS = {name: name for name in ("train", "validation", "test", "oos")}
SPLIT_SPELLINGS |= {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}
_MAX_LEVELS = 256
_MAX_CLASS_INDEX = 2**20
# An infinite value or a formula's error is a fault, not a gap.
_GAP = re.compile(r"|[-–—?.]|nan|#?n/?a|<na>|null", re.IGNORECASE)


class Description(NamedTuple):
    """What one table says of the samples."""

    table: Table  # its columns of factors
    rows: NDArray[np.intp]  # each sample's row in it, or NO_ROW
    splits: NDArray[np.str_] | None = None  # each sample's, or ""
    is_unordered: bool = False  # whether its numbers only name classes

    def of(self, samples: NDArray[np.intp]) -> "Description":
        splits = None if self.splits is None else self.splits[samples]
        return self._replace(rows=self.rows[samples], splits=splits)


@dataclass(frozen=True, eq=False)
class Factors:
    values: NDArray[np.float64]  # N x K, NaN throughout for a sample without labels
    names: tuple[str, ...]
    rows: NDArray[np.intp]  # each sample's row in the table that they came from
    categories: dict[str, list[str]]  # The values of these factors count from 0 through the sorted words.
    # Only what was stated; the other kinds follow from the values.
    continuous: tuple[str, ...]
    categorical: tuple[str, ...]
    is_unordered: bool

    @property
    def labelled(self) -> NDArray[np.intp]:
        return np.flatnonzero(~np.isnan(self.values[:, 0]))

    def as_classes(self) -> dict[str, Any]:
        """As a dataset's fields: each discrete factor counts from 0, and `class_labels` keeps its own values."""
        values, known, continuous, labels = self.values.copy(), self.labelled, [], {}
        for name, column in zip(self.names, values.T, strict=True):
            levels, ranks = np.unique(column[known], return_inverse=True)
            indices = np.arange(len(levels))
            if name not in (*self.categories, *self.categorical) and (
                name in self.continuous or (indices := _grid_steps(levels, len(known))) is None
            ):
                continuous.append(name)
                continue
            if name in self.categories or (indices != levels).any():
                own = (f"{level:.0f}" if level.is_integer() else f"{level:.7g}" for level in levels)
                labels[name] = dict(zip(map(str, indices), self.categories.get(name, own), strict=True))
            column[known] = indices[ranks]
        unordered = self.names if self.is_unordered and not continuous else ()
        return {
            "factors": values,
            "factor_names": self.names,
            "continuous_factors": tuple(continuous),
            "class_labels": labels,
            "categorical_factors": tuple(dict.fromkeys([*self.categories, *self.categorical, *unordered])),
        }


def _grid_steps(levels: NDArray[np.float64], row_count: int) -> Any:
    """The sorted levels as whole steps from the lowest, or None if they are no grid.

    A level that is absent leaves a gap, so metrics that use distances see what they would in the raw values.
    """
    offsets = levels - levels[0]
    if len(levels) == 1:
        return np.zeros(1, dtype=np.int64)
    if (levels == np.floor(levels)).all() and offsets[-1] <= _MAX_CLASS_INDEX:
        return offsets.astype(np.int64) // np.gcd.reduce(offsets.astype(np.int64))
    if len(levels) > min(_MAX_LEVELS, row_count / 2):
        return None
    gaps = np.diff(levels)
    steps = np.concatenate([[0], np.cumsum(np.rint(gaps / gaps.min()))])
    # The tolerance allows for levels rounded to a few decimals.
    is_even = np.abs(offsets / offsets[-1] * steps[-1] - steps).max() < 0.1
    return steps.astype(np.int64) if is_even and steps[-1] < 4 * len(levels) else None


def as_numbers(table: Table, columns: Sequence[Column]) -> NDArray[Any]:
    if not columns:
        raise InputError(f"{table.source} has no column of numbers. If it lists images, give their folder.")
    for column in columns:
        _require_numbers(table, column, np.arange(table.row_count), "--ignore-columns")
    return np.column_stack([column.numbers for column in columns])


def as_factors(description: Description, options: TableOptions) -> Factors:
    table, rows, _, is_unordered = description
    names = {column: column.name or f"factor_{n}" for n, column in enumerate(table.columns)}
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise InputError(f"{table.source} has several columns named {repeated[0]!r}. Give each its own name.")
    is_labelled = np.isin(rows, used := _complete_rows(table, rows[rows != NO_ROW]))
    values, categories = np.full((len(rows), len(names)), np.nan), {}
    for (column, name), vector in zip(names.items(), values.T, strict=True):
        is_number = np.isfinite(column.numbers[used])
        is_text = column.is_among(options.categorical) or not is_number.any()
        if is_text and not is_number.all() and not column.is_among(options.continuous):
            categories[name], vector[is_labelled] = _number_categories(table, column, used)
        else:
            _require_numbers(table, column, used, "--categorical")
            vector[is_labelled] = column.numbers[used]
    continuous, categorical = (
        tuple(name for column, name in names.items() if column.is_among(chosen))
        for chosen in (options.continuous, options.categorical)
    )
    return Factors(values, tuple(names.values()), rows, categories, continuous, categorical, is_unordered)


def _complete_rows(table: Table, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    incomplete = []
    for column in table.columns:
        doubtful = np.sort(rows[np.isnan(column.numbers[rows])])
        cells = column.text() if len(doubtful) else ()
        gaps = set(filter(_GAP.fullmatch, _without_signs({cells[row] for row in doubtful})))
        if blank := [row for row in doubtful if cells[row] in gaps]:
            incomplete += blank
            _log.warning(
                f"{table.place(blank[0])}: {column.title} has no value ({len(blank):,} such rows), so these samples "
                f"count as unlabelled. If the column is no factor, give --ignore-columns {column.option_value}."
            )
    if not len(complete := rows[~np.isin(rows, incomplete)]):
        raise InputError(
            f"{table.source} has no row with a value in every column. Fill them in, or give --ignore-columns."
        )
    return complete


def _without_signs(words: set[str]) -> set[str]:
    """Beside a plus, a dash is a class and no gap."""
    return words - set("-–—") if "+" in words else words


def _require_numbers(table: Table, column: Column, rows: NDArray[np.intp], option: str) -> None:
    if len(bad := np.sort(rows[~np.isfinite(column.numbers[rows])])):
        if is_missing(cell := column.text()[bad[0]]):
            raise _missing_value(table, column, bad)
        raise InputError(
            f"{table.place(bad[0])}: {cell[:60]!r} in {column.title} is not a number. Correct it, or give "
            f"{option} {column.option_value}{' if it holds classes' * (option == '--categorical')}."
        )


def _missing_value(table: Table, column: Column, rows: Any) -> InputError:
    cell = column.text()[rows[0]]
    fault = f"has {'NaN' if cell == 'nan' else repr(cell)} instead of a value" if cell else "is empty"
    more = f" (as in {len(rows) - 1:,} more of its rows)" if len(rows) > 1 else ""
    return InputError(
        f"{table.place(rows[0])}: {column.title} {fault}{more}. Missing and infinite values cannot be used: "
        f"fill them in, remove those samples, or give --ignore-columns {column.option_value}."
    )


def _number_categories(table: Table, column: Column, rows: Any) -> tuple[list[str], NDArray[Any]]:
    cells = list(map(column.text().__getitem__, rows))
    spelling = {cell: " ".join(unicodedata.normalize("NFC", cell).split()) for cell in set(cells)}
    if missing := set(filter(is_missing, _without_signs(set(spelling)))):
        raise _missing_value(table, column, np.sort(rows[[cell in missing for cell in cells]]))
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
    sizes = np.bincount(classes := np.array([numbers[spelling[cell]] for cell in cells]))
    if sizes.min() == 1 and np.median(sizes) >= 10:
        _log.warning(
            f"{table.place(rows[sizes[classes].argmin()])}: {names[sizes.argmin()][:60]!r} in {column.title} "
            "occurs only once, and counts as a class of its own. If it is misspelt, correct it."
        )
    return names, classes


def is_split(column: Column, options: TableOptions) -> bool:
    stated = (*options.keep_columns, *options.categorical, *options.ignore_columns)
    return fold(column.name) == "split" and not column.is_among(stated)


def describe(table: Table, rows: NDArray[np.intp], options: TableOptions) -> Description:
    """A column called split is no factor."""
    for column in (column for column in table.columns if is_split(column, options)):
        names = np.array([SPLIT_SPELLINGS.get(fold(cell), "") for cell in column.text()])
        for row in np.flatnonzero(names == "").tolist():
            raise InputError(
                f"{table.place(row)}: {column.text()[row]!r} is not a split. Write train, validation, test or oos; "
                "or give --categorical split if the column is a factor, or --ignore-columns split."
            )
        _log.warning(f"{table.source}: {column.title} names the splits and is no factor.")
        return Description(table.without([column]), rows, np.where(rows == NO_ROW, "", names[rows]))
    return Description(table, rows)


def splits_of(descriptions: Sequence[Description]) -> dict[str, NDArray[np.intp]]:
    """The rows of each split. An earlier description overrules a later one, and a sample in none is trained on."""
    if not (given := [(one.table, one.splits) for one in descriptions if one.splits is not None]):
        return {}
    names = given[0][1]
    for table, splits in given[1:]:
        if clashes := np.count_nonzero((names != splits) & (names != "") & (splits != "")):
            _log.warning(f"{given[0][0].source} overrules {clashes:,} of the splits in {table.source}.")
        names = np.where(names == "", splits, names)
    names = np.where(names == "", "train", names)
    return {name: np.flatnonzero(names == name) for name in SPLIT_SPELLINGS.values() if name in names}
