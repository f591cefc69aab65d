"""dSprites (Matthey et al. 2017; github.com/google-deepmind/dsprites-dataset)."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.conversion import Contents, LayoutError, converted_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.loaders.layout import classes_of, require_bytes, stored_array
from dbench.datasets.sources import SourceFile

# Orientation is not declared cyclic, as its classes do not divide the circle evenly: 39 repeats 0.
FACTOR_SIZES = {"shape": 3, "scale": 6, "orientation": 40, "x": 32, "y": 32}

_STEM = "dsprites_ndarray_co1sh3sc6or40x32y32_64x64"
_FILE = SourceFile(
    f"{_STEM}.npz",
    url=f"https://github.com/deepmind/dsprites-dataset/raw/fa310c66517cfc1939d77fe17c725154efc97127/{_STEM}.npz",
    checksum="md5:7da33b31b13a06f4b04a70402ce90c2e",
    other_names=(f"{_STEM}.hdf5",),
    other_checksums=("md5:b331c4447a651c44bf5e8ae09022e230",),
)
_SIDES = (64, 64)


@register_dataset("dsprites", licence="Apache-2.0", size="737,280 x 64x64x1", files=(_FILE,))
def dsprites(*, verify_checksum: bool = True) -> Dataset:
    """DeepMind's dSprites: a white square, ellipse or heart that varies in scale, orientation and position."""
    return converted_dataset(
        "dsprites", _read, verify_checksum=verify_checksum, factor_names=tuple(FACTOR_SIZES)
    )


def _read(path: Path) -> Contents:
    columns = 1 + len(FACTOR_SIZES)  # the first is the colour, which never varies
    images = stored_array(path, "imgs", (None, *_SIDES))
    # The npz also holds "metadata", a pickle, which is never read.
    key = "latents/classes" if path.suffix == ".hdf5" else "latents_classes"
    labels = stored_array(path, key, (images.shape[0], columns)).read()
    levels = {name: np.arange(size) for name, size in FACTOR_SIZES.items()}
    return Contents((*_SIDES, 1), _whitened(images.slabs()), classes_of(labels[:, 1:], levels))


def _whitened(masks: Iterable[NDArray[Any]]) -> Iterator[NDArray[np.uint8]]:
    for mask in masks:
        require_bytes("imgs", mask.dtype)
        if mask.max() > 1:
            raise LayoutError(f"its pixels must be 0 or 1, but some are {mask.max()}")
        yield mask[..., None] * np.uint8(255)
        del mask  # or two would be alive while the next is read
