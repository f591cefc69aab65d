"""Names and numbers on axes. A latent's range may be tiny beside their offset."""

import math

from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator

from dbench.reporting.text import printable, shortened


def user_text(text: str) -> str:
    """A name from a dataset or a model, as one short line."""
    return printable(shortened(text, 32))


def latent_name(index: int) -> str:
    return f"z{index}"


def number(value: float, span: float) -> str:
    """With the digits that tell values apart on a scale of `span`."""
    if span <= 0:
        return f"{value:.4g}"
    place = math.floor(math.log10(span)) - 1
    if not (rounded := round(value, -place)):
        return "0"
    return f"{rounded:.{max(4, math.floor(math.log10(abs(rounded))) - place + 1)}g}"


def label_latent_axis(axis: Axis, index: int, low: float, span: float) -> None:
    axis.set_label_text(latent_name(index))
    crowded = len(number(low + span / 3, span)) > 5
    axis.set_major_locator(MaxNLocator(3 if crowded else 5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: number(value, span)))
    if crowded:
        axis.set_tick_params(labelrotation=30, labelsize="small")
