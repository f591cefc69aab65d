"""Finite-difference estimates of a decoder's Hessian (Peebles et al. 2020).

Exact second derivatives would be of no use: those of a ReLU network are zero.
"""

from collections.abc import Callable

import torch
from torch import Tensor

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
