"""Our stand-in for 3D Airplane (Tonnaer et al., 2022)."""

from functools import partial

import numpy as np

from dbench.datasets.cache import cache_key
from dbench.datasets.catalogue import register_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.renderers.drawing import OWN_LICENCE, Floats
from dbench.datasets.renderers.meshes import Mesh, X, Y, Z, join, loft, shade, tube, turntable

_VERSION = 1
_ELEVATION = np.radians(10)
_PITCH = np.radians(5)
_DARK = 0.15


@register_dataset("airplane-rendered", version=_VERSION, licence=OWN_LICENCE, size="4,096 x 64x64x3")
def airplane_rendered() -> Dataset:
    """A stand-in for 3D Airplane: a biplane in 64 hues and 64 rotations about the vertical axis.

    Rotation 0 is a side view with the nose to the right. Its size, pivot and grey background (64) follow
    the authors' figure. The mesh, the lighting, the camera's 10 degrees of elevation and the even sweep of
    hues, HSV(i / 64, 0.8, 1), are ours: the real colours form a cycle too, but an uneven one.
    """
    shading = partial(shade, _biplane(), elevation=_ELEVATION)
    return turntable(
        cache_key("airplane-rendered", _VERSION), shading, saturation=0.8, value=1, background=64
    )


def _biplane() -> Mesh:
    fuselage = [
        (-25, 1, 0.5),
        (-19, 0.8, 1.4),
        (-10, 0.3, 2.7),
        (-2, 0, 3.6),
        (5, 0, 3.8),
        (9, 0, 3.5),
        (10.5, 0, 2.4),
    ]
    parts = [
        tube(fuselage, around=16),
        _aerofoil(2.5 * X + 7.5 * Z, span=22 * Y, half_chord=5),
        _aerofoil(0.5 * X - 2.8 * Z, span=20 * Y, half_chord=4.6),
        _aerofoil(-22 * X + 1.2 * Z, span=8.5 * Y, half_chord=2.8),
        _aerofoil(-22.5 * X + 4 * Z, span=4.5 * Z - X, half_chord=3),
        tube(
            [(-7.5, 2.8, 0.6), (-6.5, 3, 1.7), (-4.5, 3.2, 1.9), (-3, 3.1, 0.8)], around=10, paint=_DARK
        ),  # cockpit
        tube([(10, 0, 1.3), (11.8, 0, 1.1), (13, 0, 0.2)], around=8, paint=_DARK),  # spinner
        tube(
            [(11.4, -6.5, 0.4), (11.4, -4, 0.8), (11.4, 0, 0.4), (11.4, 4, 0.8), (11.4, 6.5, 0.4)],
            6,
            paint=_DARK,
        ),
    ]
    for side in (-1, 1):
        parts += [
            tube([(x, -2.6, 0.45), (x + 2, 7.3, 0.45)], around=6, y=14 * side) for x in (-2, 3)
        ]  # struts
        parts.append(tube([(3, -2.8, 0.55), (5, -8, 0.55)], around=6, y=4.2 * side))  # leg
        parts.append(_wheel(5 * X + 5 * side * Y - 8 * Z))
    level = join(*parts)
    cosine, sine = np.cos(_PITCH), np.sin(_PITCH)
    nose_up = np.array([[cosine, 0, sine], [0, 1, 0], [-sine, 0, cosine]])
    return level._replace(points=level.points @ nose_up, normals=level.normals @ nose_up)


def _aerofoil(centre: Floats, span: Floats, half_chord: float) -> Mesh:
    """A wing or fin with rounded tips, reaching `span` to either side of its centre."""
    along = np.array([-1, -0.95, -0.82, -0.4, 0, 0.4, 0.82, 0.95, 1])[:, None]
    taper = np.array([0.35, 0.75, 1, 1, 1, 1, 1, 0.75, 0.35])[:, None]
    across = np.cross(X, span)
    thickness = 0.2 * half_chord * across / np.linalg.norm(across)
    return loft(centre + along * span, taper * half_chord * X, taper * thickness, around=12)


def _wheel(centre: Floats) -> Mesh:
    offset, radius = np.array([(-0.9, 1.6), (-0.5, 2.4), (0.5, 2.4), (0.9, 1.6)]).T[:, :, None]
    return loft(centre + offset * Y, radius * X, radius * Z, around=14, paint=_DARK)
