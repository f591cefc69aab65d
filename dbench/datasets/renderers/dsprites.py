"""Our look-alike of dSprites (Matthey et al. 2017), from outlines fitted to published frames."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.dataset import Dataset, DrawnPixels, grid_factors
from dbench.datasets.loaders.dsprites import CATEGORIES, FACTOR_SIZES
from dbench.datasets.renderers.drawing import OWN_LICENCE, SIDE, Floats, Images, draw_in_batches

_IMAGE_SHAPE = (SIDE, SIDE, 1)
_SCALES = np.linspace(0.5, 1, FACTOR_SIZES["scale"])
_ANGLES = np.linspace(0, 2 * np.pi, FACTOR_SIZES["orientation"])
_ORIGINS = np.linspace(16, 48, FACTOR_SIZES["x"])
# For each position, the pixels that a sprite can reach, and how far their centres are from its origin.
_REACH = np.floor(_ORIGINS).astype(np.intp)[:, None] + np.arange(-14, 15)
_OFFSETS = _REACH + 0.5 - _ORIGINS[:, None]


@register_dataset("dsprites-rendered", licence=OWN_LICENCE, size="737,280 x 64x64x1")
def dsprites_rendered() -> Dataset:
    """A look-alike of dSprites: a white square, ellipse or heart on black.

    The factors and row order are those of the real dataset. A pixel is white if its centre is inside the shape.
    """
    factors = grid_factors(tuple(FACTOR_SIZES.values()))
    draw = partial(draw_in_batches, _draw, image_shape=_IMAGE_SHAPE)
    pixels = DrawnPixels((len(factors), *_IMAGE_SHAPE), draw)
    return Dataset(pixels, factors, tuple(FACTOR_SIZES), categories=CATEGORIES)


def _draw(rows: NDArray[np.intp]) -> Images:
    shape, scale, orientation, x, y = np.unravel_index(rows, tuple(FACTOR_SIZES.values()))
    images = np.zeros((len(rows), SIDE, SIDE), np.uint8)
    for kind, contains in enumerate((_in_square, _in_ellipse, _in_heart)):
        own = np.flatnonzero(shape == kind)
        right, up = _OFFSETS[x[own], None, :], -_OFFSETS[y[own], :, None]
        angle, size = _ANGLES[orientation[own], None, None], _SCALES[scale[own], None, None]
        cos, sin = np.cos(angle) / size, np.sin(angle) / size
        inside = contains(right * cos + up * sin, up * cos - right * sin)
        for place, patch in zip(own, inside * np.uint8(255), strict=True):
            top, left = _REACH[y[place], 0], _REACH[x[place], 0]
            images[place, top : top + len(patch), left : left + len(patch)] = patch
    return images[..., None]


def _in_square(u: Floats, v: Floats) -> NDArray[np.bool_]:
    return np.maximum(np.abs(u), np.abs(v)) < 9.6


def _in_ellipse(u: Floats, v: Floats) -> NDArray[np.bool_]:
    return (u / 12.8) ** 2 + (v / 7.2) ** 2 < 1


def _in_heart(u: Floats, v: Floats) -> NDArray[np.bool_]:
    """Inside u = 9.6 sin³a, v = 1.44 + 0.6634 (13 cos a - 5 cos 2a - 2 cos 3a - cos 4a).

    Each u has two points on the outline, at cos a = ±c, and the bracket is 4 + 19c - 2c² - 8c³ - 8c⁴.
    """
    squared = np.maximum(1 - np.cbrt(u / 9.6) ** 2, 0)
    middle = 4 - squared * (2 + 8 * squared)
    return np.abs((v - 1.44) / 0.6634 - middle) < np.sqrt(squared) * (19 - 8 * squared)
