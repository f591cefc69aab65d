"""Keeping a machine's paths out of records, which are published.

Free text loses its folders. A path in a plugin's setting gets a stand-in, NAME#path-PLACE[-CONTENT]: PLACE is a digest
of the path as it was given, and CONTENT that of a file's bytes, so that an edited file makes new runs. The data folder
notes what each stand-in means on this machine.
"""

import functools
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dbench.errors import InputError
from dbench.files import data_folder, file_digest, replacing, writing
from dbench.hashing import digest

_STAND_IN = re.compile(r"([^/\\]*)#path-([0-9a-f]{12})(?:-([0-9a-f]{12}))?")
_ROOTED = re.compile(r"(?:(?:file:|~[\w.-]*|\.\.?|[A-Za-z]:|\\|\$\w+|\$\{\w+\}|%\w+%)[/\\]+|/+)[^\s/\\]")
_WITHIN = re.compile(r"(?<![\w/.)\]])/[^\s/]+/[^\s/]")  # as in "lora:/home/ada/w.pt", but not an address


def hidden(value: Any) -> Any:
    """`value` with a stand-in for each path in it."""
    return in_every_text(_stand_in, value)


def revealed(value: Any) -> Any:
    """`value` with each stand-in turned back into its path."""
    return in_every_text(_path, value)


def in_every_text(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {change(key): in_every_text(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(in_every_text(change, item) for item in value)
    return change(value) if isinstance(value, str) else value


def is_rooted(text: str) -> bool:
    """Whether it is spelt as a path, or holds one, whatever lies there."""
    return bool(_ROOTED.match(text) or _WITHIN.search(text))


def _last_part(text: str) -> str:
    return re.split(r"[/\\]", text.rstrip("/\\"))[-1]


def _is_path(text: str) -> bool:
    # A bare word such as 'train' is none, even if a folder here has that name.
    if is_rooted(text) or (_last_part(text) and _last_part(text) != text and os.path.exists(text)):  # noqa: PTH110
        return True
    return "." in text and os.path.isfile(text)  # noqa: PTH113 (never raises)


def _stand_in(text: str) -> str:
    if _STAND_IN.fullmatch(text) or not _is_path(text):
        return text
    place = digest(text)[:12]
    if _noted(place) != text:
        with writing(_note(place)), replacing(_note(place)) as temporary:
            temporary.write_bytes(os.fsencode(text))
    return "-".join(filter(None, [f"{_last_part(text)}#path", place, _content(text)]))


def _path(text: str) -> str:
    if not (parts := _STAND_IN.fullmatch(text)):
        return text
    name, place, content = parts.groups()
    noted, here = _noted(place), f"./{name}"
    if content:
        found = next((one for one in (noted, here) if one and _content(one) == content), None)
    else:
        # What is not there may be for the plugin to make.
        found = next((one for one in (noted, here) if one and Path(one).expanduser().exists()), noted)
    if found is None:
        fault = f"{noted!r}, which has been moved or changed" if noted else "a path that is unknown here"
        raise InputError(
            f"The setting {text!r} stands for {fault}. Put what the run used, or a link to it, at {here!r}, "
            "or train again. For a file that the plugin writes, give it a folder."
        )
    return found


def _note(place: str) -> Path:
    return data_folder() / "paths" / place


def _noted(place: str) -> str | None:
    with suppress(OSError):
        return os.fsdecode(_note(place).read_bytes())
    return None


def _content(text: str) -> str:
    """Empty for a folder, which may be vast, or where the plugin writes."""
    with suppress(OSError, ValueError, RuntimeError):
        if (path := Path(os.path.expandvars(text)).expanduser().resolve()).is_file():
            found = path.stat()
            return _digest_once(path, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return ""


@functools.cache
def _digest_once(path: Path, *stamp: int) -> str:
    return file_digest(path)[:12]


_FOLDERS = re.compile(r"""(?<![\w.)\]])(?:~|[A-Za-z]:)?(?:[/\\]+[^\s/\\'"][^/\\'"\n]*)+[/\\]+(?=[^\s/\\])""")
_MAX_LENGTH = 500


def without_paths(text: str) -> str:
    return _FOLDERS.sub("", text[:_MAX_LENGTH])


def publishable(record: dict[str, Any]) -> dict[str, Any]:
    """Without the paths in what a plugin may have said of itself."""

    def cleaned(text: str) -> str:
        return _FOLDERS.sub("", text).lstrip(".") if is_rooted(text) else text

    return record | {name: in_every_text(cleaned, record[name]) for name in ("facts", "notices")}
