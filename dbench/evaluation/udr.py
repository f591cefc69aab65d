"""Unsupervised disentanglement ranking (Duan et al. 2020): seeds that disentangle agree with each other."""

import logging
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso

from dbench.config.spec import RunSpec
from dbench.datasets.dataset import Dataset
from dbench.evaluation.representations import in_batches, scored_rows
from dbench.evaluation.trained import load_weights
from dbench.metrics.columns import Floats, standardise
from dbench.metrics.representation import Representation
from dbench.models.contract import Model
from dbench.networks.features import sharing_features
from dbench.results.row import Row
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
