"""MPI3D (Gondal et al. 2019; github.com/rr-learning/disentanglement_dataset): a robot arm holding an object."""

import math
from functools import partial
from pathlib import Path

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.conversion import Contents, LayoutError, converted_dataset
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.datasets.loaders.reading import as_pixels, stored_array
from dbench.datasets.sources import SourceFile

_IMAGE_SHAPE = (64, 64, 3)
_FACTORS = (
    "object_color",
    "object_shape",
    "object_size",
    "camera_height",
    "background_color",
    "horizontal_axis",
    "vertical_axis",
)
_CATEGORIES = {
    "object_color": ("white", "green", "red", "blue", "brown", "olive"),
    "object_shape": ("cone", "cube", "cylinder", "hexagonal", "pyramid", "sphere"),
    "background_color": ("purple", "sea green", "salmon"),
}
_GRID = (6, 6, 2, 3, 3, 40, 40)
# Of the toy and realistic files that disentanglement_lib reads. The real set was never of this size.
_FIRST_GRID = (4, 4, 2, 3, 3, 40, 40)
_LICENCE, _SIZE = "CC BY 4.0", "1,036,800 x 64x64x3"
_FILES = {
    kind: SourceFile(
        f"mpi3d_{kind}.npz",
        url=f"https://huggingface.co/datasets/waleedgondal/mpi3d/resolve/main/mpi3d_{kind}.npz",
        earlier_checksum=f"md5:{md5_in_2019}",
        download_bytes=math.prod(_GRID + _IMAGE_SHAPE),
    )
    for kind, md5_in_2019 in (
        ("toy", "55889cb7c7dfc655d6e0277beee88868"),
        ("realistic", "59a6225b88b635365f70c91b3e52f70f"),
        ("real", "0f33f609918fb5c97996692f91129802"),
    )
}


@register_dataset("mpi3d-toy", licence=_LICENCE, size=_SIZE, files=(_FILES["toy"],))
def mpi3d_toy(*, verify_checksum: bool = True) -> Dataset:
    """Simple renders of a robot arm that holds an object, with seven factors."""
    return _mpi3d("mpi3d-toy", (_GRID, _FIRST_GRID), verify_checksum)


@register_dataset("mpi3d-realistic", licence=_LICENCE, size=_SIZE, files=(_FILES["realistic"],))
def mpi3d_realistic(*, verify_checksum: bool = True) -> Dataset:
    """Realistic renders of a robot arm that holds an object, with seven factors."""
    return _mpi3d("mpi3d-realistic", (_GRID, _FIRST_GRID), verify_checksum)


@register_dataset("mpi3d-real", licence=_LICENCE, size=_SIZE, files=(_FILES["real"],))
def mpi3d_real(*, verify_checksum: bool = True) -> Dataset:
    """Photographs of a robot arm that holds an object, with seven factors."""
    return _mpi3d("mpi3d-real", (_GRID,), verify_checksum)


def _mpi3d(name: str, grids: tuple[tuple[int, ...], ...], verify_checksum: bool) -> Dataset:
    return converted_dataset(
        name,
        partial(_read, grids=grids),
        verify_checksum=verify_checksum,
        official_shape=(math.prod(_GRID), *_IMAGE_SHAPE),
        factor_names=_FACTORS,
        # The first release has other classes, and only the check of the file's shape rules it out.
        categories=_CATEGORIES if verify_checksum else dict.fromkeys(_CATEGORIES, ()),
    )


def _read(path: Path, grids: tuple[tuple[int, ...], ...]) -> Contents:
    images = stored_array(path, "images", (None, *_IMAGE_SHAPE))
    by_count = {math.prod(grid): grid for grid in grids}
    if images.shape[0] not in by_count:
        counts = " or ".join(f"{count:,}" for count in by_count)
        raise LayoutError(
            f"it has {images.shape[0]:,} images, and with no labels only {counts} can be placed"
        )
    return Contents(_IMAGE_SHAPE, as_pixels(images.slabs()), grid_factors(by_count[images.shape[0]]))
