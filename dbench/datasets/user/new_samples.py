"""Samples that a trained model has not seen, read a few at a time and prepared as its training set was."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.user.folders import announce_unused, source_files
from dbench.datasets.user.importing import imported_names
from dbench.datasets.user.preparation import Preparation
from dbench.datasets.user.sources import data_array, with_samples_first
from dbench.datasets.user.storage import UserDataset, has_own_format, image_slabs
from dbench.errors import InputError
from dbench.inputs.arrays import FileArray, list_arrays, open_hdf5
from dbench.inputs.columns import as_codes, check_column_options
from dbench.inputs.formats import IMAGE_SUFFIXES, file_kind
from dbench.inputs.image_folder import ImageFiles
from dbench.inputs.labels import is_row_counter, split_off_labels
from dbench.inputs.options import ImageOptions, TableOptions, user_path
from dbench.inputs.pictures import Tiff, check_size
from dbench.inputs.pixels import FoldedRows, RawImages
from dbench.inputs.real_values import ArrayInMemory, as_float32, describing_columns
from dbench.inputs.table import (
    VALUES,
    Column,
    Table,
    fold,
    labels_beside,
    names_samples,
    read_table,
    table_of_array,
)
from dbench.registry import DATASETS

_STEP_VALUES = 2**20
_MOST_REFUSALS = 10


@dataclass(frozen=True)
class Samples:
    source: str
    slabs: Iterator[NDArray[Any]]  # as the dataset stores its own. A refusal may come with any of them.
    names: Sequence[str] | range
    key: str = "row"  # what the names are: "file", "id" or "row"


def read_samples(
    given: Any, like: UserDataset, options: ImageOptions, table_options: TableOptions
) -> Samples:
    """`given` is a folder, a file, an array, or the name of a dataset."""
    if options.pixel_range is not None and not like.holds_images:
        raise InputError(f"{like.name} holds real values, so --pixel-range does not apply. Leave it out.")
    if not isinstance(given, str | os.PathLike):
        return _of_array(ArrayInMemory("The array", _as_array(given)), like, options)
    path = user_path(text := os.fspath(given))
    if not text or not os.path.exists(path):  # noqa: PTH110 (never raises)
        if text in DATASETS or DATASETS.spell(text) in imported_names():
            return _of_dataset(load_dataset(text), like, options)
        raise InputError(f"There is no file, folder or dataset {text!r}. Check --images.")
    if path.is_dir():
        files, _, others = source_files(path)
        if not files:
            raise InputError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}). Check the path.")
        announce_unused(path, others, no_factors=True)
        return _of_files(path, files, like, options)
    if path.name.lower().endswith(IMAGE_SUFFIXES) and not _is_stack(path, like):
        return _of_files(path.parent, [path.name], like, options)
    kind = file_kind(path)
    if kind == "tiff":
        stack = Tiff(path, like.preparation.get("channels"), is_dataset=True)
        return _of_array(stack, like, options, has_channels_last=True)
    if kind in ("text", "xlsx"):
        return _of_table(_read_table(path, like, table_options), like, options, table_options)
    arrays = list_arrays(path)
    if kind == "hdf5":
        with open_hdf5(path) as file:
            if has_own_format(file):
                return _of_dataset(load_dataset(path), like, options)
    raw = data_array(path, arrays, options.images_key)
    raw.require_readable()
    if raw.dtype.names:
        return _of_table(table_of_array(raw.source, raw.read()), like, options, table_options)
    raw = _samples_first(raw, arrays, like)
    labels = labels_beside(arrays, raw, table_options)
    check_column_options([Table(raw.source, [], 0, beside=labels)], table_options)
    chosen = [label for label in labels if label.is_among(table_options.id_column)]
    return _labelled(_of_array(raw, like, options), chosen or labels)


def _labelled(samples: Samples, labels: Sequence[Column]) -> Samples:
    """By an identifier if there is one, else by the source's own index."""
    if not labels:
        return samples
    label = min(labels, key=is_row_counter)
    return replace(samples, key="row" if is_row_counter(label) else "id", names=label.text())


def _as_array(given: Any) -> NDArray[Any]:
    try:
        return np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    except (TypeError, ValueError) as error:
        raise InputError(f"The images are no array ({error}). Give one array, or a path.") from error


def _is_stack(path: Path, like: UserDataset) -> bool:
    """The pages of a TIFF are images, unless they make up the channels of just one."""
    if file_kind(path) != "tiff":
        return False
    try:
        single = Tiff(path, like.preparation.get("channels"), is_dataset=False)
    except InputError:  # too large for one image, or with a fault that reading it as a stack will name
        return True
    return single.shape[3] != like.image_shape[2] and (single.pages_as_channels > 1 or single.shape[3] > 4)


