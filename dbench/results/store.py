"""Where runs live: OUT/dataset/protocol/model-configuration/seed-N/."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from dbench.config.spec import RunSpec
from dbench.errors import InputError
from dbench.results.record import Record, read_record

RECORD_NAME = "result.json"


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


def find_runs(paths: Iterable[str | Path]) -> list[RunFolder]:
    """Every run with a record at or below `paths`, once each."""
    found: dict[Path, RunFolder] = {}
    for path in map(Path, paths):
        if path.is_file() and path.name == RECORD_NAME:
            folders = [path.parent]
        elif path.is_dir():
            folders = sorted(Path(folder) for folder, _, names in os.walk(path) if RECORD_NAME in names)
        else:
            raise InputError(f"{path} is not a results folder. Give the --out folder of `dbench run`.")
        if not folders:
            raise InputError(
                f"There is no {RECORD_NAME} under {path}. Give the --out folder of `dbench run`."
            )
        for folder in folders:
            found.setdefault(folder.resolve(), RunFolder(folder))
    return list(found.values())
