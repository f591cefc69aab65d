"""SmallNORB (LeCun et al. 2004) as disentanglement_lib uses it: both halves, the first camera, 64 x 64."""

import gzip
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.conversion import Contents, LayoutError, converted_dataset, reading
from dbench.datasets.dataset import Dataset
from dbench.datasets.loaders.reading import classes_of, require_shape, shrunk
from dbench.datasets.sources import SourceFile

_TRAINING = "smallnorb-5x46789x9x18x6x2x96x96-training"
_TESTING = "smallnorb-5x01235x9x18x6x2x96x96-testing"
_FILES = tuple(
    SourceFile(name, f"https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/{name}", f"sha256:{sha256}")
    for name, sha256 in (
        (f"{_TRAINING}-dat.mat.gz", "5ffd6272a07d32695ee1082a26a41a93a37aab8c28da047f8c34ed348d214873"),
        (f"{_TRAINING}-cat.mat.gz", "2784e542c1922060691090952b6cd6278879a216c90f81476f0f00256d42cdaa"),
        (f"{_TRAINING}-info.mat.gz", "de7eb932ebe7a4ee16217fead60660d0eb3d23632c2f4d1c51f88c501c17bf32"),
        (f"{_TESTING}-dat.mat.gz", "cf7104eed3e51174d2f65b66d1e5878b9da233b886f161b0d88f4510ba2c7474"),
        (f"{_TESTING}-cat.mat.gz", "ecaf6d5bb8c3bc5eab9cf0258f6d2198dd474e016e374836fc097f2e5ff509ff"),
        (f"{_TESTING}-info.mat.gz", "16adf314226327ee006d1a44db8cfef52773c06c829951d5653a9f6f310248a2"),
    )
)
_MAGIC_NUMBERS = {"u1": 0x1E3D4C55, "<i4": 0x1E3D4C54}
_CATEGORY = {"category": np.arange(5)}
# The info file's columns after the first. That is the instance: which toy of its category, left unscored.
_CONDITIONS = {"elevation": np.arange(9), "azimuth": np.arange(0, 36, 2), "lighting": np.arange(6)}
_SIDE = 64
_SLAB_ROWS = 1024


@register_dataset("smallnorb", licence="research use; not for sale", size="48,600 x 64x64x1", files=_FILES)
def smallnorb(*, verify_checksum: bool = True) -> Dataset:
    """Photographs of 50 toys in five categories, varying in elevation, azimuth and lighting."""
    return converted_dataset(
        "smallnorb",
        _read,
        verify_checksum=verify_checksum,
        factor_names=(*_CATEGORY, *_CONDITIONS),
        cyclic_factors=("azimuth",),
        categories={"category": ("animal", "human", "plane", "truck", "car")},
    )


def _read(*paths: Path) -> Contents:
    factors = [_factors(cat, info) for cat, info in zip(paths[1::3], paths[2::3], strict=True)]
    slabs = (slab for dat, own in zip(paths[::3], factors, strict=True) for slab in _images(dat, len(own)))
    return Contents((_SIDE, _SIDE, 1), slabs, np.concatenate(factors))


def _factors(cat: Path, info: Path) -> NDArray[np.int64]:
    with reading(cat):
        categories = classes_of(np.concatenate([*_slabs(cat, "<i4", (None,))])[:, None], _CATEGORY)
    with reading(info):
        table = np.concatenate([*_slabs(info, "<i4", (len(categories), 4))])
        return np.hstack([categories, classes_of(table[:, 1:], _CONDITIONS)])


def _images(dat: Path, count: int) -> Iterator[NDArray[np.uint8]]:
    with reading(dat):
        for pairs in _slabs(dat, "u1", (count, 2, 96, 96)):
            yield shrunk(pairs[:, 0], _SIDE)


def _slabs(path: Path, dtype: str, expected: tuple[int | None, ...]) -> Iterator[NDArray[Any]]:
    """Despite the name, not a MATLAB file: a magic number, the rank, at least three sizes, then the data."""
    with gzip.open(path) as stream:
        if stream.read(8) != struct.pack("<2i", _MAGIC_NUMBERS[dtype], len(expected)):
            raise LayoutError(f"it is not a NORB array of {np.dtype(dtype)} with {len(expected)} axes")
        shape = np.frombuffer(stream.read(4 * max(3, len(expected))), "<i4")[: len(expected)].tolist()
        require_shape("its array", shape, expected)
        row_bytes = math.prod(shape[1:]) * np.dtype(dtype).itemsize
        for remaining in range(shape[0], 0, -_SLAB_ROWS):
            size = min(remaining, _SLAB_ROWS) * row_bytes
            if len(content := stream.read(size)) < size:
                raise LayoutError("it is cut short")
            yield np.frombuffer(content, dtype).reshape(-1, *shape[1:])
        if stream.read(1):  # reaching the end also makes gzip check its CRC
            raise LayoutError("it is longer than its header says")
