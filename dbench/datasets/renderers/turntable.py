"""The grid that the arrow and the airplane share: one object in 64 hues and 64 rotations."""

from collections.abc import Callable, Iterator

import numpy as np

from dbench.datasets.cache import cached_images
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.datasets.renderers.drawing import IMAGE_SHAPE, Floats, Images, hue_circle
from dbench.datasets.renderers.meshes import colour_in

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
