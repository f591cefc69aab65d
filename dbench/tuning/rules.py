"""The rules that judge a trial: one of the scores, which uses the labels, or UDR, which does not."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dbench.config.spec import plain
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError, suggest
from dbench.evaluation.representations import represent_model, scored_rows
from dbench.evaluation.trained import load_weights
from dbench.evaluation.udr import row_udr
from dbench.execution.jobs import Job
from dbench.files import write_text
from dbench.hashing import digest
from dbench.metrics.scoring import describe_metric, score_representation
from dbench.registry import METRICS
from dbench.results.row import UDR, group_rows

DEFAULT_RULE = "dcimig"


@dataclass(frozen=True)
class Rule:
    name: str
    metric: str | None
    higher_is_better: bool
    uses_labels: bool

    @property
    def seeds_needed(self) -> int:
        return 1 if self.metric else 2

    def split(self, dataset: Dataset) -> str:
        """The rows that it looks at."""
        preferred = ("validation", "test") if self.metric else ("test",)
        return next((name for name in preferred if name in dataset.splits), "train")

    def check(self, dataset: Dataset) -> None:
        if self.uses_labels and not dataset.factor_names:
            raise InputError(f"{self.name} needs factors, and {dataset.name} has none. Tune with --by udr.")

    def values(self, jobs: Sequence[Job], dataset: Dataset, settings: Any) -> dict[int, float | None]:
        """seed -> value, for the finished runs of one trial. None for a seed that failed or has no value."""
        (row,) = group_rows(job.folder for job in jobs)
        if self.metric is None:
            found = row_udr(row, dataset) if len(row.ok) > 1 else {}
        elif self.split(dataset) == "validation":
            ok = {record["id"] for record in row.ok}
            found = {
                job.spec.id: self._validated(job, dataset, settings) for job in jobs if job.spec.id in ok
            }
        else:
            found = {record["id"]: record["scores"].get(self.name) for record in row.ok}
        return {record["seed"]: found.get(record["id"]) for record in row.records}

    def _validated(self, job: Job, dataset: Dataset, settings: Any) -> Any:
        """Kept beside the record, whose scores are always those of the test rows."""
        assert self.metric
        metric = {self.metric: settings}
        identity = digest([job.spec.id, METRICS.get(self.metric).code, plain(settings)])
        path = job.folder.path / f"validation-{identity[:12]}.json"
        if not path.exists():
            rows = scored_rows(dataset, job.spec.evaluation["rows"], "validation")
            model = load_weights(job.spec, job.folder, dataset)[0]
            report = score_representation(
                represent_model(model, dataset, rows, job.spec.reduction), metric, job.spec.seed
            )
            for cause in report.failed.values():
                raise InputError(
                    f"{self.metric} failed on {job.folder.path} ({cause}). Mend it, or tune by another rule."
                )
            write_text(path, json.dumps(report.scores))
        return json.loads(path.read_bytes()).get(self.name)


def rule_named(text: str) -> Rule:
    name = text.strip().lower().replace("-", "_")
    if name == UDR:
        return Rule(UDR, None, True, False)
    metric = name.partition("/")[0]
    if metric not in METRICS:
        raise InputError(
            f"Unknown rule {text!r}: --by takes udr or a score. {suggest(name, [UDR, *METRICS.names()])}"
        )
    about = describe_metric(metric)
    if name not in about["scores"]:
        raise InputError(f"{name} is not one score. Choose from: {', '.join(about['scores'])}.")
    if (higher := about["scores"][name]["higher_is_better"]) is None:
        raise InputError(f"{name} is neither better high nor better low. Tune by another score.")
    return Rule(name, metric, higher, any("factors" in need for need in about["needs"]))
