"""Getting a publisher's file: from where the user put it, or else by download."""

import logging
from pathlib import Path

from dbench.datasets.cache import exclusive_writer
from dbench.datasets.consent import LARGE_BYTES, require_consent
from dbench.datasets.sources import SourceFile
from dbench.errors import InputError
from dbench.files import file_digest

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