def _of_files(folder: Path, files: Sequence[str], like: UserDataset, options: ImageOptions) -> Samples:
    source = str(folder if len(files) > 1 else folder / files[0])
    if not like.holds_images:
        raise InputError(f"{source} holds images, and the model takes real values. Give a table or an array.")
    preparation = _preparation(like, options)
    reading = ImageOptions(channels=like.preparation.get("channels"))

    def slabs() -> Iterator[NDArray[Any]]:
        refusals: list[str] = []
        for name in files:
            try:
                image = ImageFiles(folder, [name], reading)
                path, (pixels,) = str(folder / name), image.slabs()
                prepared = preparation.apply(path, preparation.with_channels(path, pixels, image.has_alpha))
            except InputError as error:
                refusals.append(str(error))
            if len(refusals) == _MOST_REFUSALS:
                break
            if (
                not refusals
            ):  # After one, the rest are only looked through, so that all can be mended at once.
                yield prepared
        if refusals:
            count = f"{'At least ' * (len(refusals) == _MOST_REFUSALS)}{len(refusals)} of the {len(files):,}"
            heading = [f"{count} images cannot be prepared as the training images were:"] * (len(files) > 1)
            raise InputError("\n  ".join(heading + refusals))
        preparation.conclude(source)

    return Samples(source, slabs(), files, "file")


def _preparation(like: UserDataset, options: ImageOptions) -> Preparation:
    try:
        stated = None if options.pixel_range is None else np.array(options.pixel_range, float).reshape(2)
    except ValueError as error:
        raise InputError("--pixel-range needs two numbers: the values of black and white.") from error
    return Preparation(like, None if stated is None else stated.tolist())


def _samples_first(raw: FileArray, arrays: dict[str, FileArray], like: UserDataset) -> FileArray:
    """MATLAB users put the samples along the first axis or the last."""
    if not raw.is_matlab or len(raw.shape) < 2:
        return raw
    size = like.preparation.get("image_shape") or like.image_shape[:2]
    shapes = [(*size, like.image_shape[2]), (*size,), (math.prod(size) * like.image_shape[2],)]
    fitting = [one for one in (raw, raw.with_samples_last()) if one.shape[1:] in shapes]
    return (
        fitting[0] if len(fitting) == 1 else with_samples_first(raw, arrays, ImageOptions(), TableOptions())
    )


def _of_array(
    raw: RawImages, like: UserDataset, options: ImageOptions, has_channels_last: bool = False
) -> Samples:
    if len(raw.shape) < 2 or 0 in raw.shape:
        raise InputError(
            f"{raw.source} has shape {raw.shape}. Give one or more samples, along the first axis."
        )
    check_size(raw.source, raw.shape)
    if not like.holds_images:
        return Samples(raw.source, _real_values(raw, like.image_shape[1]), range(raw.shape[0]))
    preparation, noted = _preparation(like, options), like.preparation.get("channels")
    flat_size = like.preparation.get("image_shape")
    if len(raw.shape) == 2 and flat_size:
        raw = FoldedRows(raw, tuple(flat_size), noted, like.source_pixels.get("column_major", False))
        has_channels_last = True
    axes = _image_axes(raw, preparation, "last" if has_channels_last else noted, has_channels_last)

    def slabs() -> Iterator[NDArray[Any]]:
        for first_row, part in _in_steps(raw, math.prod(like.image_shape)):
            images = part[..., None] if part.ndim == 3 else part.transpose(axes)
            yield preparation.apply(raw.source, images, first_row)
        preparation.conclude(raw.source)

    return Samples(raw.source, slabs(), range(raw.shape[0]))


def _image_axes(
    raw: RawImages, preparation: Preparation, noted: str | None, is_known: bool
) -> tuple[int, ...]:
    """The order of axes that puts the channels last. Where both would do, it is that of the training images."""
    last, first = (0, 1, 2, 3), (0, 2, 3, 1)
    shape = (*raw.shape, 1) if len(raw.shape) == 3 else raw.shape
    orders = (
        [last] if is_known or len(raw.shape) == 3 else [first, last] if noted == "first" else [last, first]
    )
    for order in orders if len(shape) == 4 else ():
        _, height, width, channels = (shape[axis] for axis in order)
        # A side of up to 4 is an axis of channels in the wrong place, which stretching would hide.
        fits = (height, width) == preparation.size or (preparation.resizes and min(height, width) > 4)
        if fits and channels == preparation.channels:
            return order
    size = "height x width" if preparation.resizes else " x ".join(map(str, preparation.size))
    raise InputError(
        f"{raw.source} has shape {raw.shape}, and the model takes N x {size} x {preparation.channels}, with the "
        "channels first or last. Save the images so."
    )


