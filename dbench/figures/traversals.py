"""Each latent swept across its range while the others are held, as a grid and as a GIF.

Figure 3 of Cha and Thiyagalingam (2023).
"""

import io
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.figures.common.drawing import latent_name, number, writing
from dbench.figures.common.images import mosaic, mosaic_figure
from dbench.figures.common.run import Encoded, TrainedRun
from dbench.metrics.columns import Floats, standardise
from dbench.metrics.contract import NotApplicable
from dbench.models.contract import Model

_STEPS = 9
_FRAMES = 24
_TILES_ACROSS = 6
_CAPTION_HEIGHT = 16
_COMPACT_BYTES = 30_000
# (longest side of a cell, colours), from the best looking to the smallest
_COMPACT_QUALITIES = ((84, 128), (64, 64), (48, 48), (32, 32), (24, 16), (16, 16))


def traverse(encoded: Encoded, steps: int) -> Floats:
    """latents x steps x H x W x C, starting from the image whose code is the most central."""
    encoded.require_decoder()
    start = encoded.codes[np.abs(standardise(encoded.codes)).max(axis=1).argmin()]
    codes = np.tile(start, (len(start), steps, 1))
    for latent, (low, high) in enumerate(encoded.ranges):
        codes[latent, :, latent] = np.linspace(low, high, steps)
    return np.stack([encoded.decode(sweep) for sweep in codes])


def draw(run: TrainedRun) -> Figure:
    cells = traverse(run.encoded, _STEPS)
    labels = [
        f"{latent_name(latent)}\n{number(low, high - low)} to {number(high, high - low)}"
        for latent, (low, high) in enumerate(run.encoded.ranges)
    ]
    return mosaic_figure(cells, labels, "Each latent across the central 99% of its values, the others held")


def animate(run: TrainedRun) -> list[Image.Image]:
    """One tile for each latent, swept there and back."""
    frames = [_frame(images) for images in traverse(run.encoded, _FRAMES).swapaxes(0, 1)]
    return frames + frames[-2:0:-1]


def save_traversal(model: Model, dataset: Dataset, path: str | Path) -> None:
    """Write a bare grid, one row for each latent, as a PNG that is shrunk towards 30 KB."""
    try:
        cells = traverse(Encoded(model, dataset), _STEPS)
    except NotApplicable as reason:
        raise InputError(f"There is no traversal to draw: {reason}.") from None
    for side, colours in _COMPACT_QUALITIES:
        picture = Image.fromarray(mosaic(cells, side)).quantize(colours, Image.Quantize.MAXCOVERAGE)
        picture.save(content := io.BytesIO(), "PNG", optimize=True)
        if content.tell() < _COMPACT_BYTES:
            break
    with writing(Path(path)) as temporary:
        temporary.write_bytes(content.getvalue())


def _frame(images: Floats) -> Image.Image:
    tiles = [Image.fromarray(mosaic(image[None, None])) for image in images]
    lines = math.ceil(len(tiles) / _TILES_ACROSS)
    across = math.ceil(len(tiles) / lines)
    width, height = max(tiles[0].width, 32), tiles[0].height + _CAPTION_HEIGHT
    frame = Image.new("RGB", (across * width, lines * height), "white")
    for latent, tile in enumerate(tiles):
        left, top = latent % across * width, latent // across * height
        frame.paste(tile, (left, top + _CAPTION_HEIGHT))
        ImageDraw.Draw(frame).text((left + 2, top + 2), latent_name(latent), fill="black")
    return frame
