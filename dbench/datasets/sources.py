"""A publisher's files: what they are, where the user may have put them, and downloading the rest with consent."""

import logging
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from dbench.datasets.cache import exclusive_writer
from dbench.errors import InputError
from dbench.files import data_folder, file_digest


@dataclass(frozen=True)
class SourceFile:
    """A file that a dataset is read from."""

    name: str
    # Where it can be downloaded. Without this it must be placed by hand.
    url: str = ""
    # As in "sha256:0a0f..." or "md5:7053...". Empty if the publishers' checksum is unknown.
    checksum: str = ""
    # Completes the sentence "Get NAME ..." for someone who fetches it by hand; by default "from URL".
    origin: str = ""
    # Names under which it is also accepted, such as a copy in another format.
    other_names: tuple[str, ...] = ()
    # Those of the publishers' own copies in other formats, which hold the same data.
    other_checksums: tuple[str, ...] = ()
    # In place of `checksum`: that of an earlier release, which today's may not match. A mismatch gets a notice.
    earlier_checksum: str = ""
    # At most how large it is. Give it if over 1 GB, so that the user is asked before any request is made.
    download_bytes: int = 0

    @property
    def destination(self) -> Path:
        return data_folder() / "downloads" / self.name

    @property
    def address(self) -> str:
        """Where a download would come from; empty if there would be none."""
        mirror = os.environ.get("DBENCH_MIRROR")
        return f"{mirror.rstrip('/')}/{self.name}" if mirror and self.url else self.url

    @property
    def instructions(self) -> str:
        return f"Get {self.name} {self.origin or f'from {self.url}'} and put it in {self.destination.parent}."

    def find(self) -> Path | None:
        folders = (self.destination.parent, data_folder())
        paths = (folder / name for name in (self.name, *self.other_names) for folder in folders)
        return next((path for path in paths if os.path.isfile(path)), None)  # noqa: PTH113 (never raises)


LARGE_BYTES = 10**9
_VARIABLE = "DBENCH_LARGE_DOWNLOADS"
_YES = ("y", "yes", "1", "true")


def require_consent(file: SourceFile, size: int, remedy: str) -> None:
    """Return if the user agrees to download `size` bytes, now or in advance."""
    if os.environ.get(_VARIABLE, "").strip().lower() in _YES:
        return
    facts = f"{file.name} is a download of up to {size / 1e9:.1f} GB from {file.address}"
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        raise InputError(
            f"{facts}, and there is no terminal to ask on. To agree in advance, set {_VARIABLE}=yes. "
            f"Otherwise: {remedy}"
        )
    print(f"{facts}. Save it in {file.destination.parent}? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in _YES:
        raise InputError(f"{file.name} was not downloaded. Run this again and answer yes, or: {remedy}")


_log = logging.getLogger(__name__)

UNOFFICIAL_REMEDY = (
    "To use it although it is not the official file, add --bind dataset.verify_checksum=False."
)


class _WrongFile(InputError):
    """Its checksum is not the publishers'."""


def fetch(file: SourceFile, *, verify_checksum: bool = True, alternative: str = "") -> Path:
    """The path of `file`. `alternative` is a sentence for when it cannot be had."""
    remedy = f"{file.instructions} {alternative}".strip()
    if not file.find():
        if not file.address:
            raise InputError(f"{file.name} is missing, and dbench does not download it. {remedy}")
        if not verify_checksum and file.address == file.url and file.url.startswith("http:"):
            raise InputError(
                f"{file.name} comes over plain HTTP, so dbench downloads it only with its checksum verified. "
                f"Remove dataset.verify_checksum=False, or: {remedy}"
            )
        with exclusive_writer(file.destination):
            if not file.find():
                _download(file, verify_checksum, remedy)
                return file.destination
    path = file.find() or file.destination
    if verify_checksum:
        _verify(file, path, str(path), remedy)
    return path


def checksum_of(path: Path, algorithm: str = "sha256") -> str:
    try:
        return f"{algorithm}:{file_digest(path, algorithm)}"
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the file's permissions.") from error


def _verify(file: SourceFile, path: Path, described: str, remedy: str) -> None:
    if not file.checksum:
        return
    found = checksum_of(path, file.checksum.partition(":")[0])
    if found not in (accepted := (file.checksum, *file.other_checksums)):
        raise _WrongFile(
            f"{described} is damaged or is another file: its checksum is {found}, not {' or '.join(accepted)}. "
            f"{UNOFFICIAL_REMEDY} Otherwise: {remedy}"
        )


def _download(file: SourceFile, verify_checksum: bool, remedy: str) -> None:
    from dbench.datasets.transfer import Transfer, TransferError

    agreed = False

    def agree(size: int) -> None:
        nonlocal agreed
        if size > LARGE_BYTES and not agreed:
            require_consent(file, size, remedy)
            agreed = True

    agree(file.download_bytes)
    transfer = Transfer(file.address, file.destination, verify_checksum and bool(file.checksum), agree)
    for is_last_chance in (False, True):
        try:
            transfer.complete()
            if verify_checksum:
                _verify(file, transfer.path, f"The download from {file.address}", remedy)
        except TransferError as error:
            raise InputError(f"Cannot download {file.address}: {error}. {remedy}") from error
        except _WrongFile:
            was_pieced_together = transfer.has_resumed
            transfer.discard()
            if is_last_chance or not was_pieced_together:
                raise
            _log.warning("The resumed download of %s fails its checksum, so it starts afresh.", file.name)
        else:
            transfer.keep()
            return
