"""Reconstruction error, on pixels in [0, 1]."""

import math

import numpy as np

from dbench.metrics.contract import register_metric
from dbench.metrics.representation import Representation


@register_metric("mse", higher_is_better=False, range=(0, None), needs=("reconstructions",))
def mse(representation: Representation, rng: np.random.Generator) -> float:
    """Mean squared reconstruction error per pixel and channel."""
    assert representation.squared_errors is not None
    return math.fsum(representation.squared_errors) / len(representation)


@register_metric("rmse", higher_is_better=False, range=(0, None), needs=("reconstructions",))
def rmse(representation: Representation, rng: np.random.Generator) -> float:
    """Square root of the mean squared reconstruction error over all images."""
    return math.sqrt(mse(representation, rng))
