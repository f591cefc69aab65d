"""Our stand-in for 3D Teapots (Eastwood and Williams, 2018)."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from dbench.datasets.cache import cache_key, cached_images
from dbench.datasets.catalogue import register_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.renderers.drawing import IMAGE_SHAPE, OWN_LICENCE, Images, uniform_rows
from dbench.datasets.renderers.meshes import Mesh, X, Y, Z, colour_in, join, loft, shade, tube
from dbench.settings import Bound

_Size = Annotated[int, Bound("from 1 to 1,000,000", lambda value: 1 <= value <= 1_000_000)]

_VERSION = 1
_RANGES = {"azimuth": 2 * np.pi, "elevation": np.pi / 2, "red": 1, "green": 1, "blue": 1}
_WHITE = 255

# Outlines that are turned about the upright axis: (radius, z).
_BODY = [
    (10.5, -12),
    (13.8, -10.8),
    (16.3, -8),
    (17.4, -4),
    (17, 0.5),
    (15.3, 4.8),
    (13, 8),
    (12.4, 9.2),
    (11.2, 9.2),
    (10.6, 7.8),
]
_LID = [(10.8, 8), (9, 10), (5.5, 11.4), (1.6, 12.2)]
_KNOB = [(1.5, 11.8), (1.6, 13.2), (3.2, 14.6), (2.6, 16.2)]
# Pipes: (x, z, radius).
_SPOUT = [
    (14, -5.5, 4.6),
    (18.5, -4.2, 3.9),
    (21.5, -1.3, 2.9),
    (23, 2.8, 2.2),
    (24.7, 6.3, 1.9),
    (27.5, 8.6, 1.7),
]
_HANDLE = [
    (-13, 5.2),
    (-19, 6.8),
    (-23.5, 6.3),
    (-26.2, 3.4),
    (-26, -0.8),
    (-23.5, -4.6),
    (-19.5, -7.2),
    (-14.5, -8.4),
]


@register_dataset("teapots-rendered", version=_VERSION, licence=OWN_LICENCE, size="20,000 x 64x64x3")
def teapots_rendered(*, size: _Size = 20_000) -> Dataset:
    """A stand-in for 3D Teapots: a teapot in any pose and colour.

    As in the real dataset, the factors are continuous, independent and uniform: azimuth from 0 to 2π,
    elevation from 0 to π/2, and red, green and blue from 0 to 1. The mesh, camera, lighting and white
    background are ours. At azimuth 0 the spout points right.

    `size` is the number of images (the real dataset has 200,000), each taking 12 kB of cache. A smaller
    set is the start of a larger one.
    """
    names = tuple(_RANGES)
    factors = uniform_rows("teapots-rendered", size, len(names)) * list(_RANGES.values())

    def slabs() -> Iterator[Images]:
        mesh = _teapot()
        return (colour_in(shade(mesh, row[0], row[1]), row[2:], _WHITE)[None] for row in factors)

    pixels = cached_images(cache_key("teapots-rendered", _VERSION, size=size), (size, *IMAGE_SHAPE), slabs)
    return Dataset(pixels, factors, names, continuous_factors=names, cyclic_factors=("azimuth",))


def _teapot() -> Mesh:
    return join(
        _turned(_BODY, around=28),
        _turned(_LID, around=20),
        _turned(_KNOB, around=10),
        tube(_SPOUT, around=10),
        tube([(x, z, 1.7) for x, z in _HANDLE], around=8),
    )


def _turned(outline: ArrayLike, around: int) -> Mesh:
    radius, z = np.asarray(outline).T[:, :, None]
    return loft(z * Z, radius * X, radius * Y, around)
