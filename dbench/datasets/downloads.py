"""Getting a publisher's file: from where the user put it, or else by download."""

import threading
from pathlib import Path
from typing import Any, BinaryIO

from dbench.datasets.cache import exclusive_writer
from dbench.datasets.consent import LARGE_BYTES, require_consent
from dbench.datasets.sources import SourceFile
from dbench.errors import InputError
from dbench.files import file_digest, replacing

_ANSWER_SECONDS = 8.0
_STALL_SECONDS = 20.0
UNOFFICIAL_REMEDY = (
    "To use it although it is not the official file, add --bind dataset.verify_checksum=False."
)


class _TooLarge(Exception):
    def __init__(self, size: int) -> None:
        self.size = size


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
        raise InputError(
            f"{described} is damaged or is another file: its checksum is {found}, not {' or '.join(accepted)}. "
            f"{UNOFFICIAL_REMEDY} Otherwise: {remedy}"
        )


def _download(file: SourceFile, verify_checksum: bool, remedy: str) -> None:
    with replacing(file.destination) as temporary:
        with temporary.open("wb") as stream:
            is_large = file.download_bytes > LARGE_BYTES
            failure = _TooLarge(file.download_bytes) if is_large else _transfer(file.address, stream)
            if isinstance(failure, _TooLarge):
                require_consent(file, failure.size, remedy)
                failure = _transfer(file.address, stream, may_be_large=True)
        if failure:
            raise InputError(f"Cannot download {file.address}: {_explain(failure)}. {remedy}") from failure
        if verify_checksum:
            _verify(file, temporary, f"The download from {file.address}", remedy)


def _transfer(address: str, stream: BinaryIO, may_be_large: bool = False) -> Exception | None:
    """Copy `address` into `stream`; return the error, if there was one.

    A socket's timeout does not cover the name lookup, and starts again for each of a host's addresses, so
    behind a firewall it could take minutes. The transfer runs in a thread that we can stop waiting for.
    """
    import pooch

    answered = threading.Event()
    failures: list[Exception] = []

    def on_response(response: Any, **_: Any) -> None:
        if response.is_redirect:
            return
        answered.set()
        size = int(response.headers.get("Content-Length", 0))
        if response.ok and size > LARGE_BYTES and not may_be_large:
            response.close()
            raise _TooLarge(size)

    download = pooch.HTTPDownloader(
        progressbar=True,
        chunk_size=1 << 16,
        timeout=(_ANSWER_SECONDS / 2, _STALL_SECONDS),
        hooks={"response": on_response},
        headers={"User-Agent": "dbench"},  # Wikimedia's policy asks clients to name themselves
    )

    def run() -> None:
        try:
            download(address, stream, None)
        except Exception as error:
            failures.append(error)
        answered.set()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    if not answered.wait(_ANSWER_SECONDS):
        return TimeoutError(f"no answer within {_ANSWER_SECONDS:g} seconds")
    thread.join()
    return failures[0] if failures else None


def _explain(error: BaseException) -> str:
    """The innermost cause, which is the readable one: "Connection refused"."""
    if isinstance(error, ValueError):  # how requests reports an address that it cannot parse
        return "it is not an http or https address (check DBENCH_MIRROR)"
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(getattr(error, "strerror", None) or error).rstrip(".")