def _in_steps(raw: RawImages, prepared_values: int) -> Iterator[tuple[int, NDArray[Any]]]:
    """Runs of rows that are small enough to convert, each with the index of its first."""
    step, done = max(1, _STEP_VALUES // max(prepared_values, math.prod(raw.shape[1:]))), 0
    for slab in raw.slabs():
        yield from ((done + start, slab[start : start + step]) for start in range(0, len(slab), step))
        done += len(slab)


def _real_values(raw: RawImages, width: int) -> Iterator[NDArray[Any]]:
    if raw.shape[1:] != (width,) or raw.dtype.kind not in "biuf":
        raise InputError(
            f"{raw.source} has shape {raw.shape} of {raw.dtype}, and the model takes N x {width:,} real values. "
            "Give the columns that it was trained on."
        )
    for first_row, part in _in_steps(raw, width):
        yield as_float32(raw.source, part.astype(np.float64), first_row)[:, None, :, None]


def _read_table(path: Path, like: UserDataset, options: TableOptions) -> Table:
    """The names of the training columns tell a header of numbers from a sample."""
    if not options.header and like.column_names and all(like.column_names):
        table = read_table(path, VALUES, replace(options, header="yes"))
        if set(map(_spelling, like.column_names)) <= {_spelling(column.name) for column in table.columns}:
            return table
    return read_table(path, VALUES, options)


def _spelling(name: str) -> str:
    """A spreadsheet may save the name 400.0 as 400."""
    try:
        return repr(float(name.replace(",", ".")))
    except ValueError:
        return fold(name)


def _of_table(table: Table, like: UserDataset, options: ImageOptions, table_options: TableOptions) -> Samples:
    check_column_options([table], table_options)
    names = [column.name for column in table.columns]
    wanted = _named_columns(table.source, names, like)
    values = [table.columns[place] for place in wanted]
    rest, labels = split_off_labels(table.without(values), table_options, labelled=bool(values))
    if table.row_count == 1:  # One value cannot show that it is distinct, so the column's name decides.
        labels += [column for column in rest.columns if names_samples(column.name)]
        rest = rest.without(labels)
    if not values:
        values = rest.without(describing_columns(rest, table_options.keep_columns)).columns
    raw = ArrayInMemory(table.source, as_codes(replace(table, columns=values)))
    return _labelled(_of_array(raw, like, options), labels)


def _named_columns(source: str, names: Sequence[str], like: UserDataset) -> list[int]:
    """The place of each training column among `names`. Empty if either side has none, and they go in order."""
    wanted, found = list(map(_spelling, like.column_names)), list(map(_spelling, names))
    if not any(names) or not wanted or not all(like.column_names):
        return []
    known = set(wanted)
    if [name for name in found if name in known] == wanted:  # even if a name repeats
        return [place for place, name in enumerate(found) if name in known]
    counts = Counter(found)
    for name, spelt in zip(like.column_names, wanted, strict=True):
        if counts[spelt] != 1 or len(known) < len(wanted):
            raise InputError(
                f"{source} {'repeats or moves' if counts[spelt] else 'lacks'} the column {name!r}. Give the "
                f"{len(wanted):,} columns that the model was trained on, under their names."
            )
    places = {name: place for place, name in enumerate(found)}
    return [places[name] for name in wanted]


def _of_dataset(dataset: Dataset, like: UserDataset, options: ImageOptions) -> Samples:
    """Its samples are prepared already, so they must have been prepared alike."""
    if options.pixel_range is not None:
        raise InputError(f"{dataset.name} is a dataset, so --pixel-range does not apply. Give its source.")
    if (dataset.image_shape, dataset.holds_images) != (like.image_shape, like.holds_images):
        raise InputError(
            f"{dataset.name} has {dataset.size_in_words}, and the model was trained on {like.size_in_words}. "
            "Give the files that it was made from."
        )
    if dataset.holds_images and not _is_scaled_alike(dataset, like):
        raise InputError(
            f"{dataset.name} has another black and white than the training images had. Give the files that it "
            "was made from."
        )
    order = _named_columns(dataset.name, getattr(dataset, "column_names", ()), like)
    slabs = image_slabs(dataset)
    if order and not dataset.holds_images:
        slabs = (slab[:, :, order] for slab in slabs)
    if not (names := getattr(dataset, "row_names", ())):
        return Samples(dataset.name, slabs, range(len(dataset)))
    return Samples(dataset.name, slabs, names, "id" if getattr(dataset, "column_names", ()) else "file")


def _is_scaled_alike(one: Dataset, other: Dataset) -> bool:
    ranges = [
        [tuple(pair) for pair in getattr(dataset, "preparation", {}).get("pixel_range", [(0, 255)])]
        for dataset in (one, other)
    ]
    return ranges[0] == ranges[1] or {*ranges[0], *ranges[1]} <= {(0, 1), (0, 255)}
