"""Reading NumPy arrays in slabs, from a .npy file or a member of a .npz. Nothing is unpickled."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.conversion import LayoutError
from dbench.datasets.loaders.archives import open_member
from dbench.datasets.loaders.layout import SLAB_BYTES, require_numbers, require_shape


class StoredArray:
    """The array in a .npy file, or the one called `key` in a .npz. Only its header is read at first."""

    def __init__(self, path: Path, key: str = "", shape: Sequence[int | None] | None = None) -> None:
        self._path, self._key = path, key
        self._name = key or "its array"
        with self._open() as stream:
            self.shape, self._is_column_major, self.dtype = read_header(stream)
        require_numbers(self._name, self.dtype)
        if shape is not None:
            require_shape(self._name, self.shape, shape)

    def __len__(self) -> int:
        return self.shape[0]

    def read(self) -> NDArray[Any]:
        with self._open() as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    def slabs(self, row_shape: Sequence[int] | None = None) -> Iterator[NDArray[Any]]:
        """Successive runs of rows; with `row_shape`, of the array reshaped to such rows."""
        if self._is_column_major:
            raise LayoutError(f"{self._name} is stored in Fortran order, which cannot be read in slices")
        row_shape = row_shape or self.shape[1:]
        row_bytes = math.prod(row_shape) * self.dtype.itemsize
        step = max(1, SLAB_BYTES // row_bytes) * row_bytes
        with self._open() as stream:
            read_header(stream)
            for remaining in range(math.prod(self.shape) * self.dtype.itemsize, 0, -step):
                content = stream.read(min(step, remaining))
                if len(content) < min(step, remaining):
                    raise LayoutError(f"{self._name} is cut short")
                yield np.frombuffer(content, self.dtype).reshape(-1, *row_shape)
            if stream.read(1):  # reaching the end also makes a zip member check its CRC
                raise LayoutError(f"{self._name} is longer than its header says")

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        if self._key:
            with zipfile.ZipFile(self._path) as archive, open_member(archive, f"{self._key}.npy") as stream:
                yield stream
        else:
            with self._path.open("rb") as stream:
                yield stream


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether it is in Fortran order, and the type."""
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)
