"""Text files in the encodings and line ends that editors and spreadsheets save."""

import codecs
import re
from pathlib import Path

from dbench.errors import InputError

# UTF-32 comes first because its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


def read_text(path: str | Path, max_bytes: int) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, with every line ending in "\\n"."""
    content = _read_bytes(Path(path), max_bytes)
    for encoding in _likely_encodings(content):
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if not _CONTROL_CHARACTERS.search(text):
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


def _likely_encodings(content: bytes) -> list[str]:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return [encoding]
    # Without a mark, UTF-16 shows as a zero byte beside most Latin letters and digits.
    start = content[:4096]
    if start[1::2].count(0) > len(start) / 4:
        return ["utf-16-le"]
    if start[0::2].count(0) > len(start) / 4:
        return ["utf-16-be"]
    return ["utf-8", "cp1252"]
