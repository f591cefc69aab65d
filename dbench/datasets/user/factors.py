"""From a user's table to the factors, kinds and splits of a Dataset."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.dataset import SPLIT_NAMES
from dbench.errors import InputError, suggest
from dbench.inputs.columns import as_factors
from dbench.inputs.options import TableOptions
from dbench.inputs.pairing import NO_ROW
from dbench.inputs.table import Table, fold

_log = logging.getLogger(__name__)

SPLIT_SPELLINGS = {name: name for name in SPLIT_NAMES} | {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "testing": "test",
}

_MAX_LEVELS = 256
_MAX_CLASS_INDEX = 2**20
_GAP = re.compile(r"|[-–—?.]|nan|#?n/?a|<na>|null", re.IGNORECASE)


def describe_factors(table: Table, rows: NDArray[np.intp], options: TableOptions) -> dict[str, Any]:
    """Fields of a `UserDataset` whose sample i is described by row `rows[i]` of the table, or by `NO_ROW`."""
    is_labelled = (rows != NO_ROW) & _complete_rows(table, rows)[rows]
    if not is_labelled.any():
        raise InputError(
            f"{table.source} has no row with a value in every column. Fill them in, or give --ignore-columns."
        )
    factors = as_factors(_rows_of(table, rows[is_labelled]), options)
    values = factors.values.astype(np.float64)
    continuous, class_labels = [], {}
    for name, column in zip(factors.names, values.T, strict=True):
        if name in factors.categories:
            class_labels[name] = {str(index): label for index, label in enumerate(factors.categories[name])}
            continue
        levels, ranks = np.unique(column, return_inverse=True)
        if name in factors.stated_categorical:
            indices = np.arange(len(levels))
        elif name in factors.stated_continuous or (indices := _grid_steps(levels, len(column))) is None:
            continuous.append(name)
            continue
        if (indices != levels).any():
            class_labels[name] = {
                str(index): f"{level:.7g}" for index, level in zip(indices, levels, strict=True)
            }
        column[:] = indices[ranks]
    every_row = np.full((len(rows), values.shape[1]), np.nan)
    every_row[is_labelled] = values
    return {
        "factors": every_row,
        "factor_names": factors.names,
        "continuous_factors": tuple(continuous),
        "class_labels": class_labels,
        "categorical_factors": tuple(dict.fromkeys([*factors.categories, *factors.stated_categorical])),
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


def _complete_rows(table: Table, used: NDArray[np.intp]) -> NDArray[np.bool_]:
    complete = np.ones(table.row_count, dtype=bool)
    for column in table.columns:
        doubtful = np.intersect1d(np.flatnonzero(np.isnan(column.numbers)), used)
        cells = column.text() if len(doubtful) else ()
        # An infinite value or a formula's error is a fault, not a gap.
        gaps = {cell for cell in {cells[row] for row in doubtful} if _GAP.fullmatch(cell)}
        if blank := [row for row in doubtful if cells[row] in gaps]:
            complete[blank] = False
            _log.warning(
                f"{table.place(blank[0])}: {column.title} has no value ({len(blank):,} such rows), so these samples "
                f"count as unlabelled. If the column is no factor, give --ignore-columns {column.option_value}."
            )
    return complete


def _rows_of(table: Table, rows: NDArray[np.intp]) -> Table:
    def chosen(items: Sequence[Any] | None) -> list[Any] | None:
        return None if items is None else [items[row] for row in rows]

    columns = [replace(one, numbers=one.numbers[rows], cells=chosen(one.cells)) for one in table.columns]
    return replace(table, columns=columns, row_count=len(rows), lines=chosen(table.lines))


def take_splits(
    table: Table, rows: NDArray[np.intp], options: TableOptions
) -> tuple[Table, NDArray[np.str_] | None]:
    """A column called split is no factor. It gives the name of each sample's split, or "" for one with no row."""
    for column in table.columns:
        if fold(column.name) == "split" and not column.is_among(
            (*options.keep_columns, *options.categorical)
        ):
            for row, cell in enumerate(column.text()):
                if fold(cell) not in SPLIT_SPELLINGS:
                    raise InputError(
                        f"{table.place(row)}: {cell!r} is not a split. {suggest(cell, SPLIT_NAMES)} "
                        "If the column is a factor, give --keep-columns split."
                    )
            names = np.array([SPLIT_SPELLINGS[fold(cell)] for cell in column.text()])
            _log.warning(f"{table.source}: {column.title} sets the splits and is no factor.")
            return table.without([column]), np.where(rows == NO_ROW, "", names[rows])
    return table, None


def splits_of(names: NDArray[np.str_] | None) -> dict[str, NDArray[np.intp]]:
    """The rows of each split. A sample that is in none is trained on."""
    if names is None:
        return {}
    names = np.where(names == "", "train", names)
    return {name: np.flatnonzero(names == name) for name in SPLIT_NAMES if name in names}
