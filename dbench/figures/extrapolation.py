"""The support of two latents, and the images decoded on a grid across it (Figure 4 of Lachapelle et al., 2023)."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from dbench.figures._drawing import colourings, scatter_codes, show_mosaic
from dbench.figures._run import Encoded, TrainedRun
from dbench.metrics.columns import Floats
from dbench.metrics.contract import NotApplicable

_SIDE = 7
_MARK = "#E69F00"
_MOST_FACTORS = 2


def draw(run: TrainedRun) -> Figure:
    run.encoded.require_decoder()
    run.encoded.require_images()
    if (latents := run.encoded.codes.shape[1]) != 2:
        raise NotApplicable(f"it needs two latents, and the model has {latents}")
    encoded = Encoded(run.encoded.model, run.encoded.dataset, "train")
    grid, unseen = grid_across(encoded.codes, encoded.ranges)
    cells = np.stack([encoded.decode(line) for line in grid])
    figure = Figure(figsize=(7.6, 4.9), layout="constrained")
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(3, 4.6)).flat
    names = colourings(encoded)[:_MOST_FACTORS]
    for axes, name in zip(left.subplots(len(names), squeeze=False).flat, names, strict=True):
        scatter_codes(axes, encoded, (0, 1), name)
        seen = axes.scatter(*grid[~unseen].T, s=12, color="white", edgecolors="black", linewidths=0.7)
        new = axes.scatter(*grid[unseen].T, s=16, marker="s", color=_MARK, edgecolors="black", linewidths=0.5)
    _show_grid(axes := right.subplots(), cells, unseen)
    axes.set(xlabel=f"{encoded.latent_name(0)} →", ylabel=f"{encoded.latent_name(1)} →")
    labels = ["decoded among training codes", "extrapolated: no training code within half a grid step"]
    figure.legend([seen, new], labels, loc="outside lower center", ncols=2)
    return figure


def grid_across(codes: Floats, ranges: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """rows x columns x 2 codes, with z1 pointing up, and which of their cells hold none of `codes`."""
    across, up = np.linspace(ranges[:, 0], ranges[:, 1], _SIDE).T
    grid = np.stack(np.meshgrid(across, up[::-1]), axis=-1)
    reach = np.ptp(ranges, axis=1) / (_SIDE - 1) / 2
    return grid, ~(np.abs(grid[:, :, None] - codes) <= reach).all(axis=-1).any(axis=-1)


def _show_grid(axes: Axes, cells: Floats, unseen: NDArray[np.bool_]) -> None:
    show_mosaic(axes, cells)
    for row, column in np.argwhere(unseen):
        corner = (column - 0.47, row - 0.47)
        axes.add_patch(Rectangle(corner, 0.94, 0.94, fill=False, edgecolor=_MARK, linewidth=1.8))
