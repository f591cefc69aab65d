"""The HDF5 format of exported and imported datasets. Every later release must open these versions."""

import hashlib
import io
import json
import math
import mmap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from dbench.datasets.dataset import SPLIT_NAMES, Dataset
from dbench.errors import InputError
from dbench.files import replacing, writing
from dbench.hashing import digest
from dbench.inputs.arrays import open_hdf5
from dbench.inputs.cells import is_word

FORMAT = "dbench-dataset"
FORMAT_VERSION = 2  # What version 1 can hold is still written as version 1, so that older releases open it.

_SLAB_BYTES = 2**23
# The attribute `fingerprint` covers the values. This one covers the traits too, and older files lack it.
_WHOLE = "fingerprint_with_traits"
SAMPLE_NOTES = ("row_names", "column_names", "preparation", "source_pixels")
_NOTES = ("class_labels", "categorical_factors", *SAMPLE_NOTES)


@dataclass(frozen=True, eq=False)
class UserDataset(Dataset):
    """`traits` says which of these fields are part of the fingerprint."""

    # For a factor that came as text or was renumbered: what each class index stood for.
    class_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # Those whose classes have no order: they came as words, or under --categorical.
    categorical_factors: tuple[str, ...] = ()
    # Each image's path below its folder, or each row's id in a table. Empty if the source had none.
    row_names: tuple[str, ...] = ()
    # For a table of real values: the name of each value's column, or "".
    column_names: tuple[str, ...] = ()
    # The fields of the ImageOptions that would prepare other images as these were: `resize`, `channels`,
    # `image_shape`, and as `pixel_range` a pair for each channel. Empty for real values and in older imports.
    preparation: Mapping[str, Any] = field(default_factory=dict)
    # The images before they were prepared: their `types`, their `lowest` and `highest` value, whether they
    # `had_alpha`, and whether flat rows were `column_major`. Empty wherever `preparation` is.
    source_pixels: Mapping[str, Any] = field(default_factory=dict)


def traits(dataset: Dataset) -> dict[str, Any]:
    """What can change a score, or a new sample's code, though the stored values are the same.

    Whatever is as usual is left out, so that such data has the fingerprint that it always had.
    """
    preparation = {**getattr(dataset, "preparation", {}), **getattr(dataset, "source_pixels", {})}
    ranges = [[float(end) for end in pair] for pair in preparation.get("pixel_range", ())]
    columns = getattr(dataset, "column_names", ())
    found = {
        "categorical_factors": sorted(getattr(dataset, "categorical_factors", ())),
        "column_names": any(columns) and list(columns),
        "pixel_range": any(pair not in ([0, 1], [0, 255]) for pair in ranges) and ranges,
        **{name: list(preparation.get(name) or ()) for name in ("resize", "image_shape")},
        "column_major": preparation.get("column_major"),
    }
    return {name: value for name, value in found.items() if value}


def export_dataset(dataset: Dataset, path: Path) -> None:
    rows = np.concatenate([[], *dataset.splits.values()])
    if len(np.unique(rows)) < len(rows):
        raise InputError(
            f"The splits of {dataset.name} repeat rows, which a stored dataset cannot. Export it without "
            "dataset.correlate, and bind that when you train."
        )
    with writing(path), replacing(path) as temporary:
        write_dataset(temporary, dataset, image_slabs(dataset), compress=True)


