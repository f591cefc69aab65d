"""From a user's table to the factors, kinds and splits of a Dataset."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.dataset import SPLIT_NAMES
from dbench.errors import InputError, suggest
from dbench.inputs.columns import as_factors
from dbench.inputs.options import TableOptions
from dbench.inputs.table import Table, fold

_MAX_LEVELS = 256
_MAX_CLASS_INDEX = 2**20
_SPLIT_SPELLINGS = {name: name for name in SPLIT_NAMES} | {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "testing": "test",
}


def describe_factors(table: Table, rows: NDArray[np.intp], options: TableOptions) -> dict[str, Any]:
    """Fields of a `UserDataset` whose image i is described by row `rows[i]` of the table."""
    table, splits = _take_splits(table, rows, options)
    factors = as_factors(table, options)
    values = factors.values[rows].astype(np.float64)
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
    return {
        "factors": values,
        "factor_names": factors.names,
        "continuous_factors": tuple(continuous),
        "class_labels": class_labels,
        "splits": splits,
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


def _take_splits(
    table: Table, rows: NDArray[np.intp], options: TableOptions
) -> tuple[Table, Mapping[str, NDArray[np.intp]]]:
    """A column called split says which images are held out, and is no factor."""
    for column in table.columns:
        if fold(column.name) == "split" and not column.is_among(
            (*options.keep_columns, *options.categorical)
        ):
            for row, cell in enumerate(column.text()):
                if fold(cell) not in _SPLIT_SPELLINGS:
                    raise InputError(
                        f"{table.place(row)}: {cell!r} is not a split. {suggest(cell, SPLIT_NAMES)} "
                        "If the column is a factor, give --keep-columns split."
                    )
            names = np.array([_SPLIT_SPELLINGS[fold(cell)] for cell in column.text()])[rows]
            logging.getLogger(__name__).warning(
                f"{table.source}: {column.title} sets the splits and is no factor."
            )
            return table.without([column]), {
                name: np.flatnonzero(names == name) for name in SPLIT_NAMES if name in names
            }
    return table, {}
