"""Text files in the encodings and line ends that editors and spreadsheets save."""

import math
import re
from pathlib import Path

from dbench.errors import InputError

_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252", "utf_16_le", "utf_16_be"]  # the likeliest first
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


def read_text(path: str | Path, max_bytes: int) -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with every line ending in "\\n"."""
    import charset_normalizer

    # Its measure of mess is made for prose, and would reject or misrank tables of numbers and symbols.
    readings = charset_normalizer.from_bytes(
        _read_bytes(Path(path), max_bytes),
        cp_isolation=_ENCODINGS,
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    for reading in sorted(readings, key=lambda one: _ENCODINGS.index(one.encoding)):
        text = str(reading)
        # Nearly any bytes pass for UTF-16 without a mark, as Chinese.
        is_sure = not reading.encoding.endswith(("_le", "_be")) or 2 * len(
            text.encode("ascii", "ignore")
        ) > len(text)
        if is_sure and not _CONTROL_CHARACTERS.search(text):
            # Marks pile up when a file is saved twice, and old Windows tools end a file with Ctrl-Z.
            text = text.lstrip("\ufeff").rstrip("\x1a")
            return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as plain UTF-8 text.")


def unreadable(path: Path, error: OSError) -> InputError:
    """The message for a file that could not be opened."""
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path} does not exist. Check the path.")
    if isinstance(error, IsADirectoryError):
        return InputError(f"{path} is a folder. Give the path of a file.")
    return InputError(f"{path} cannot be read: {error.strerror or error}.")


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    too_large = InputError(f"{path} is larger than the limit of {max_bytes:,} bytes for this kind of file.")
    content = bytearray()
    try:
        if path.stat().st_size > max_bytes:
            raise too_large
        with path.open("rb") as file:
            while chunk := file.read(2**20):  # A pipe reports no size.
                content += chunk
                if len(content) > max_bytes:
                    raise too_large
    except OSError as error:
        raise unreadable(path, error) from error
    return bytes(content)
