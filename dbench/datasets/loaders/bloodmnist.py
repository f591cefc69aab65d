"""BloodMNIST (Yang et al. 2023; github.com/MedMNIST/MedMNIST). Its cell types are not generative factors."""

from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.conversion import Contents, converted_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.loaders.reading import as_pixels, stored_array
from dbench.datasets.sources import SourceFile

_FILES = {
    side: SourceFile(name, f"https://zenodo.org/records/10519652/files/{name}?download=1", f"md5:{md5}")
    for side, name, md5 in (
        (28, "bloodmnist.npz", "7053d0359d879ad8a5505303e11de1dc"),
        (64, "bloodmnist_64.npz", "2b94928a2ae4916078ca51e05b6b800b"),
    )
}
_SPLITS = {"train": "train", "validation": "val", "test": "test"}


@register_dataset(
    "bloodmnist",
    licence="CC BY 4.0; not for clinical use",
    size="17,092 x 28x28x3",
    files=lambda settings: (_FILES[settings["image_size"]],),
)
def bloodmnist(*, image_size: Literal[28, 64] = 28, verify_checksum: bool = True) -> Dataset:
    """Micrographs of blood cells, with no factors."""
    return converted_dataset(
        "bloodmnist",
        partial(_read, image_shape=(image_size, image_size, 3)),
        files=(_FILES[image_size],),
        verify_checksum=verify_checksum,
        factor_names=(),
    )


def _read(path: Path, image_shape: tuple[int, int, int]) -> Contents:
    parts = [stored_array(path, f"{prefix}_images", (None, *image_shape)) for prefix in _SPLITS.values()]
    ends = np.cumsum([part.shape[0] for part in parts])
    splits = dict(zip(_SPLITS, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    slabs = (slab for part in parts for slab in as_pixels(part.slabs()))
    return Contents(image_shape, slabs, np.empty((ends[-1], 0), dtype=np.int64), splits)
