"""What a user's file or folder holds: images that are yet to be read, and their factors."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import numpy as np

from dbench.datasets.dataset import Dataset
from dbench.datasets.loaders.hdf5 import open_hdf5
from dbench.datasets.user.export import UserDataset, has_own_format, read_description
from dbench.datasets.user.factors import describe_factors
from dbench.datasets.validation import validated
from dbench.errors import InputError
from dbench.inputs.any_table import FACTORS, read_table, table_in
from dbench.inputs.arrays import FileArray, describe_arrays, find_array, list_arrays
from dbench.inputs.columns import check_column_options, split_off_labels
from dbench.inputs.file_matching import match_files
from dbench.inputs.image_folder import IMAGE_SUFFIXES, ImageFiles, list_files
from dbench.inputs.options import ImageOptions, TableOptions
from dbench.inputs.pixels import ConvertedImages

_log = logging.getLogger(__name__)

_IMAGE_KEYS = ("images", "imgs", "x", "data")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_TABLE_STEMS = ("factors", "labels", "metadata", "attributes")


def read_source(
    path: Path, name: str, options: ImageOptions, table_options: TableOptions
) -> tuple[Dataset, ConvertedImages]:
    """A checked dataset with blank pixels, and the images that belong in it."""
    if options.no_factors and (options.factors or options.factors_key):
        raise InputError("--no-factors contradicts --factors and --factors-key. Give one of them.")
    images, fields = (_read_folder if path.is_dir() else _read_file)(path, options, table_options)
    if not fields:
        _log.warning(f"{path} is used without factors, so only label-free metrics apply.")
        fields = {"factors": np.empty((images.shape[0], 0), dtype=np.int64), "factor_names": ()}
    if options.cyclic:
        fields["cyclic_factors"] = options.cyclic
    return validated(UserDataset(np.broadcast_to(np.uint8(0), images.shape), **fields), name), images


def source_files(folder: Path) -> tuple[list[str], list[str]]:
    """The images in a folder, and the files that may be its table of factors."""
    files = list_files(folder)
    tables = [name for name in files if "/" not in name and name.lower().endswith((*_TABLE_SUFFIXES, ".txt"))]
    named = [name for name in tables if name.lower().rpartition(".")[0] in _TABLE_STEMS]
    images = [name for name in files if name.lower().endswith(IMAGE_SUFFIXES)]
    return images, named or [name for name in tables if name.lower().endswith(_TABLE_SUFFIXES)]


def _read_folder(
    folder: Path, options: ImageOptions, table_options: TableOptions
) -> tuple[ConvertedImages, dict[str, Any]]:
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


def _read_file(
    path: Path, options: ImageOptions, table_options: TableOptions
) -> tuple[ConvertedImages, dict[str, Any]]:
    arrays = list_arrays(path)
    raw = _image_array(path, arrays, options.images_key)
    raw.refuse_pickled()
    exported: dict[str, Any] = {}
    if raw.kind == "hdf5":
        with open_hdf5(path) as file:
            if has_own_format(file):
                for array in arrays.values():
                    if array is not raw:
                        array.check_size()
                exported = read_description(file)
                options = dataclasses.replace(
                    options, channels="last", pixel_range=options.pixel_range or (0, 255)
                )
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
    if table.row_count != count:
        raise InputError(
            f"{raw.source} has {count} images, but {table.source} has {table.row_count} rows of "
            f"{len(table.columns)} columns. Give one row of factors for each image."
        )
    check_column_options([table], table_options)
    table, labels = split_off_labels(table, table_options)
    for label in labels:
        if np.ptp(label.numbers) == count - 1 and (np.diff(label.numbers) < 0).any():
            raise InputError(
                f"{table.source}: {label.title} numbers the rows out of order. If it says which image a row "
                f"describes, sort the table by it; if not, give --ignore-columns {label.option_value}."
            )
    fields = describe_factors(table, np.arange(count), table_options)
    return images, fields | {"splits": fields["splits"] or exported.get("splits", {})}


def _image_array(path: Path, arrays: dict[str, FileArray], key: str | None) -> FileArray:
    if array := find_array(arrays, key, _IMAGE_KEYS):
        return array
    found = [array for array in arrays.values() if len(array.shape) >= 3 or len(arrays) == 1]
    if len(found) != 1:
        raise InputError(
            f"{path} has no array named 'images'; it holds {describe_arrays(arrays)}. "
            "Run dbench data import with --images-key NAME."
        )
    return found[0]
