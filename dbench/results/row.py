"""row.json: what a leaderboard knows about a row beyond its seeds' records.

It lies beside the row's seed folders. Its sections "udr", "references" and "card" are each optional.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dbench.config.spec import RunSpec
from dbench.errors import InputError
from dbench.files import write_text
from dbench.results.record import Record, check_shape, finite_number, read_record
from dbench.results.store import RunFolder

ROW_NAME = "row.json"
TRAVERSAL_NAME = "traversal.png"
SCHEMA_VERSION = 1
_MAX_BYTES = 2**20

Row = dict[str, Any]

_NUMBERS = {"*": (int, float)}
_SECTIONS = {
    "udr": _NUMBERS,  # by run id
    "references": {
        "metrics": {"*": {"version": int, "settings": dict}},
        "exact": _NUMBERS,
        "random": _NUMBERS,
    },
    "card": {"description": str, "authors": str, "source": str, "settings_tried": (int, type(None))},
}


def read_row(folder: Path) -> Row | None:
    """The row.json in `folder`, or None when it has none."""
    path = folder / ROW_NAME
    if not path.exists():
        return None
    try:
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is not a file of at most {_MAX_BYTES // 2**20} MB")
        row = json.loads(path.read_bytes(), parse_constant=finite_number, parse_float=finite_number)
        check_shape(row, {"schema_version": int}, "")
        if row["schema_version"] <= SCHEMA_VERSION:
            _check_content(row)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except (ValueError, RecursionError, OverflowError) as error:
        raise InputError(
            f"{path} is not a valid row file: {error}. Restore it from a copy, or delete it and repeat "
            "the `dbench evaluate` or `dbench submit` that wrote it."
        ) from error
    if row["schema_version"] > SCHEMA_VERSION:
        raise InputError(f"{path} was written by a newer dbench. Upgrade dbench to read it.")
    return row


def update_row(folder: Path, configuration_id: str, **sections: dict[str, Any]) -> None:
    """Replace the given sections of the row.json in `folder`, and keep its others."""
    row = read_row(folder) or {}
    if row.get("configuration_id") != configuration_id:
        row = {}
    row |= {"schema_version": SCHEMA_VERSION, "configuration_id": configuration_id, **sections}
    _check_content(row)
    write_text(folder / ROW_NAME, json.dumps(row, indent=1, allow_nan=False, sort_keys=True) + "\n")


def _check_content(row: Row) -> None:
    present = {name: shape for name, shape in _SECTIONS.items() if name in row}
    check_shape(row, {"configuration_id": str, **present}, "")
    if row["schema_version"] < 1:
        raise ValueError("its schema version is below 1")
    references = row.get("references", {})
    for numbers in (row.get("udr", {}), references.get("exact", {}), references.get("random", {})):
        for number in numbers.values():
            float(number)  # JSON integers have no size limit
    tried = row.get("card", {}).get("settings_tried")
    if tried is not None and tried < 1:
        raise ValueError("card.settings_tried is below 1")


@dataclass(frozen=True)
class RowRuns:
    """The finished seeds of one configuration, in order."""

    runs: list[tuple[RunFolder, Record]]

    @property
    def spec(self) -> RunSpec:
        return RunSpec.from_record(self.runs[0][1])

    @property
    def folders(self) -> list[Path]:
        """Those that hold its seed folders. There are several when the seeds were split among machines."""
        return list(dict.fromkeys(folder.path.resolve().parent for folder, _ in self.runs))

    @property
    def succeeded(self) -> list[tuple[RunFolder, Record]]:
        return [(folder, record) for folder, record in self.runs if record["status"] == "ok"]


def group_rows(folders: Iterable[RunFolder]) -> list[RowRuns]:
    rows: dict[str, dict[int, tuple[RunFolder, Record]]] = {}
    for folder in folders:
        record = read_record(folder.record)
        seeds = rows.setdefault(RunSpec.from_record(record).configuration_id, {})
        if record["seed"] in seeds:
            raise InputError(
                f"{seeds[record['seed']][0].path} and {folder.path} hold the same run. Leave one of them out."
            )
        seeds[record["seed"]] = folder, record
    return [RowRuns([seeds[seed] for seed in sorted(seeds)]) for seeds in rows.values()]
