"""The data folder, and file operations that never leave a half-written file under its final name."""

import errno
import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from dbench.errors import InputError


def data_folder() -> Path:
    """DBENCH_DATA, else the user's cache folder. It may not exist yet."""
    return (
        Path(os.environ.get("DBENCH_DATA") or platformdirs.user_cache_dir("dbench")).expanduser().absolute()
    )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The suffix is kept because NumPy and Matplotlib choose the format from it.
    temporary = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Blame what the system refuses on the place that the user chose."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Make room, or choose another place."
        ) from error


def require_vacant(path: Path, replace: bool) -> None:
    """For a file that the user has named."""
    if os.path.lexists(path) and not replace:
        raise InputError(f"{path} already exists. Choose another name, or give --replace.")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="\n")


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def partial_files(folder: Path, name: str = "*") -> list[Path]:
    """What a killed `replacing` left in `folder`. `name` is a pattern for the rest of the name."""
    return [path for path in folder.glob(f".partial-{name}") if path.is_file()]


def remove_partial_files(folder: Path, name: str = "*") -> None:
    """Call it only while no other process writes those files."""
    for partial in partial_files(folder, name):
        partial.unlink(missing_ok=True)


def is_storage_error(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (
        errno.ENOSPC,
        errno.EDQUOT,
        errno.EFBIG,
        errno.EROFS,
    )
