"""3D Shapes (Burgess and Kim 2018; github.com/google-deepmind/3d-shapes)."""

from pathlib import Path

import numpy as np

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.conversion import Contents, converted_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.loaders.reading import as_pixels, classes_of, stored_array
from dbench.datasets.sources import SourceFile

CATEGORIES = {"shape": ("cube", "cylinder", "sphere", "capsule")}

_FILE = SourceFile(
    "3dshapes.h5",
    url="https://storage.googleapis.com/3d-shapes/3dshapes.h5",
    checksum="sha256:0a0f6ed98baff276a50f3a081a7434d788da63cb135a98189b2a5b5769be1785",
)
_IMAGE_SHAPE = (64, 64, 3)
_HUES = dict.fromkeys(("floor_hue", "wall_hue", "object_hue"), np.arange(10) / 10)
_LEVELS = {
    **_HUES,
    "scale": np.linspace(0.75, 1.25, 8),
    "shape": np.arange(4.0),
    "orientation": np.linspace(-30, 30, 15),
}


@register_dataset("3dshapes", licence="Apache-2.0", size="480,000 x 64x64x3", files=(_FILE,))
def shapes3d(*, verify_checksum: bool = True) -> Dataset:
    """DeepMind's 3D Shapes: an object in a room, with three hues, scale, shape and orientation."""
    return converted_dataset(
        "3dshapes",
        _read,
        verify_checksum=verify_checksum,
        factor_names=tuple(_LEVELS),
        cyclic_factors=tuple(_HUES),
        categories=CATEGORIES,
    )


def _read(path: Path) -> Contents:
    images = stored_array(path, "images", (None, *_IMAGE_SHAPE))
    labels = stored_array(path, "labels", (images.shape[0], len(_LEVELS))).read()
    return Contents(_IMAGE_SHAPE, as_pixels(images.slabs()), classes_of(labels, _LEVELS))
