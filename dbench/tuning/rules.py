"""The rules that judge a trial: one of the scores, which uses the labels, or UDR, which does not."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.config.spec import plain
from dbench.datasets.dataset import Dataset
from dbench.datasets.few_labels import unseen
from dbench.errors import InputError, suggest
from dbench.evaluation.references import informative_codes, udr
from dbench.evaluation.representations import NonFiniteOutput, represent_model, scored_rows
from dbench.evaluation.trained import load_weights
from dbench.execution.jobs import Job
from dbench.files import write_text
from dbench.hashing import digest
from dbench.metrics.scoring import describe_metric, score_representation
from dbench.metrics.validation import MIN_ROWS
from dbench.plugins import blaming_plugin
from dbench.registry import METRICS
from dbench.results.row import UDR

DEFAULT_RULE = "dcimig"
_UDR_ROWS = 2000

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Rule:
    name: str
    metric: str | None
    higher_is_better: bool
    uses_labels: bool

    @property
    def seeds_needed(self) -> int:
        return 1 if self.metric else 2

    def check(self, dataset: Dataset) -> None:
        if self.uses_labels and not dataset.factor_names:
            raise InputError(f"{self.name} needs factors, and {dataset.name} has none. Tune with --by udr.")

    def values(
        self, jobs: Sequence[Job], dataset: Dataset, rows: Rows, settings: Any
    ) -> dict[int, float | None]:
        """seed -> value on `rows`, for the finished runs of one trial. None for a seed that failed or has no value."""
        sound = [job for job in jobs if job.state() != "failed"]
        with blaming_plugin(jobs[0].spec.model["name"]):
            if self.metric:
                found = {job.spec.seed: self._score(job, dataset, rows, settings) for job in sound}
            else:
                found = _agreements(sound, dataset, rows)
        return {seed: found.get(seed) for seed in sorted(job.spec.seed for job in jobs)}

    def _score(self, job: Job, dataset: Dataset, rows: Rows, settings: Any) -> Any:
        """Kept beside the record, whose scores are always those of the reported rows."""
        assert self.metric
        identity = digest([job.spec.id, METRICS.get(self.metric).code, plain(settings), rows.tolist()])
        path = job.folder.path / f"validation-{identity[:12]}.json"
        if not path.exists():
            model = load_weights(job.spec, job.folder, dataset)[0]
            try:
                representation = represent_model(model, dataset, rows, job.spec.reduction)
            except NonFiniteOutput:
                return None
            report = score_representation(representation, {self.metric: settings}, job.spec.seed)
            for cause in report.failed.values():
                raise InputError(
                    f"{self.metric} failed on {job.folder.path} ({cause}). Mend it, or tune by another rule."
                )
            write_text(path, json.dumps(report.scores))
        return json.loads(path.read_bytes()).get(self.name)


def _agreements(jobs: Sequence[Job], dataset: Dataset, rows: Rows) -> dict[int, float]:
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_UDR_ROWS])
    codes = [informative_codes(load_weights(job.spec, job.folder, dataset)[0], dataset, rows) for job in jobs]
    return (
        {job.spec.seed: value for job, value in zip(jobs, udr(codes), strict=True)} if len(jobs) > 1 else {}
    )


def judging_rows(dataset: Dataset, limit: int, model: Mapping[str, Any] = {}) -> tuple[str, Rows]:
    """The name of the rows that trials are judged on, and at most `limit` of them.

    They are the first labelled ones, of validation, test and training, that the winner's scores will not rest on.
    A choice among trials is itself a fit, and would flatter those scores. Nor do rows count whose labels `model` sees.
    """
    reported = unseen(dataset, scored_rows(dataset, limit), model)
    for split in ("validation", "test", "train"):
        rows = dataset.training_rows if split == "train" else dataset.splits.get(split, reported)
        spare = unseen(dataset, np.setdiff1d(dataset.labelled(rows), reported), model)
        # A few left over would choose by their noise. A validation split is the user's own choice.
        if len(spare) >= (MIN_ROWS if split == "validation" else max(MIN_ROWS, len(reported) / 10)):
            name = split if split == "validation" else f"unreported {split}"
            return name, np.sort(np.random.default_rng(0).permutation(spare)[:limit])
    return "reported", reported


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
