"""From a publisher's files to a memory-mapped Dataset, once.

A conversion leaves two files in the cache: the images, and a small record of everything else. With both in
place, the source files are no longer needed.
"""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets import cache
from dbench.datasets.dataset import SPLIT_NAMES, Dataset
from dbench.datasets.sources import UNOFFICIAL_REMEDY, SourceFile, checksum_of, fetch
from dbench.errors import InputError
from dbench.hashing import digest
from dbench.registry import DATASETS, look_alike

_log = logging.getLogger(__name__)


class LayoutError(Exception):
    """A source file does not hold what its publishers describe. The message is a clause: "it has no ..."."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """For a dataset of several files: blame whatever goes wrong inside on this one."""
    try:
        yield
    except Exception as error:
        error.add_note(str(path))
        raise


@dataclass(frozen=True)
class Contents:
    """What a loader found in its files."""

    image_shape: tuple[int, int, int]
    # Successive runs of uint8 images. A generator, so that nothing is read until it is needed.
    slabs: Iterable[NDArray[np.uint8]]
    factors: NDArray[Any]
    splits: Mapping[str, NDArray[np.intp]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Record:
    fingerprint: str
    shape: list[int]
    checksums: list[str]
    stamps: list[list[int]]
    arrays: dict[str, NDArray[Any]]  # the factors and the splits


def converted_dataset(
    name: str,
    read: Callable[..., Contents],
    *,
    verify_checksum: bool,
    files: Sequence[SourceFile] | None = None,
    official_shape: tuple[int, int, int, int] | None = None,
    **description: Any,
) -> Dataset:
    """The registered dataset `name`, which `read` extracts from the paths of its files.

    Give `files` if the registered ones depend on settings. `official_shape` is checked in place of a checksum
    that nobody has published. `description` holds the remaining fields of the Dataset, such as `factor_names`.
    """
    entry = DATASETS.get(name)
    conversion = _Conversion(
        name, entry.version, files or entry.declared["files"], verify_checksum, official_shape
    )
    if not (record := conversion.finished()):
        with cache.exclusive_writer(conversion.record_path):
            record = conversion.finished() or conversion.run(read)
    if not verify_checksum:
        _log.warning("%s was not checked against the official files; its scores may not be comparable.", name)
    return Dataset(
        cache.cached_images(conversion.images_key(record.fingerprint), record.shape, lambda: ()),
        record.arrays["factors"],
        fingerprint=record.fingerprint,
        splits={split: record.arrays[split] for split in SPLIT_NAMES if split in record.arrays},
        **description,
    )


def is_converted(name: str, files: Sequence[SourceFile], verify_checksum: bool) -> bool:
    """Whether `converted_dataset` would do without its files."""
    return bool(_Conversion(name, DATASETS.get(name).version, files, verify_checksum, None).finished())


@dataclass(frozen=True)
class _Conversion:
    name: str
    version: int
    files: Sequence[SourceFile]
    verify_checksum: bool
    official_shape: tuple[int, ...] | None

    @property
    def record_path(self) -> Path:
        files = [(file.name, file.checksum) for file in self.files]
        key = cache.cache_key(self.name, self.version, files=files, verify_checksum=self.verify_checksum)
        return cache.cache_path(key, ".npz")

    def images_key(self, fingerprint: str) -> str:
        return cache.cache_key(self.name, self.version, fingerprint=fingerprint)

    def finished(self) -> _Record | None:
        """The record of an earlier conversion, if it is whole and no source has been replaced since."""
        record = self._load()
        if not record or not cache.has_images(self.images_key(record.fingerprint), record.shape):
            return None
        stamps = record.stamps.copy()
        for index, file in enumerate(self.files):
            # A verified file can only be replaced by itself or by a wrong one.
            if (self.verify_checksum and file.checksum) or not (path := file.find()):
                continue
            record.stamps[index] = _stamp(path)
            if record.stamps[index] != stamps[index] and _measure(file, path) != record.checksums[index]:
                return None
        if record.stamps != stamps:
            with suppress(OSError):  # in a read-only cache, the file is simply hashed again
                self._save(record)
        return record

    def run(self, read: Callable[..., Contents]) -> _Record:
        if self.record_path.exists():
            _log.warning(
                "The cached %s is damaged, or its source has changed. Converting it again.", self.name
            )
        rendered = look_alike(self.name)
        offer = f"Or use --dataset {rendered}, our look-alike, which needs no download."
        alternative = offer if rendered != self.name else ""
        paths = [
            fetch(file, verify_checksum=self.verify_checksum, alternative=alternative) for file in self.files
        ]
        stamps = [_stamp(path) for path in paths]
        checksums = [
            file.checksum if self.verify_checksum and file.checksum else _measure(file, path)
            for file, path in zip(self.files, paths, strict=True)
        ]
        for file, path, checksum in zip(self.files, paths, checksums, strict=True):
            if self.verify_checksum and file.earlier_checksum not in ("", checksum):
                _log.warning(
                    "%s has the checksum %s, not the %s of the release that we know. Only its layout is "
                    "checked, so look at its images: dbench data info %s",
                    *(path, checksum, file.earlier_checksum, self.name),
                )
        fingerprint = digest([self.name, self.version, checksums, self.verify_checksum])
        with self._blaming(paths):
            contents = read(*paths)
        shape = (len(contents.factors), *contents.image_shape)
        if self.verify_checksum and self.official_shape not in (None, shape):
            raise InputError(
                f"{paths[0]} gives images of the shape {shape}, but {self.name} has {self.official_shape}. "
                f"{UNOFFICIAL_REMEDY} Otherwise: {self.files[0].instructions}"
            )

        def slabs() -> Iterator[NDArray[np.uint8]]:
            with self._blaming(paths):
                yield from contents.slabs

        cache.cached_images(self.images_key(fingerprint), shape, slabs)
        superseded = self._load()
        arrays = {"factors": contents.factors, **contents.splits}
        record = _Record(fingerprint, list(shape), checksums, stamps, arrays)
        self._save(record)
        if superseded and superseded.fingerprint != fingerprint:
            cache.cache_path(self.images_key(superseded.fingerprint), ".npy").unlink(missing_ok=True)
        return record

    @contextmanager
    def _blaming(self, paths: Sequence[Path]) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each format's reader has its own dozen ways to reject a damaged file
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            if isinstance(error, InputError):  # whose remedy is meant for the user's own files
                cause = cause.rpartition(". ")[0] or cause
            elif not isinstance(error, LayoutError):
                cause = f"it is damaged or in another format ({type(error).__name__}: {cause})"
            files = dict(zip(map(str, paths), self.files, strict=True))
            blamed = [path for path in files if path in getattr(error, "__notes__", ())] or list(files)
            remedy = " ".join(files[path].instructions for path in blamed)
            raise InputError(
                f"Cannot read {', '.join(blamed)} as {self.name}: {cause}. Remove it. {remedy}"
            ) from error

    def _load(self) -> _Record | None:
        arrays = cache.read_arrays(self.record_path)
        if not arrays or "facts" not in arrays:
            return None
        facts = json.loads(arrays.pop("facts").item())
        return _Record(**facts, arrays=arrays)

    def _save(self, record: _Record) -> None:
        facts = json.dumps({name: value for name, value in vars(record).items() if name != "arrays"})
        # The facts go last, so a record that has them has everything.
        cache.write_arrays(self.record_path, {**record.arrays, "facts": np.array(facts)})


def _measure(file: SourceFile, path: Path) -> str:
    return checksum_of(path, file.earlier_checksum.partition(":")[0] or "sha256")


def _stamp(path: Path) -> list[int]:
    """Changes whenever the file does. Unlike the modification time, copying cannot preserve st_ctime."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
