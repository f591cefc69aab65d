"""Adding a trained model's scores to its record."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dbench.datasets.dataset import Dataset
from dbench.datasets.few_labels import scoring_notice, unseen
from dbench.evaluation.representations import Encoded, encode_rows, represent_model, scored_rows
from dbench.hashing import plain
from dbench.metrics.scoring import Report, describe_metric, score_representation
from dbench.metrics.validation import MIN_ROWS
from dbench.models.contract import Model
from dbench.paths import without_paths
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
    splits = scored_splits(dataset, limit, model.context.method)
    return {split: encode_rows(model, dataset, rows) for split, rows in splits.items()}


def encoded_splits(dataset: Dataset) -> list[str]:
    """Those that are scored. "train" is for the readout, which otherwise is fitted on the rows of "test"."""
    if "oos" not in dataset.splits:
        return ["test"]
    # Without a test split, those are training rows. Without labelled training rows, they are the next best.
    is_apart = "test" in dataset.splits and len(dataset.labelled(dataset.training_rows)) >= MIN_ROWS
    return ["test", "oos", "train"] if is_apart else ["test", "oos"]


def scored_splits(dataset: Dataset, limit: int, method: Mapping[str, Any]) -> dict[str, np.ndarray]:
    splits = {split: scored_rows(dataset, limit, split) for split in encoded_splits(dataset)}
    return splits | {"test": unseen(dataset, splits["test"], method)}


def new_notices(report: Report, prefix: str, given: Sequence[str]) -> list[str]:
    return [f"Out of support: {one}" if prefix else one for one in report.notices if one not in given]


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
    splits = scored_splits(dataset, record["evaluation"]["rows"], record["model"]) if metrics else {}
    labelling = scoring_notice(dataset, record["model"])
    known = {
        split: (rows, (encoded or {}).get(split) or encode_rows(model, dataset, rows))
        for split, rows in splits.items()
    }
    for split in filter(known.get, SPLIT_PREFIXES):
        prefix, reduction = SPLIT_PREFIXES[split], record["evaluation"].get("reduction")
        (rows, codes), training = known[split], known.get("train", known["test"]) if prefix else None
        representation = represent_model(model, dataset, rows, reduction, codes, training)
        report = score_representation(representation, metrics, record["seed"])
        if report.reduction and not prefix:
            record["reduction"] = report.reduction
        record["scores"] |= {prefix + name: value for name, value in report.scores.items()}
        notices = [labelling, *new_notices(report, prefix, record["notices"])]
        record["notices"] = list(dict.fromkeys([*record["notices"], *filter(None, notices)]))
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
