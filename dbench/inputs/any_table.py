"""The table of codes or of factors in a file of any supported format."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dbench.errors import InputError
from dbench.inputs.arrays import FileArray, describe_arrays, file_kind, find_array, list_arrays
from dbench.inputs.options import TableOptions
from dbench.inputs.table import Table, as_strings, read_text_table, read_workbook_table, table_of_array

MAX_COLUMNS = 65_536


@dataclass(frozen=True)
class Role:
    name: str
    usual_keys: tuple[str, ...]
    names_key: str


CODES = Role("codes", ("codes", "representations", "embeddings", "mu", "z"), "code_names")
FACTORS = Role(
    "factors",
    ("factors", "latents_classes", "latents/classes", "labels", "labs", "gts", "targets", "y"),
    "factor_names",
)


def read_table(
    path: Path, role: Role, options: TableOptions, key: str | None = None, expected_rows: int | None = None
) -> Table:
    kind = file_kind(path)
    if kind == "text":
        return read_text_table(path, options, expected_rows)
    if kind == "xlsx":
        return read_workbook_table(path, options, role.name, expected_rows)
    arrays = list_arrays(path)
    array = find_array(arrays, key, role.usual_keys)
    tables = [array] if array else [one for name, one in arrays.items() if name != role.names_key]
    other_role = FACTORS if role is CODES else CODES
    if len(tables) != 1 or (not array and find_array(arrays, None, other_role.usual_keys)):
        raise InputError(
            f"{path} has no array named {role.name!r}; it holds {describe_arrays(arrays)}. "
            f"Choose one with --{role.name}-key."
        )
    return table_in(arrays, tables[0], role)


def table_in(arrays: Mapping[str, FileArray], array: FileArray, role: Role) -> Table:
    """`array` as a table, with the column names that are stored beside it."""
    if max(array.shape[1:], default=0) > MAX_COLUMNS:
        raise InputError(
            f"{array.source} has shape {array.shape}, beyond the limit of {MAX_COLUMNS:,} columns. "
            "Save it with one row for each sample."
        )
    names = arrays.get(role.names_key)
    if names and names.dtype.hasobject:
        logging.getLogger(__name__).warning(f"{names.source} is pickled, so these names are not used.")
        names = None
    return table_of_array(array.source, array.read(), as_strings(names.read()) if names else ())
