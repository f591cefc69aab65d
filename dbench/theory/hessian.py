"""How additive a decoder is."""

import itertools
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from dbench.errors import InputError
from dbench.metrics.columns import Floats
from dbench.theory.arguments import checked_partition, checked_points, declared_blocks, steps_for
from dbench.theory.differences import (
    NOISE_MARGIN,
    SECOND_NOISE_GAIN,
    first_differences,
    rounding_noise,
    second_differences,
)
from dbench.theory.functions import as_decoder

log = logging.getLogger(__name__)

# Without curvature, a decoder is called linear only if a bend this small beside its slope would have shown.
_LINEAR_RESOLUTION = 1e-3


@dataclass(frozen=True)
class Additivity:
    off_block_share: float  # 0 for an additive decoder, at most 1
    noise_floor: float  # a share up to this may be rounding alone
    matrix: Floats  # L x L: each pair of latents' share of the squared Hessian
    steps: Floats  # of the differences, in each latent's units


def additivity(decoder: Any, codes: Any, blocks: Any = None, *, step: float = 0.1) -> Additivity:
    """The share of the Hessian that lies outside the blocks (Lachapelle et al., 2023, Proposition 7).

    Σ ‖D²_ij f‖² over i and j in different blocks, divided by the sum over all i and j; both sums also run over
    `codes` (N x L). Latents are measured in standard deviations of `codes`, and differences span `step` of them.
    `blocks` defaults to a model's own, else to one for each latent.
    """
    points = checked_points("codes", codes)
    size = points.shape[1]
    partition = checked_partition("blocks", declared_blocks(decoder) if blocks is None else blocks, size)
    steps = steps_for(points, step)
    function = as_decoder("decoder", decoder, points)
    pairs = list(itertools.combinations_with_replacement(range(size), 2))
    upper = np.triu_indices(size)
    squares = np.zeros((size, size))
    for point in points:
        squares[upper] += (second_differences(function, point, steps, pairs) ** 2).sum(axis=1) / len(points)
    squares = np.maximum(squares, squares.T)
    noise = SECOND_NOISE_GAIN * np.linalg.norm(rounding_noise(function, points, steps))
    if squares.max() <= (NOISE_MARGIN * noise) ** 2:
        slope = max(np.linalg.norm(first_differences(function, point, steps)) for point in points)
        if noise >= _LINEAR_RESOLUTION * slope:
            raise InputError(
                f"Over a step of {step} standard deviations the decoder is constant, or rounding hides its "
                "curvature. Raise `step`, or compute the decoder in float64."
            )
        log.warning("Within %s standard deviations of these codes the decoder is linear, so additive.", step)
        return Additivity(0.0, 0.0, np.zeros((size, size)), steps)
    outside = np.ones((size, size), dtype=bool)
    for block in partition:
        outside[np.ix_(block, block)] = False
    matrix = squares / squares.sum()
    floor = min(1.0, outside.sum() * noise**2 / squares.sum())
    return Additivity(float(matrix[outside].sum()), float(floor), matrix, steps)
