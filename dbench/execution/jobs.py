"""A job is one seed of one configuration, with what a worker needs to find its data and code."""

import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from dbench.config.spec import RunSpec, plain
from dbench.errors import InputError
from dbench.evaluation.scores import outstanding_metrics
from dbench.plugins import FILE_MODULE_PREFIX
from dbench.registry import DATASETS, METRICS, MODELS, NETWORKS
from dbench.results.store import RunFolder

State = Literal["train", "score", "done", "failed"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to execute. None of this is part of a run's identity."""

    device: str = "auto"
    jobs: int | None = None
    threads: int = 1
    retry_failed: bool = False
    checkpoint_seconds: float = 15.0
    compile: bool = False
    deterministic: bool = False

    def __post_init__(self) -> None:
        for name, count in (("jobs", self.jobs), ("threads", self.threads)):
            if count is not None and count < 1:
                raise InputError(f"--{name} must be at least 1, not {count}.")
        if not self.checkpoint_seconds >= 0:
            raise InputError(f"--checkpoint-seconds must be at least 0, not {self.checkpoint_seconds}.")


@dataclass(frozen=True)
class Job:
    spec: RunSpec
    dataset_source: str  # a name, or a path
    folder: RunFolder

    def state(self, retry_failed: bool = False) -> State:
        """What the folder says is left to do."""
        record = self.folder.read()
        if record is None:
            return "train"
        if record["id"] != self.spec.id:
            raise InputError(f"{self.folder.record} belongs to another run. Move its folder out of the way.")
        if record["status"] == "failed":
            return "train" if retry_failed else "failed"
        return "score" if outstanding_metrics(record, self.spec.metrics) else "done"

    def plugins(self) -> dict[str, list[str]] | None:
        """The files and modules that a fresh process must load. None if the code lives only in this one."""
        spec = self.spec
        wanted = [
            (MODELS, spec.model["name"]),
            (NETWORKS, spec.networks["name"]),
            (DATASETS, self.dataset_source),
        ]
        wanted += [(METRICS, name) for name in spec.metrics]
        found: dict[str, list[str]] = {"files": [], "modules": []}
        for registry, name in wanted:
            if name not in registry or registry.is_installed(registry.spell(name)):
                continue
            target = registry.get(name).target
            file = getattr(sys.modules.get(target.__module__), "__file__", None)
            if file and target.__module__.startswith(FILE_MODULE_PREFIX):
                found["files"].append(file)
            elif file and target.__module__ != "__main__" and "<locals>" not in target.__qualname__:
                found["modules"].append(target.__module__)
            else:
                return None
        return found

    def as_message(self, options: Options) -> dict[str, Any]:
        return {
            "spec": {**self.spec.sections(), "seed": self.spec.seed, "metrics": plain(self.spec.metrics)},
            "dataset_source": self.dataset_source,
            "folder": str(self.folder.path),
            "plugins": self.plugins(),
            "options": asdict(options),
        }

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> "Job":
        return cls(RunSpec(**message["spec"]), message["dataset_source"], RunFolder(Path(message["folder"])))
