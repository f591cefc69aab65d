"""What the three checks ask of their arguments."""

from typing import Any

import numpy as np
import torch

from dbench.errors import InputError
from dbench.metrics.columns import Floats
from dbench.metrics.validation import Blocks, checked_blocks

_SMALLEST_STEP = 1e-4


def as_floats(values: Any) -> Floats:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().double().numpy()
    return np.array(values, dtype=np.float64)


def checked_points(what: str, points: Any) -> Floats:
    try:
        table = as_floats(points)
    except (TypeError, ValueError):
        table = np.empty(0)
    if table.ndim != 2 or not table.size or not np.isfinite(table).all():
        raise InputError(f"{what} must be a table of finite numbers with one row for each point, N x L.")
    return table


def checked_partition(what: str, blocks: Any, count: int) -> Blocks:
    """None gives each column its own block."""
    partition = checked_blocks(what, blocks, count) or tuple((column,) for column in range(count))
    if sum(map(len, partition)) != count:
        raise InputError(f"{what} is {blocks!r}. It must hold each of the columns 0 to {count - 1} once.")
    return partition


def declared_blocks(function: Any) -> Blocks | None:
    """The `latent_blocks` of a model, or of the model whose method this is."""
    return getattr(getattr(function, "__self__", function), "latent_blocks", None)


def steps_for(points: Floats, step: float) -> Floats:
    """`step` standard deviations of each column, or `step` itself for a column that does not vary."""
    if not _SMALLEST_STEP <= step <= 1:
        raise InputError(f"step must be from {_SMALLEST_STEP} to 1 standard deviation, not {step}.")
    return step * np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 1)
