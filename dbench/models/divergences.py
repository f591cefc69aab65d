"""Penalties on a batch of codes that several methods share."""

import math
from typing import Literal

import torch
from torch import Tensor

Kernel = Literal["imq", "rbf"]

_IMQ_SCALES = (0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0)


def log_densities(points: Tensor, mean: Tensor, log_variance: Tensor) -> Tensor:
    """l[i, m, j] = log Normal(points[i, j]; mean[m, j], exp(log_variance[m, j]))."""
    squared = (points[:, None] - mean[None]).square()
    return -0.5 * (math.log(2 * math.pi) + log_variance + squared * (-log_variance).exp())


def total_correlation(joint: Tensor, marginal: Tensor, log_weights: Tensor | None = None) -> Tensor:
    """mean_i [ log Σ_m w_im Π_j q_imj − Σ_j log Σ_m w_im q_imj ] (Chen et al. 2018).

    `joint` and `marginal` are the `log_densities` for the two terms. The weights default to 1/B, which
    gives 0 when all posteriors coincide.
    """
    if log_weights is None:
        log_weights = joint.new_full(joint.shape[:2], -math.log(len(joint)))
    together = (log_weights + joint.sum(2)).logsumexp(1)
    apart = (log_weights[:, :, None] + marginal).logsumexp(1).sum(1)
    return (together - apart).mean()


def mmd(codes: Tensor, prior: Tensor, kernel: Kernel) -> Tensor:
    """The unbiased estimate of the squared maximum mean discrepancy (Gretton et al. 2012). It can be negative.

    With r the distance and d the latent size, `rbf` is exp(−r²/2d) and `imq` is Σ_s 2ds / (2ds + r²).
    """
    count, size = codes.shape

    def similarity(first: Tensor, second: Tensor) -> Tensor:
        squared = (first[:, None] - second[None]).square().sum(2)
        if kernel == "rbf":
            return (-squared / (2 * size)).exp()
        return torch.stack([2 * size * scale / (2 * size * scale + squared) for scale in _IMQ_SCALES]).sum(0)

    within = similarity(codes, codes) + similarity(prior, prior)
    return (within.sum() - within.diagonal().sum()) / (count * (count - 1)) - 2 * similarity(
        codes, prior
    ).mean()
