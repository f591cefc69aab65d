"""The arrays in npy, npz, HDF5 and MATLAB files. Shapes are known before any is read, and nothing is unpickled."""

import math
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError, suggest
from dbench.inputs import matlab
from dbench.inputs.formats import PICKLE_REMEDY, blaming, file_kind, read_start

MAX_ARRAY_BYTES = 2**30  # for an array that is read whole
MAX_TABLE_VALUES = 100_000_000
MAX_ARRAYS = 10_000

_TEXT = np.dtype("U16")  # The length of text is unknown until it is read; this stands in for the size limit.
_SLAB_BYTES = 2**24
_LARGEST_SLAB_BYTES = 2**29
_COMPOSITES = ("dataframe", "categorical", "nullable")  # of anndata
_SPARSE = "is a sparse matrix. Save it in full, with .toarray() in Python or full(...) in MATLAB"
_PANDAS = "is a pandas store, which keeps its columns and index apart. Save it with to_csv"


@dataclass(frozen=True, eq=False)
class FileArray:
    path: Path
    kind: str  # "npy", "npz", "hdf5" or "mat"
    member: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fault: str = ""  # why it cannot be read
    is_column_major: bool = False
    is_matlab: bool = False
    has_samples_last: bool = False  # in the file; `shape` has them first
    assemble: Callable[[], NDArray[Any]] | None = None  # for one that the file stores in parts

    @property
    def source(self) -> str:
        return f"{self.path}, array {self.member!r}" if self.member else str(self.path)

    def with_samples_last(self) -> "FileArray":
        """H x W x N, as MATLAB users usually stack images, read as N x H x W; or D x N as N x D."""
        shape = self.shape if self.has_samples_last else (*self.shape[-1:], *self.shape[:-1])
        return replace(self, shape=shape, has_samples_last=True)

    def require_readable(self) -> None:
        if self.fault:
            raise InputError(f"{self.source} {self.fault}.")

    def check_size(self, most_values: float = math.inf) -> None:
        count = math.prod(self.shape)
        if count > most_values or count * self.dtype.itemsize > MAX_ARRAY_BYTES:
            limit = f"{most_values:,} values" if count > most_values else f"{MAX_ARRAY_BYTES:,} bytes"
            remedy = "Use fewer rows"
            if most_values == math.inf and self.kind != "hdf5":
                remedy = "Save it as HDF5 (in MATLAB, save -v7.3), or in C order with the samples first"
            raise InputError(f"{self.source} has shape {self.shape}, beyond the limit of {limit}. {remedy}.")

    def read(self, most_values: float = MAX_TABLE_VALUES) -> NDArray[Any]:
        """The whole of a table, such as codes or factors."""
        self.require_readable()
        self.check_size(most_values)
        with blaming(self.path):
            if self.assemble:
                values = self.assemble()
            elif self.kind == "mat":
                values = matlab.read_version_5(self.path, self.member, self.source)
            elif self.kind == "hdf5":
                with open_hdf5(self.path) as file:
                    stored = file[self.member]
                    values = matlab.read_version_7(stored, self.source) if self.is_matlab else _values(stored)
            else:
                with _npy_stream(self.path, self.member) as stream:
                    values = np.lib.format.read_array(stream, allow_pickle=False)
            return self._arranged(values).reshape(self.shape)

    def slabs(self) -> Iterator[NDArray[Any]]:
        """Successive runs of rows."""
        self.require_readable()
        count, row_bytes = self.shape[0], math.prod(self.shape[1:]) * self.dtype.itemsize
        with blaming(self.path):
            if self.kind == "hdf5" and len(self.shape) > 1 and not self.assemble:
                with open_hdf5(self.path) as file:
                    stored, axis = file[self.member], 0 if self.is_matlab == self.has_samples_last else -1
                    step = slab_rows(row_bytes, stored.chunks[axis] if stored.chunks else 1)
                    for rows in (slice(start, start + step) for start in range(0, count, step)):
                        where = (..., rows) if axis else rows
                        yield self._arranged(stored[where].T if self.is_matlab else _values(stored, where))
            elif self.kind in ("npy", "npz") and not (self.is_column_major or self.has_samples_last):
                with _npy_stream(self.path, self.member) as stream:
                    _read_header(stream)
                    for _ in range(0, count, step := slab_rows(row_bytes)):
                        values = np.frombuffer(stream.read(step * row_bytes), self.dtype)
                        yield values.reshape(-1, *self.shape[1:])
            else:
                yield self.read(math.inf)

    def _arranged(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.is_matlab and self.dtype != _TEXT:  # Whole numbers are stored in the smallest type that fits.
            values = values.astype(self.dtype, copy=False)
        return np.moveaxis(values, -1, 0) if self.has_samples_last else values


def slab_rows(row_bytes: int, chunk_rows: int = 1) -> int:
    """Whole chunks where memory allows, so that each chunk of an HDF5 array is inflated once."""
    whole_chunks = max(1, _SLAB_BYTES // (row_bytes * chunk_rows)) * chunk_rows
    return min(whole_chunks, max(1, _LARGEST_SLAB_BYTES // row_bytes))


def list_arrays(path: Path) -> dict[str, FileArray]:
    """The arrays by name. The one array of an npy file has the empty name."""
    kind = file_kind(path)
    with blaming(path):
        if kind == "npy":
            with path.open("rb") as file:
                return {"": _npy_array(path, "", file, path.stat().st_size)}
        if kind == "npz":
            with zipfile.ZipFile(path) as archive:
                sizes = {one.filename: one.file_size for one in archive.infolist()}
                _check_count(path, len(names := [name for name in sizes if name.endswith(".npy")]))
                return {one[:-4]: _npy_array(path, one[:-4], archive.open(one), sizes[one]) for one in names}
        if kind == "hdf5":
            return _hdf5_arrays(path)
        if kind == "mat":
            return {one[0]: _matlab_array(path, kind, *one) for one in matlab.version_5_variables(path)}
    if kind == "picture":
        raise InputError(f"{path} is a single picture. For a dataset, give its folder.")
    raise InputError(f"{path} is not an npz, npy, HDF5 or MATLAB file. Check the path.")


def find_array(arrays: Mapping[str, FileArray], key: str | None, usual: Sequence[str]) -> FileArray | None:
    """The array called `key`; without a key, the first with one of the `usual` names, if any."""
    if key is None:
        by_name = {name.lower(): array for name, array in arrays.items()}
        return next((by_name[name] for name in usual if name in by_name), None)
    if key.strip("/") not in arrays:
        raise InputError(f"There is no array {key!r} in that file. {suggest(key, filter(None, arrays))}")
    return arrays[key.strip("/")]


def describe_arrays(arrays: Mapping[str, FileArray]) -> str:
    shown = [f"{name!r} {array.shape}" for name, array in list(arrays.items())[:12]]
    return ", ".join(shown + ["..."] * (len(arrays) > 12)) or "no array"


def as_strings(values: Any) -> list[str]:
    items = np.ravel(values).tolist()
    return [(one.decode(errors="replace") if isinstance(one, bytes) else str(one)).strip() for one in items]


def _check_count(path: Path, count: int) -> None:
    if count > MAX_ARRAYS:
        raise InputError(f"{path} has over {MAX_ARRAYS:,} arrays, the limit. Stack the samples in one.")


def _matlab_array(path: Path, kind: str, name: str, shape: tuple[int, ...], matlab_class: str) -> FileArray:
    if len(shape) == 2 and 1 in shape:  # a vector
        shape = (math.prod(shape),)
    fault = "" if matlab_class in matlab.TYPES else matlab.fault(f"a MATLAB {matlab_class}")
    dtype = np.dtype(matlab.TYPES.get(matlab_class, object))
    return FileArray(path, kind, name, shape, dtype, fault, is_matlab=True)


@contextmanager
def _npy_stream(path: Path, member: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) if member else path.open("rb") as file:
        yield file.open(f"{member}.npy") if isinstance(file, zipfile.ZipFile) else file


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether it is in Fortran order, and the type."""
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


def _npy_array(path: Path, name: str, stream: IO[bytes], size: int) -> FileArray:
    shape, is_column_major, dtype = _read_header(stream)
    fault = f"holds pickled Python objects. {PICKLE_REMEDY}" if dtype.hasobject else ""
    array = FileArray(path, "npz" if name else "npy", name, shape, dtype, fault, is_column_major)
    if not fault and stream.tell() + math.prod(shape) * dtype.itemsize != size:
        raise InputError(
            f"{array.source} claims the shape {shape} of {dtype}, which does not fit its {size:,} bytes: it is "
            "cut short, or several arrays were saved into it. Save or copy it again."
        )
    return array


def open_hdf5(path: Path) -> Any:
    import h5py

    return h5py.File(path, "r")


def _hdf5_arrays(path: Path) -> dict[str, FileArray]:
    import h5py

    arrays: dict[str, FileArray] = {}
    groups, is_matlab = {}, read_start(path, 6) == b"MATLAB"

    def visit(name: str, item: Any) -> None:
        if is_matlab and name.startswith("#"):  # where MATLAB keeps the contents of cells and objects
            return
        if isinstance(item, h5py.Group):
            groups[name] = item
        elif getattr(item, "shape", None) is not None:
            if item.external or item.is_virtual:
                raise InputError(f"{path} keeps {name!r} in other files. Save a copy that holds it.")
            if is_matlab or "MATLAB_class" in item.attrs:
                arrays[name] = _matlab_array(path, "hdf5", name, *matlab.version_7_variable(item))
            else:
                arrays[name] = FileArray(path, "hdf5", name, item.shape, _type_of(item))
            _check_count(path, len(arrays))

    with open_hdf5(path) as file:
        file.visititems(visit)  # which follows no link to another file
        for name, group in reversed(groups.items()):  # a column before its data frame
            _join_parts(arrays, FileArray(path, "hdf5", name, (2, 2), np.dtype(float)), group)
    if "col_attrs" in groups:  # A loom file has a column for each sample.
        turned = (name for name in arrays if name == "matrix" or name.startswith("layers/"))
        return arrays | {name: arrays[name].with_samples_last() for name in turned}
    return arrays


def _type_of(stored: Any) -> np.dtype[Any]:
    if stored.dtype.hasobject and stored.dtype.metadata in ({"vlen": str}, {"vlen": bytes}):
        return _TEXT
    return np.dtype(float if "scale_factor" in stored.attrs else stored.dtype)


def _values(stored: Any, where: Any = ()) -> NDArray[Any]:
    """With NaN where the file marks a value as missing, and unpacked, by the conventions of NetCDF."""
    if _type_of(stored) == _TEXT:
        return np.array(stored.asstr(errors="replace")[where], dtype=str)
    values, notes = np.asarray(stored[where]), stored.attrs
    for mark in ("_FillValue", "missing_value"):
        if mark in notes and values.dtype.kind in "iuf" and (gaps := np.isin(values, notes[mark])).any():
            values = np.where(gaps, np.nan, values)
    if "scale_factor" in notes:
        values = values * notes["scale_factor"].astype(float) + notes.get("add_offset", 0)
    return values


def _join_parts(arrays: dict[str, FileArray], whole: FileArray, group: Any) -> None:
    """If the group declares that it is one matrix, column or data frame, put that among the `arrays`."""
    prefix, notes = f"{whole.member}/", group.attrs
    encoding = as_strings(notes.get("encoding-type", ""))[0]
    is_sparse = "indptr" in group or "MATLAB_sparse" in notes
    if not (is_sparse or "pandas_type" in notes or encoding.startswith(_COMPOSITES)):
        return
    parts = {name.removeprefix(prefix): one for name, one in arrays.items() if name.startswith(prefix)}
    if encoding == "dataframe":
        columns = {name: parts[name] for name in as_strings(notes["column-order"]) if name in parts}
        for name, codes in columns.items():
            if labels := parts.get(f"__categories/{name}"):  # as anndata stored them before 0.8
                is_ordered = group.file[labels.member].attrs.get("ordered")
                assemble = partial(_categories, codes, labels, is_ordered)
                arrays[prefix + name] = columns[name] = replace(codes, assemble=assemble)
        index = arrays[f"{prefix}_index"] = parts[as_strings(notes["_index"])[0]]
        whole = replace(whole, shape=index.shape, assemble=partial(_records, {"id": index} | columns))
        parts = {}  # Each column can still be chosen alone.
    elif encoding == "categorical":
        assemble = partial(_categories, parts["codes"], parts["categories"], notes.get("ordered"))
        whole = replace(parts["codes"], member=whole.member, assemble=assemble)
    elif encoding.startswith("nullable"):
        whole = replace(parts["values"], member=whole.member, assemble=partial(_masked, parts))
    else:
        shape = tuple(map(int, notes.get("shape", whole.shape)))
        whole = replace(whole, shape=shape, fault=_SPARSE if is_sparse else _PANDAS)
    for name in parts:
        del arrays[prefix + name]
    arrays[whole.member] = whole


def _categories(codes: FileArray, labels: FileArray, is_ordered: bool) -> NDArray[Any]:
    """Ranks if they are ordered, else an enum as h5py gives one. -1 marks a missing value."""
    values = codes.read()
    if is_ordered:
        return np.where(values < 0, np.nan, values)
    names = {name: code for code, name in enumerate(as_strings(labels.read()))}
    return values.view(np.dtype(values.dtype, metadata={"enum": names}))


def _masked(parts: Mapping[str, FileArray]) -> NDArray[Any]:
    values = parts["values"].read()
    return np.where(parts["mask"].read(), "" if values.dtype.kind == "U" else np.nan, values)


def _records(columns: Mapping[str, FileArray]) -> NDArray[Any]:
    values = {name: column.read() for name, column in columns.items()}
    return np.rec.fromarrays(list(values.values()), [(name, one.dtype) for name, one in values.items()])
