"""3D Airplane (Tonnaer et al. 2022; github.com/luis-armando-perez-rey/lsbd-vae): one ModelNet40 mesh."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.conversion import Contents, LayoutError, converted_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.loaders.arrow import LSBD_ARCHIVE
from dbench.datasets.loaders.reading import stored_array
from dbench.datasets.sources import SourceFile
from dbench.inputs.arrays import FileArray, open_hdf5

_log = logging.getLogger(__name__)

_FILE = SourceFile(
    "modelnet_color_single_64_64.h5", origin=f"from data/modelnet40/ in the zip at {LSBD_ARCHIVE}"
)
_IMAGE_SHAPE = (64, 64, 3)


@register_dataset("airplane", licence="academic research only", size="4,096 x 64x64x3", files=(_FILE,))
def airplane(*, verify_checksum: bool = True) -> Dataset:
    """A ModelNet40 airplane that varies in colour and rotation."""
    return converted_dataset(
        "airplane",
        _read,
        verify_checksum=verify_checksum,
        official_shape=(64 * 64, *_IMAGE_SHAPE),
        factor_names=("hue", "rotation"),
        cyclic_factors=("hue", "rotation"),
    )


def _read(path: Path) -> Contents:
    with open_hdf5(path) as file:
        groups = [group for kind in _subgroups(file) for group in _subgroups(kind)]
        if not groups:
            raise LayoutError("it has no group of the form <object type>/<id>")
        group = groups[-1]
        if len(groups) > 1:
            _log.warning("%s holds %d objects. Like its authors, we use the last.", path, len(groups))
        images = stored_array(path, f"{group.name[1:]}/images", (None, None, *_IMAGE_SHAPE))
        classes = [
            _classes(group, name, (images.shape[0], images.shape[1]), axis)
            for axis, name in enumerate(("colors", "views"))
        ]
        return Contents(_IMAGE_SHAPE, _slabs(images), np.stack(classes, axis=-1).reshape(-1, 2))


def _subgroups(group: Any) -> list[Any]:
    return [member for member in group.values() if hasattr(member, "keys")]


def _classes(group: Any, name: str, grid: tuple[int, int], axis: int) -> NDArray[np.int64]:
    """Each image's class along one axis of the grid: the rank of its label.

    The form of the labels is undocumented. Unless they are single numbers, the class is the image's place on
    the axis, which is all that the authors use.
    """
    if name not in group:
        raise LayoutError(f"it has no array {name!r}, only {sorted(group)}")
    labels = np.squeeze(group[name][()])
    if labels.shape[:1] not in ((grid[0],), (grid[axis],), (grid[0] * grid[1],)):
        raise LayoutError(f"{name} has the shape {labels.shape}, which does not fit images in a {grid} grid")
    if labels.dtype.kind not in "iuf" or labels.shape not in (grid, (grid[axis],), (grid[0] * grid[1],)):
        _log.warning("The airplane's %s are not single numbers, so they are taken in file order.", name)
        return np.indices(grid)[axis]
    values, ranks = np.unique(labels, return_inverse=True)
    if len(values) != grid[axis] or not np.isfinite(values).all():
        raise LayoutError(f"{name} must have {grid[axis]} different finite values, one for each step")
    if ranks.size == grid[axis]:
        return np.broadcast_to(np.expand_dims(ranks.ravel(), 1 - axis), grid)
    return ranks.reshape(grid)


def _slabs(images: FileArray) -> Iterator[NDArray[np.uint8]]:
    extremes = np.array([(slab.min(), slab.max()) for slab in images.slabs()], dtype=np.float64)
    low, high = extremes.min(), extremes.max()
    if not 0 <= low < high < np.inf:
        raise LayoutError(f"its pixels run from {low} to {high}")
    for slab in images.slabs():
        for one_colour in slab:
            # The authors divide by the largest value in the array.
            yield np.rint(one_colour * (255 / high)).astype(np.uint8)
