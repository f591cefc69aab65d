"""A figure of small line plots."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter
from numpy.typing import ArrayLike

_ACROSS = 4
_WIDE_RATIO = 30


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
