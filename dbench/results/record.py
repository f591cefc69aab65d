"""result.json: making, writing and reading it. result.schema.json states the format."""

import functools
import json
import math
import stat
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import jsonschema

from dbench.config.spec import RunSpec
from dbench.errors import InputError
from dbench.files import write_text
from dbench.paths import without_paths
from dbench.registry import DATASETS, METRICS, MODELS

SCHEMA_VERSION = 1
_MAX_MEGABYTES = 16
_MAX_DEPTH = 32
_MAX_NUMBER = 1e300  # leaves room for sums and differences
_REGISTRIES = {"model": MODELS, "dataset": DATASETS, "metric": METRICS}

Record = dict[str, Any]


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


def with_summaries(record: Record) -> Record:
    """With what its plugins say they are, for tables that are built where they are not installed."""
    names = {
        "model": [record["model"]["name"]],
        "dataset": [record["dataset"]["name"]],
        "metric": record["metrics"],
    }
    said = record.get("summaries", {}) | {
        f"{kind} {name}": without_paths(registry.summary(name))
        for kind, registry in _REGISTRIES.items()
        for name in names[kind]
        if name in registry and not registry.is_built_in(name) and registry.summary(name)
    }
    return record | {"summaries": said} if said else record


def summary_of(kind: str, name: str, records: Iterable[Record]) -> str:
    """The one-line meaning of a model, dataset or metric, whatever plugins are loaded. Empty if it is unknown."""
    if _REGISTRIES[kind].is_built_in(name):
        return _REGISTRIES[kind].summary(name)
    return next(filter(None, (one.get("summaries", {}).get(f"{kind} {name}") for one in records)), "")


def write_record(path: Path, record: Record, indent: int | None = 1) -> None:
    write_text(path, json.dumps(record, indent=indent, allow_nan=False, ensure_ascii=False) + "\n")


def read_record(path: Path) -> Record:
    try:
        record = read_json(path, _MAX_MEGABYTES)
        if not is_newer(record, SCHEMA_VERSION):
            _check_content(record)
            return record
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
    message = f"{path} was written by a newer dbench. Upgrade dbench to read it."
    raise UnreadableRecord(message, "it was written by a newer dbench")


def _check_content(record: Record) -> None:
    level: list[Any] = [[record]]
    for _ in range(_MAX_DEPTH + 1):
        items = (item for one in level for item in (one.values() if type(one) is dict else one))
        level = [item for item in items if type(item) in (dict, list)]
    if level:
        raise ValueError("it is nested too deeply")
    check_schema(record, "result.schema.json")
    if any(abs(value) > _MAX_NUMBER for value in (*record["scores"].values(), *record["timings"].values())):
        raise ValueError(f"it holds a number beyond {_MAX_NUMBER}")
    described = {name for metric in record["metrics"].values() for name in metric["scores"]}
    for name in record["scores"].keys() - described:
        raise ValueError(f"no metric accounts for the score {name!r}")
    if RunSpec.from_record(record).id != record["id"]:
        raise ValueError("its settings or seed no longer match its id")


def read_json(path: Path, megabytes: int) -> Any:
    """Strict JSON from a regular file, or ValueError."""
    found = path.stat()
    if not stat.S_ISREG(found.st_mode) or found.st_size > megabytes * 2**20:
        raise ValueError(f"it is not a file of at most {megabytes} MB")
    return json.loads(
        path.read_bytes(), parse_constant=_finite, parse_float=_finite, object_pairs_hook=_unambiguous
    )


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("it gives one key twice")
    return found


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"it holds {text}")
    return value


def is_newer(content: Any, known: int) -> bool:
    version = content.get("schema_version") if isinstance(content, dict) else None
    return type(version) is int and version > known


def check_schema(content: Any, name: str) -> None:
    """Raises ValueError. Sections are checked apart, as seeds share most of theirs and jsonschema is slow."""
    outline, sections = _validators(name)
    if not outline.is_valid(content):
        _complain(outline, content, "$")
    for key in (key for key in sections if key in content):
        value = content[key]
        # The schema takes each metric alone, and all but one that lists factors are alike in every seed.
        is_divided = key == "metrics" and type(value) is dict
        for part in ({metric: one} for metric, one in value.items()) if is_divided else [value]:
            _check_section(name, key, json.dumps(part))


@functools.lru_cache(maxsize=1024)
def _check_section(name: str, key: str, text: str) -> None:
    _complain(_validators(name)[1][key], json.loads(text), f"$.{key}")


def _complain(validator: Any, value: Any, place: str) -> None:
    if error := jsonschema.exceptions.best_match(validator.iter_errors(value)):
        raise ValueError(f"it breaks the schema at {place}{error.json_path[1:]}: {error.message[:200]}")


@functools.cache
def _validators(name: str) -> tuple[Any, Mapping[str, Any]]:
    """One for the top level alone, and one for each of its sections."""
    text = files("dbench.results").joinpath(name).read_bytes()
    definitions = json.loads(text)["$defs"]

    def written_out(part: dict[str, Any]) -> dict[str, Any]:
        """Following a reference takes longer than the check that it leads to."""
        if "$ref" not in part:
            return part
        definition = json.dumps(definitions[part.pop("$ref").removeprefix("#/$defs/")])
        return json.loads(definition, object_hook=written_out) | part

    schema = json.loads(text, object_hook=written_out)
    whole = jsonschema.Draft202012Validator(schema)
    sections = {key: whole.evolve(schema=one) for key, one in schema["properties"].items()}
    return whole.evolve(schema=schema | {"properties": {}}), sections
