"""Checks on the arrays and declarations that make up a Representation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dbench.errors import InputError, suggest
from dbench.metrics.columns import Floats, Indices

Blocks = tuple[tuple[int, ...], ...]

MIN_ROWS = 10
MAX_ROWS = 10_000_000
MAX_CODES = 4096
MAX_FACTORS = 256
MAX_VALUES = 100_000_000
MAX_MAGNITUDE = 1e100  # squares and their sums stay finite


def check_size(what: str, shape: Sequence[int]) -> None:
    """Refuses an oversized table from its shape alone, before anything is copied."""
    if (shape and shape[0] > MAX_ROWS) or np.prod(shape, dtype=float) > MAX_VALUES:
        raise InputError(
            f"{what} has shape {tuple(shape)}; the limits are {MAX_ROWS:,} rows and {MAX_VALUES:,} values. "
            "Score a random sample of the rows."
        )


def as_table(what: str, values: Any) -> Floats:
    """A finite float64 copy with one row per sample. A vector is one column."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {what} differ in length. Give one number per column.") from None
    check_size(what, array.shape)
    if array.ndim not in (1, 2):
        raise InputError(f"{what} has shape {array.shape}. Give a table with one row per sample.")
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must hold real numbers only, but its type is {array.dtype}.")
    table = np.array(array[:, None] if array.ndim == 1 else array, dtype=np.float64, order="C")
    unusable = ~(np.abs(table) <= MAX_MAGNITUDE)
    if np.ma.is_masked(values):
        raise InputError(f"{what} has masked values. Fill them in or leave out their rows.")
    if unusable.any():
        row, column = np.unravel_index(unusable.argmax(), unusable.shape)
        raise InputError(
            f"{what} holds NaN, infinite or huge values ({unusable.sum():,} of them), the first being "
            f"{table[row, column]} in row {row}, column {column}, counting from 0. "
            "Mend their source or leave out those rows."
        )
    return table


def check_shapes(codes: Floats, factors: Floats) -> None:
    (rows, n_codes), n_factors = codes.shape, factors.shape[1]
    shapes = f"codes has shape {codes.shape}" + (
        f" and factors has shape {factors.shape}" if n_factors else ""
    )
    transpose = "Give one row per sample: transpose"
    if len(factors) != rows:
        if n_factors in (rows, n_codes) and n_factors > len(factors):
            raise InputError(f"{shapes}. {transpose} {'factors' if n_factors == rows else 'both'}.")
        if n_codes == len(factors):
            raise InputError(f"{shapes}. {transpose} codes.")
        raise InputError(f"{shapes}: their numbers of rows differ. Give one row of each per sample.")
    # Wide codes are plausible when factors vouch for the number of rows.
    if rows and (n_factors or n_codes) > rows and n_codes >= MIN_ROWS:
        raise InputError(f"{shapes}: more columns than rows. {transpose} the input, or add samples.")
    if rows < MIN_ROWS:
        raise InputError(f"{shapes}: too few rows. Give at least {MIN_ROWS} samples, and ideally thousands.")
    if not 1 <= n_codes <= MAX_CODES or n_factors > MAX_FACTORS:
        raise InputError(
            f"{shapes}. Give 1 to {MAX_CODES:,} codes, or reduce them by PCA or ICA, and at most {MAX_FACTORS} factors."
        )


def matching_table(what: str, values: Any, rows: int) -> Floats:
    table = as_table(what, values)
    if len(table) != rows:
        raise InputError(f"{what} has {len(table):,} rows and codes has {rows:,}. Give one row per sample.")
    return table


def checked_names(names: Sequence[str], count: int) -> tuple[str, ...]:
    names = as_names(names) or tuple(f"factor_{index}" for index in range(count))
    if len(names) != count or len(set(names)) != count:
        raise InputError(f"factor_names is {list(names)} for {count} factors. Give each its own name.")
    return names


def checked_subset(what: str, chosen: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    for name in as_names(chosen):
        if name not in names:
            raise InputError(f"{what} names the unknown factor {name!r}. {suggest(name, names)}")
    return as_names(chosen)


def checked_blocks(what: str, blocks: Any, count: int) -> Blocks | None:
    if blocks is None:
        return None
    try:
        groups = [list(block) for block in blocks]
    except TypeError:
        groups = []
    columns = [column for group in groups for column in group]
    valid = all(isinstance(column, int | np.integer) and 0 <= column < count for column in columns)
    if not (groups and all(groups) and valid and len(set(columns)) == len(columns)):
        raise InputError(
            f"{what} is {blocks!r}. Give groups of column numbers from 0 to {count - 1}, "
            "none empty and no column twice, as in ((0, 1), (2, 3))."
        )
    return tuple(tuple(int(column) for column in group) for group in groups)


def checked_split(fit_rows: Any, test_rows: Any, rows: int) -> tuple[Indices, Indices]:
    fit, test = np.asarray(fit_rows), np.asarray(test_rows)
    if all(part.ndim == 1 and len(part) >= 2 and part.dtype.kind in "iu" for part in (fit, test)):
        fit, test = fit.astype(np.intp), test.astype(np.intp)
        both = np.concatenate([fit, test])
        if both.min() >= 0 and both.max() < rows and len(np.unique(both)) == len(both):
            return fit, test
    raise InputError(
        f"fit_rows and test_rows must each list at least two row numbers from 0 to {rows - 1}, with no row "
        "twice. Leave both out for a random split."
    )


def as_names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(str(name) for name in names)
