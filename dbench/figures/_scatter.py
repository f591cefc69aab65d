"""Codes as points, coloured by a factor."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from dbench.figures._labels import label_latent_axis
from dbench.figures._run import Encoded
from dbench.metrics.columns import Floats

_MOST_POINTS = 3000
_MARGIN = 0.1


def scatter_codes(
    axes: Axes, encoded: Encoded, pair: tuple[int, int], colours: Floats | None
) -> PathCollection:
    # Shuffled, or the last class of a factor would cover the others.
    shown = np.random.default_rng(0).permutation(len(encoded.codes))[:_MOST_POINTS]
    x, y = encoded.codes[shown][:, pair].T
    points = axes.scatter(x, y, s=3 if len(shown) > 500 else 8, linewidths=0, rasterized=True)
    if colours is not None:
        points.set(array=colours[shown], cmap="viridis", clim=(colours.min(), colours.max()))
    for axis, set_limits, latent in zip(
        (axes.xaxis, axes.yaxis), (axes.set_xlim, axes.set_ylim), pair, strict=True
    ):
        low, high = encoded.ranges[latent]
        span = high - low or max(abs(low), 1)
        set_limits(low - _MARGIN * span, high + _MARGIN * span)
        label_latent_axis(axis, latent, span)
    axes.grid(False)
    axes.set_box_aspect(1)
    return points
