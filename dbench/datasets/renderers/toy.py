"""The DAE paper's 2D toy datasets: one flat shape on black, 84 x 84.

The authors' generator (github.com/stfc-sciml/dae) makes XYC. The sizes of the square and the diamond, and
full brightness where it is no factor, are our choices.
"""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.dataset import Dataset, DrawnPixels, grid_factors

_SIDE = 84
_RADIUS = 15
_POSITIONS = 53  # centres run from 15 to 67
_LEVELS = np.array([51, 102, 153, 204, 255], dtype=np.uint8)
_SHAPES = ("circle", "square", "diamond")
_SIZES = {"x": _POSITIONS, "y": _POSITIONS, "brightness": len(_LEVELS), "shape": len(_SHAPES)}
_LICENCE = "BSD-3-Clause (recipe)"


@register_dataset("xy", licence=_LICENCE, size="2,809 x 84x84x1")
def xy() -> Dataset:
    """A circle that varies in position."""
    return _toy("x", "y")


@register_dataset("xyc", licence=_LICENCE, size="14,045 x 84x84x1")
def xyc() -> Dataset:
    """A circle that varies in position and brightness."""
    return _toy("x", "y", "brightness")


@register_dataset("xys", licence=_LICENCE, size="8,427 x 84x84x1")
def xys() -> Dataset:
    """A circle, square or diamond that varies in position."""
    return _toy("x", "y", "shape")


@register_dataset("xycs", licence=_LICENCE, size="42,135 x 84x84x1")
def xycs() -> Dataset:
    """A circle, square or diamond that varies in position and brightness."""
    return _toy("x", "y", "brightness", "shape")


def _toy(*names: str) -> Dataset:
    factors = grid_factors([_SIZES[name] for name in names])
    columns = {"brightness": np.full(len(factors), len(_LEVELS) - 1), "shape": np.zeros(len(factors), int)}
    columns.update(zip(names, factors.T.copy(), strict=True))
    pixels = DrawnPixels((len(factors), _SIDE, _SIDE, 1), partial(_draw, _canvases(), columns))
    return Dataset(pixels, factors, names, categories={"shape": _SHAPES} if "shape" in names else {})


def _canvases() -> NDArray[np.uint8]:
    """Each shape at each brightness, on a canvas so large that every image is a window onto it."""
    distance = np.abs(np.arange(_SIDE + _POSITIONS - 1) - (_RADIUS + _POSITIONS - 1))
    down, across = distance[:, None], distance[None, :]
    circle = down**2 + across**2 < _RADIUS**2
    square = np.maximum(down, across) < _RADIUS
    diamond = down + across < _RADIUS
    return np.stack([circle, square, diamond])[:, None] * _LEVELS[:, None, None]


def _draw(
    canvases: NDArray[np.uint8], columns: dict[str, NDArray[np.int64]], rows: NDArray[np.intp]
) -> NDArray[np.uint8]:
    # Reversed, because moving the window right moves the shape left.
    windows = sliding_window_view(canvases, (_SIDE, _SIDE), axis=(2, 3))[:, :, ::-1, ::-1]
    return windows[tuple(columns[name][rows] for name in ("shape", "brightness", "y", "x"))]
