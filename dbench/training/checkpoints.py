"""Weights and checkpoints on disk: atomic, checksummed, and loaded without running any code."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from dbench.errors import InputError
from dbench.files import replacing
from dbench.hashing import checksum

FORMAT_VERSION = 1


class DamagedFile(InputError):
    pass


class NewerFile(InputError):
    pass


def save(path: Path, state: Mapping[str, Any]) -> None:
    # Serialised in memory first, so that a full disk raises an OSError and not torch's own error.
    content = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, "checksum": checksum(state), "state": state}, content)
    with replacing(path) as temporary:
        temporary.write_bytes(content.getbuffer())


def load(path: Path) -> dict[str, Any]:
    content = io.BytesIO(path.read_bytes())
    try:
        stored = torch.load(content, map_location="cpu", weights_only=True)
        newer = stored["format_version"] > FORMAT_VERSION
        intact = newer or stored["checksum"] == checksum(stored["state"])
    except Exception:  # a damaged archive can raise nearly anything
        newer, intact = False, False
    if newer:
        raise NewerFile(f"{path} was written by a newer dbench. Upgrade dbench to read it.")
    if not intact:
        raise DamagedFile(
            f"{path} is damaged. Restore it from a copy, or delete its folder to train it again."
        )
    return stored["state"]
