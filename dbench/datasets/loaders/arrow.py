"""2D Arrow (Tonnaer et al. 2022; github.com/luis-armando-perez-rey/lsbd-vae), made from the authors' PNG."""

import colorsys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.conversion import Contents, LayoutError, converted_dataset
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.datasets.loaders.reading import read_png
from dbench.datasets.sources import SourceFile

LSBD_ARCHIVE = "https://drive.google.com/file/d/19JTHk5I5yDnaSq_lX7DKTIvgg6J5Sz3-/view"
_FILE = SourceFile("arrow_64.png", origin=f"from data/arrow_images/ in the zip at {LSBD_ARCHIVE}")
_STEPS = 64


@register_dataset("arrow", version=2, licence="Apache-2.0", size="4,096 x 64x64x3", files=(_FILE,))
def arrow(*, verify_checksum: bool = True) -> Dataset:
    """An arrow that varies in hue and rotation, made from its authors' picture by their recipe."""
    return converted_dataset(
        "arrow",
        _read,
        verify_checksum=verify_checksum,
        official_shape=(_STEPS**2, 64, 64, 3),
        factor_names=("hue", "rotation"),
        cyclic_factors=("hue", "rotation"),
    )


def _read(path: Path) -> Contents:
    picture = np.asarray(read_png(path.read_bytes()))[..., :3] / 255
    if not np.ptp(picture, axis=-1).any():
        raise LayoutError("it has no colour, so its hue cannot vary")
    height, width, _ = picture.shape
    return Contents((height, width, 3), _slabs(picture), grid_factors((_STEPS, _STEPS)))


def _slabs(picture: NDArray[np.float64]) -> Iterator[NDArray[np.uint8]]:
    from scipy import ndimage

    angles = 360 * np.arange(_STEPS) / _STEPS
    turned = np.stack([ndimage.rotate(picture, angle, reshape=False, order=3) for angle in angles])
    # The spline overshoots 0..1. The authors' conversion to HSV makes a pixel grey if no channel is positive.
    brightest = turned.max(axis=-1, keepdims=True)
    turned = np.where(brightest > 0, turned, brightest)
    # They then rescale the whole set. Changing hue keeps both extremes.
    turned = (turned - turned.min()) / np.ptp(turned)
    # A new hue leaves a pixel's smallest and largest channel values as they are.
    low, chroma = turned.min(axis=-1, keepdims=True), np.ptp(turned, axis=-1, keepdims=True)
    for step in range(_STEPS):
        yield np.rint(255 * (low + chroma * colorsys.hsv_to_rgb(step / _STEPS, 1, 1))).astype(np.uint8)
