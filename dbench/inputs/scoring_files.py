"""Codes and factors from files, with their rows matched."""

import logging
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError
from dbench.inputs.any_table import CODES, FACTORS, read_table, table_in
from dbench.inputs.arrays import describe_arrays, file_kind, find_array, list_arrays
from dbench.inputs.columns import (
    Factors,
    as_codes,
    as_factors,
    check_column_options,
    is_row_counter,
    split_off_labels,
)
from dbench.inputs.header import DoubtfulHeader
from dbench.inputs.options import ScoringOptions, TableOptions
from dbench.inputs.table import Column, Table, fold

_log = logging.getLogger(__name__)


def read_codes_and_factors(
    files: ScoringOptions, options: TableOptions
) -> tuple[NDArray[Any], Factors | None]:
    code_table, factor_table = _read_tables(files, options)
    check_column_options([table for table in (code_table, factor_table) if table], options)
    code_table, code_labels = split_off_labels(code_table, replace(options, categorical=(), continuous=()))
    codes = as_codes(code_table)
    if factor_table is None:
        return codes, None
    factor_table, factor_labels = split_off_labels(factor_table, options)
    factors = as_factors(factor_table, options)
    if len(codes) != len(factors.values):
        is_transposed = any(table.shape[1] > table.shape[0] for table in (codes, factors.values))
        raise InputError(
            f"{code_table.source} has {len(codes)} rows (shape {codes.shape}), but {factor_table.source} has "
            f"{len(factors.values)} (shape {factors.values.shape}). Give each one row per sample"
            + (": transpose the one whose samples are in columns." if is_transposed else ".")
        )
    if files.match_rows != "order":
        order = _match_labels(
            code_table, code_labels, factor_table, factor_labels, files.match_rows == "label"
        )
        codes = codes if order is None else codes[order]
    return codes, factors


def _read_tables(files: ScoringOptions, options: TableOptions) -> tuple[Table, Table | None]:
    path = files.file or files.codes
    if path is None or (files.file and files.codes):
        raise InputError(
            "Give either one FILE.npz with codes and factors, or --codes FILE and --factors FILE."
        )

    def codes(expected_rows: int | None = None) -> Table:
        return read_table(path, CODES, options, files.codes_key, expected_rows)

    if files.factors is None:
        if files.file and file_kind(path) in ("text", "xlsx"):
            raise InputError(
                f"{path} is a single table, so its codes cannot be told from its factors. Give them as "
                "--codes FILE and --factors FILE."
            )
        return codes(), _factors_beside_codes(path, files.factors_key) if files.file else None
    try:
        code_table = codes()
    except DoubtfulHeader:  # The other file's length settles it.
        factor_table = read_table(files.factors, FACTORS, options, files.factors_key)
        return codes(factor_table.row_count), factor_table
    return code_table, read_table(files.factors, FACTORS, options, files.factors_key, code_table.row_count)


def _factors_beside_codes(path: Path, key: str | None) -> Table | None:
    arrays = list_arrays(path)
    if array := find_array(arrays, key, FACTORS.usual_keys):
        return table_in(arrays, array, FACTORS)
    if len(arrays) > 1:
        _log.warning(
            f"{path} has no array named 'factors' among {describe_arrays(arrays)}; see --factors-key."
        )
    return None


def _match_labels(
    codes: Table, code_labels: list[Column], factors: Table, factor_labels: list[Column], is_asked: bool
) -> list[int] | None:
    """The row of the codes for each row of the factors, or None if they go in order."""
    pairs = [(one, other) for one in code_labels for other in factor_labels]
    if not pairs:
        if is_asked:
            raise InputError("--match-rows label needs a column of row labels, such as id, in both tables.")
        return None

    def promise(pair: tuple[Column, Column]) -> tuple[bool, bool, bool]:
        are_identifiers = not any(map(is_row_counter, pair))
        same_name = fold(pair[0].name) == fold(pair[1].name)
        return are_identifiers, set(_labels(pair[0])) == set(_labels(pair[1])), same_name

    one, other = max(pairs, key=promise)
    are_identifiers, same_set, _ = promise((one, other))
    ours, theirs = _labels(one), _labels(other)
    if ours == theirs:
        return None
    if same_set and (are_identifiers or is_asked):
        _log.warning(f"The rows of {codes.source} are matched to those of {factors.source} by {one.title}.")
        rows = {label: row for row, label in enumerate(ours)}
        return [rows[label] for label in theirs]
    is_renumbered = not are_identifiers and any(_counts_in_order(label) for label in (one, other))
    if not same_set and is_renumbered and not is_asked:
        return None
    row = next(row for row, pair in enumerate(zip(ours, theirs, strict=True)) if pair[0] != pair[1])
    raise InputError(
        f"{codes.place(row)} has the label {one.text()[row]!r}, but {factors.place(row)} has "
        f"{other.text()[row]!r}. Give --match-rows order if the rows correspond as they stand, or "
        + ("--match-rows label to pair equal labels." if same_set else "label the same samples alike.")
    )


def _labels(column: Column) -> list[Any]:
    if np.isnan(column.numbers).any():
        return [unicodedata.normalize("NFC", cell) for cell in column.text()]
    return column.numbers.tolist()  # so that 7 and 7.0 are one label


def _counts_in_order(column: Column) -> bool:
    return bool((column.numbers[1:] - column.numbers[:-1] == 1).all())
