"""3D Teapots (Eastwood and Williams 2018; github.com/cianeastwood/qedr)."""

from pathlib import Path

import numpy as np

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.conversion import Contents, LayoutError, converted_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.loaders.reading import as_pixels, stored_array
from dbench.datasets.sources import SourceFile

_FILE = SourceFile(
    "teapots.npz",
    checksum="md5:9b58d66a382d01f4477e33520f1fa503",
    origin="from the zip at https://www.dropbox.com/s/woeyomxuylqu7tx/edinburgh_teapots.zip?dl=0",
)
_IMAGE_SHAPE = (64, 64, 3)
_LARGEST = {"azimuth": 2 * np.pi, "elevation": np.pi / 2, "red": 1.0, "green": 1.0, "blue": 1.0}
_ROUNDING = 1e-3


@register_dataset("teapots", licence="none stated", size="200,000 x 64x64x3", files=(_FILE,))
def teapots(*, verify_checksum: bool = True) -> Dataset:
    """A teapot with five continuous factors: azimuth, elevation, red, green and blue."""
    return converted_dataset(
        "teapots",
        _read,
        verify_checksum=verify_checksum,
        factor_names=tuple(_LARGEST),
        continuous_factors=tuple(_LARGEST),
        cyclic_factors=("azimuth",),
    )


def _read(path: Path) -> Contents:
    images = stored_array(path, "images", (None, *_IMAGE_SHAPE))
    factors = stored_array(path, "gts", (images.shape[0], len(_LARGEST))).read().astype(np.float64)
    for (name, largest), values in zip(_LARGEST.items(), factors.T, strict=True):
        if not -_ROUNDING <= values.min() <= values.max() <= largest + _ROUNDING:
            raise LayoutError(f"{name} runs from {values.min():g} to {values.max():g}, not 0 to {largest:g}")
    # The authors' split: 80%, 10% and 10%, in file order.
    tenth = images.shape[0] // 10
    parts = np.split(np.arange(images.shape[0]), [images.shape[0] - 2 * tenth, images.shape[0] - tenth])
    splits = {
        name: rows for name, rows in zip(("train", "validation", "test"), parts, strict=True) if len(rows)
    }
    return Contents(_IMAGE_SHAPE, as_pixels(images.slabs()), factors, splits)
