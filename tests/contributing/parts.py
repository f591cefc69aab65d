"""Fixtures and helpers for the tests of plugins and submissions."""

import json

import pytest

from dbench.config.spec import RunSpec
from dbench.results.record import failed_record, write_record
from dbench.results.store import RunFolder


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def record_paths(folder):
    return sorted(folder.rglob("result.json"))


def edit_record(path, change):
    """Change a record as a careful forger would: its id and its folder follow."""
    record = json.loads(path.read_text())
    change(record)
    spec = RunSpec.from_record(record)
    path.write_text(json.dumps(record | {"id": spec.id}))
    target = RunFolder.of(spec, path.parents[4]).path
    if target != path.parent and target.resolve().is_relative_to(path.parents[4].resolve()):
        target.parent.mkdir(parents=True, exist_ok=True)
        path.parent.rename(target)


def call_failed(path):
    write_record(path, failed_record(RunSpec.from_record(json.loads(path.read_text())), 3, "diverged"))
