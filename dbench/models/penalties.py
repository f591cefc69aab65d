"""Penalties that several methods share: on a batch of codes, and on a decoder's curvature."""

import math
from collections.abc import Callable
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


# Finite-difference estimates of a decoder's Hessian (Peebles et al. 2020).
#
# Exact second derivatives would be of no use: those of a ReLU network are zero.


_EPSILON = 0.1


def directional_variances(
    function: Callable[[Tensor], list[Tensor]], codes: Tensor, directions: Tensor
) -> list[Tensor]:
    """For each output G of `function`, the variance over draws u of [G(z + εu) − 2G(z) + G(z − εu)] / ε².

    `directions` is sets x draws x B x L. Each result is sets x B, averaged over G's units. With random signs
    for u it estimates 2·Σ_{j≠k} H_jk², and with Gaussian u, 2·Σ_{j,k} H_jk².
    """
    # G(z) is the same for every draw, so it leaves the variance alone and is never computed.
    shifted = torch.stack([codes + _EPSILON * directions, codes - _EPSILON * directions])
    variances = []
    for output in function(shifted.flatten(0, 3)):
        sums = output.unflatten(0, shifted.shape[:4]).sum(0)
        deviations = (sums - sums.mean(1, keepdim=True)).square().sum(1) / (directions.shape[1] - 1)
        variances.append(deviations.mean(tuple(range(2, deviations.ndim))) / _EPSILON**4)
    return variances


def random_signs(like: Tensor, draws: int) -> Tensor:
    return torch.randint(2, (draws, *like.shape), device=like.device, dtype=like.dtype) * 2 - 1
