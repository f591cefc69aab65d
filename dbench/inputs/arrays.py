"""The arrays in npy, npz, HDF5 and MATLAB files. Shapes are known before any is read, and nothing is unpickled."""

import math
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError, suggest
from dbench.inputs.text import unreadable

MAX_ARRAY_BYTES = 2**30  # for an array that is read whole
MAX_TABLE_VALUES = 100_000_000
MAX_ARRAYS = 10_000
TEXT = np.dtype("U16")  # The length of text is unknown until it is read; this stands in for the size limit.
TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_SLAB_BYTES = 2**24
_LARGEST_SLAB_BYTES = 2**29
_HDF5_MARK = b"\x89HDF\r\n\x1a\n"
_PICKLE_REMEDY = "dbench never unpickles data, as that can run code. Save plain arrays with numpy.savez."
_UNREAD_FORMATS = {
    rb"PAR1.*\0": "a Parquet file. Save it as .csv, for example with pandas.read_parquet(...).to_csv(...)",
    rb"ARROW1\0|FEA1\0|\xff{4}...\0": "an Arrow or Feather file. Save it as .csv or .npz",
    rb'.{4}\0{4}\{\s*"': "a safetensors file. Save its arrays with numpy.savez",
    rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": "a single picture. For a dataset, give its folder",
    rb".{128}DICM.*\0": "a DICOM file. Save the images as TIFF or .npy",
    rb".{344}n[+i]1\0": "a NIfTI file. Save the images as TIFF or .npy",
    rb"SIMPLE  = ": "a FITS file. Save the data as .npy",
    rb"CDF[\1\2\5]": "a classic NetCDF file. Save the data as .npz or HDF5",
    rb"SQLite format 3\0": "an SQLite database. Save the table as .csv",
    rb"BZh[1-9]1AY&SY|\xfd7zXZ\0|7z\xbc\xaf|\x28\xb5\x2f\xfd|.{257}ustar[\0 ]": "an archive. Unpack it first",
}


@dataclass(frozen=True)
class FileArray:
    path: Path
    kind: str  # "npy", "npz", "hdf5" or "mat"
    member: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_column_major: bool = False

    @property
    def source(self) -> str:
        return f"{self.path}, array {self.member.removesuffix('.npy')!r}" if self.member else str(self.path)

    def check_size(self) -> None:
        if math.prod(self.shape) * self.dtype.itemsize > MAX_ARRAY_BYTES:
            remedy = "Save it with save -v7.3" if self.kind == "mat" else "Use fewer rows"
            if self.is_column_major:
                remedy = "Save it in C order (numpy.ascontiguousarray)"
            raise InputError(
                f"{self.source} has shape {self.shape}, beyond the limit of {MAX_ARRAY_BYTES:,} bytes. {remedy}."
            )

    def read(self) -> NDArray[Any]:
        """The whole of a table, such as codes or factors."""
        if math.prod(self.shape) > MAX_TABLE_VALUES:
            raise InputError(
                f"{self.source} has shape {self.shape}, beyond the limit of {MAX_TABLE_VALUES:,} values. "
                "Use fewer rows."
            )
        return self._read_whole()

    def slabs(self) -> Iterator[NDArray[Any]]:
        """Successive runs of rows."""
        if self.is_column_major:
            yield self._read_whole()
            return
        count, row_bytes = self.shape[0], math.prod(self.shape[1:]) * self.dtype.itemsize
        with blaming(self.path):
            if self.kind == "hdf5":
                with open_hdf5(self.path) as file:
                    stored = file[self.member]
                    step = slab_rows(row_bytes, (stored.chunks or (1,))[0])
                    yield from (stored[start : start + step] for start in range(0, count, step))
                return
            step = slab_rows(row_bytes)
            with self._stream() as stream:
                _read_header(stream)
                for start in range(0, count, step):
                    rows = min(step, count - start)
                    yield np.frombuffer(stream.read(rows * row_bytes), self.dtype).reshape(
                        rows, *self.shape[1:]
                    )

    def refuse_pickled(self) -> None:
        if self.dtype.hasobject:
            raise InputError(f"{self.source} holds pickled Python objects. {_PICKLE_REMEDY}")

    def _read_whole(self) -> NDArray[Any]:
        self.check_size()
        self.refuse_pickled()
        with blaming(self.path):
            return self._load()

    def _load(self) -> NDArray[Any]:
        if self.kind == "hdf5":
            with open_hdf5(self.path) as file:
                stored = file[self.member]
                if self.dtype.kind in "SU" and stored.dtype.hasobject:
                    return np.array(stored.asstr(errors="replace")[()], dtype=str)
                return np.asarray(stored[()])
        with self._stream() as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    @contextmanager
    def _stream(self) -> Iterator[IO[bytes]]:
        if self.kind == "npz":
            with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as member:
                yield member
        else:
            with self.path.open("rb") as file:
                yield file


