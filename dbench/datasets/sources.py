"""Descriptions of the publishers' files, and where they are looked for."""

import os
from dataclasses import dataclass
from pathlib import Path

from dbench.datasets.cache import data_folder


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
