"""Data that is not images: N x D real values, such as spectra or features, from an array or a table."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError
from dbench.inputs.options import TableOptions
from dbench.inputs.pixels import RawImages, check_size
from dbench.inputs.table import CODES, MAX_COLUMNS, Column, Table, fold, read_table

_log = logging.getLogger(__name__)

_STEP_VALUES = 2**20
_SERIES_LENGTH = 8
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?(e[-+]?[0-9]+)?")
_FACTOR_NAME = re.compile(
    r"(.*[ _.-])?(factor|label|class|target|category|group|batch|split|fold)(e?s)?([ _.-].*|[0-9]*)"
)


@dataclass(frozen=True, eq=False)
class ArrayInMemory:
    source: str
    array: NDArray[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def slabs(self) -> Iterator[NDArray[Any]]:
        yield self.array


class RealValues:
    """Checks the shape at once, and the values in `slabs`, which gives them as float32 of N x 1 x D x 1."""

    dtype = np.dtype(np.float32)

    def __init__(self, raw: RawImages, titles: Sequence[str] = ()) -> None:
        if raw.dtype.kind not in "biuf":
            raise InputError(f"{raw.source} holds values of type {raw.dtype}. Save real numbers.")
        if min(raw.shape) < 2 or raw.shape[1] > MAX_COLUMNS:
            raise InputError(
                f"{raw.source} has shape {raw.shape}. Save one row for each sample, with at least 2 rows and "
                f"from 2 to {MAX_COLUMNS:,} columns."
            )
        check_size(raw.source, raw.shape)
        self._raw = raw
        self._titles = titles or [f"column {number}" for number in range(1, raw.shape[1] + 1)]
        self.preparation: dict[str, Any] = {}
        self.source_pixels: dict[str, Any] = {}
        self.shape = (raw.shape[0], 1, raw.shape[1], 1)

    def slabs(self) -> Iterator[NDArray[np.float32]]:
        count, width = self._raw.shape
        step = max(1, _STEP_VALUES // width)
        done, first = 0, None
        sums, squares, squared_errors = np.zeros((3, width))
        for slab in self._raw.slabs():
            for start in range(0, len(slab), step):
                exact = slab[start : start + step].astype(np.float64)
                stored = as_float32(self._raw.source, exact, done, self._titles)
                # Measured from the first row, so that a large offset does not swallow the variance.
                first = exact[0] if first is None else first
                sums += (exact - first).sum(axis=0)
                squares += np.square(exact - first).sum(axis=0)
                squared_errors += np.square(exact - stored).sum(axis=0)
                done += len(exact)
                yield stored[:, None, :, None]
        spreads = np.sqrt(np.maximum(squares / count - np.square(sums / count), 0))
        self._check_spreads(spreads, np.sqrt(squared_errors / count))

    def _check_spreads(self, spreads: NDArray[np.float64], rounding: NDArray[np.float64]) -> None:
        source, widest = self._raw.source, int(spreads.argmax())
        if not spreads[widest]:
            raise InputError(f"{source} has the same values in every row. Check the file.")
        # A column that hardly varies beside the others counts for nothing, rounded or not.
        is_blurred = (rounding > spreads / 100) & (spreads > spreads[widest] / 1e6)
        if is_blurred.any():
            column = int(is_blurred.argmax())
            raise InputError(
                f"{source}: {self._titles[column]} has an sd of {spreads[column]:.3g}, which 32-bit floats "
                f"would blur by {rounding[column]:.3g}. Subtract its mean and divide it by its sd."
            )
        shares = spreads[spreads > 0] / spreads[widest]
        if (shares < 1e-2).mean() >= 0.25 or shares.min() < 1e-4:
            narrowest = int(np.where(spreads > 0, spreads, np.inf).argmin())
            _log.warning(
                f"{source}: the columns differ widely in scale, from an sd of {spreads[narrowest]:.3g} in "
                f"{self._titles[narrowest]} to {spreads[widest]:.3g} in {self._titles[widest]}. Principal "
                "components follow variance, so if the units differ, divide each column by its sd."
            )


def as_float32(
    source: str, exact: NDArray[np.float64], first_row: int, titles: Sequence[str] = ()
) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        stored = exact.astype(np.float32)
    if not np.isfinite(stored).all():
        row, column = np.argwhere(~np.isfinite(stored))[0]
        value = exact[row, column]
        fault = (
            f"has {value:g}, which is too large for 32-bit floats. Rescale that column."
            if np.isfinite(value)
            else f"has {'NaN' if np.isnan(value) else value} instead of a value. Fill it in, or remove that row."
        )
        title = titles[column] if titles else f"column {column + 1}"
        raise InputError(f"{source}, row index {first_row + row}: {title} {fault}")
    return stored


def read_value_table(path: Path, options: TableOptions) -> Table:
    """A table whose columns may be named by numbers, as a spectrum's are by wavelength."""
    table = read_table(path, CODES, options)
    if options.header or table.row_count < 3 or any(column.name for column in table.columns):
        return table
    numbers = np.column_stack([column.numbers for column in table.columns])
    is_numeric = np.isfinite(numbers[1:]).all(axis=0)
    first, rest = np.split(numbers[:, is_numeric & np.isfinite(numbers[0])], [1])
    if first.size < 3 or not _is_monotonic(first)[0]:
        return table
    is_apart = ((first < rest.min(axis=0)) | (first > rest.max(axis=0))).mean() > 0.9
    has_words = np.isnan(numbers[0, is_numeric]).any()
    if has_words or (is_apart and first.size >= _SERIES_LENGTH and not _is_monotonic(rest).all()):
        _log.warning(f"{table.place(0)} is taken to name the columns. If it is a sample, give --header no.")
        return read_table(path, CODES, replace(options, header="yes"))
    if is_apart or (first.size >= _SERIES_LENGTH and _is_monotonic(rest).mean() < 0.05):
        raise InputError(
            f"{table.place(0)}: these numbers are in order, so they may be column names or data. "
            "Run dbench data import with --header yes or --header no."
        )
    return table


def _is_monotonic(rows: NDArray[Any]) -> NDArray[np.bool_]:
    steps = np.diff(rows, axis=1)
    return np.asarray((steps > 0).all(axis=1) | (steps < 0).all(axis=1))


def describing_columns(table: Table, kept: Sequence[str]) -> list[Column]:
    """The columns that describe a sample rather than measure it.

    They hold words, or are named as factors are, or stand beside a longer series such as 400, 402, ... or f0, f1, ...
    """
    stems = {column: _NUMBER.sub("#", fold(column.name)) for column in table.columns}
    lengths = Counter(stems.values())
    series = {column for column, stem in stems.items() if lengths[stem] >= _SERIES_LENGTH}
    has_series = 2 * len(series) > len(table.columns)
    return [
        column
        for column in table.columns
        if not column.is_among(kept)
        and (
            np.isnan(column.numbers).all()
            or _FACTOR_NAME.fullmatch(fold(column.name))
            or (stems[column] == "y" and "x" not in lengths)
            or (has_series and column not in series)
        )
    ]


def titles_of(columns: Sequence[Column]) -> str:
    """The names of a few columns, or the first and last of many."""
    names = [repr(column.name) if column.name else str(column.position) for column in columns]
    return ", ".join(names if len(names) <= 12 else [*names[:3], "...", *names[-3:]])