def image_slabs(dataset: Dataset, rows: NDArray[np.intp] | None = None) -> Iterator[NDArray[Any]]:
    """The images of `rows`, or all of them, a few megabytes at a time."""
    rows = np.arange(len(dataset)) if rows is None else rows
    step = max(1, _SLAB_BYTES // math.prod(dataset.image_shape))
    pixels = dataset.pixels
    for start in range(0, len(rows), step):
        yield dataset.images(rows[start : start + step])
        is_mapped = isinstance(pixels, np.memmap) and pixels.mode == "r" and hasattr(mmap, "MADV_DONTNEED")
        if is_mapped and isinstance(mapping := getattr(pixels, "base", None), mmap.mmap):
            mapping.madvise(mmap.MADV_DONTNEED)  # or every page read would count as this process's memory


def write_dataset(path: Path, dataset: Dataset, slabs: Iterable[NDArray[Any]], compress: bool) -> None:
    """Write `dataset` with `slabs` as its pixels."""
    import h5py

    shape = (len(dataset), *map(int, dataset.image_shape))
    with _ForgivingFile(path, "w+") as stream, h5py.File(stream, "w") as file:
        file["factors"] = dataset.factors
        file["factor_names"] = np.array(dataset.factor_names, dtype=h5py.string_dtype())
        for name, rows in dataset.splits.items():
            file[f"splits/{name}"] = rows.astype("<i8")
        if dataset.holds_images:
            layout: dict[str, Any] = {"chunks": (1, *shape[1:]), "compression": "gzip"} if compress else {}
            stored = file.create_dataset("images", shape, np.uint8, **layout)
        else:
            stored = file.create_dataset("data", shape[::2], "<f4")

        def written() -> Iterator[NDArray[Any]]:
            done = 0
            with tqdm(total=shape[0], desc="Writing", unit=" rows", delay=1) as progress:
                for slab in map(np.ascontiguousarray, slabs):
                    stream.raise_failure()
                    stored[done : done + len(slab)] = slab.reshape(-1, *stored.shape[1:])
                    done += len(slab)
                    progress.update(len(slab))
                    yield slab
            if done != shape[0]:
                raise InputError(
                    f"{dataset.name} gave {done:,} rows instead of {shape[0]:,}. Check its source."
                )

        content = _content_digest(dataset, written())
        notes = {name: getattr(dataset, name) for name in _NOTES if hasattr(dataset, name)}
        file["description"] = json.dumps(_kinds(dataset) | {"class_labels": {}} | notes)
        version = 1 if dataset.holds_images and not dataset.labelling_notice else FORMAT_VERSION
        file.attrs.update(format=FORMAT, format_version=version, fingerprint=content)
        if found := traits(dataset):  # only now, as the slabs settle the pixel range
            file.attrs[_WHOLE] = digest([content, found])
    stream.raise_failure()


class _ForgivingFile(io.FileIO):
    """Keeps a failed write from HDF5, which would crash the process as it closed the file."""

    _failure: OSError | None = None

    def write(self, content: Any, /) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._failure = self._failure or error
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return size or 0

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure


def _kinds(dataset: Dataset) -> dict[str, Any]:
    return {
        name: getattr(dataset, name) for name in ("continuous_factors", "cyclic_factors", "factor_blocks")
    }


def _content_digest(dataset: Dataset, slabs: Iterable[NDArray[Any]]) -> str:
    """Run ids depend on it: never change what goes into it."""
    factors = np.where(
        np.isnan(dataset.factors), np.nan, dataset.factors + 0.0
    )  # one NaN and one zero of each kind
    content = hashlib.sha256(factors.astype("<f8").tobytes())
    for _, rows in sorted(dataset.splits.items()):
        content.update(rows.astype("<i8").tobytes())
    for slab in slabs:
        content.update(slab.reshape(-1).data)
    shape = (len(dataset), *map(int, dataset.image_shape))
    split_sizes = {name: len(rows) for name, rows in dataset.splits.items()}
    return digest([content.hexdigest(), shape, dataset.factor_names, _kinds(dataset), split_sizes])


def has_own_format(file: Any) -> bool:
    """Whether an open HDF5 file was written by `write_dataset`."""
    if str(file.attrs.get("format")) != FORMAT:
        return False
    if (version := str(file.attrs.get("format_version"))) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise InputError(f"{file.filename} has format version {version}, which is too new. Upgrade dbench.")
    return True


def _worded(class_labels: Mapping[str, Mapping[str, str]]) -> list[str]:
    return [name for name, labels in class_labels.items() if any(map(is_word, labels.values()))]


def settle_replacement(new: Path, old: Path) -> bool:
    """Whether both files hold the same dataset. `new` gets the old fingerprint if so, and never otherwise."""
    import h5py

    with h5py.File(new, "r+") as file, open_hdf5(old) as other:
        ours, theirs = (traits(UserDataset(np.empty(0), **read_description(one))) for one in (file, other))
        if file.attrs["fingerprint"] != other.attrs["fingerprint"]:
            return False
        if _WHOLE in other.attrs:
            return ours == theirs
        # An older import has one fingerprint whatever its traits, and the oldest noted only their categories.
        if "preparation" not in json.loads(other["description"][()]):
            is_same = ours.get("categorical_factors") == theirs.get("categorical_factors")
        else:
            is_same = ours == theirs
        if is_same:
            file.attrs.pop(_WHOLE, None)
        else:
            file.attrs[_WHOLE] = digest([file.attrs["fingerprint"], ours])
        return is_same


def read_description(file: Any) -> dict[str, Any]:
    """The fields of a `UserDataset`, other than its pixels, name and fingerprint."""
    try:
        described = json.loads(file["description"][()])
        worded = _worded(described["class_labels"])  # an older import shows its categories only so
        return {
            "factors": file["factors"][()],
            "factor_names": tuple(file["factor_names"].asstr()[()]),
            "continuous_factors": tuple(described["continuous_factors"]),
            "cyclic_factors": tuple(described["cyclic_factors"]),
            "factor_blocks": tuple(map(tuple, described["factor_blocks"] or ())) or None,
            "class_labels": {name: dict(labels) for name, labels in described["class_labels"].items()},
            "categorical_factors": tuple(described.get("categorical_factors", worded)),
            "row_names": tuple(described.get("row_names", ())),
            "column_names": tuple(described.get("column_names", ())),
            "preparation": {
                name: tuple(value) if isinstance(value, list) else value
                for name, value in described.get("preparation", {}).items()
            },
            "source_pixels": dict(described.get("source_pixels", {})),
            "splits": {name: file[f"splits/{name}"][()] for name in SPLIT_NAMES if f"splits/{name}" in file},
        }
    except (OSError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{file.filename} is damaged ({error}). Export or import it again.") from error


def open_stored(path: Path, name: str, verify: bool = True) -> UserDataset:
    """An uncompressed file, memory-mapped. No HDF5 handle stays open, so processes can share it.

    `verify` reads all of it, to see that it still has its fingerprint.
    """
    try:
        with open_hdf5(path) as file:
            stored = has_own_format(file) and file["images" if "images" in file else "data"]
            if not stored or (offset := stored.id.get_offset()) is None:
                raise ValueError("dbench data import did not write it")
            shape = stored.shape if stored.ndim == 4 else (len(stored), 1, stored.shape[1], 1)
            pixels = np.memmap(path, stored.dtype, "r", offset, shape)
            content, whole = file.attrs["fingerprint"], file.attrs.get(_WHOLE)
            dataset = UserDataset(pixels, name=name, fingerprint=whole or content, **read_description(file))
        if verify and _content_digest(dataset, image_slabs(dataset)) != content:
            raise ValueError("its content no longer has its fingerprint")
        # Categories that are not words were stated, so a run under the plain fingerprint may have had none.
        is_unstated = set(dataset.categorical_factors) <= set(_worded(dataset.class_labels))
        return replace(dataset, earlier_fingerprint=content) if whole and is_unstated else dataset
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is damaged ({error}). Import it again with --replace.") from error
