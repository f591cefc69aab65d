"""Our look-alike of 3D Shapes."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.cache import cache_key, cached_images
from dbench.datasets.catalogue import register_dataset
from dbench.datasets.dataset import Dataset, DrawnPixels, grid_factors
from dbench.datasets.renderers.drawing import IMAGE_SHAPE, OWN_LICENCE, Images, draw_in_batches, hue_circle
from dbench.datasets.renderers.shapes3d_scene import SHAPES, Surface, view_room

_VERSION = 1
_HUE_FACTORS = ("floor_hue", "wall_hue", "object_hue")
_HUES = 10
_SCALES = np.linspace(0.75, 1.25, 8)
_DEGREES = np.linspace(-30, 30, 15)
_GEOMETRY_SIZES = (len(_SCALES), len(SHAPES), len(_DEGREES))
_SKY = np.array([153, 226, 249])


@register_dataset("3dshapes-rendered", version=_VERSION, licence=OWN_LICENCE, size="480,000 x 64x64x3")
def shapes3d_rendered() -> Dataset:
    """A look-alike of 3D Shapes: one object in a coloured room.

    The factors and row order are those of the real dataset: 10 hues each for floor, wall and object,
    8 scales, 4 shapes (cube, cylinder, sphere, capsule) and 15 orientations from -30 to 30 degrees.
    The scene is ray cast with 2 x 2 samples a pixel, from constants fitted to published frames. It lacks
    the faint texture of the real walls and floor.

    Only the 480 geometries are rendered. The cache (177 MB) holds each one's floor, wall and object in each
    hue, and an image is the sum of three such layers.
    """
    geometries = grid_factors(_GEOMETRY_SIZES)

    def slabs() -> Iterator[Images]:
        return (_geometry_layers(*geometry).reshape(-1, *IMAGE_SHAPE) for geometry in geometries)

    sizes = (len(geometries), len(_HUE_FACTORS), _HUES)
    layers = cached_images(cache_key("3dshapes-rendered", _VERSION), (math.prod(sizes), *IMAGE_SHAPE), slabs)
    compose = partial(_compose, np.asarray(layers).reshape(*sizes, *IMAGE_SHAPE))
    factors = grid_factors((_HUES, _HUES, _HUES, *_GEOMETRY_SIZES))
    return Dataset(
        DrawnPixels((len(factors), *IMAGE_SHAPE), partial(draw_in_batches, compose)),
        factors,
        (*_HUE_FACTORS, "scale", "shape", "orientation"),
        cyclic_factors=_HUE_FACTORS,
    )


def _geometry_layers(scale: int, shape: int, orientation: int) -> Images:
    """Floor (with the sky), wall and object in each hue, for these classes: 3 x 10 x 64 x 64 x 3."""
    view = view_room(_SCALES[scale], shape, _DEGREES[orientation], samples_per_side=2)
    # The channels of the ten hues take just six values, so only those are shaded.
    strengths, channels = np.unique(hue_circle(_HUES).round(6), return_inverse=True)
    levels = 255 * np.minimum(strengths[:, None, None] * view.brightness + view.sheen, 1)
    layers = []
    for surface in (Surface.FLOOR, Surface.WALL, Surface.OBJECT):
        shown = view.surface == surface
        # Never rounded up beyond the surface's share of a pixel, so that the sum of layers cannot overflow.
        shaded = np.minimum(_pixel_means(levels * shown) + 0.5, _pixel_means(255.0 * shown)).astype(np.uint8)
        layers.append(np.moveaxis(shaded[channels.reshape(_HUES, 3)], 1, -1))
    layers[Surface.FLOOR] += (_pixel_means(1.0 * (view.surface == Surface.SKY))[..., None] * _SKY).astype(
        np.uint8
    )
    return np.stack(layers)


def _pixel_means(samples: NDArray[Any]) -> NDArray[Any]:
    rows = samples[..., 0::2, :] + samples[..., 1::2, :]
    return (rows[..., 0::2] + rows[..., 1::2]) / 4


def _compose(layers: Images, rows: NDArray[np.intp]) -> Images:
    floor, wall, body, geometry = np.unravel_index(rows, (_HUES, _HUES, _HUES, len(layers)))
    images = layers[geometry, Surface.FLOOR, floor]
    images += layers[geometry, Surface.WALL, wall]
    images += layers[geometry, Surface.OBJECT, body]
    return images
