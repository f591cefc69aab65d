"""Sprites (Li and Mandt 2018; github.com/YingzhenLi/Sprites), composited from the layer sheets."""

import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.conversion import Contents, converted_dataset
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.datasets.loaders.reading import find_member, open_member, read_png, require_shape
from dbench.datasets.sources import SourceFile

_COMMIT = "3ce4048c5227802bd8f1888e293fd3afdba91c0c"
_FILE = SourceFile(
    f"Sprites-{_COMMIT}.zip",
    origin=f"from https://github.com/YingzhenLi/Sprites/archive/{_COMMIT}.zip",
    other_names=("Sprites-master.zip",),
)
_TILE = 64
_SHEET_TILES = (21, 13)
_LAYERS = ("body", "bottomwear", "topwear", "hair")  # from back to front; the shoes go on last
_STYLES = 6
# For each action: the tile rows of front, left and right, and the tile columns of its frames.
_ACTIONS = {
    "walk": ((10, 9, 11), (8, 1, 2, 3, 4, 5, 6, 7)),
    "spellcard": ((2, 1, 3), (0, 1, 2, 3, 4, 5, 4, 6)),
    "slash": ((14, 13, 15), (0, 1, 2, 3, 4, 5, 4, 0)),
}
_POSES = [tile for rows, columns in _ACTIONS.values() for tile in itertools.product(rows, columns)]


@register_dataset("sprites", licence="CC BY-SA 3.0 / GPL-3.0", size="93,312 x 64x64x3", files=(_FILE,))
def sprites(*, verify_checksum: bool = True) -> Dataset:
    """Animated game characters that vary in body, clothes, hair, action, direction and frame."""
    return converted_dataset(
        "sprites",
        _read,
        verify_checksum=verify_checksum,
        official_shape=(_STYLES ** len(_LAYERS) * len(_POSES), _TILE, _TILE, 3),
        factor_names=(*_LAYERS, "action", "direction", "frame"),
        categories={
            **dict.fromkeys(_LAYERS, ()),
            "action": tuple(_ACTIONS),
            "direction": ("front", "left", "right"),
        },
    )


def _read(path: Path) -> Contents:
    with zipfile.ZipFile(path) as archive:
        layers = [_styles(archive, layer) for layer in _LAYERS]
        shoes = _poses(archive, "shoes/1.png")
    factors = grid_factors((*map(len, layers), len(_ACTIONS), 3, 8))
    return Contents((_TILE, _TILE, 3), _characters([*layers, [shoes]]), factors)


def _styles(archive: zipfile.ZipFile, layer: str) -> list[NDArray[np.uint8]]:
    present = [style for style in range(_STYLES) if find_member(archive, f"{layer}/{style}.png")]
    return [_poses(archive, f"{layer}/{style}.png") for style in range(max(present, default=0) + 1)]


def _poses(archive: zipfile.ZipFile, name: str) -> NDArray[np.uint8]:
    """The tiles that we use from one sheet, as an RGBA strip with one tile under another."""
    with open_member(archive, name) as stream:
        sheet = np.asarray(read_png(stream.read()))
    require_shape(name, sheet.shape[:2], [_TILE * tiles for tiles in _SHEET_TILES])
    tiles = sheet.reshape(_SHEET_TILES[0], _TILE, _SHEET_TILES[1], _TILE, 4)
    return np.concatenate([tiles[row, :, column] for row, column in _POSES])


def _characters(layers: list[list[NDArray[np.uint8]]]) -> Iterator[NDArray[np.uint8]]:
    from PIL import Image

    for strips in itertools.product(*layers):
        character = Image.new("RGBA", (_TILE, _TILE * len(_POSES)), "black")
        for strip in strips:
            character = Image.alpha_composite(character, Image.fromarray(strip))
        yield np.asarray(character.convert("RGB")).reshape(-1, _TILE, _TILE, 3)
