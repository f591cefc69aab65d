"""Our look-alike of 2D Arrow (Tonnaer et al., 2022)."""

import numpy as np

from dbench.datasets.cache import cache_key
from dbench.datasets.catalogue import register_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.renderers.drawing import OWN_LICENCE, SIDE, Floats
from dbench.datasets.renderers.meshes import rasterise, turntable

_VERSION = 1
# In pixels from the image's centre, from the tail round the tip and back.
_OUTLINE = np.array([-24 + 5j, 5 + 5j, -10 + 21j, 3.5 + 21j, 24, 3.5 - 21j, -10 - 21j, 5 - 5j, -24 - 5j])
_FACES = np.array([(0, 1, 7), (0, 7, 8), (1, 2, 3), (1, 3, 4), (1, 4, 7), (4, 5, 7), (5, 6, 7)])


@register_dataset("arrow-rendered", version=_VERSION, licence=OWN_LICENCE, size="4,096 x 64x64x3")
def arrow_rendered() -> Dataset:
    """A look-alike of 2D Arrow: a flat arrow in 64 hues and 64 rotations.

    It points right at rotation 0 and turns anticlockwise. Hue i is HSV(i / 64, 0.78, 0.78), on grey 22.
    Outline and colours were measured from the authors' figure. Each rotation is drawn afresh with 8 x 8
    samples a pixel, where the authors resample one picture.
    """
    return turntable(
        cache_key("arrow-rendered", _VERSION), _shading, saturation=0.78, value=0.78, background=22
    )


def _shading(angle: float) -> Floats:
    corners = _OUTLINE * np.exp(1j * angle)
    one, zero = np.ones(len(corners)), np.zeros(len(corners))
    # Flat: no depth, full coverage, full light and no highlight.
    vertices = np.stack([SIDE / 2 + corners.real, SIDE / 2 - corners.imag, zero, one, one, zero])
    return rasterise(vertices, _FACES, samples_per_side=8)
