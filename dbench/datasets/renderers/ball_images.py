"""Pictures of two coloured balls on white, at exact sub-pixel positions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from dbench.datasets.dataset import DrawnPixels
from dbench.datasets.renderers.drawing import IMAGE_SHAPE, SIDE, Floats, Images, draw_in_batches
from dbench.errors import InputError

SMOOTH_RANGE = 5.0

_DISC_RADIUS = 10.0  # pixels
_SMOOTH_RADIUS = (SIDE - 1) / SMOOTH_RANGE  # pixels in one unit


class BallPixels(DrawnPixels):
    """The pixels of a balls dataset, which can also be drawn at factor values that it does not hold."""

    def __init__(self, factors: Floats, picture: Callable[[Floats], Images]) -> None:
        super().__init__((len(factors), *IMAGE_SHAPE), self._draw_rows)
        self._factors = factors
        self._picture = picture

    def render(self, factors: ArrayLike) -> Images:
        """N x K factor values, inside the support or not -> uint8 images, N x 64 x 64 x 3."""
        return draw_in_batches(self._picture, _checked(factors, self._factors.shape[1]))

    def _draw_rows(self, rows: NDArray[np.intp]) -> Images:
        return self.render(self._factors[rows])


@dataclass(frozen=True)
class _Style:
    colours: tuple[tuple[int, int, int], ...]
    opacity: Callable[[Floats], Floats]  # of the squared distance from the centre, in pixels
    reach: float  # the distance from which the opacity is 0


def _disc_opacity(squared: Floats) -> Floats:
    return np.clip(_DISC_RADIUS + 0.5 - np.sqrt(squared), 0, 1)


def _bump_opacity(squared: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.exp(1 - 1 / np.maximum(1 - squared / _SMOOTH_RADIUS**2, 0))


_DISCS = _Style(((2, 156, 154), (222, 100, 100)), _disc_opacity, _DISC_RADIUS + 0.5)
_BUMPS = _Style(((69, 154, 145), (203, 107, 102)), _bump_opacity, _SMOOTH_RADIUS)


def draw_at_positions(positions: Floats) -> Images:
    """Discs at (x1, y1, x2, y2), where the image is the unit square and y points up."""
    return _paint(SIDE * positions[:, 0::2], SIDE * (1 - positions[:, 1::2]), _DISCS, np.uint8)


def draw_at_heights(heights: Floats) -> Images:
    """Discs at (0.25, y1) and (0.75, y2)."""
    return draw_at_positions(np.insert(heights, [0, 1], [0.25, 0.75], axis=1))


def draw_smooth(heights: Floats) -> Images:
    return _paint(*_smooth_centres(heights), _BUMPS, np.uint8)


def smooth_balls(heights: ArrayLike) -> Floats:
    """The true decoder of `balls-smooth`: N x 2 heights -> N x 64 x 64 x 3 unrounded levels from 0 to 255.

    It is additive and infinitely differentiable (Lachapelle et al., 2023, Example 9).
    """
    return _paint(*_smooth_centres(_checked(heights, 2)), _BUMPS, np.float64)


def _smooth_centres(heights: Floats) -> tuple[Floats, Floats]:
    """Columns and rows, when the centres of the outermost pixels are at 0 and 5."""
    x = np.broadcast_to([1.25, 3.75], heights.shape)
    return 0.5 + _SMOOTH_RADIUS * x, 0.5 + _SMOOTH_RADIUS * (SMOOTH_RANGE - heights)


def _paint(columns: Floats, rows: Floats, style: _Style, dtype: type[np.generic]) -> NDArray[Any]:
    """Blend in each ball, the last in front. Its centre is in pixels from the image's top left corner."""
    count, width = len(columns), int(2 * style.reach) + 1
    canvas = np.full((count, SIDE, SIDE * 3), 255, dtype)
    # Only a patch around each ball is touched. Channels stay merged with columns, for long inner loops.
    patches = sliding_window_view(canvas, (width, width * 3), axis=(1, 2), writeable=True)
    pixel_centres = np.arange(width) + 0.5
    for column, row, colour in zip(columns.T, rows.T, style.colours, strict=True):
        left, top = (np.clip(np.ceil(at - style.reach - 0.5), 0, SIDE - width) for at in (column, row))
        across, down = (left - column)[:, None] + pixel_centres, (top - row)[:, None] + pixel_centres
        opacity = style.opacity(down[:, :, None] ** 2 + across[:, None, :] ** 2)
        where = np.arange(count), top.astype(np.intp), 3 * left.astype(np.intp)
        behind = patches[where].astype(np.float64)
        blend = np.tile(colour, width) - behind
        blend *= np.stack([opacity] * 3, axis=-1).reshape(blend.shape)
        blend += behind
        patches[where] = np.rint(blend, out=blend) if dtype is np.uint8 else blend
    return canvas.reshape(count, *IMAGE_SHAPE)


def _checked(factors: ArrayLike, width: int) -> Floats:
    values = np.asarray(factors, dtype=np.float64)
    if values.ndim != 2 or values.shape[1] != width:
        raise InputError(f"These balls have {width} factors. Pass an N x {width} array, not {values.shape}.")
    if not np.isfinite(values).all():
        raise InputError("A ball cannot be drawn at NaN or infinity. Pass finite factor values.")
    return values
