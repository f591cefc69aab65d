"""Scores of a whole row, stored in its row.json: UDR across its seeds, and what exact and random codes get."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso
from tabulate import tabulate

from dbench.config.spec import RunSpec
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.representations import in_batches, represent, scored_rows
from dbench.evaluation.scores import SPLIT_PREFIXES, scored_splits
from dbench.evaluation.trained import dataset_of, load_weights, require_current_code
from dbench.hashing import digest
from dbench.metrics.columns import Floats, standardise
from dbench.metrics.representation import Representation
from dbench.metrics.scoring import reference_scores
from dbench.models.contract import Model
from dbench.networks.features import sharing_features
from dbench.plugins import blaming_plugin
from dbench.registry import METRICS
from dbench.results.row import ROW_NAME, Row, group_rows, update_row
from dbench.results.store import RECORD_NAME, RunFolder
from dbench.training.batches import read_images

_IMAGES = 2000
_MIN_KL = 0.01
_LASSO_ALPHA = 0.1


def row_udr(row: Row, dataset: Dataset) -> dict[str, float]:
    """Run id -> UDR, for the seeds that did not fail. No label is read."""
    if len(row.ok) < 2:
        logging.getLogger(__name__).warning(
            "%s has no UDR, which compares seeds: it needs two that succeeded.", row.folders[0].name
        )
        return {}
    rows = scored_rows(dataset, _IMAGES)
    with torch.random.fork_rng(devices=[]):
        codes = [
            informative_codes(
                load_weights(RunSpec.from_record(record), row.folder_of(record), dataset)[0], dataset, rows
            )
            for record in row.ok
        ]
    return {record["id"]: score for record, score in zip(row.ok, udr(codes), strict=True)}


@torch.no_grad()
@sharing_features()
def informative_codes(model: Model, dataset: Dataset, rows: np.ndarray) -> Floats:
    """The latents with a mean KL above 0.01 under a Gaussian `posterior`; for other models, the live ones."""
    batches, divergences = [], []
    for batch in in_batches(rows):
        images = read_images(dataset, batch, torch.device("cpu"))
        batches.append(model.encode(images).flatten(1))
        describe = getattr(model, "posterior", None)
        posterior = (
            describe(images) if callable(describe) and not isinstance(describe, torch.nn.Module) else None
        )
        if posterior is not None and hasattr(posterior, "log_variance"):
            mean, log_variance = posterior.mean.double(), posterior.log_variance.double()
            divergences.append(0.5 * (mean.square() + log_variance.exp() - log_variance - 1))
    given = Representation(torch.cat(batches).double().numpy())
    if not divergences or divergences[0].shape != batches[0].shape:
        return given.codes[:, given.live]
    return given.codes[:, (torch.cat(divergences).mean(0).numpy() > _MIN_KL) & given.live]


def udr(codes: Sequence[Floats]) -> list[float]:
    """For each seed's codes of the same images, the median of its agreement with the other seeds."""
    standard = [standardise(one) if one.size else one for one in codes]
    return [
        float(np.median([_agreement(other, own) for index, other in enumerate(standard) if index != seed]))
        for seed, own in enumerate(standard)
    ]


def relative_strength(similarity: Floats) -> float:
    """½ [mean_b (max_a A)² / Σ_a A + mean_a (max_b A)² / Σ_b A], with 0/0 = 0."""
    halves = []
    for axis in (0, 1):
        totals = similarity.sum(axis)
        halves.append(np.mean(similarity.max(axis) ** 2 / np.where(totals > 0, totals, 1)))
    return float(np.mean(halves))


def _agreement(other: Floats, own: Floats) -> float:
    if not other.size or not own.size:
        return 0.0
    # Latents that nearly repeat each other use up the iterations. The published method stops there too.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        weights = Lasso(alpha=_LASSO_ALPHA, precompute=True).fit(other, own).coef_
    return relative_strength(np.abs(weights).reshape(own.shape[1], other.shape[1]))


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
            key = digest([table, spec.networks["latent_size"], spec.model.get("labels"), name, heading])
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
    splits = scored_splits(dataset, spec.evaluation["rows"], spec.model)
    for split in filter(splits.__contains__, SPLIT_PREFIXES):
        prefix, rows, known = SPLIT_PREFIXES[split], splits[split], splits.get("train", splits["test"])
        # Only the shape of these codes is used, so no model has any say in a table's references.
        training = (known, np.zeros((len(known), size))) if prefix else None
        blank = represent(dataset, rows, np.zeros((len(rows), size)), training=training, code_blocks=blocks)
        if blank.n_factors:
            for kind, scores in reference_scores(blank, metrics, _SEED).items():
                found[kind] |= {prefix + name: value for name, value in scores.items()}
    return found


def store_row_scores(folders: Sequence[RunFolder], udr: bool, references: bool, source: str | None) -> str:
    """Write the row.json of each row that `folders` belong to, from all its seeds. Returns a report."""
    parents = dict.fromkeys(folder.path.resolve().parent for folder in folders)
    rows = group_rows(
        RunFolder(path.parent) for parent in parents for path in parent.glob(f"*/{RECORD_NAME}")
    )
    for parent in parents:
        if sum(parent in row.folders for row in rows) > 1:
            raise InputError(f"{parent} holds runs of several configurations. Give each a folder of its own.")
    shared, reports = References(), []
    for row in rows:
        dataset = dataset_of(row.spec, source)
        sections = {"references": shared.of(row, dataset)} if references else {}
        if udr:
            require_current_code(row.spec, row.folder_of(row.records[0]))
            with blaming_plugin(row.spec.model["name"]):
                sections["udr"] = row_udr(row, dataset)
        for folder in row.folders:
            try:
                update_row(folder, row.spec.configuration_id, **sections)
            except OSError as error:
                raise InputError(
                    f"Cannot write in {folder}: {error.strerror}. Mend that, and repeat."
                ) from error
        reports.append(_report(row, sections))
    return "\n\n".join(reports)


def _report(row: Row, sections: dict[str, Any]) -> str:
    blocks = [f"Wrote {row.folders[0] / ROW_NAME}"]
    if udr := sections.get("udr"):
        seeds = [[record["seed"], udr[record["id"]]] for record in row.ok]
        blocks.append(tabulate(seeds, ["seed", "UDR"], floatfmt=".3f"))
    if (references := sections.get("references")) and references["exact"]:
        scores = [
            [name, value, references["random"].get(name)] for name, value in references["exact"].items()
        ]
        blocks.append(tabulate(scores, ["score", "exact codes", "random codes"], floatfmt=".3f"))
    return "\n\n".join(blocks)
