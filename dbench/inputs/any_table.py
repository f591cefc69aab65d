"""The table of codes or of factors in a file of any supported format."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from dbench.errors import InputError
from dbench.inputs.arrays import FileArray, describe_arrays, file_kind, find_array, list_arrays
from dbench.inputs.labels import names_samples
from dbench.inputs.options import TableOptions
from dbench.inputs.table import (
    Column,
    Table,
    as_strings,
    fold,
    read_text_table,
    read_workbook_table,
    table_of_array,
)

_log = logging.getLogger(__name__)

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
    tables = [one for one in tables if not names_samples(one.member.removesuffix(".npy"))] or tables
    other_role = FACTORS if role is CODES else CODES
    if len(tables) != 1 or (not array and find_array(arrays, None, other_role.usual_keys)):
        raise InputError(
            f"{path} has no array named {role.name!r}; it holds {describe_arrays(arrays)}. "
            f"Choose one with --{role.name}-key."
        )
    table = table_in(arrays, tables[0], role)
    return replace(table, beside=labels_beside(arrays, tables[0], options))


def labels_beside(arrays: Mapping[str, FileArray], array: FileArray, options: TableOptions) -> list[Column]:
    """The file's arrays that label the rows of `array`, such as one called ids."""
    labels = []
    for name, one in arrays.items():
        is_named_so = names_samples(name) or fold(name) in map(fold, options.id_column)
        if is_named_so and one is not array and one.shape in (array.shape[:1], (*array.shape[:1], 1)):
            if one.dtype.hasobject and one.kind == "npz":
                _log.warning(f"{one.source} is pickled, so rows are not paired by it. Save it as text.")
            else:
                labels += table_of_array(one.source, one.read(), [name]).columns[:1]
    return [replace(label, position=0) for label in labels]


def table_in(arrays: Mapping[str, FileArray], array: FileArray, role: Role) -> Table:
    """`array` as a table, with the column names that are stored beside it."""
    if max(array.shape[1:], default=0) > MAX_COLUMNS:
        raise InputError(
            f"{array.source} has shape {array.shape}, beyond the limit of {MAX_COLUMNS:,} columns. "
            "Save it with one row for each sample."
        )
    if role is CODES and sum(length > 1 for length in array.shape[1:]) == 2:
        return Table(array.source, [], array.shape[0], vectors=array.read())
    names = arrays.get(role.names_key)
    if names and names.dtype.hasobject:
        _log.warning(f"{names.source} is pickled, so these names are not used.")
        names = None
    return table_of_array(array.source, array.read(), as_strings(names.read()) if names else ())