def slab_rows(row_bytes: int, chunk_rows: int = 1) -> int:
    """Whole chunks where memory allows, so that each chunk of an HDF5 array is inflated once."""
    whole_chunks = max(1, _SLAB_BYTES // (row_bytes * chunk_rows)) * chunk_rows
    return min(whole_chunks, max(1, _LARGEST_SLAB_BYTES // row_bytes))


def open_hdf5(path: Path) -> Any:
    import h5py

    return h5py.File(path, "r")


def file_kind(path: Path) -> str:
    """One of "npy", "npz", "hdf5", "mat", "tiff", "xlsx" and "text", judged by content, since extensions mislead."""
    try:
        if path.is_fifo() or path.is_char_device():
            return "text"  # It can be read only once.
        with path.open("rb") as file:
            start = file.read(520)
    except OSError as error:
        raise unreadable(path, error) from error
    if start.startswith(b"\x93NUMPY"):
        return "npy"
    if _HDF5_MARK in (start[:8], start[512:]):
        return "hdf5"
    if start.startswith(b"MATLAB") and start[126:128] in (b"IM", b"MI"):
        return "mat"
    if start.startswith(TIFF_MARKS):
        return "tiff"
    for mark, what in _UNREAD_FORMATS.items():
        if re.match(mark, start, re.DOTALL):
            raise InputError(f"{path} is {what}.")
    names = []
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with blaming(path), zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        if "xl/workbook.xml" in names:
            return "xlsx"
        if not names or any(name.endswith(".npy") for name in names):
            return "npz"
    if any(name.endswith(".pkl") for name in names) or b"\x80\x02" <= start[:2] <= b"\x80\x05":
        raise InputError(f"{path} is a pickle or a torch file. {_PICKLE_REMEDY}")
    if start.startswith(b"\xd0\xcf\x11\xe0") or "content.xml" in names:
        raise InputError(f"{path} is an xls, ods or locked workbook. Save it as plain .xlsx or .csv.")
    if names or start.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is a compressed archive. Unpack it first.")
    return "text"


def list_arrays(path: Path) -> dict[str, FileArray]:
    """The arrays by name. The one array of an npy file has the empty name."""
    kind = file_kind(path)
    with blaming(path):
        if kind == "npy":
            with path.open("rb") as file:
                return {"": _describe(path, kind, "", file, path.stat().st_size)}
        if kind == "npz":
            return _npz_arrays(path)
        if kind == "hdf5":
            return _hdf5_arrays(path)
        if kind == "mat":
            from dbench.inputs.matlab import version_5_arrays

            return version_5_arrays(path)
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


def _npz_arrays(path: Path) -> dict[str, FileArray]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        _check_count(path, len(members))
        for member in members:
            with archive.open(member) as stream:
                arrays[member.filename[:-4]] = _describe(
                    path, "npz", member.filename, stream, member.file_size
                )
    return arrays


def _hdf5_arrays(path: Path) -> dict[str, FileArray]:
    import h5py

    from dbench.inputs.matlab import version_7_array

    arrays = {}
    with path.open("rb") as stream:
        is_matlab = stream.read(6) == b"MATLAB"

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            if item.external or item.is_virtual:
                raise InputError(
                    f"{path} keeps {name!r} in other files. Save a copy that holds its own data."
                )
            if not is_matlab and "MATLAB_class" not in item.attrs:
                is_text = item.dtype.hasobject and h5py.check_string_dtype(item.dtype)
                arrays[name] = FileArray(path, "hdf5", name, item.shape, TEXT if is_text else item.dtype)
            elif not name.startswith("#"):  # where MATLAB keeps the contents of cells and objects
                arrays[name] = version_7_array(path, name, item)
            _check_count(path, len(arrays))

    with open_hdf5(path) as file:
        file.visititems(visit)  # which follows no link to another file
    return arrays


def _check_count(path: Path, count: int) -> None:
    if count > MAX_ARRAYS:
        raise InputError(
            f"{path} has more than the limit of {MAX_ARRAYS:,} arrays. Stack the samples in one."
        )


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether it is in Fortran order, and the type."""
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


def _describe(path: Path, kind: str, member: str, stream: IO[bytes], size: int) -> FileArray:
    shape, is_column_major, dtype = _read_header(stream)
    array = FileArray(path, kind, member, shape, dtype, is_column_major)
    if not dtype.hasobject and stream.tell() + math.prod(shape) * dtype.itemsize != size:
        raise InputError(
            f"{array.source} claims the shape {shape} of {dtype}, which does not fit its {size:,} bytes: it is "
            "cut short, or several arrays were saved into it. Save or copy it again."
        )
    return array


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib, NumPy and h5py each have their own errors for a damaged file.
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"{path} is damaged or cut short ({cause}). Save or copy it again.") from error
