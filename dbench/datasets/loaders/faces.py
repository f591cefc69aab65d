"""3D Faces (Chen et al. 2018; github.com/rtqichen/beta-tcvae): renders of the Basel Face Model."""

import math
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.conversion import Contents, LayoutError, converted_dataset
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.datasets.loaders.reading import as_pixels, require_numbers, stored_array
from dbench.datasets.sources import SourceFile

_FILE = SourceFile(
    "basel_face_renders.pth",
    origin="(or a .npy copy of its tensor) by asking the author of https://github.com/rtqichen/beta-tcvae",
    other_names=("basel_face_renders.npy",),
)
_IMAGE_SHAPE = (64, 64, 1)
_VIEWS = (21, 11, 11)  # of each identity: azimuths, elevations, lightings


@register_dataset("faces", licence="Basel Face Model licence", size="127,050 x 64x64x1", files=(_FILE,))
def faces(*, verify_checksum: bool = True) -> Dataset:
    """Basel Face Model renders that vary in identity, azimuth, elevation and lighting."""
    return converted_dataset(
        "faces",
        _read,
        verify_checksum=verify_checksum,
        official_shape=(50 * math.prod(_VIEWS), *_IMAGE_SHAPE),
        factor_names=("identity", "azimuth", "elevation", "lighting"),
        categories={"identity": ()},
    )


def _read(path: Path) -> Contents:
    if path.suffix == ".npy":
        stored = stored_array(path)
        identities = _count_identities(stored.shape)
        if stored.is_column_major:
            raise LayoutError("its array is stored in Fortran order, which cannot be read in slices")
        shape = (identities * math.prod(_VIEWS), *_IMAGE_SHAPE)
        slabs = as_pixels(replace(stored, shape=shape).slabs())
    else:
        tensor = _load_tensor(path)
        identities = _count_identities(tensor.shape)
        slabs = as_pixels(tensor.reshape(identities, -1, *_IMAGE_SHAPE))
    return Contents(_IMAGE_SHAPE, slabs, grid_factors((identities, *_VIEWS)))


def _count_identities(shape: tuple[int, ...]) -> int:
    """The file has no labels, so its shape is the only evidence that the grid is the documented one."""
    identities, spare = divmod(math.prod(shape), math.prod(_VIEWS + _IMAGE_SHAPE))
    # Axes may be merged, but not reordered or split.
    strides = {math.prod((identities, *_VIEWS, *_IMAGE_SHAPE)[axis:]) for axis in range(7)}
    if spare or not identities or any(math.prod(shape[axis:]) not in strides for axis in range(len(shape))):
        raise LayoutError(f"its shape is {tuple(shape)}, which is not a view of (50, 21, 11, 11, 64, 64)")
    return identities


def _load_tensor(path: Path) -> NDArray[Any]:
    import torch

    if zipfile.is_zipfile(path):  # PyTorch writes checksums but does not check them
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise LayoutError("it is damaged")
    try:
        tensor = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise LayoutError(
            "it is not a plain saved tensor, and dbench never unpickles anything else"
        ) from None
    if type(tensor) is not torch.Tensor:
        raise LayoutError(f"it holds a {type(tensor).__name__}, not a single tensor")
    array = tensor.detach().numpy()
    require_numbers("its tensor", array.dtype)
    return array
