"""Reading files straight out of a zip archive. Nothing is ever extracted to disk."""

import zipfile
from typing import IO

from dbench.datasets.conversion import LayoutError


def find_member(archive: zipfile.ZipFile, name: str) -> str | None:
    """The member `name`, at the top of the archive or in one enclosing folder, as GitHub packs them."""
    found = [member for member in archive.namelist() if name in (member, member.partition("/")[2])]
    if len(found) > 1:
        raise LayoutError(f"it holds {name} more than once: {found}")
    return found[0] if found else None


def open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    if not (member := find_member(archive, name)):
        raise LayoutError(f"it holds no {name}")
    return archive.open(member)
