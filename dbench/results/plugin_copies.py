"""A run's copy of the source of its plugins. dbench writes it and points to it, and never runs it unasked."""

import json
from contextlib import suppress
from pathlib import Path

from dbench.files import remove_partial_files, replacing, write_text
from dbench.results.record import read_json
from dbench.results.store import RunFolder

_INDEX = "index.json"


def keep_copies(folder: RunFolder, sources: dict[str, dict[str, bytes]]) -> None:
    """`sources` has the files of each kind of plugin, by their paths. The first is the one to load."""
    if not (sources := {kind: files for kind, files in sources.items() if files}):
        return
    for kind, files in sources.items():
        for name, text in files.items():
            path = folder.plugins / kind / name
            remove_partial_files(path.parent)
            with replacing(path) as temporary:
                temporary.write_bytes(text)
    remove_partial_files(folder.plugins)
    index = {kind: f"{kind}/{next(iter(files))}" for kind, files in sources.items()}
    write_text(folder.plugins / _INDEX, json.dumps(index, indent=1) + "\n")


def find_copy(folder: RunFolder, kind: str) -> Path | None:
    """The file to give to --plugin, if the run has it."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        path = folder.plugins / read_json(folder.plugins / _INDEX, megabytes=1)[kind]
        if path.is_file() and path.resolve().is_relative_to(folder.plugins.resolve()):
            return path
    return None
