"""What every figure is drawn with: its look, labels and panels, scatter plots, curves, and images side by side."""

import glob
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import Colormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, StrMethodFormatter
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.figures._run import Encoded, ShownFactor, curve_axis
from dbench.files import remove_partial_files, replacing
from dbench.metrics.columns import Floats, is_whole
from dbench.results.wording import printable, shortened

# Okabe and Ito's colours, without the yellow. Markers and dashes tell lines apart in grey too.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^DvP"
_DASHES = ("-", "--", ":")
_SETTINGS = {
    "text.parse_math": False,  # a $ in a user's name stays a $
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
_ACROSS = 4
_WIDE_RATIO = 30
_FEW_COLUMNS = 16
_MOST_POINTS = 3000
_MOST_NAMES = 20  # along one axis
_MARGIN = 0.1
_TITLE_LETTERS_PER_INCH = 13
_FRAME_MILLISECONDS = 80


@contextmanager
def paper_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def line_style(index: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)],
        "markersize": 3,
        "linewidth": 1.1,
    }


def user_text(text: str) -> str:
    """A name from a dataset or a model, as one short line."""
    return printable(shortened(text, 32))


def colours_of(factor: ShownFactor) -> Colormap:
    """A colour for each category, a circle of colours for a cyclic factor, and a ramp for the others."""
    if not (count := len(factor.categories)):
        return (
            ListedColormap(0.85 * colormaps["hsv"](range(256))[:, :3])
            if factor.is_cyclic
            else colormaps["viridis"]
        )
    if count <= len(_COLOURS):
        return ListedColormap(_COLOURS[:count])
    if count <= _MOST_NAMES:
        return ListedColormap(colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)][:count]))
    return ListedColormap(colormaps["turbo"](np.linspace(0.05, 0.95, count)))


def name_ticks(axis: Axis, names: Sequence[str]) -> None:
    """The places 0, 1, ... get these names, or every few of them if they are many."""
    places = range(0, len(names), math.ceil(len(names) / _MOST_NAMES))
    style: dict[str, Any] = {}
    if axis is axis.axes.xaxis:
        style = {
            "rotation": 90 if len(places) > 8 else 40,
            "ha": "right",
            "va": "center",
            "rotation_mode": "anchor",
        }
    size = 5 if len(places) > 10 else "small"
    axis.set_ticks(places, [user_text(shortened(names[place], 20)) for place in places], size=size, **style)


def number(value: float, span: float) -> str:
    """With the digits that tell values apart on a scale of `span`."""
    if span <= 0:
        return f"{value:.4g}"
    place = math.floor(math.log10(span)) - 1
    if not (rounded := round(value, -place)):
        return "0"
    return f"{rounded:.{max(4, math.floor(math.log10(abs(rounded))) - place + 1)}g}"


def label_latent_axis(axis: Axis, name: str, low: float, span: float) -> None:
    axis.set_label_text(name)
    crowded = len(number(low + span / 3, span)) > 5
    axis.set_major_locator(MaxNLocator(3 if crowded else 5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: number(value, span)))
    if crowded:
        axis.set_tick_params(labelrotation=30, labelsize="small")


def panels(count: int, extra_height: float = 0, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / _ACROSS)
    columns = math.ceil(count / rows)
    figure = Figure(figsize=(max(3.6, 2.4 * columns), 2.1 * rows + extra_height), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, sharey=sharey).flat)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def use_log_scale_if_wide(axis: Axis, values: ArrayLike) -> None:
    if 0 < _WIDE_RATIO * np.min(values) < np.max(values):
        axis.axes.set(**{"xscale" if axis is axis.axes.xaxis else "yscale": "log"})
        # The stock labels are mathtext, which is switched off for the sake of users' text.
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(NullFormatter())


def colourings(encoded: Encoded) -> list[str | None]:
    """The factors to colour by, or None alone for plain points."""
    return [*encoded.factors] if encoded.factors else [None]


def scatter_codes(
    axes: Axes, encoded: Encoded, pair: tuple[int, int], factor: str | None, with_key: bool = True
) -> None:
    # Shuffled, or the last class of a factor would cover the others.
    shown = np.random.default_rng(0).permutation(len(encoded.codes))[:_MOST_POINTS]
    x, y = encoded.codes[shown][:, pair].T
    size = 3 if len(shown) > 500 else 8
    points = axes.scatter(x, y, size, line_style(0)["color"], linewidths=0, rasterized=True)
    if factor is not None:
        own = encoded.factors[factor]
        points.set(array=own.values[shown], cmap=colours_of(own), clim=own.ends, facecolor=None)
        if with_key:
            key = axes.inset_axes((1.06, 0, 0.06, 1))
            ticks = MaxNLocator(5, integer=is_whole(own.values), steps=[1, 2, 3, 5, 6, 10])
            axes.figure.colorbar(points, cax=key, ticks=ticks, format="{x:.10g}")
            if own.categories:
                name_ticks(key.yaxis, own.categories)
            key.set_title(user_text(factor), size="medium")
    for name, axis, latent in zip(("xlim", "ylim"), (axes.xaxis, axes.yaxis), pair, strict=True):
        low, high = encoded.ranges[latent]
        span = high - low or max(abs(low), 1)
        axes.set(**{name: (low - _MARGIN * span, high + _MARGIN * span)})
        label_latent_axis(axis, encoded.latent_name(latent), low, span)
    axes.set_box_aspect(1)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    try:
        remove_partial_files(path.parent, f"*-{glob.escape(path.name)}")
        with replacing(path) as temporary:
            yield temporary
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Make room, or choose another folder."
        ) from error


def save_figure(figure: Figure, title: str, path: Path) -> None:
    """The title goes above the figure's own area, which keeps its layout."""
    width = int(_TITLE_LETTERS_PER_INCH * figure.get_figwidth())
    figure.text(
        0.5,
        1,
        "\n".join(textwrap.fill(line, width) for line in title.splitlines()),
        ha="center",
        va="bottom",
        size="large",
    )
    figure.savefig(path, bbox_inches="tight")


def save_animation(frames: Sequence[Image.Image], path: Path) -> None:
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=_FRAME_MILLISECONDS, loop=0)


def curve_figure(
    dataset: Dataset,
    curves: Sequence[tuple[str, Floats]],
    styles: Mapping[str, Mapping[str, Any]],
    caption: str,
) -> Figure:
    """Rows of real values: a panel for each (title, rows), on one scale, with a line for each of `styles`."""
    figure, grid = panels(len(curves), extra_height=0.6, sharey=True)
    across = curve_axis(dataset)
    for axes, (title, rows) in zip(grid, curves, strict=True):
        for row, (label, style) in zip(rows, styles.items(), strict=True):
            axes.plot(
                across.places,
                row.ravel(),
                label=label,
                **{**style, "marker": "o" if row.size <= _FEW_COLUMNS else ""},
            )
        axes.set_title(title, size="medium")
        axes.set_xlabel(user_text(across.title))
        axes.xaxis.set_inverted(across.places[0] > across.places[-1])
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=is_whole(across.places), min_n_ticks=1))
        if across.names:
            name_ticks(axes.xaxis, across.names)
    named = [line for line in grid[0].lines if not str(line.get_label()).startswith("_")]
    figure.legend(handles=named, title=caption, loc="outside lower center", ncols=min(len(named), 4))
    return figure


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
