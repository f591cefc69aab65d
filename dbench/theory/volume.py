"""Whether a decoder is nonlinear enough to be identified."""

import itertools
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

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

_UNSETTLED = 0.25


@dataclass(frozen=True)
class Nonlinearity:
    smallest_volume: float
    sufficient: bool  # whether `independent` holds at every point
    volumes: Floats  # at each point: 0 for dependent columns, 1 for orthogonal ones
    independent: NDArray[np.bool_]  # at each point: W has full rank by more than its numerical error
    steps: Floats  # of the differences, in each latent's units


def nonlinearity(decoder: Any, codes: Any, blocks: Any = None, *, step: float = 0.005) -> Nonlinearity:
    """Sufficient nonlinearity at each of `codes` (Lachapelle et al., 2023, Assumption 2 and Example 9).

    The columns of W are the first derivatives and the second derivatives within each block, scaled to unit
    length; its volume is sqrt(det WᵀW). A column lost in rounding counts as zero, and so does the volume then.
    The arguments are those of `additivity`.
    """
    points = checked_points("codes", codes)
    size = points.shape[1]
    partition = checked_partition("blocks", declared_blocks(decoder) if blocks is None else blocks, size)
    steps = steps_for(points, step)
    function = as_decoder("decoder", decoder, points)
    pairs = [pair for block in partition for pair in itertools.combinations_with_replacement(block, 2)]
    noise = SECOND_NOISE_GAIN * np.linalg.norm(rounding_noise(function, points, steps))

    def columns(point: Floats, stretch: int) -> Floats:
        first = first_differences(function, point, stretch * steps) / stretch
        second = second_differences(function, point, stretch * steps, pairs) / stretch**2
        return np.concatenate([first, second])

    volumes, independent = np.zeros(len(points)), np.zeros(len(points), dtype=bool)
    vanishing = unsettled = 0
    for row, point in enumerate(points):
        fine = columns(point, 1)
        lengths = np.linalg.norm(fine, axis=1, keepdims=True)
        if lengths.min() <= NOISE_MARGIN * noise:
            vanishing += 1
        elif len(fine) <= fine.shape[1]:
            singular = np.linalg.svd((fine / lengths).T, compute_uv=False)
            # No singular value moves by more than the norm of the error, which a doubled step reveals.
            error = np.linalg.norm((columns(point, 2) - fine) / lengths) + np.linalg.norm(noise / lengths)
            volumes[row], independent[row] = min(singular.prod(), 1), singular[-1] > error
            unsettled += int(error > _UNSETTLED)
    if vanishing:
        log.warning(
            "At %d of %d points a derivative is zero or lost in rounding. If the decoder is not linear there, "
            "it has ReLUs or works in float32: raise `step` from %s.",
            *(vanishing, len(points), step),
        )
    if unsettled:
        log.warning(
            "At %d of %d points the derivatives depend on the step, as those of a ReLU network do. The volumes "
            "there describe the decoder smoothed over %s standard deviations.",
            *(unsettled, len(points), step),
        )
    return Nonlinearity(float(volumes.min()), bool(independent.all()), volumes, independent, steps)
