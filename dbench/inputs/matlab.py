"""The arrays in MATLAB files, with their axes as MATLAB shows them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError
from dbench.inputs.arrays import TEXT, FileArray, blaming, open_hdf5, slab_rows

_TYPES = {
    "double": np.dtype(float),
    "single": np.dtype(np.float32),
    "logical": np.dtype(bool),
    "char": TEXT,
    "cell": TEXT,
    **{f"{sign}int{bits}": np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class MatlabArray(FileArray):
    """Of the kind "mat", or "hdf5" for version 7.3, which stores the axes in reverse. Vectors have one axis."""

    matlab_class: str = "double"
    has_samples_last: bool = False

    def with_samples_last(self) -> "MatlabArray":
        """H x W x N, as MATLAB users usually stack images, read as N x H x W."""
        return replace(self, shape=(self.shape[-1], *self.shape[:-1]), has_samples_last=True)

    def refuse_pickled(self) -> None:
        if self.matlab_class not in _TYPES:
            raise self._unusable(f"a MATLAB {self.matlab_class}")

    def slabs(self) -> Iterator[NDArray[Any]]:
        if self.kind != "hdf5" or len(self.shape) < 2:
            yield self._read_whole()
            return
        with blaming(self.path), open_hdf5(self.path) as file:
            stored, axis = file[self.member], 0 if self.has_samples_last else -1
            row_bytes = stored.nbytes // self.shape[0]
            step = slab_rows(row_bytes, stored.chunks[axis] if stored.chunks else 1)
            for start in range(0, self.shape[0], step):
                rows = slice(start, start + step)
                yield self._arranged((stored[rows] if self.has_samples_last else stored[..., rows]).T)

    def _load(self) -> NDArray[Any]:
        if self.kind == "hdf5":
            with open_hdf5(self.path) as file:
                values = self._from_hdf5(file, file[self.member])
        else:
            from scipy.io import loadmat

            values = loadmat(self.path, appendmat=False, variable_names=[self.member])[self.member]
        if self.matlab_class == "cell":
            cells = [np.asarray(cell) for cell in values.ravel()]
            if any(cell.size > 1 or cell.dtype.kind not in "Ubiuf" for cell in cells):
                raise self._unusable("a cell array of other things than single words or numbers")
            values = np.reshape([str(cell.item()) if cell.size else "" for cell in cells], values.shape)
        return self._arranged(values).reshape(self.shape)

    def _from_hdf5(self, file: Any, stored: Any) -> NDArray[Any]:
        if stored.attrs.get("MATLAB_empty"):
            return np.empty(0)
        values = stored[()].T
        if _class_of(stored) == "char":
            return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in values])
        if _class_of(stored) == "cell":
            for place in np.ndindex(values.shape):
                cell = file[values[place]]
                is_plain = _class_of(cell) in _TYPES and _class_of(cell) != "cell" and cell.size < 2**16
                values[place] = self._from_hdf5(file, cell) if is_plain else None
        return values

    def _arranged(self, values: NDArray[Any]) -> NDArray[Any]:
        if values.dtype.kind in "cV":
            raise self._unusable("complex")
        if self.dtype.kind != "U":  # Whole numbers of any class are stored in the smallest type that fits.
            values = values.astype(self.dtype, copy=False)
        return np.moveaxis(values, -1, 0) if self.has_samples_last else values

    def _unusable(self, what: str) -> InputError:
        return InputError(
            f"{self.source} is {what}, which dbench does not read. Save a plain, full matrix of real numbers, "
            "or names with cellstr; for the fields of a struct, use save -struct."
        )


def version_5_arrays(path: Path) -> dict[str, FileArray]:
    from scipy.io import whosmat

    listed = whosmat(path, appendmat=False)
    return {name: _array(path, "mat", name, shape, kind) for name, shape, kind in listed if name[:2] != "__"}


def version_7_array(path: Path, name: str, stored: Any) -> FileArray:
    shape, matlab_class = stored.shape[::-1], _class_of(stored)
    if stored.attrs.get("MATLAB_empty"):
        shape = (0,)
    return _array(path, "hdf5", name, shape[:1] if matlab_class == "char" else shape, matlab_class)


def _class_of(stored: Any) -> str:
    if "MATLAB_sparse" in stored.parent.attrs:
        return "sparse"
    usual = {"float64": "double", "float32": "single"}.get(stored.dtype.name, stored.dtype.name)
    name = stored.attrs.get("MATLAB_class", usual)
    return name.decode() if isinstance(name, bytes) else str(name)


def _array(path: Path, kind: str, name: str, shape: tuple[int, ...], matlab_class: str) -> MatlabArray:
    if len(shape) == 2 and 1 in shape:
        shape = (shape[0] * shape[1],)
    dtype = _TYPES.get(matlab_class, np.dtype(object))
    return MatlabArray(path, kind, name, tuple(shape), dtype, matlab_class=matlab_class)
