"""What exact and random codes score on the rows that a table's runs were scored on."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from dbench.config.spec import RunSpec
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.representations import represent, scored_rows
from dbench.evaluation.scores import SPLIT_PREFIXES
from dbench.hashing import digest
from dbench.metrics.scoring import reference_scores
from dbench.registry import METRICS
from dbench.results.row import Row
from dbench.results.store import RunFolder

_SEED = 0


class References:
    """Computes each metric's reference scores once, however many rows of a table ask for them."""

    def __init__(self) -> None:
        self._known: dict[str, dict[str, dict[str, float]]] = {}

    def of(self, row: Row, dataset: Dataset) -> dict[str, Any]:
        """The "references" section of row.json, for the metrics that the row's records hold."""
        section: dict[str, Any] = {"metrics": {}, "exact": {}, "random": {}}
        if not dataset.factor_names:
            logging.getLogger(__name__).warning("%s has no factors, so no reference scores.", dataset.name)
            return section
        spec = row.spec
        table = [dataset.fingerprint, spec.sections()["dataset"]["settings"], spec.evaluation["rows"]]
        for name, heading in current_metrics(row).items():
            key = digest([table, spec.networks["latent_size"], name, heading])
            if key not in self._known:
                self._known[key] = _scores(spec, dataset, {name: heading["settings"]})
            section["metrics"][name] = heading
            for kind, scores in self._known[key].items():
                section[kind] |= scores
        return section


def current_metrics(row: Row) -> dict[str, dict[str, Any]]:
    """name -> version and settings. Refuses scores from other code than today's, or from mixed settings."""
    headings: dict[str, dict[str, Any]] = {}
    for record in row.ok:
        folder = row.folder_of(record)
        for name, stored in record["metrics"].items():
            require_metric(name, folder)
            heading = {"version": stored["version"], "settings": stored["settings"]}
            if stored["source_digest"]:  # or an edited plugin would keep its old references
                heading["source_digest"] = stored["source_digest"]
            if not is_current(name, stored) or headings.setdefault(name, heading) != heading:
                raise InputError(
                    f"{folder.record} holds {name} from another version of that metric, or with other "
                    f"settings. Score it again with `dbench evaluate RESULTS --metrics {name}`."
                )
    return headings


def require_metric(name: str, holder: RunFolder) -> None:
    if name not in METRICS:
        raise InputError(f"{holder.record} holds the metric {name!r}. Load it with --plugin FILE.")


def is_current(name: str, stored: Mapping[str, Any]) -> bool:
    """Whether a record's entry for a metric comes from the code that is loaded now."""
    entry = METRICS.get(name) if name in METRICS else None
    return entry is not None and (entry.version, entry.source_digest) == (
        stored["version"],
        stored["source_digest"],
    )


def _scores(spec: RunSpec, dataset: Dataset, metrics: dict[str, Any]) -> dict[str, dict[str, float]]:
    size = spec.networks["latent_size"]
    blocks = dataset.factor_blocks if size == len(dataset.factor_names) else None
    found: dict[str, dict[str, float]] = {"exact": {}, "random": {}}
    for split, prefix in SPLIT_PREFIXES.items():
        if prefix and split not in dataset.splits:
            continue
        rows = scored_rows(dataset, spec.evaluation["rows"], split)
        # Only the shape of these codes is used, so no model has any say in a table's references.
        blank = represent(dataset, rows, np.zeros((len(rows), size)), code_blocks=blocks)
        if blank.n_factors:
            for kind, scores in reference_scores(blank, metrics, _SEED).items():
                found[kind] |= {prefix + name: value for name, value in scores.items()}
    return found
