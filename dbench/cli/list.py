"""List the models, datasets, metrics, networks, protocols or studies."""

import argparse
import json
from collections.abc import Callable
from typing import Any

from dbench.cli import _flags
from dbench.errors import InputError
from dbench.plugins import load_plugin
from dbench.registry import DATASETS, METRICS, MODELS, NETWORKS, Registry

Item = dict[str, Any]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=_KINDS, type=str.lower)
    parser.add_argument("--json", action="store_true", help="print a list of objects, each with a name")
    _flags.add_plugin_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    from tabulate import tabulate

    for plugin in arguments.plugin:
        load_plugin(plugin)
    items = _KINDS[arguments.kind]()
    if arguments.json:
        print(json.dumps(items, indent=1))
    else:
        columns = [name for name in _COLUMNS if any(name in item for item in items)]
        rows = [[_COLUMNS[name](item[name]) if name in item else "" for name in columns] for item in items]
        print(tabulate(rows, [name.replace("bytes", "on disk") for name in columns], disable_numparse=True))
    return 0


def _summaries(registry: Registry) -> list[Item]:
    return [{"name": name, "summary": registry.summary(name)} for name in registry.names()]


def _datasets() -> list[Item]:
    from dbench.datasets.catalogue import dataset_status
    from dbench.datasets.importing import describe_import, imported_names

    def describe(name: str) -> Item:
        try:
            return dataset_status(name) if name in DATASETS else describe_import(name)
        except InputError as error:  # one broken plugin or import must not hide the rest
            return {"name": name, "summary": f"Broken: {error}"}

    return [describe(name) for name in (*DATASETS.names(), *imported_names())]


def _gin_files(folder: str) -> list[Item]:
    from dbench.config.layers import built_in_files

    return [{"name": name, "summary": summary} for name, summary in built_in_files(folder).items()]


_KINDS: dict[str, Callable[[], list[Item]]] = {
    "models": lambda: _summaries(MODELS),
    "datasets": _datasets,
    "metrics": lambda: _summaries(METRICS),
    "networks": lambda: _summaries(NETWORKS),
    "protocols": lambda: _gin_files("protocols"),
    "studies": lambda: _gin_files("studies"),
}
_COLUMNS: dict[str, Callable[[Any], str]] = {
    "name": str,
    "size": str,
    "present": lambda present: "yes" if present else "no",
    "obtained": str,
    "bytes": lambda size: f"{size / 1e6:,.1f} MB" if size else "",
    "licence": str,
    "summary": str,
}
