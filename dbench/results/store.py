"""Where runs live: OUT/dataset/protocol/model-configuration/seed-N/."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dbench.config.spec import RunSpec
from dbench.errors import InputError
from dbench.files import remove_partial_files, replacing, write_text
from dbench.results.record import Record, read_json, read_record

RECORD_NAME = "result.json"
_TRIALS_MARK = ".trials"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of(cls, spec: RunSpec, out: Path) -> "RunFolder":
        row = f"{spec.model['name']}-{spec.configuration_id[:8]}"
        return cls(out / spec.dataset["name"] / spec.protocol["name"] / row / f"seed-{spec.seed}")

    @property
    def record(self) -> Path:
        return self.path / RECORD_NAME

    @property
    def weights(self) -> Path:
        return self.path / "weights.pt"

    @property
    def history(self) -> Path:
        return self.path / "history.csv"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.pt"

    @property
    def error_log(self) -> Path:
        return self.path / "error.log"

    @property
    def plugins(self) -> Path:
        return self.path / "plugins"

    @property
    def lock(self) -> Path:
        return self.path / ".lock"

    def read(self) -> Record | None:
        return read_record(self.record) if self.record.exists() else None


def require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"0")
    except OSError as error:
        cause = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write to {folder}: {cause}. Choose another folder with --out.") from error


def trials_folder(out: Path, mark: bool) -> Path:
    """Where `dbench tune` keeps its trials. The mark hides them from `find_runs` on any folder above."""
    folder = out / "trials"
    if not (folder / _TRIALS_MARK).exists() and any(_recorded_folders(folder)):
        raise InputError(
            f"{folder} holds results that are no trials, and tuning would hide them from tables. "
            "Move them, or choose another folder with --out."
        )
    if mark:
        require_writable(folder)
        (folder / _TRIALS_MARK).touch()
    return folder


def find_unfinished(paths: Iterable[str | Path]) -> list[RunFolder]:
    """Every run at or below `paths` that has a checkpoint and no record, trials included."""
    found = {
        Path(folder).resolve(): RunFolder(Path(folder)) for path in paths for folder, _, _ in os.walk(path)
    }
    return [one for _, one in sorted(found.items()) if one.checkpoint.exists() and not one.record.exists()]


def find_runs(paths: Iterable[str | Path], allow_unfinished: bool = False) -> list[RunFolder]:
    """Every run with a record at or below `paths`, once each. A search's trials are found only by their own folder.

    A path without any is refused, unless it holds unfinished runs and those are allowed.
    """
    found: dict[Path, RunFolder] = {}
    for path in map(Path, paths):
        if path.is_file() and path.name == RECORD_NAME:
            folders = [path.parent]
        elif path.is_dir():
            folders = sorted(_recorded_folders(path))
        else:
            raise InputError(f"{path} is not a results folder. Give the --out folder of `dbench run`.")
        if not folders and not (allow_unfinished and find_unfinished([path])):
            raise InputError(
                f"There is no {RECORD_NAME} under {path}. Give the --out folder of `dbench run`."
            )
        for folder in folders:
            found.setdefault(folder.resolve(), RunFolder(folder))
    return list(found.values())


def _recorded_folders(top: Path) -> Iterator[Path]:
    for folder, below, names in os.walk(top):
        if _TRIALS_MARK in names and Path(folder) != top:
            below.clear()
        elif RECORD_NAME in names:
            yield Path(folder)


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
