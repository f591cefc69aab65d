"""Smooth closed meshes, and shaded pictures of them. Lengths are in pixels; x is forward and z is up."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dbench.datasets.renderers.drawing import SIDE, Floats, Images, to_bytes
from dbench.datasets.renderers.rasteriser import rasterise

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
