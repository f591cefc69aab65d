"""What is stored of a dataset: the HDF5 file of an import or export, and the outline in a run's weights.

Every later release must open them.
"""

import hashlib
import io
import json
import math
import mmap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.dataset import SPLIT_NAMES, Dataset
from dbench.errors import InputError
from dbench.files import replacing, writing
from dbench.hashing import digest
from dbench.inputs.arrays import list_arrays, open_hdf5
from dbench.inputs.cells import is_word
from dbench.inputs.formats import file_kind
from dbench.inputs.preparation import Preparation, Raw
from dbench.progress import progress_bar

FORMAT = "dbench-dataset"
FORMAT_VERSION = 2  # Version 1 had no real values and no unlabelled rows.

_SLAB_BYTES = 2**23
# The attribute `fingerprint` covers the values. This one covers the traits too, and older files lack it.
_WHOLE = "fingerprint_with_traits"
SAMPLE_NOTES = ("row_names", "column_names", "preparation", "source_pixels")
_NOTES = ("class_labels", "categorical_factors", "categories", *SAMPLE_NOTES)


@dataclass(frozen=True, eq=False)
class UserDataset(Dataset):
    """`traits` says which of these fields are part of the fingerprint."""

    # For a factor that came as text or was renumbered: what each class index stood for.
    class_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # Those whose classes have no order: they came as words, or under --categorical.
    categorical_factors: tuple[str, ...] = ()
    # Each image's path below its folder, or each row's id in a table. Empty if the source had none.
    row_names: tuple[str, ...] = ()
    # The notes of its `Preparation`, which the first release did not keep.
    column_names: tuple[str, ...] = ()
    preparation: Mapping[str, Any] = field(default_factory=dict)
    source_pixels: Mapping[str, Any] = field(default_factory=dict)


def preparation_of(dataset: Dataset) -> Preparation:
    shape = tuple(map(int, dataset.image_shape))
    if isinstance(dataset, UserDataset):
        return Preparation(shape, dataset.holds_images).with_notes(vars(dataset))
    return Preparation(shape, dataset.holds_images, pixel_range=[[0, 255]])  # It is used as it came.


def values_of(dataset: Dataset, columns: Sequence[int] | None = None) -> Raw:
    """A dataset's rows of real values."""
    shape, chosen = (len(dataset), dataset.image_shape[1]), columns or slice(None)
    return Raw(
        dataset.name, shape, np.dtype("f4"), lambda: (one[:, 0, chosen, 0] for one in image_slabs(dataset))
    )


def outline_of(dataset: Dataset) -> str:
    """Enough to build a model again, and to prepare new samples for it. JSON, with no sample or file name in it."""
    preparation = preparation_of(dataset)
    if not dataset.holds_images:  # not at import, so that older imports and plugins have them too
        preparation = preparation.with_spans(values_of(dataset))
    shape = [len(dataset.training_rows), *preparation.shape]
    return json.dumps({"training_shape": shape, "holds_images": dataset.holds_images, **preparation.notes()})


def blank_pixels(shape: Sequence[int], holds_images: bool) -> NDArray[Any]:
    """They take no memory."""
    return np.broadcast_to(np.zeros((), np.uint8 if holds_images else np.float32), shape)


def blank_dataset(outline: str, name: str) -> UserDataset:
    """A training set of that outline, with no factors."""
    notes = json.loads(outline)
    pixels = blank_pixels(notes["training_shape"], notes["holds_images"])
    kept = {note: notes[note] for note in SAMPLE_NOTES if note in notes}
    return UserDataset(pixels, np.empty((len(pixels), 0)), (), name=name, **kept)


def traits(dataset: Dataset) -> dict[str, Any]:
    """What can change a score, or a new sample's code, though the stored values are the same.

    Whatever is as usual is left out, so that such data has the fingerprint that it always had.
    """
    preparation = {**getattr(dataset, "preparation", {}), **getattr(dataset, "source_pixels", {})}
    ranges = [[float(end) for end in pair] for pair in preparation.get("pixel_range", ())]
    columns = getattr(dataset, "column_names", ())
    found = {
        "categorical_factors": sorted(getattr(dataset, "categorical_factors", ())),
        "categories": {name: list(classes) for name, classes in dataset.categories.items()},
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
            with progress_bar("Writing", shape[0], " rows") as progress:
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
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, fingerprint=content)
        if found := traits(dataset):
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
    factors = np.where(np.isnan(dataset.factors), np.nan, dataset.factors + 0.0)  # one kind of NaN and of 0
    content = hashlib.sha256(factors.astype("<f8").tobytes())
    for _, rows in sorted(dataset.splits.items()):
        content.update(rows.astype("<i8").tobytes())
    for slab in slabs:
        content.update(slab.reshape(-1).data)
    shape = (len(dataset), *map(int, dataset.image_shape))
    split_sizes = {name: len(rows) for name, rows in dataset.splits.items()}
    return digest([content.hexdigest(), shape, dataset.factor_names, _kinds(dataset), split_sizes])


def _has_own_format(file: Any) -> bool:
    if str(file.attrs.get("format")) != FORMAT:
        return False
    if (version := str(file.attrs.get("format_version"))) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise InputError(f"{file.filename} has format version {version}, which is too new. Upgrade dbench.")
    return True


def exported_fields(path: Path) -> dict[str, Any]:
    """As `_read_description` if `write_dataset` wrote the file, and otherwise empty."""
    if path.is_dir() or file_kind(path) != "hdf5":
        return {}
    arrays = list_arrays(path)  # which refuses a file that points into others
    with open_hdf5(path) as file:
        if not _has_own_format(file):
            return {}
        for name in arrays.keys() - {"images", "data"}:
            arrays[name].check_size()
        return _read_description(file)


def _worded(class_labels: Mapping[str, Mapping[str, str]]) -> list[str]:
    return [name for name, labels in class_labels.items() if any(map(is_word, labels.values()))]


def settle_replacement(new: Path, old: Path) -> bool:
    """Whether both files hold the same dataset. `new` gets the old fingerprint if so, and never otherwise."""
    import h5py

    with h5py.File(new, "r+") as file, open_hdf5(old) as other:
        ours, theirs = (traits(UserDataset(np.empty(0), **_read_description(one))) for one in (file, other))
        if file.attrs["fingerprint"] != other.attrs.get("fingerprint"):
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


def _read_description(file: Any) -> dict[str, Any]:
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
            "categories": {name: tuple(one) for name, one in described.get("categories", {}).items()},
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
            stored = _has_own_format(file) and file["images" if "images" in file else "data"]
            if not stored or (offset := stored.id.get_offset()) is None:
                raise ValueError("dbench data import did not write it")
            shape = stored.shape if stored.ndim == 4 else (len(stored), 1, stored.shape[1], 1)
            pixels = np.memmap(path, stored.dtype, "r", offset, shape)
            content, whole = file.attrs["fingerprint"], file.attrs.get(_WHOLE)
            dataset = UserDataset(pixels, name=name, fingerprint=whole or content, **_read_description(file))
        if verify and _content_digest(dataset, image_slabs(dataset)) != content:
            raise ValueError("its content no longer has its fingerprint")
        # Categories that are not words were stated, so a run under the plain fingerprint may have had none.
        is_unstated = set(dataset.categorical_factors) <= set(_worded(dataset.class_labels))
        return replace(dataset, earlier_fingerprint=content) if whole and is_unstated else dataset
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is damaged ({error}). Import it again with --replace.") from error
