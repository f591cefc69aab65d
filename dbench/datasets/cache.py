"""Arrays that are computed once and then shared, read-only, by every process."""

import io
import logging
import math
import os
import re
import shutil
import struct
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError
from dbench.files import data_folder, replacing
from dbench.hashing import digest
from dbench.progress import progress_bar

_log = logging.getLogger(__name__)

# Follows the pixels, where NumPy ignores it: their CRC-32, and the modification time we gave the file.
_SEAL = struct.Struct("<Iq")
_BLOCK_BYTES = 1 << 24


def cache_folder() -> Path:
    return data_folder() / "cache"


def cache_key(name: str, version: int, **settings: Any) -> str:
    """A key that changes with a dataset's version and settings."""
    return f"{name}-v{version}-{digest(settings)[:12]}"


def cache_path(key: str, suffix: str) -> Path:
    # The digest keeps apart keys that differ only in case, or in characters that a file name cannot hold.
    return cache_folder() / f"{re.sub(r'[^A-Za-z0-9-]+', '-', key)[:60]}.{digest(key)[:16]}{suffix}"


def cached_images(
    key: str, shape: Sequence[int], slabs: Callable[[], Iterable[NDArray[np.uint8]]]
) -> "np.memmap[Any, np.dtype[np.uint8]]":
    """The images under `key`, built on first use from `slabs()`: successive runs of uint8 rows.

    Start the key with the dataset's name, and change it whenever the images do (see `cache_key`).
    """
    path, shape = cache_path(key, ".npy"), tuple(int(size) for size in shape)
    if not _is_intact(path, shape):
        with exclusive_writer(path):
            if not _is_intact(path, shape):
                _discard_damaged(path)
                require_space(path.parent, math.prod(shape))
                with replacing(path) as temporary:
                    _write_images(temporary, shape, slabs(), label=key)
    return np.load(path, mmap_mode="r")


def has_images(key: str, shape: Sequence[int]) -> bool:
    """Whether `cached_images` would return without building."""
    return _is_intact(cache_path(key, ".npy"), tuple(int(size) for size in shape))


def cached_array(key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """The small array under `key`, computed on first use."""
    path = cache_path(key, ".npz")
    if (stored := read_arrays(path)) is None:
        with exclusive_writer(path):
            if (stored := read_arrays(path)) is None:
                _discard_damaged(path)
                stored = {"array": np.asarray(compute())}
                write_arrays(path, stored)
    return stored["array"]


def read_arrays(path: Path) -> dict[str, NDArray[Any]] | None:
    """What `write_arrays` stored, or None if the file is missing or fails its checksums."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            # NumPy stops reading where a damaged header says to, which may be short of the checksum.
            return None if zipfile.ZipFile(stream).testzip() else dict(archive) or None
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return None


def write_arrays(path: Path, arrays: dict[str, NDArray[Any]]) -> None:
    with replacing(path) as temporary, temporary.open("wb") as stream:
        np.savez(stream, **arrays)  # type: ignore[arg-type]


@contextmanager
def exclusive_writer(path: Path) -> Iterator[None]:
    """Be the only process that writes `path`, and clear away what a killed one left."""
    lock = _lock(path.name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=2)
        except filelock.Timeout:
            _log.warning("Waiting for another process to finish writing %s.", path)
            lock.acquire()
        try:
            _remove_abandoned_files(path)
            yield
        finally:
            lock.release()
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error}. Set DBENCH_DATA to a writable folder with enough space."
        ) from error


def require_space(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if free < size:
        raise InputError(
            f"The data needs {size / 1e6:,.0f} MB in {folder}, which has {free / 1e6:,.0f} MB free. "
            "Make room, or set DBENCH_DATA to a folder on a larger disk."
        )


def _lock(file_name: str) -> filelock.BaseFileLock:
    return filelock.FileLock(data_folder() / ".locks" / f"{file_name}.lock")


def _remove_abandoned_files(locked: Path) -> None:
    """A partial file is abandoned if nobody else holds the lock on its final name."""
    for partial in locked.parent.glob(".partial-*-*"):
        final_name = partial.name.split("-", 2)[2]
        if final_name == locked.name:
            partial.unlink(missing_ok=True)
        else:
            with suppress(filelock.Timeout, PermissionError), _lock(final_name).acquire(timeout=0):
                partial.unlink(missing_ok=True)


def _discard_damaged(path: Path) -> None:
    if path.exists():
        _log.warning("The cached file %s is damaged, so it is being built again.", path)
        path.unlink()


def _header(shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    return header.getvalue()


def _write_images(path: Path, shape: tuple[int, ...], slabs: Iterable[NDArray[np.uint8]], label: str) -> None:
    checksum, rows = 0, 0
    title = "Preparing " + re.sub(r"-v\d.*", "", label)[:40]
    # Plain writes: pages written through a memory map would count as resident memory.
    with path.open("wb") as stream, progress_bar(title, shape[0], " images") as progress:
        stream.write(_header(shape))
        for slab in slabs:
            if slab.dtype != np.uint8 or slab.shape[1:] != shape[1:]:
                raise InputError(f"{label} must give uint8 slabs of {shape}, not {slab.dtype} {slab.shape}.")
            block = np.ascontiguousarray(slab).reshape(-1).data
            stream.write(block)
            checksum = zlib.crc32(block, checksum)
            rows += len(slab)
            progress.update(len(slab))
            del slab, block  # or two slabs would be alive while the next is made
            if rows > shape[0]:
                break
        if rows != shape[0]:
            raise InputError(f"{label} gave {rows:,} images where {shape[0]:,} were expected.")
        # In the past, so that any later write changes it; even, as some file systems count in twos.
        sealed_at = int(time.time()) // 2 * 2 - 2
        stream.write(_SEAL.pack(checksum, sealed_at))
    with suppress(OSError):
        os.utime(path, (sealed_at, sealed_at))


def _is_intact(path: Path, shape: tuple[int, ...]) -> bool:
    """Whether the file is as we wrote it. Its pixels are read only if it was touched or copied since."""
    header, size = _header(shape), math.prod(shape)
    try:
        with path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            if status.st_size != len(header) + size + _SEAL.size or stream.read(len(header)) != header:
                return False
            stream.seek(-_SEAL.size, os.SEEK_END)
            checksum, sealed_at = _SEAL.unpack(stream.read())
            if status.st_mtime == sealed_at:
                return True
            stream.seek(len(header))
            if _checksum(stream, size) != checksum:
                return False
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}. Set DBENCH_DATA to a folder of your own.") from error
    with suppress(OSError, OverflowError):  # in a read-only cache, the check is simply repeated
        os.utime(path, (sealed_at, sealed_at))
    return True


def _checksum(stream: BinaryIO, size: int) -> int:
    checksum = 0
    for start in range(0, size, _BLOCK_BYTES):
        checksum = zlib.crc32(stream.read(min(_BLOCK_BYTES, size - start)), checksum)
    return checksum
