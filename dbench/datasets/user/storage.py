"""The HDF5 format of exported and imported datasets. Every later release must open these versions."""

import hashlib
import json
import math
import mmap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from dbench.datasets.dataset import SPLIT_NAMES, Dataset
from dbench.errors import InputError
from dbench.files import replacing
from dbench.hashing import digest
from dbench.inputs.arrays import open_hdf5

FORMAT = "dbench-dataset"
FORMAT_VERSION = 2  # What version 1 can hold is still written as version 1, so that older releases open it.

_SLAB_BYTES = 2**23


@dataclass(frozen=True, eq=False)
class UserDataset(Dataset):
    # For a factor that came as text or was renumbered: what each class index stood for.
    class_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)


def export_dataset(dataset: Dataset, path: Path) -> None:
    rows = np.concatenate([[], *dataset.splits.values()])
    if len(np.unique(rows)) < len(rows):
        raise InputError(
            f"The splits of {dataset.name} repeat rows, which a stored dataset cannot. Export it without "
            "dataset.correlate, and bind that when you train."
        )
    try:
        with replacing(path) as temporary:
            write_dataset(temporary, dataset, image_slabs(dataset), compress=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from error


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


def write_dataset(path: Path, dataset: Dataset, slabs: Iterable[NDArray[Any]], compress: bool) -> str:
    """Write `dataset` with `slabs` as its images, and return the fingerprint of that content."""
    import h5py

    shape = (len(dataset), *map(int, dataset.image_shape))
    kinds = {
        "continuous_factors": dataset.continuous_factors,
        "cyclic_factors": dataset.cyclic_factors,
        "factor_blocks": dataset.factor_blocks,
    }
    # Run ids depend on the fingerprint: never change what goes into it.
    content = hashlib.sha256(np.asarray(dataset.factors + 0.0, dtype="<f8").tobytes())
    with h5py.File(path, "w") as file:
        file["factors"] = dataset.factors
        file["factor_names"] = np.array(dataset.factor_names, dtype=h5py.string_dtype())
        file["description"] = json.dumps(kinds | {"class_labels": getattr(dataset, "class_labels", {})})
        for name, rows in sorted(dataset.splits.items()):
            file[f"splits/{name}"] = rows.astype("<i8")
            content.update(rows.astype("<i8").tobytes())
        if dataset.holds_images:
            layout: dict[str, Any] = {"chunks": (1, *shape[1:]), "compression": "gzip"} if compress else {}
            images = file.create_dataset("images", shape, np.uint8, **layout)
        else:
            images = file.create_dataset("data", shape[::2], "<f4")
        done = 0
        with tqdm(total=shape[0], desc="Writing", unit=" rows", delay=1) as progress:
            for slab in map(np.ascontiguousarray, slabs):
                images[done : done + len(slab)] = slab.reshape(-1, *images.shape[1:])
                content.update(slab.reshape(-1).data)
                done += len(slab)
                progress.update(len(slab))
        if done != shape[0]:
            raise InputError(
                f"{dataset.name} gave {done:,} images instead of {shape[0]:,}. Check its source."
            )
        split_sizes = {name: len(rows) for name, rows in dataset.splits.items()}
        fingerprint = digest([content.hexdigest(), shape, dataset.factor_names, kinds, split_sizes])
        version = 1 if dataset.holds_images else FORMAT_VERSION
        file.attrs.update(format=FORMAT, format_version=version, fingerprint=fingerprint)
    return fingerprint


def has_own_format(file: Any) -> bool:
    """Whether an open HDF5 file was written by `write_dataset`."""
    if str(file.attrs.get("format")) != FORMAT:
        return False
    if (version := str(file.attrs.get("format_version"))) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise InputError(f"{file.filename} has format version {version}, which is too new. Upgrade dbench.")
    return True


def read_description(file: Any) -> dict[str, Any]:
    """The fields of a `UserDataset`, other than its pixels, name and fingerprint."""
    try:
        described = json.loads(file["description"][()])
        return {
            "factors": file["factors"][()],
            "factor_names": tuple(file["factor_names"].asstr()[()]),
            "continuous_factors": tuple(described["continuous_factors"]),
            "cyclic_factors": tuple(described["cyclic_factors"]),
            "factor_blocks": tuple(map(tuple, described["factor_blocks"] or ())) or None,
            "class_labels": {name: dict(labels) for name, labels in described["class_labels"].items()},
            "splits": {name: file[f"splits/{name}"][()] for name in SPLIT_NAMES if f"splits/{name}" in file},
        }
    except (OSError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{file.filename} is damaged ({error}). Export or import it again.") from error


def open_stored(path: Path, name: str) -> UserDataset:
    """An uncompressed file, memory-mapped. No HDF5 handle stays open, so processes can share it."""
    try:
        with open_hdf5(path) as file:
            stored = has_own_format(file) and file["images" if "images" in file else "data"]
            if not stored or (offset := stored.id.get_offset()) is None:
                raise ValueError("dbench data import did not write it")
            shape = stored.shape if stored.ndim == 4 else (len(stored), 1, stored.shape[1], 1)
            pixels = np.memmap(path, stored.dtype, "r", offset, shape)
            return UserDataset(
                pixels, name=name, fingerprint=file.attrs["fingerprint"], **read_description(file)
            )
    except InputError:
        raise
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Import it again with --replace.") from error
