"""Each latent swept across its range while the others are held, as a grid and as a GIF.

Figure 3 of Cha and Thiyagalingam (2023).
"""

import io
import math
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.figures._drawing import (
    curve_figure,
    line_style,
    mosaic,
    mosaic_figure,
    number,
    paper_style,
    writing,
)
from dbench.figures._run import Encoded, TrainedRun
from dbench.metrics.columns import Floats, standardise
from dbench.metrics.contract import NotApplicable
from dbench.models.contract import Model

_STEPS = 9
_FRAMES = 24
_TILES_ACROSS = 6
_CAPTION_HEIGHT = 16
_LONGEST_SIDE = 4000  # of a picture that a leaderboard shows
_COMPACT_SIDE = 84  # pixels of a cell, or dots per inch of curves
# 32 levels of each colour halve the file and move no value by more than 4. A palette would leave blotches.
_COMPACT_LEVELS = [round(round(value * 31 / 255) * 255 / 31) for value in range(256)]


def traverse(encoded: Encoded, steps: int) -> Floats:
    """latents x steps x H x W x C, starting from the image whose code is the most central."""
    encoded.require_decoder()
    start = encoded.codes[np.abs(standardise(encoded.codes)).max(axis=1).argmin()]
    codes = np.tile(start, (len(start), steps, 1))
    for latent, (low, high) in enumerate(encoded.ranges):
        codes[latent, :, latent] = np.linspace(low, high, steps)
    return np.stack([encoded.decode(sweep) for sweep in codes])


def draw(run: TrainedRun) -> Figure:
    return _figure(run.encoded, traverse(run.encoded, _STEPS))


def animate(run: TrainedRun) -> list[Image.Image]:
    """One tile for each latent, swept there and back."""
    run.encoded.require_images()
    frames = [_frame(images) for images in traverse(run.encoded, _FRAMES).swapaxes(0, 1)]
    return frames + frames[-2:0:-1]


def save_traversal(model: Model, dataset: Dataset, path: str | Path) -> None:
    """Write a bare grid with a row for each latent, or curves for real values, as a PNG."""
    try:
        cells = traverse(encoded := Encoded(model, dataset), _STEPS)
    except NotApplicable as reason:
        raise InputError(f"There is no traversal to draw: {reason}.") from None
    if dataset.holds_images:
        picture = Image.fromarray(mosaic(cells, max(1, min(_COMPACT_SIDE, _LONGEST_SIDE // len(cells) - 2))))
    else:
        picture = _plotted(encoded, cells, _COMPACT_SIDE)
    with writing(Path(path)) as temporary:
        picture.point(3 * _COMPACT_LEVELS).save(temporary, "PNG", optimize=True)


def _figure(encoded: Encoded, cells: Floats) -> Figure:
    labels = [
        f"{encoded.latent_name(latent)}\n{number(low, high - low)} to {number(high, high - low)}"
        for latent, (low, high) in enumerate(encoded.ranges)
    ]
    caption = "Each latent across the central 99% of its values, the others held"
    if encoded.dataset.holds_images:
        return mosaic_figure(cells, labels, caption)
    # Matplotlib keeps names that start with an underscore out of a legend.
    names = ["lowest", *(f"_{step}" for step in range(1, _STEPS - 1)), "highest"]
    colours = colormaps["viridis"](np.linspace(0, 0.9, _STEPS))
    styles = {name: line_style(0) | {"color": colour} for name, colour in zip(names, colours, strict=True)}
    return curve_figure(encoded.dataset, list(zip(labels, cells, strict=True)), styles, caption)


def _plotted(encoded: Encoded, cells: Floats, dots_per_inch: int) -> Image.Image:
    with paper_style():
        figure = _figure(encoded, cells)
        dpi = min(dots_per_inch, _LONGEST_SIDE / figure.get_figheight())
        figure.savefig(content := io.BytesIO(), format="png", dpi=dpi, bbox_inches="tight")
    return Image.open(content).convert("RGB")


def _frame(images: Floats) -> Image.Image:
    tiles = [Image.fromarray(mosaic(image[None, None])) for image in images]
    lines = math.ceil(len(tiles) / _TILES_ACROSS)
    across = math.ceil(len(tiles) / lines)
    width, height = max(tiles[0].width, 32), tiles[0].height + _CAPTION_HEIGHT
    frame = Image.new("RGB", (across * width, lines * height), "white")
    for latent, tile in enumerate(tiles):
        left, top = latent % across * width, latent // across * height
        frame.paste(tile, (left, top + _CAPTION_HEIGHT))
        ImageDraw.Draw(frame).text((left + 2, top + 2), f"z{latent}", fill="black")
    return frame
