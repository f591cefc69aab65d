"""Fixtures and helpers for the tests of plugins and submissions."""

import json
import sys
from contextlib import contextmanager

import pytest

from dbench import plugins
from dbench.config.spec import RunSpec
from dbench.registry import DATASETS, METRICS, MODELS, NETWORKS
from dbench.results.store import RunFolder

REGISTRIES = (DATASETS, METRICS, MODELS, NETWORKS)


def forget_entry_points():
    """A process reads them once."""
    for registry in REGISTRIES:
        vars(registry).pop("_installed", None)


@contextmanager
def forgetting_plugins():
    before, path = [dict(registry._entries) for registry in REGISTRIES], list(sys.path)
    try:
        yield
    finally:
        for registry, entries in zip(REGISTRIES, before, strict=True):
            built_in = {name: one for name, one in registry._entries.items() if name in registry._built_ins}
            registry._entries = entries | built_in
        forget_entry_points()
        for name in plugins._NEIGHBOURS:
            sys.modules.pop(name, None)
        plugins._NEIGHBOURS.clear()
        sys.path[:] = path


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with forgetting_plugins():
        yield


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
