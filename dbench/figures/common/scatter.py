"""Codes as points, coloured by a factor."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from dbench.figures.common.labels import label_latent_axis, user_text
from dbench.figures.common.run import Encoded
from dbench.figures.common.style import line_style

_MOST_POINTS = 3000
_MARGIN = 0.1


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
        values = encoded.factors[factor]
        points.set(array=values[shown], cmap="viridis", clim=(values.min(), values.max()), facecolor=None)
        if with_key:
            key = axes.inset_axes((1.06, 0, 0.06, 1))
            ticks = MaxNLocator(5, integer=factor not in encoded.dataset.continuous_factors)
            axes.figure.colorbar(points, cax=key, ticks=ticks)
            key.set_title(user_text(factor), size="medium")
    for name, axis, latent in zip(("xlim", "ylim"), (axes.xaxis, axes.yaxis), pair, strict=True):
        low, high = encoded.ranges[latent]
        span = high - low or max(abs(low), 1)
        axes.set(**{name: (low - _MARGIN * span, high + _MARGIN * span)})
        label_latent_axis(axis, latent, low, span)
    axes.set_box_aspect(1)
