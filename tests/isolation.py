"""Undoing what a plugin does to the process, so that no test depends on those before it."""

import sys
from contextlib import contextmanager
from unittest import mock

from dbench import plugins
from dbench.registry import DATASETS, METRICS, MODELS, NETWORKS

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
        for name in plugins._NEIGHBOURS:
            sys.modules.pop(name, None)
        plugins._NEIGHBOURS.clear()
        sys.path[:] = path


def in_this_process():
    """Runs start no workers, each of which needs seconds to import torch."""
    return mock.patch("dbench.execution.jobs.Job.plugins", lambda job: None)
