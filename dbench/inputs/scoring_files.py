"""Codes and factors from files, with their rows matched."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError
from dbench.inputs.arrays import describe_arrays, find_array, list_arrays
from dbench.inputs.columns import Factors, as_codes, as_factors, check_column_options
from dbench.inputs.formats import file_kind
from dbench.inputs.header import DoubtfulHeader
from dbench.inputs.labels import split_off_labels
from dbench.inputs.options import ScoringOptions, TableOptions
from dbench.inputs.pairing import Side, pair_rows
from dbench.inputs.table import CODES, FACTORS, Table, read_table, table_in

_log = logging.getLogger(__name__)


def read_codes_and_factors(
    files: ScoringOptions, options: TableOptions
) -> tuple[NDArray[Any], Factors | None]:
    code_table, factor_table = _read_tables(files, options)
    check_column_options([table for table in (code_table, factor_table) if table], options)
    code_options = replace(options, categorical=(), continuous=())
    code_columns, code_labels = split_off_labels(code_table, code_options, holds_codes=True)
    codes = as_codes(code_columns)
    if factor_table is None:
        return codes, None
    _announce_shared_positions(code_table, factor_table, options)
    factor_columns, factor_labels = split_off_labels(factor_table, options)
    factors = as_factors(factor_columns, options)
    if len(codes) != len(factors.values):
        is_transposed = any(table.shape[1] > table.shape[0] for table in (codes, factors.values))
        raise InputError(
            f"{code_table.source} has {len(codes)} rows (shape {codes.shape}), but {factor_table.source} has "
            f"{len(factors.values)} (shape {factors.values.shape}). Give each one row per sample"
            + (": transpose the one whose samples are in columns." if is_transposed else ".")
        )
    rows, doubts = pair_rows(Side(code_table, code_labels), Side(factor_table, factor_labels), options)
    return codes[np.argsort(rows)], replace(factors, doubts=doubts)


def _announce_shared_positions(codes: Table, factors: Table, options: TableOptions) -> None:
    """A position counts in both tables, though it may be meant for one."""
    for name in options.ignore_columns:
        found = [[one for one in table.columns if one.is_among([name])] for table in (codes, factors)]
        if name.isdigit() and all(found):
            _log.warning(
                f"--ignore-columns {name} leaves out {found[0][0].title} of {codes.source}, and also "
                f"{found[1][0].title} of {factors.source}. To leave out only one, give it a name and use that."
            )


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
