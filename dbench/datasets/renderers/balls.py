"""The two-ball datasets of "Additive Decoders" (Lachapelle et al., 2023, appendix B.2).

Images are 64 x 64: a teal and a red anti-aliased disc of radius 10 pixels on white, with y pointing up.
Coordinates run from 0.1 to 0.9 as in the authors' code, where the paper says 0 to 1. Centres are drawn at
their exact positions, where that code truncates them to whole pixels. Each ball's factors form a block.
The samples are ours, and are the same on every machine. Images are drawn on demand, so nothing is cached.
"""

from collections.abc import Callable, Mapping

import numpy as np

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.renderers.ball_images import (
    SMOOTH_RANGE,
    BallPixels,
    draw_at_heights,
    draw_at_positions,
    draw_smooth,
)
from dbench.datasets.renderers.drawing import OWN_LICENCE, Floats, Images, uniform_rows

# Turns rows of uniform numbers in [0, 1) into rows of factors. It may reject some.
_Rule = Callable[[Floats], Floats]

_LOW, _MIDDLE, _HIGH = 0.1, 0.5, 0.9
_LEAST_DISTANCE = 0.32
_HEIGHTS = ("y1", "y2")
_POSITIONS = ("x1", "y1", "x2", "y2")
_HEIGHT_SIZES = {"train": 20_000, "validation": 5_000, "test": 50_000}
_POSITION_SIZES = {"train": 50_000, "validation": 12_500, "test": 50_000}


@register_dataset("balls-scalar", licence=OWN_LICENCE, size="125,000 x 64x64x3")
def balls_scalar() -> Dataset:
    """Two balls that vary in height and are never both high, except out of support.

    The paper's ScalarLatents. x is fixed at 0.25 and 0.75. y1 is uniform; y2 is uniform too, but below 0.5
    whenever y1 is above. 20,000 train, 5,000 validation and 50,000 test images; the size of the
    out-of-support split, 50,000 with both heights above 0.5, is our choice.
    """
    return _l_shaped("balls-scalar", _LOW, _HIGH, draw_at_heights)


@register_dataset("balls-smooth", licence=OWN_LICENCE, size="125,000 x 64x64x3")
def balls_smooth() -> Dataset:
    """Two blurred balls whose true decoder is infinitely differentiable.

    The paper's Example 9. Pixel centres span 0 to 5, x is fixed at 1.25 and 3.75, and a ball's opacity at
    distance r < 1 is exp(1 - 1 / (1 - r²)). Heights run from 0 to 5 and are both above 2.5 only out of
    support. The split sizes, those of `balls-scalar`, are our choice.
    """
    return _l_shaped("balls-smooth", 0, SMOOTH_RANGE, draw_smooth)


@register_dataset("balls-disconnected", licence=OWN_LICENCE, size="75,000 x 64x64x3")
def balls_disconnected() -> Dataset:
    """Two balls that vary in height, the second never near the middle.

    y1 is uniform; y2 is uniform on 0.1 to 0.25 or on 0.75 to 0.9, with equal chance. This follows the
    paper's sampling rule, which its formula for the support contradicts. The split sizes are 20,000,
    5,000 and 50,000.
    """

    def rule(uniform: Floats) -> Floats:
        low_or_high = np.where(uniform[:, 1] < 0.5, _LOW, 0.6) + 0.3 * uniform[:, 1]
        return np.column_stack([_anywhere(uniform[:, 0]), low_or_high])

    return _dataset(_sample("balls-disconnected", rule, 2, _HEIGHT_SIZES), draw_at_heights)


@register_dataset("balls-block", licence=OWN_LICENCE, size="112,500 x 64x64x3")
def balls_block() -> Dataset:
    """Two balls that move freely and never overlap.

    The paper's BlockLatents with independent latents: uniform positions, rejected when the centres are
    less than 0.32 apart. 50,000 train, 12,500 validation and 50,000 test images.
    """
    return _free_balls("balls-block", lambda uniform: _apart(_anywhere(uniform)))


@register_dataset("balls-block-dependent", licence=OWN_LICENCE, size="112,500 x 64x64x3")
def balls_block_dependent() -> Dataset:
    """Two balls, where the first one's position decides the second one's quadrant.

    The second is upper left if 1.25 (x1² + y1²) is at least 1, and lower right otherwise. This is the
    paper's rule; the authors' launcher uses x1 + y1. Rejection and split sizes are those of `balls-block`.
    """

    def rule(uniform: Floats) -> Floats:
        first = _anywhere(uniform[:, :2])
        upper_left = 1.25 * (first**2).sum(axis=1, keepdims=True) >= 1
        corner = np.where(upper_left, [_LOW, _MIDDLE], [_MIDDLE, _LOW])
        return _apart(np.hstack([first, corner + (_MIDDLE - _LOW) * uniform[:, 2:]]))

    return _free_balls("balls-block-dependent", rule)


@register_dataset("balls-occluded", licence=OWN_LICENCE, size="112,500 x 64x64x3")
def balls_occluded() -> Dataset:
    """Two balls that move freely, the second passing in front of the first.

    Not in the paper: `balls-block` without the rejection, to test its claim that an additive decoder
    cannot model occlusion.
    """
    return _free_balls("balls-occluded", _anywhere)


def _anywhere(uniform: Floats) -> Floats:
    return _LOW + (_HIGH - _LOW) * uniform


def _apart(positions: Floats) -> Floats:
    return positions[((positions[:, :2] - positions[:, 2:]) ** 2).sum(axis=1) >= _LEAST_DISTANCE**2]


def _free_balls(name: str, rule: _Rule) -> Dataset:
    return _dataset(_sample(name, rule, 4, _POSITION_SIZES), draw_at_positions)


def _l_shaped(name: str, low: float, high: float, picture: Callable[[Floats], Images]) -> Dataset:
    def inside(uniform: Floats) -> Floats:
        return low + (high - low) * uniform * np.where(uniform[:, :1] > 0.5, [1, 0.5], 1)

    def outside(uniform: Floats) -> Floats:
        return high - (high - low) / 2 * uniform

    held_out = _sample(name, outside, 2, {"oos": _HEIGHT_SIZES["test"]})
    return _dataset(_sample(name, inside, 2, _HEIGHT_SIZES) | held_out, picture)


def _sample(name: str, rule: _Rule, width: int, sizes: Mapping[str, int]) -> dict[str, Floats]:
    """Each split's factors, from a random stream of its own."""
    # No rule rejects as much as half of its rows.
    return {
        split: rule(uniform_rows(f"{name}/{split}", 2 * size, width))[:size] for split, size in sizes.items()
    }


def _dataset(parts: Mapping[str, Floats], picture: Callable[[Floats], Images]) -> Dataset:
    factors = np.concatenate(list(parts.values()))
    names = _HEIGHTS if factors.shape[1] == len(_HEIGHTS) else _POSITIONS
    ends = np.cumsum([len(part) for part in parts.values()])
    return Dataset(
        BallPixels(factors, picture),
        factors,
        names,
        continuous_factors=names,
        factor_blocks=tuple(map(tuple, np.arange(len(names)).reshape(2, -1).tolist())),
        splits=dict(zip(parts, np.split(np.arange(len(factors)), ends[:-1]), strict=True)),
    )
