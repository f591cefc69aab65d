"""Central differences, which are not divided by their steps, so that each latent's unit drops out.

Autograd would not do: a ReLU network's exact Hessian is zero almost everywhere, however it couples its inputs.
"""

from collections.abc import Sequence

import numpy as np

from dbench.metrics.columns import Floats, is_whole
from dbench.theory.functions import Function

# A difference counts as real when it is this many times what rounding would give.
NOISE_MARGIN = 4.0
# A second difference weighs its outputs by (1, -2, 1) or (1, -1, -1, 1), and so their noise by at most this.
SECOND_NOISE_GAIN = 6**0.5

_PROBED_POINTS = 16
_PROBE_SHARE = 1 / 256
_FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1]) / 70**0.5


def first_differences(function: Function, point: Floats, steps: Floats) -> Floats:
    """L x outputs: f(z + h_i/2) - f(z - h_i/2)."""
    half = np.diag(steps) / 2
    above, below = function(point + np.concatenate([half, -half])).reshape(2, len(steps), -1)
    return above - below


def second_differences(
    function: Function, point: Floats, steps: Floats, pairs: Sequence[tuple[int, int]]
) -> Floats:
    """pairs x outputs: the first difference along i of the first difference along j."""
    one, other = (np.diag(steps) / 2)[np.array(pairs).T]
    corners = np.concatenate([one + other, one - other, other - one, -one - other])
    both, first, second, neither = function(point + corners).reshape(4, len(pairs), -1)
    return (both - first) - (second - neither)


def rounding_noise(function: Function, points: Floats, steps: Floats) -> Floats:
    """The sd of each output's rounding error, whatever precision the function works in.

    A fourth difference over a tiny distance holds nothing else (Moré and Wild's estimate of computational noise).
    """
    rng = np.random.default_rng(0)
    squares, seen = [], []
    for point in points[np.linspace(0, len(points) - 1, _PROBED_POINTS, dtype=int)]:
        direction = _PROBE_SHARE * steps * rng.uniform(0.5, 1, len(steps))
        start = point + steps * rng.uniform(-0.5, 0.5, len(steps))
        outputs = function(start + np.arange(5)[:, None] * direction).reshape(5, -1)
        least = np.finfo(np.float64).eps * outputs[0]
        squares.append((_FOURTH_DIFFERENCE @ (outputs - outputs[0])) ** 2 + least**2)
        seen.append(outputs[0])
    if is_whole(np.array(seen)):  # uint8 pixels: levels lie too far apart for the probes to cross
        return (np.ptp(seen, axis=0) > 0) / 12**0.5
    return np.sqrt(np.mean(squares, axis=0))
