"""A benchmark harness for disentangled representation learning."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `import dbench` loads neither torch nor scikit-learn.
_HOMES = {
    "Context": "models.contract",
    "Dataset": "datasets.dataset",
    "Frozen": "models.frozen",
    "Groups": "models.contract",
    "InputError": "errors",
    "Labelled": "models.contract",
    "Losses": "models.contract",
    "MetricFailure": "metrics.api",
    "Model": "models.contract",
    "Networks": "networks.family",
    "NotApplicable": "metrics.contract",
    "Representation": "metrics.representation",
    "Score": "metrics.contract",
    "ScoreWarning": "errors",
    "add_row": "contributing.own_loop",
    "cross_entropy": "networks.observation",
    "encode": "api",
    "evaluate": "api",
    "export": "api",
    "load_dataset": "datasets.catalogue",
    "load_model": "evaluation.trained",
    "load_plugin": "plugins",
    "register_dataset": "datasets.catalogue",
    "register_metric": "metrics.contract",
    "register_model": "registry",
    "register_networks": "registry",
    "run": "api",
    "score": "metrics.api",
    "score_encoder": "evaluation.encoders",
    "sweep": "api",
    "tune": "api",
    "score_report": "metrics.api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
