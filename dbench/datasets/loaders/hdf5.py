"""Reading large HDF5 arrays in slabs."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from dbench.datasets.conversion import LayoutError
from dbench.datasets.loaders.layout import SLAB_BYTES, require_numbers, require_shape

_LARGEST_SLAB_BYTES = 1 << 29


def open_hdf5(path: Path) -> Any:
    import h5py

    return h5py.File(path, "r")


def hdf5_array(group: Any, name: str, shape: Sequence[int | None]) -> Any:
    """The numeric array `name`, unread, once its shape is known to be right."""
    array = group.get(name)
    if not hasattr(array, "dtype"):
        raise LayoutError(f"it has no array {name!r}, only {sorted(group)}")
    require_numbers(name, array.dtype)
    require_shape(name, array.shape, shape)
    return array


def hdf5_slabs(path: Path, name: str) -> Iterator[NDArray[Any]]:
    """Successive runs of rows, in whole chunks where memory allows, so that each chunk is inflated once."""
    with open_hdf5(path) as file:
        array = file[name]
        rows = slab_rows(math.prod(array.shape[1:]) * array.dtype.itemsize, (array.chunks or (1,))[0])
        for start in range(0, len(array), rows):
            yield array[start : start + rows]


def slab_rows(row_bytes: int, chunk_rows: int) -> int:
    whole_chunks = max(1, SLAB_BYTES // (row_bytes * chunk_rows)) * chunk_rows
    return min(whole_chunks, max(1, _LARGEST_SLAB_BYTES // row_bytes))
