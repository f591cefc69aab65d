"""What a user's file or folder holds: images or real values that are yet to be converted, and their factors."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dbench.datasets.dataset import Dataset
from dbench.datasets.user.factors import describe_factors
from dbench.datasets.user.storage import UserDataset, has_own_format, read_description
from dbench.datasets.validation import validated
from dbench.errors import InputError
from dbench.inputs.any_table import FACTORS, read_table, table_in
from dbench.inputs.arrays import FileArray, describe_arrays, file_kind, find_array, list_arrays, open_hdf5
from dbench.inputs.columns import as_codes, check_column_options, is_row_counter, split_off_labels
from dbench.inputs.file_matching import match_files
from dbench.inputs.image_folder import IMAGE_SUFFIXES, ImageFiles, list_files
from dbench.inputs.options import ImageOptions, TableOptions
from dbench.inputs.pixels import ConvertedImages, RawImages
from dbench.inputs.real_values import (
    ArrayInMemory,
    RealValues,
    describing_columns,
    read_value_table,
    titles_of,
)
from dbench.inputs.table import Column, Table, fold, table_of_array

_log = logging.getLogger(__name__)

_IMAGE_KEYS = ("images", "imgs", "x", "data")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_TABLE_STEMS = ("factors", "labels", "metadata", "attributes")

Converted = ConvertedImages | RealValues


def read_source(
    path: Path, name: str, options: ImageOptions, table_options: TableOptions
) -> tuple[Dataset, Converted]:
    """A checked dataset with blank pixels, and the images that belong in it."""
    if (
        sum(map(bool, (options.no_factors, options.factors or options.factors_key, options.factor_columns)))
        > 1
    ):
        raise InputError(
            "--no-factors, --factor-columns and --factors contradict each other. Give one of them."
        )
    if path.is_dir():
        _refuse_unused(
            options, "factor_columns", f"{path} is a folder", "Use --ignore-columns for the others"
        )
        read = _read_folder
    else:
        read = _read_table if file_kind(path) in ("text", "xlsx") else _read_arrays
    images, fields = read(path, options, table_options)
    if not fields:
        _log.warning(f"{path} is used without factors, so only label-free metrics apply.")
        fields = {"factors": np.empty((images.shape[0], 0), dtype=np.int64), "factor_names": ()}
    if options.cyclic:
        fields["cyclic_factors"] = options.cyclic
    blank = np.broadcast_to(np.zeros((), images.dtype), images.shape)
    return validated(UserDataset(blank, **fields), name, check_pixels=False), images


def source_files(folder: Path) -> tuple[list[str], list[str]]:
    """The images in a folder, and the files that may be its table of factors."""
    files = list_files(folder)
    tables = [name for name in files if "/" not in name and name.lower().endswith((*_TABLE_SUFFIXES, ".txt"))]
    named = [name for name in tables if name.lower().rpartition(".")[0] in _TABLE_STEMS]
    images = [name for name in files if name.lower().endswith(IMAGE_SUFFIXES)]
    return images, named or [name for name in tables if name.lower().endswith(_TABLE_SUFFIXES)]


def _read_folder(
    folder: Path, options: ImageOptions, table_options: TableOptions, /
) -> tuple[Converted, dict[str, Any]]:
    files, tables = source_files(folder)
    if not files:
        raise InputError(f"{folder} holds no images ({', '.join(IMAGE_SUFFIXES)}). Check the path.")
    fields: dict[str, Any] = {}
    if options.factors or (tables and not options.no_factors):
        if not options.factors and len(tables) > 1:
            raise InputError(
                f"{folder} holds several tables: {', '.join(tables)}. Run dbench data import with "
                "--factors TABLE, or with --no-factors."
            )
        path = options.factors or folder / tables[0]
        table = read_table(path, FACTORS, table_options, options.factors_key, len(files))
        check_column_options([table], table_options)
        file_column, rows = match_files(table, files, options.file_column)
        if len(rows) < len(files) and not options.only_listed:
            unlisted = [file for number, file in enumerate(files) if number not in rows]
            raise InputError(
                f"{table.source} has no row for {len(unlisted):,} of the images, such as {unlisted[0]}. Add "
                "the rows, or run dbench data import with --only-listed to leave those images out."
            )
        files = [files[number] for number in sorted(rows)]
        table, _ = split_off_labels(table.without([file_column]), table_options, labelled=True)
        fields = describe_factors(table, np.array([rows[number] for number in sorted(rows)]), table_options)
    raw = ImageFiles(folder, files, will_resize=options.resize is not None)
    return ConvertedImages(raw, dataclasses.replace(options, channels="last")), fields


def _read_arrays(
    path: Path, options: ImageOptions, table_options: TableOptions
) -> tuple[Converted, dict[str, Any]]:
    arrays = list_arrays(path)
    raw = _data_array(path, arrays, options.images_key)
    raw.refuse_pickled()
    if raw.dtype.names:
        return _read_values(table_of_array(raw.source, raw.read()), options, table_options)
    _refuse_unused(options, "factor_columns", f"{path} is not a table", "Give the factors with --factors")
    exported: dict[str, Any] = {}
    if raw.kind == "hdf5":
        with open_hdf5(path) as file:
            if has_own_format(file):
                for array in arrays.values():
                    if array is not raw:
                        array.check_size()
                exported = read_description(file)
    images: Converted
    if len(raw.shape) == 2:
        images = _real_values(raw, options)
    elif exported:
        images = ConvertedImages(
            raw, dataclasses.replace(options, channels="last", pixel_range=options.pixel_range or (0, 255))
        )
    else:
        images = ConvertedImages(raw, options)
    count = images.shape[0]
    if options.no_factors:
        return images, {}
    if options.factors:
        table = read_table(options.factors, FACTORS, table_options, options.factors_key, count)
    elif exported and table_options == TableOptions() and not options.factors_key:
        return images, exported
    elif beside := find_array(arrays, options.factors_key, FACTORS.usual_keys):
        table = table_in(arrays, beside, FACTORS)
    else:
        if others := {
            name: one for name, one in arrays.items() if one is not raw and one.shape[:1] == (count,)
        }:
            raise InputError(
                f"{path} has no array named 'factors', but it holds {describe_arrays(others)}. Run dbench data "
                "import with --factors-key NAME, or with --no-factors."
            )
        return images, {}
    check_column_options([table], table_options)
    fields = _factors_of_rows(raw.source, count, [], table, table_options)
    return images, fields | {"splits": fields["splits"] or exported.get("splits", {})}


def _data_array(path: Path, arrays: dict[str, FileArray], key: str | None) -> FileArray:
    found = [array for array in arrays.values() if len(array.shape) >= 3 or len(arrays) == 1]
    if array := find_array(arrays, key, _IMAGE_KEYS):
        if key or not found or array in found:
            return array
        found.append(array)  # Beside images, a matrix called x may well be their positions.
    if not found and (array := find_array(arrays, None, ("features", "spectra"))):
        return array
    factors = find_array(arrays, None, FACTORS.usual_keys)
    found = found or [
        one for one in arrays.values() if len(one.shape) == 2 and min(one.shape) > 1 and one is not factors
    ]
    if len(found) != 1:
        raise InputError(
            f"{path} has no array that clearly is the data; it holds {describe_arrays(arrays)}. "
            "Run dbench data import with --images-key NAME."
        )
    return found[0]


def _read_table(
    path: Path, options: ImageOptions, table_options: TableOptions
) -> tuple[Converted, dict[str, Any]]:
    return _read_values(read_value_table(path, table_options), options, table_options)


def _read_values(
    table: Table, options: ImageOptions, table_options: TableOptions
) -> tuple[Converted, dict[str, Any]]:
    """A table of real values, whose other columns name or describe the rows."""
    other = None
    if options.factors:
        other = read_table(options.factors, FACTORS, table_options, options.factors_key, table.row_count)
    check_column_options([table, other] if other else [table], table_options)
    check_column_options([table], TableOptions(keep_columns=options.factor_columns))
    stated = (*options.factor_columns, *table_options.categorical, *table_options.continuous, *options.cyclic)
    if other:  # Positions then count in the table of factors.
        stated = tuple(column.name for column in other.columns if column.name)
        own_options = dataclasses.replace(table_options, categorical=(), continuous=())
    else:
        own_options = dataclasses.replace(table_options, keep_columns=(*table_options.keep_columns, *stated))
    table, labels = split_off_labels(table, own_options)
    guessed = describing_columns(table, table_options.keep_columns)
    named = [column for column in table.columns if column.is_among(stated)]
    beside = [column for column in table.columns if column in guessed or column in named]
    values = table.without(beside)
    if not values.columns:
        raise InputError(
            f"{table.source} has no column of real values. If it lists images, give their folder instead."
        )
    factors = beside
    if other or options.no_factors:
        factors = []
    elif options.factor_columns:
        factors = [column for column in beside if column in named or fold(column.name) == "split"]
    roles = {
        "Values": values.columns,
        "Factors": factors,
        "Left out": [c for c in beside if c not in factors],
    }
    if any(column.name for column in table.columns) or beside:
        _log.warning(
            f"{table.source}: "
            + " ".join(f"{role}: {titles_of(columns)}." for role, columns in roles.items() if columns)
            + " To choose otherwise, run dbench data import with --factor-columns, --keep-columns (values) or "
            "--ignore-columns."
        )
    raw = ArrayInMemory(table.source, as_codes(values))
    converted = _real_values(raw, options, [column.title for column in values.columns])
    if other:
        return converted, _factors_of_rows(table.source, table.row_count, labels, other, table_options)
    if not factors:
        return converted, {}
    table = dataclasses.replace(table, columns=factors)
    return converted, describe_factors(table, np.arange(table.row_count), table_options)


def _real_values(raw: RawImages, options: ImageOptions, titles: Sequence[str] = ()) -> RealValues:
    for option in ("resize", "channels", "pixel_range"):
        _refuse_unused(options, option, f"{raw.source} holds rows of real values, not images", "Leave it out")
    return RealValues(raw, titles)


def _refuse_unused(options: ImageOptions, option: str, cause: str, remedy: str) -> None:
    if getattr(options, option):
        raise InputError(f"{cause}, so --{option.replace('_', '-')} does not apply. {remedy}.")


def _factors_of_rows(
    source: str, count: int, row_labels: Sequence[Column], table: Table, options: TableOptions
) -> dict[str, Any]:
    """The factors in `table` for the rows of `source`: paired by label where both have one, else in order."""
    if table.row_count != count:
        raise InputError(
            f"{source} has {count} rows of data, but {table.source} has {table.row_count} rows of "
            f"{len(table.columns)} columns. Give one row of factors for each."
        )
    table, labels = split_off_labels(table, options)
    pairs = [(one, other) for one in row_labels for other in labels]
    for one, other in sorted(pairs, key=lambda pair: any(map(is_row_counter, pair))):
        if set(one.text()) == set(other.text()) and not any(map(is_row_counter, (one, other))):
            rows = {label: row for row, label in enumerate(other.text())}
            return describe_factors(table, np.array([rows[label] for label in one.text()]), options)
        if list(one.text()) != list(other.text()):
            raise InputError(
                f"{source} has other labels in {one.title} than {table.source} has in {other.title}. Label the "
                f"same samples alike, or give --ignore-columns {one.option_value} to pair the rows in order."
            )
    for label in [] if pairs else (*row_labels, *labels):
        if np.ptp(label.numbers) == count - 1 and (np.diff(label.numbers) < 0).any():
            raise InputError(
                f"{table.source if label in labels else source}: {label.title} numbers the rows out of order. "
                "If it says which sample a row describes, sort the table by it; if not, give "
                f"--ignore-columns {label.option_value}."
            )
    return describe_factors(table, np.arange(count), options)
