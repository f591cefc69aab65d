"""Our look-alike of 3D Shapes."""

import math
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.cache import cache_key, cached_images
from dbench.datasets.catalogue import register_dataset
from dbench.datasets.dataset import Dataset, DrawnPixels, grid_factors
from dbench.datasets.loaders.shapes3d import CATEGORIES
from dbench.datasets.renderers.drawing import (
    IMAGE_SHAPE,
    OWN_LICENCE,
    SIDE,
    Floats,
    Images,
    draw_in_batches,
    hue_circle,
)

# A ray caster for the room of 3D Shapes (Burgess and Kim, 2018), without its colours.
#
# The constants were fitted to frames that the publishers show; they are not those of the original scene
# file. The world has z up and the floor at z = 0. Vectors keep their three coordinates on the first axis.


_ROOM_HALF_WIDTH = 3.5
_WALL_HEIGHT = 1.99
_EYE_DISTANCE = 2.64
_EYE_HEIGHT = 0.76
_FOCAL_LENGTH = 71.4  # pixels
_LAMP = np.array([[-1.3], [0.4], [6.7]])
_UP = np.array([[0.0], [0.0], [1.0]])


class Surface(IntEnum):
    FLOOR = 0
    WALL = 1
    OBJECT = 2
    SKY = 3


class View(NamedTuple):
    """Square arrays of samples. A surface of colour c shows as clip(c * brightness + sheen, 0, 1)."""

    surface: NDArray[np.intp]
    brightness: Floats
    sheen: Floats


class _Rays(NamedTuple):
    origin: Floats
    direction: Floats

    def at(self, distance: Floats) -> Floats:
        return self.origin + distance * self.direction


class _Span(NamedTuple):
    """Where rays enter and leave a convex solid, and its normal at the entry. A miss enters at infinity."""

    enter: Floats
    leave: Floats
    normal: Floats


def _slab(rays: _Rays, axis: int, low: float, high: float) -> _Span:
    direction = rays.direction[axis]
    with np.errstate(divide="ignore"):
        first, second = (low - rays.origin[axis]) / direction, (high - rays.origin[axis]) / direction
    normal = -np.eye(3)[:, [axis]] * np.sign(direction)
    return _Span(np.minimum(first, second), np.maximum(first, second), normal)


def _round(rays: _Rays, centre_height: float, radius: float, axes: tuple[int, int, int]) -> _Span:
    """The points within `radius` of the centre along the marked axes: a ball or an endless column."""
    mask = np.array(axes)[:, None]
    origin, direction = (rays.origin - centre_height * _UP) * mask, rays.direction * mask
    a, b, c = (direction**2).sum(0), (origin * direction).sum(0), (origin**2).sum(0) - radius**2
    discriminant = b**2 - a * c
    root = np.sqrt(np.maximum(discriminant, 0))
    enter = (-b - root) / a
    normal = (origin + enter * direction) / radius
    return _Span(np.where(discriminant > 0, enter, np.inf), (-b + root) / a, normal)


def _intersection(first: _Span, second: _Span) -> _Span:
    enter, leave = np.maximum(first.enter, second.enter), np.minimum(first.leave, second.leave)
    normal = np.where(first.enter > second.enter, first.normal, second.normal)
    return _Span(np.where(enter < leave, enter, np.inf), leave, normal)


def _ball(rays: _Rays, centre_height: float, radius: float) -> _Span:
    return _round(rays, centre_height, radius, (1, 1, 1))


def _column(rays: _Rays, bottom: float, top: float, radius: float) -> _Span:
    return _intersection(_round(rays, 0, radius, (1, 1, 0)), _slab(rays, 2, bottom, top))


def _cube(rays: _Rays, scale: float) -> list[_Span]:
    half = 0.356 * scale
    sides = _intersection(_slab(rays, 0, -half, half), _slab(rays, 1, -half, half))
    return [_intersection(sides, _slab(rays, 2, 0, 2 * half))]


def _cylinder(rays: _Rays, scale: float) -> list[_Span]:
    return [_column(rays, 0, 0.76 * scale, 0.38 * scale)]


def _sphere(rays: _Rays, scale: float) -> list[_Span]:
    return [_ball(rays, 0.43 * scale, 0.43 * scale)]


def _capsule(rays: _Rays, scale: float) -> list[_Span]:
    radius = 0.33 * scale
    low, high = radius, 3 * radius
    return [_ball(rays, low, radius), _column(rays, low, high, radius), _ball(rays, high, radius)]


# In the order of the shape factor. Each gives the convex parts of an object that stands at the origin.
SHAPES: tuple[Callable[[_Rays, float], list[_Span]], ...] = (_cube, _cylinder, _sphere, _capsule)


def view_room(scale: float, shape: int, degrees: float, samples_per_side: int) -> View:
    """What the camera sees at an orientation of `degrees`, with that many samples along a pixel's side."""
    rays, forward = _camera_rays(degrees, samples_per_side)
    floor_distance = _slab(rays, 2, 0, np.inf).leave
    across, along = (_slab(rays, axis, -_ROOM_HALF_WIDTH, _ROOM_HALF_WIDTH) for axis in (0, 1))
    wall_distance = np.minimum(across.leave, along.leave)
    parts = SHAPES[shape](rays, scale)
    object_distance = np.min([part.enter for part in parts], axis=0)

    distances = np.stack([floor_distance, wall_distance, object_distance])  # in the order of Surface
    surface, points = distances.argmin(0), rays.at(distances.min(0))
    surface[points[2] > _WALL_HEIGHT] = Surface.SKY
    normal = np.where(across.leave < along.leave, across.normal, along.normal)
    for part in parts:
        normal = np.where((surface == Surface.OBJECT) & (part.enter == object_distance), part.normal, normal)

    to_lamp = _Rays(points, _LAMP - points)
    shadow = np.any([np.isfinite(part.enter) & (part.leave > 0) for part in SHAPES[shape](to_lamp, scale)], 0)
    facing = np.maximum(0, -(normal * forward).sum(0))
    lit = np.maximum(0, (normal * to_lamp.direction).sum(0) / np.linalg.norm(to_lamp.direction, axis=0))
    pool = np.exp(-((points[0] + 1.6) ** 2 + (points[1] - 0.5) ** 2) / 12.5)
    floor = 0.33 + 0.95 * pool * ~shadow
    wall = 0.35 + 0.58 * facing + 0.26 * pool
    body = 0.39 + 0.57 * facing + 0.89 * lit
    brightness = np.choose(surface, [floor, wall, body, np.ones_like(floor)])
    sheen = 0.13 * np.minimum(1, 4 * lit) * (surface == Surface.OBJECT)
    square = (SIDE * samples_per_side,) * 2
    return View(surface.reshape(square), brightness.reshape(square), sheen.reshape(square))


def _camera_rays(degrees: float, samples_per_side: int) -> tuple[_Rays, Floats]:
    """One ray for each sample, row by row, and the direction in which the camera looks."""
    sine, cosine = np.sin(np.radians(-degrees)), np.cos(np.radians(-degrees))
    forward, right = np.array([[sine], [cosine], [0]]), np.array([[cosine], [-sine], [0]])
    offsets = ((np.arange(SIDE * samples_per_side) + 0.5) / samples_per_side - SIDE / 2) / _FOCAL_LENGTH
    rightward, downward = (grid.ravel() for grid in np.meshgrid(offsets, offsets))
    eye = _EYE_HEIGHT * _UP - _EYE_DISTANCE * forward
    return _Rays(eye, forward + rightward * right - downward * _UP), forward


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
        categories=CATEGORIES,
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
