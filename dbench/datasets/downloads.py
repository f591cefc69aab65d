"""Getting a publisher's file: from where the user put it, or else by download."""

import threading
from pathlib import Path
from typing import BinaryIO

from dbench.datasets.cache import exclusive_writer
from dbench.datasets.sources import SourceFile
from dbench.errors import InputError
from dbench.files import file_digest, replacing

_ANSWER_SECONDS = 8.0
_STALL_SECONDS = 20.0
UNOFFICIAL_REMEDY = (
    "To use it although it is not the official file, add --bind dataset.verify_checksum=False."
)


def fetch(file: SourceFile, *, verify_checksum: bool = True, alternative: str = "") -> Path:
    """The path of `file`. `alternative` is a sentence for when it cannot be had."""
    remedy = f"{file.instructions} {alternative}".strip()
    if not file.find():
        if not file.address:
            raise InputError(f"{file.name} is missing, and dbench does not download it. {remedy}")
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
    if file.checksum and (found := checksum_of(path, file.checksum.partition(":")[0])) != file.checksum:
        raise InputError(
            f"{described} is damaged or is another file: its checksum is {found}, not {file.checksum}. "
            f"{UNOFFICIAL_REMEDY} Otherwise: {remedy}"
        )


def _download(file: SourceFile, verify_checksum: bool, remedy: str) -> None:
    with replacing(file.destination) as temporary:
        with temporary.open("wb") as stream:
            failure = _transfer(file.address, stream)
        if failure:
            raise InputError(f"Cannot download {file.address}: {_explain(failure)}. {remedy}") from failure
        if verify_checksum:
            _verify(file, temporary, f"The download from {file.address}", remedy)


def _transfer(address: str, stream: BinaryIO) -> Exception | None:
    """Copy `address` into `stream`; return the error, if there was one.

    A socket's timeout does not cover the name lookup, and starts again for each of a host's addresses, so
    behind a firewall it could take minutes. The transfer runs in a thread that we can stop waiting for.
    """
    import pooch

    answered = threading.Event()
    failures: list[Exception] = []
    download = pooch.HTTPDownloader(
        progressbar=True,
        chunk_size=1 << 16,
        timeout=(_ANSWER_SECONDS / 2, _STALL_SECONDS),
        hooks={"response": lambda response, **_: None if response.is_redirect else answered.set()},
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
