"""Cars3D (Reed et al. 2015), shrunk to 64 x 64 as in disentanglement_lib."""

import gzip
import io
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.conversion import Contents, LayoutError, converted_dataset
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.datasets.loaders.reading import require_bytes, require_shape, shrunk
from dbench.datasets.sources import SourceFile

_FILE = SourceFile(
    "nips2015-analogy-data.tar.gz",
    url="http://www.scottreed.info/files/nips2015-analogy-data.tar.gz",
    checksum="md5:4e866a7919c1beedf53964e6f7a23686",
)
_MEMBER = re.compile(r"(?:\./)?data/cars/(list\.txt|car_\d+_mesh\.mat)")
_ELEVATIONS, _AZIMUTHS = 4, 24
_STORED_SHAPE = (128, 128, 3, _AZIMUTHS, _ELEVATIONS)
_SIDE = 64


@register_dataset("cars3d", licence="none stated; do not pass it on", size="17,568 x 64x64x3", files=(_FILE,))
def cars3d(*, verify_checksum: bool = True) -> Dataset:
    """183 car models, each seen from 4 elevations and 24 azimuths."""
    return converted_dataset(
        "cars3d",
        _read,
        verify_checksum=verify_checksum,
        factor_names=("elevation", "azimuth", "object"),
        cyclic_factors=("azimuth",),
        categories={"object": ()},
    )


def _read(path: Path) -> Contents:
    listed, cars = [], {}
    for name, content in _members(path):
        if name == "list.txt":
            listed = content.decode().split()
        else:
            cars[name.removesuffix(".mat")] = _views(name, content)
    if not listed or len(set(listed)) < len(listed):
        raise LayoutError("it needs a data/cars/list.txt that names each car once")
    if missing := [name for name in listed if name not in cars]:
        raise LayoutError(f"it holds no data/cars/{missing[0]}.mat")
    slabs = (np.stack([cars[name][view] for name in listed]) for view in range(_ELEVATIONS * _AZIMUTHS))
    return Contents((_SIDE, _SIDE, 3), slabs, grid_factors((_ELEVATIONS, _AZIMUTHS, len(listed))))


def _members(path: Path) -> Iterator[tuple[str, bytes]]:
    """The cars' files in one pass, as going back in a gzip stream means starting again."""
    with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            match = _MEMBER.fullmatch(member.name)
            if match and member.isfile() and (content := archive.extractfile(member)):
                yield match[1], content.read()
        while stream.read(2**26):  # gzip checks its CRC at the end
            pass


def _views(name: str, content: bytes) -> NDArray[np.uint8]:
    """One car's images, with the azimuth changing fastest."""
    from scipy.io import loadmat

    stored = loadmat(io.BytesIO(content), variable_names=["im"]).get("im")
    if stored is None:
        raise LayoutError(f"{name} has no array 'im'")
    require_shape(name, stored.shape, _STORED_SHAPE)
    require_bytes(name, stored.dtype)
    return shrunk(stored.transpose(4, 3, 0, 1, 2).reshape(-1, *_STORED_SHAPE[:3]), _SIDE)
