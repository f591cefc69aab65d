"""result.json: making, writing and reading it. docs/results.md describes the format."""

import json
import math
import stat
from pathlib import Path
from typing import Any

from dbench.config.spec import RunSpec
from dbench.errors import InputError
from dbench.files import write_text

SCHEMA_VERSION = 1
_MAX_BYTES = 16 * 2**20
_MAX_DEPTH = 32
_MAX_NUMBER = 1e300  # leaves room for sums and differences

Record = dict[str, Any]

_NUMBER = (int, float)
_CODE = {"name": str, "version": int, "source_digest": (str, type(None)), "settings": dict}
# What readers rely on. "*" stands for every key of an object.
_SHAPE = {
    "id": str,
    "status": str,
    "seed": int,
    "model": {**_CODE, "supervision": str, "overrides": dict},
    "dataset": {"name": str, "fingerprint": str, "settings": dict, "overrides": dict},
    "protocol": {"name": str, "custom": bool, "overrides": dict},
    "networks": {**_CODE, "latent_size": int},
    "training": {"steps": int},
    "evaluation": {"rows": int, "overrides": dict},
    "scores": {"*": _NUMBER},
    "metrics": {
        "*": {
            "version": int,
            "source_digest": (str, type(None)),
            "settings": dict,
            "scores": {"*": {"higher_is_better": (bool, type(None)), "headline": bool}},
            "skipped": {"*": str},
            "failed": {"*": str},
        }
    },
    "timings": {"*": _NUMBER},
    "environment": dict,
    "failure": (dict, type(None)),
}


class UnreadableRecord(InputError):
    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason  # names no path, so it can be published


def new_record(spec: RunSpec) -> Record:
    return {
        "schema_version": SCHEMA_VERSION,
        "id": spec.id,
        "status": "ok",
        "seed": spec.seed,
        **spec.sections(),
        "scores": {},
        "metrics": {},
        "facts": {},
        "notices": [],
        "timings": {},
        "environment": {},
        "failure": None,
    }


def failed_record(spec: RunSpec, step: int, cause: str) -> Record:
    return new_record(spec) | {"status": "failed", "failure": {"step": step, "cause": cause}}


def write_record(path: Path, record: Record) -> None:
    write_text(path, json.dumps(record, indent=1, allow_nan=False, ensure_ascii=False) + "\n")


def read_record(path: Path) -> Record:
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode) or found.st_size > _MAX_BYTES:
            raise ValueError(f"it is not a file of at most {_MAX_BYTES // 2**20} MB")
        record = json.loads(
            path.read_bytes(),
            parse_constant=finite_number,
            parse_float=finite_number,
            object_pairs_hook=_unambiguous,
        )
        check_shape(record, {"schema_version": int}, "")
        if record["schema_version"] <= SCHEMA_VERSION:
            _check_content(record)
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}. Check its permissions."
        raise UnreadableRecord(message, f"it cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        detail = ascii(str(error)) if not str(error).isprintable() else str(error)  # it may quote the file
        cause = "it is not JSON" if isinstance(error, json.JSONDecodeError) else detail
        raise UnreadableRecord(
            f"{path} is not a valid result record: {detail}. Restore it from a copy, or delete it and repeat "
            "the run's command.",
            cause,
        ) from error
    if record["schema_version"] > SCHEMA_VERSION:
        message = f"{path} was written by a newer dbench. Upgrade dbench to read it."
        raise UnreadableRecord(message, "it was written by a newer dbench")
    return record


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("it gives one key twice")
    return found


def finite_number(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"it holds {text}")
    return value


def _check_content(record: Record) -> None:
    check_shape(record, _SHAPE, "")
    _check_limits(record)
    if record["schema_version"] < 1 or record["seed"] < 0:
        raise ValueError("its schema version or seed is out of range")
    if record["status"] not in ("ok", "failed"):
        raise ValueError("its status is neither ok nor failed")
    if record["status"] == "failed":
        check_shape(record, {"failure": {"step": int, "cause": str}}, "")
    described = {name for metric in record["metrics"].values() for name in metric["scores"]}
    for name in record["scores"].keys() - described:
        raise ValueError(f"no metric accounts for the score {name!r}")
    if RunSpec.from_record(record).id != record["id"]:
        raise ValueError("its settings or seed no longer match its id")


def _check_limits(record: Record) -> None:
    level: list[Any] = [record]
    for _ in range(_MAX_DEPTH):
        items = (item for one in level for item in (one.values() if type(one) is dict else one))
        level = [item for item in items if type(item) in (dict, list)]
    if level:
        raise ValueError("it is nested too deeply")
    if any(abs(value) > _MAX_NUMBER for value in (*record["scores"].values(), *record["timings"].values())):
        raise ValueError(f"it holds a number beyond {_MAX_NUMBER}")


def check_shape(value: Any, shape: Any, place: str) -> None:
    if not isinstance(shape, dict):
        if type(value) not in (shape if isinstance(shape, tuple) else (shape,)):
            raise ValueError(f"{place} has the wrong type")
        return
    if not isinstance(value, dict):
        raise ValueError(f"{place or 'its top level'} is not an object")
    for key in value if "*" in shape else shape:
        inner = f"{place}.{key}".lstrip(".")
        if key not in value:
            raise ValueError(f"{inner} is missing")
        check_shape(value[key], shape["*"] if "*" in shape else shape[key], inner)
