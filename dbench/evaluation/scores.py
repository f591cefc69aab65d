"""Adding a trained model's scores to its record."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from dbench.config.spec import plain
from dbench.datasets.dataset import Dataset
from dbench.datasets.few_labels import scoring_notice, unseen
from dbench.evaluation.representations import Encoded, encode_rows, represent_model, scored_rows
from dbench.metrics.scoring import describe_metric, score_representation
from dbench.models.contract import Model
from dbench.results.privacy import without_paths
from dbench.results.record import Record

MetricSettings = Mapping[str, Mapping[str, Any]]

# split -> the prefix of its scores' names
SPLIT_PREFIXES = {"test": "", "oos": "oos/"}


def outstanding_metrics(record: Record, metrics: MetricSettings) -> dict[str, Mapping[str, Any]]:
    """Those that the record lacks, that failed, or that it holds from other code or settings."""

    def is_current(name: str) -> bool:
        stored, wanted = record["metrics"].get(name), _heading(name, metrics[name])
        return stored and not stored["failed"] and all(stored[key] == wanted[key] for key in wanted)

    return {name: settings for name, settings in metrics.items() if not is_current(name)}


def encode_splits(model: Model, dataset: Dataset, limit: int) -> dict[str, Encoded]:
    splits = _scored_splits(dataset, limit, model.context.method)
    return {split: encode_rows(model, dataset, rows) for split, rows in splits.items()}


def _scored_splits(dataset: Dataset, limit: int, method: Mapping[str, Any]) -> dict[str, np.ndarray]:
    present = (split for split, prefix in SPLIT_PREFIXES.items() if not prefix or split in dataset.splits)
    return {split: unseen(dataset, scored_rows(dataset, limit, split), method) for split in present}


def add_scores(
    record: Record,
    model: Model,
    dataset: Dataset,
    metrics: MetricSettings,
    encoded: Mapping[str, Encoded] | None = None,
) -> None:
    """`encoded` is what `encode_splits` gave, if a GPU has done that part."""
    started = time.monotonic()
    for name, settings in metrics.items():
        for stale in record["metrics"].get(name, {}).get("scores", ()):
            record["scores"].pop(stale, None)
        record["metrics"][name] = _heading(name, settings) | {
            "scores": {},
            "rows": {},
            "skipped": {},
            "failed": {},
        }
    splits = _scored_splits(dataset, record["evaluation"]["rows"], record["model"]) if metrics else {}
    labelling = scoring_notice(dataset, record["model"])
    for split, rows in splits.items():
        prefix, reduction = SPLIT_PREFIXES[split], record["evaluation"].get("reduction")
        representation = represent_model(model, dataset, rows, reduction, (encoded or {}).get(split))
        report = score_representation(representation, metrics, record["seed"])
        if report.reduction and not prefix:
            record["reduction"] = report.reduction
        record["scores"] |= {prefix + name: value for name, value in report.scores.items()}
        notices = [
            f"Out of support: {notice}" if prefix and notice not in record["notices"] else notice
            for notice in filter(None, [labelling, *report.notices])
        ]
        record["notices"] = list(dict.fromkeys([*record["notices"], *notices]))
        for name in metrics:
            entry = record["metrics"][name]
            entry["scores"] |= {
                prefix + score: about for score, about in describe_metric(name)["scores"].items()
            }
            if name in report.rows:
                entry["rows"][split] = report.rows[name]
            if name in report.factors:
                entry.setdefault("factors", {})[split] = report.factors[name]
            for outcome, reasons in (("skipped", report.skipped), ("failed", report.failed)):
                if name in reasons:
                    entry[outcome][split] = without_paths(reasons[name])
    timings = record["timings"]
    timings["evaluation_seconds"] = round(
        timings.get("evaluation_seconds", 0) + time.monotonic() - started, 3
    )


def _heading(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    about = describe_metric(name)
    return {"version": about["version"], "source_digest": about["source_digest"], "settings": plain(settings)}
