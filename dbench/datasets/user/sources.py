"""What a user's file or folder holds: images or real values that are yet to be converted, and their factors."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.dataset import Dataset
from dbench.datasets.user.factors import describe_factors, splits_of, take_splits
from dbench.datasets.user.folders import read_folder
from dbench.datasets.user.storage import SAMPLE_NOTES, UserDataset, has_own_format, read_description
from dbench.datasets.validation import validated
from dbench.errors import InputError
from dbench.inputs.arrays import FileArray, describe_arrays, find_array, list_arrays, open_hdf5
from dbench.inputs.columns import as_codes, check_column_options
from dbench.inputs.formats import file_kind
from dbench.inputs.header import DoubtfulHeader
from dbench.inputs.labels import is_row_counter, split_off_labels
from dbench.inputs.options import ImageOptions, TableOptions
from dbench.inputs.pairing import NO_ROW, Side, pair_rows
from dbench.inputs.pictures import Tiff
from dbench.inputs.pixels import ConvertedImages, FoldedRows, RawImages
from dbench.inputs.real_values import (
    ArrayInMemory,
    RealValues,
    describing_columns,
    titles_of,
)
from dbench.inputs.table import (
    FACTORS,
    VALUES,
    Table,
    fold,
    labels_beside,
    read_table,
    table_in,
    table_of_array,
)

_log = logging.getLogger(__name__)

_IMAGE_KEYS = ("images", "imgs", "x", "data")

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
    kind = "folder" if path.is_dir() else file_kind(path)
    if kind in ("folder", "tiff"):
        _refuse_unused(
            options, "factor_columns", f"{path} is not a table", "Use --factors and --ignore-columns"
        )
        _refuse_unused(
            options, "image_shape", f"{path} holds whole images", "Use --resize to change their size"
        )
    readers = {"folder": read_folder, "tiff": _read_tiff, "text": _read_table, "xlsx": _read_table}
    images, fields = readers.get(kind, _read_arrays)(path, options, table_options)
    if "factors" not in fields:
        _log.warning(f"{path} is used without factors, so only label-free metrics apply.")
        fields |= {"factors": np.empty((images.shape[0], 0), dtype=np.int64), "factor_names": ()}
    if "preparation" not in fields:
        fields |= {"preparation": images.preparation, "source_pixels": images.source_pixels}
    if options.cyclic:
        fields["cyclic_factors"] = options.cyclic
    blank = np.broadcast_to(np.zeros((), images.dtype), images.shape)
    dataset = validated(UserDataset(blank, **fields), name, check_pixels=False)
    if notice := dataset.labelling_notice:
        _log.warning(notice)
    return dataset, images


def _read_tiff(
    path: Path, options: ImageOptions, table_options: TableOptions
) -> tuple[Converted, dict[str, Any]]:
    images = ConvertedImages(
        Tiff(path, options.channels, True), dataclasses.replace(options, channels="last")
    )
    images.preparation["channels"] = options.channels
    if not options.factors:
        return images, {}
    table = read_table(options.factors, FACTORS, table_options, options.factors_key, images.shape[0])
    check_column_options([table], table_options)
    return images, _factors_of_rows(Side(Table(str(path), [], images.shape[0]), []), table, table_options)


def _read_arrays(
    path: Path, options: ImageOptions, table_options: TableOptions
) -> tuple[Converted, dict[str, Any]]:
    arrays = list_arrays(path)
    raw = data_array(path, arrays, options.images_key)
    raw.require_readable()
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
    if raw.is_matlab:
        raw = with_samples_first(raw, arrays, options, table_options)
    images: Converted
    if len(raw.shape) == 2:
        images = _from_rows(raw, options)
    else:
        if options.image_shape and options.image_shape not in (raw.shape[1:3], raw.shape[2:4]):
            _refuse_unused(options, "image_shape", f"{raw.source} has shape {raw.shape}", "Leave it out")
        if options.resize or options.pixel_range:
            exported.pop("preparation", None)
        if exported:
            options = dataclasses.replace(
                options, channels="last", pixel_range=options.pixel_range or (0, 255)
            )
        images = ConvertedImages(raw, dataclasses.replace(options, image_shape=None))
    count = images.shape[0]
    # An export's names and preparation hold whatever becomes of its factors.
    notes = {name: exported[name] for name in SAMPLE_NOTES if name in exported}
    if options.no_factors:
        return images, notes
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
        return images, notes
    labels = labels_beside(arrays, raw, table_options) if options.factors else []
    samples = Table(raw.source, [], count, beside=labels)
    check_column_options([samples, table], table_options)
    fields = _factors_of_rows(
        Side(samples, split_off_labels(samples, table_options)[1]), table, table_options
    )
    return images, notes | fields | {"splits": fields["splits"] or exported.get("splits", {})}


def with_samples_first(
    raw: FileArray, arrays: dict[str, FileArray], options: ImageOptions, table_options: TableOptions
) -> FileArray:
    """MATLAB users put the samples along the first axis or the last."""
    if len(raw.shape) < 2:
        return raw
    count = None
    if options.factors:
        with suppress(DoubtfulHeader):
            count = read_table(options.factors, FACTORS, table_options, options.factors_key).row_count
    elif beside := find_array(arrays, options.factors_key, FACTORS.usual_keys):
        count = beside.shape[0]
    size = options.image_shape

    def evidence(array: FileArray) -> tuple[bool, ...]:
        rows, *image = array.shape
        if len(image) == 1:
            return rows == count, size is not None and image[0] % math.prod(size) == 0
        is_plain = min(image[:2]) > 4 and (len(image) == 2 or image[2] <= 4)
        return size == tuple(image[:2]), rows == count, is_plain, image[0] == image[1], rows > max(image)

    best = max(raw, raw.with_samples_last(), key=evidence)
    if best is not raw or len(raw.shape) > 2:
        _log.warning(
            f"{raw.source} is {' x '.join(map(str, raw.shape))} in MATLAB, and is read as {best.shape[0]:,} samples of "
            f"{' x '.join(map(str, best.shape[1:]))}. If that is wrong, run dbench data import with --image-shape HxW."
        )
    return best


def data_array(path: Path, arrays: dict[str, FileArray], key: str | None) -> FileArray:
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
    return _read_values(read_table(path, VALUES, table_options), options, table_options)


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
    whole, (table, labels) = table, split_off_labels(table, own_options)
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
    converted = _from_rows(raw, options, [column.title for column in values.columns])
    names: dict[str, Any] = {"column_names": tuple(column.name for column in values.columns)}
    if labels:
        names["row_names"] = tuple(min(labels, key=is_row_counter).text())
    if other:
        return converted, names | _factors_of_rows(Side(whole, labels), other, table_options)
    if not factors:
        return converted, names
    table = dataclasses.replace(table, columns=factors)
    return converted, names | _described(table, np.arange(table.row_count), table_options)


def _from_rows(raw: RawImages, options: ImageOptions, titles: Sequence[str] = ()) -> Converted:
    if options.image_shape:
        folded = FoldedRows(raw, options.image_shape, options.channels, getattr(raw, "is_matlab", False))
        images = ConvertedImages(folded, dataclasses.replace(options, channels="last"))
        images.preparation["channels"] = options.channels
        images.source_pixels["column_major"] = folded.is_matlab
        return images
    for option in ("resize", "channels", "pixel_range"):
        cause = f"{raw.source} holds rows of real values"
        _refuse_unused(options, option, cause, "If each row is an image, give --image-shape")
    for depth in (1, 3):
        if (side := math.isqrt(raw.shape[1] // depth)) >= 16 and side * side * depth == raw.shape[1]:
            _log.warning(
                f"{raw.source} is read as rows of {raw.shape[1]:,} real values. If each is an image, run dbench "
                f"data import with --image-shape {side}x{side}."
            )
    return RealValues(raw, titles)


def _refuse_unused(options: ImageOptions, option: str, cause: str, remedy: str) -> None:
    if getattr(options, option):
        raise InputError(f"{cause}, so --{option.replace('_', '-')} does not apply. {remedy}.")


def _factors_of_rows(samples: Side, table: Table, options: TableOptions) -> dict[str, Any]:
    """The factors in `table` for each of the samples."""
    factors, labels = split_off_labels(table, options)
    rows, doubts = pair_rows(samples, Side(table, labels), options, partly=True)
    if table.row_count != (rows != NO_ROW).sum():
        raise InputError(
            f"{samples.table.source} has {len(rows)} rows of data, but {table.source} has {table.row_count} rows "
            f"of {len(factors.columns)} columns. Give one row of factors for each, with NaN where they are unknown."
        )
    for doubt in doubts:
        _log.warning(doubt)
    return _described(factors, rows, options)


def _described(table: Table, rows: NDArray[np.intp], options: TableOptions) -> dict[str, Any]:
    table, split_names = take_splits(table, rows, options)
    return describe_factors(table, rows, options) | {"splits": splits_of(split_names)}
