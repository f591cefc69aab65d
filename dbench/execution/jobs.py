"""A job is one seed of one configuration, with what a worker needs to find its data and code."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from dbench.config.spec import RunSpec
from dbench.errors import InputError
from dbench.evaluation.scores import outstanding_metrics
from dbench.execution.status import noted_step
from dbench.hashing import plain
from dbench.plugins import FILE_MODULE_PREFIX
from dbench.registry import DATASETS, METRICS, MODELS, NETWORKS
from dbench.results.record import Record
from dbench.results.store import RunFolder
from dbench.results.wording import run_title
from dbench.training import replay

State = Literal["train", "score", "done", "failed"]


@dataclass(frozen=True)
class Job:
    spec: RunSpec
    dataset_source: str  # a name, or a path
    folder: RunFolder
    data_bytes: int = 0  # of what it trains on, as a device would hold it
    order_id: str = ""  # of the order that it was planned for
    replayed: bool = False
    alone: bool = False  # in its worker, so that any fault there is its own

    @property
    def in_cohort(self) -> bool:
        return self.replayed and not self.alone

    def placed_on(self, device: str) -> "Job":
        if not replay.has_graphs(device) or self.folder.weights.exists():
            return self
        return replace(self, replayed=replay.says_replayable(MODELS.get(self.spec.model["name"]).target))

    @property
    def out(self) -> Path:
        """The results folder of a job that `plan_jobs` made."""
        return self.folder.path.parents[len(RunFolder.of(self.spec, Path()).path.parts) - 1]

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

    def is_pending(self, retry_failed: bool) -> bool:
        return self.state(retry_failed) in ("train", "score")

    def steps_left(self) -> int:
        if self.folder.weights.exists():
            return 0
        done = noted_step(self.folder) if self.folder.checkpoint.exists() else 0
        return max(0, self.spec.steps - done)

    def faults(self, record: Record) -> list[str]:
        """What its record says went wrong, each with its remedy."""
        title = run_title(self.spec)
        if failure := record["failure"]:
            details = f" See {self.folder.error_log}." if self.folder.error_log.exists() else ""
            cause = failure["cause"].rstrip(".")
            return [
                f"{title} failed at step {failure['step']}: {cause}.{details} --retry-failed tries again."
            ]
        return [
            f"{title}: the metric {name} failed ({cause}). The weights are kept; the same command tries again."
            for name in self.spec.metrics
            for cause in record["metrics"].get(name, {}).get("failed", {}).values()
        ]

    def plugins(self) -> dict[str, list[str]] | None:
        """The files and modules that a fresh process must load. None if the code lives only in this one."""
        spec = self.spec
        wanted = [
            (MODELS, spec.model["name"]),
            (NETWORKS, spec.networks["name"]),
            (DATASETS, self.dataset_source),
        ]
        wanted += [(METRICS, name) for name in (*spec.metrics, *spec.watched)]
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

    def as_message(self) -> dict[str, Any]:
        spec = {name: plain(value) for name, value in vars(self.spec).items()}
        own = {"spec": spec, "folder": str(self.folder.path.absolute())}
        return {"job": vars(self) | own, "plugins": self.plugins()}

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> "Job":
        job = message["job"]
        return cls(**job | {"spec": RunSpec(**job["spec"]), "folder": RunFolder(Path(job["folder"]))})
