"""Images side by side."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from dbench.datasets.dataset import Dataset
from dbench.figures.common.drawing import writing
from dbench.metrics.columns import Floats

_GUTTER = 170  # a grey that shows against black and white images alike
_LONGEST_SIDE = 128
_SHORTEST_SIDE = 32
_EXAMPLES = 8


def as_rgb(image: Floats, longest_side: int = _LONGEST_SIDE) -> NDArray[np.uint8]:
    """H x W x C in [0, 1] at a legible size. Unless there are three channels, they stand side by side in grey."""
    levels = np.rint(255 * image.clip(0, 1)).astype(np.uint8)
    if levels.shape[2] != 3:
        across = math.ceil(math.sqrt(levels.shape[2]))
        planes = np.pad(levels, ((0, 0), (0, 0), (0, -levels.shape[2] % across)), constant_values=_GUTTER)
        height, width, _ = planes.shape
        levels = planes.reshape(height, width, -1, across).transpose(2, 0, 3, 1).reshape(-1, across * width)
    picture = Image.fromarray(levels).convert("RGB")
    zoom = math.ceil(_SHORTEST_SIDE / max(picture.size))
    picture = picture.resize((zoom * picture.width, zoom * picture.height), Image.Resampling.NEAREST)
    picture.thumbnail((longest_side, longest_side))
    return np.asarray(picture)


def mosaic(cells: Floats, longest_side: int = _LONGEST_SIDE) -> NDArray[np.uint8]:
    """rows x columns x H x W x C as one RGB picture, with a frame around each cell."""
    tiles = np.array([[as_rgb(cell, longest_side) for cell in row] for row in cells])
    tiles = np.pad(tiles, ((0, 0), (0, 0), (1, 1), (1, 1), (0, 0)), constant_values=_GUTTER)
    rows, _, height, _, _ = tiles.shape
    return tiles.swapaxes(1, 2).reshape(rows * height, -1, 3)


def save_examples(dataset: Dataset, path: Path) -> None:
    """A strip of the same few training images each time."""
    rows = np.random.default_rng(0).choice(dataset.training_rows, _EXAMPLES)
    with writing(path) as temporary:
        Image.fromarray(mosaic(dataset.images(rows)[None] / 255)).save(temporary, "PNG", optimize=True)


def cell_aspect(cells: Floats) -> float:
    """Height over width of a cell. Very thin images are stretched, to leave room for their labels."""
    height, width, _ = as_rgb(cells[0, 0]).shape
    return float(np.clip(height / width, 0.5, 2))


def show_mosaic(axes: Axes, cells: Floats, row_labels: Sequence[str] = ()) -> None:
    """Cell (row, column) is centred on x = column, y = row."""
    rows, columns = cells.shape[:2]
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    axes.imshow(mosaic(cells), extent=extent, aspect=cell_aspect(cells), interpolation="none")
    axes.set_xticks([])
    axes.set_yticks(range(len(row_labels)), row_labels)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def mosaic_figure(cells: Floats, row_labels: Sequence[str], caption: str) -> Figure:
    rows, columns = cells.shape[:2]
    size = (1.4 + 0.6 * max(columns, 8), 0.35 + 0.6 * rows * cell_aspect(cells))
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    show_mosaic(axes, cells, row_labels)
    axes.set_xlabel(caption)
    return figure
