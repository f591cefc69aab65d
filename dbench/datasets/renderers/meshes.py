"""Meshes, their shaded pictures, and a grid of hues and rotations. Lengths are in pixels; x is forward, z up."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dbench.datasets.cache import cached_images
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.datasets.renderers.drawing import IMAGE_SHAPE, SIDE, Floats, Images, hue_circle, to_bytes


def rasterise(vertices: Floats, faces: NDArray[np.intp], samples_per_side: int) -> Floats:
    """Each pixel's mean of the values on the nearest triangles, V x SIDE x SIDE; empty samples count as 0.

    `vertices` has a column for each vertex: x and y in pixels from the top left corner, depth, then V
    values, which are interpolated linearly. `faces` is T x 3. Each pixel has `samples_per_side`² samples.
    """
    side = SIDE * samples_per_side
    vertices = vertices.copy()
    vertices[:2] = vertices[:2] * samples_per_side - 0.5  # samples now lie at whole numbers
    faces = np.take_along_axis(faces, vertices[1][faces].argsort(axis=1), axis=1)

    face, row = _whole_numbers_between(vertices[1][faces[:, 0]], vertices[1][faces[:, 2]], side)
    top, middle, bottom = faces.T.take(face, axis=1)
    upper = row < vertices[1][middle]
    start = _cross_edge(vertices, top, bottom, row)
    end = _cross_edge(vertices, np.where(upper, top, middle), np.where(upper, middle, bottom), row)

    span, column = _whole_numbers_between(np.minimum(start[0], end[0]), np.maximum(start[0], end[0]), side)
    change = end - start
    progress = (column - start[0][span]) / change[0][span]
    depth, *values = start[2:].take(span, axis=1) + progress * change[2:].take(span, axis=1)
    row = row[span]

    # One integer orders the fragments by depth and then by position, so each sample has just one winner.
    rank = (depth * 2**20).astype(np.int64) * len(depth) + np.arange(len(depth))
    sample = row * side + column
    nearest = np.full(side * side, np.iinfo(np.int64).max)
    np.minimum.at(nearest, sample, rank)
    weight = (nearest[sample] == rank) / samples_per_side**2
    pixel = row // samples_per_side * SIDE + column // samples_per_side
    means = [np.bincount(pixel, weight * value, SIDE**2) for value in values]
    return np.array(means, np.float64).reshape(-1, SIDE, SIDE)


def _whole_numbers_between(low: Floats, high: Floats, limit: int) -> tuple[NDArray[np.intp], ...]:
    """Every pair of an index i and a whole number n with low[i] <= n < high[i] and 0 <= n < limit."""
    first, stop = (np.clip(np.ceil(bound), 0, limit).astype(np.intp) for bound in (low, high))
    counts = stop - first
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) + (stop - counts.cumsum())[index]


def _cross_edge(
    vertices: Floats, upper: NDArray[np.intp], lower: NDArray[np.intp], row: NDArray[np.intp]
) -> Floats:
    """The vertex data where each edge meets its row. Neighbouring triangles get equal results: no gaps."""
    start = vertices.take(upper, axis=1)
    change = vertices.take(lower, axis=1) - start
    return start + (row - start[1]) / change[1] * change


X, Y, Z = np.eye(3)

_CAMERA_DISTANCE = 200.0
_SAMPLES_PER_SIDE = 3
# The light moves with the camera, above its left shoulder. Coordinates: right, up, towards the camera.
_LIGHT = np.array([-0.36, 0.48, 0.8])
_HALFWAY = (_LIGHT + Z) / np.linalg.norm(_LIGHT + Z)


class Mesh(NamedTuple):
    points: Floats  # P x 3
    normals: Floats  # P x 3
    paint: Floats  # P: 1 takes the body's colour in full, 0 is black
    faces: NDArray[np.intp]  # T x 3, anticlockwise from outside


def loft(
    centres: ArrayLike, first_axes: ArrayLike, second_axes: ArrayLike, around: int, paint: float = 1
) -> Mesh:
    """A skin with closed ends over a row of ellipses, given by centres and two semi-axes, each R x 3."""
    centres = np.asarray(centres, dtype=np.float64)
    angles = 2 * np.pi * np.arange(around)[:, None, None] / around
    rings = (centres + np.cos(angles) * first_axes + np.sin(angles) * second_axes).swapaxes(0, 1)
    points = np.concatenate([rings.reshape(-1, 3), centres[[0, -1]]])

    here = np.arange(len(points) - 2).reshape(-1, around)
    beside = np.roll(here, -1, axis=1)
    first_cap, last_cap = np.full(around, len(points) - 2), np.full(around, len(points) - 1)
    corners = [
        (here[:-1], beside[:-1], beside[1:]),
        (here[:-1], beside[1:], here[1:]),
        (first_cap, beside[0], here[0]),
        (last_cap, here[-1], beside[-1]),
    ]
    faces = np.concatenate([np.stack(triple, axis=-1).reshape(-1, 3) for triple in corners])
    if np.linalg.det(points[faces]).sum() < 0:  # the enclosed volume is negative when the skin is inside out
        faces = faces[:, ::-1]

    a, b, c = points[faces.T]
    normals = np.zeros_like(points)
    np.add.at(normals, faces, np.cross(b - a, c - a)[:, None])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return Mesh(points, normals, np.full(len(points), float(paint)), faces)


def tube(path: ArrayLike, around: int, y: float = 0, paint: float = 1) -> Mesh:
    """A round pipe along rows of (x, z, radius), in the upright plane at `y`."""
    x, z, radius = np.asarray(path, dtype=np.float64).T[:, :, None]
    centres = x * X + y * Y + z * Z
    sideways = np.cross(np.gradient(centres, axis=0), Y)
    sideways /= np.linalg.norm(sideways, axis=1, keepdims=True)
    return loft(centres, radius * sideways, radius * Y, around, paint)


def join(*parts: Mesh) -> Mesh:
    starts = np.cumsum([0, *(len(part.points) for part in parts[:-1])])
    shifted = [part._replace(faces=part.faces + start) for part, start in zip(parts, starts, strict=True)]
    return Mesh(*map(np.concatenate, zip(*shifted, strict=True)))


def shade(mesh: Mesh, azimuth: float, elevation: float) -> Floats:
    """A picture without its colours, 3 x SIDE x SIDE: coverage, diffuse light and highlight.

    The mesh is turned by `azimuth` radians, anticlockwise from above; at 0 it faces right. The camera looks
    down on the origin by `elevation` radians. Lighting is Blinn-Phong at the vertices, without shadows.
    """
    right = np.cos(azimuth) * X - np.sin(azimuth) * Y
    level = np.cross(right, Z)
    towards = np.cos(elevation) * level + np.sin(elevation) * Z
    camera = np.stack([right, np.cross(towards, right), towards])
    points, normals = camera @ mesh.points.T, camera @ mesh.normals.T

    magnification = _CAMERA_DISTANCE / (_CAMERA_DISTANCE - points[2])
    x, y = SIDE / 2 + magnification * points[0], SIDE / 2 - magnification * points[1]
    a, b, c = mesh.faces.T
    visible = (x[b] - x[a]) * (y[c] - y[a]) < (y[b] - y[a]) * (x[c] - x[a])
    diffuse = mesh.paint * (0.25 + 0.65 * np.maximum(0, _LIGHT @ normals))
    highlight = 0.1 * np.maximum(0, _HALFWAY @ normals) ** 12
    # The magnification varies linearly across the screen, as the depth itself does not.
    vertices = np.stack([x, y, -magnification, np.ones_like(x), diffuse, highlight])
    return rasterise(vertices, mesh.faces[visible], _SAMPLES_PER_SIDE)


def colour_in(shading: Floats, colour: Floats, background: int) -> Images:
    """Pictures from `shade` (... x 3 x SIDE x SIDE) in an RGB colour from 0 to 1, on a grey level."""
    coverage, diffuse, highlight = np.moveaxis(shading, -3, 0)
    neutral = background * (1 - coverage) + 255 * highlight
    return np.stack([to_bytes(neutral + 255 * channel * diffuse) for channel in colour], axis=-1)


_STEPS = 64
_FACTORS = ("hue", "rotation")


def turntable(
    key: str, shading_at: Callable[[float], Floats], *, saturation: float, value: float, background: int
) -> Dataset:
    """`shading_at(radians)` gives one rotation without its colours, in the form that `colour_in` takes."""

    def slabs() -> Iterator[Images]:
        shadings = np.stack([shading_at(2 * np.pi * step / _STEPS) for step in range(_STEPS)])
        return (colour_in(shadings, colour, background) for colour in hue_circle(_STEPS, saturation, value))

    factors = grid_factors((_STEPS, _STEPS))
    pixels = cached_images(key, (len(factors), *IMAGE_SHAPE), slabs)
    return Dataset(pixels, factors, _FACTORS, cyclic_factors=_FACTORS)
