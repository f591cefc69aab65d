"""Images as people hand them to a loaded model: converted where there is one reading, and refused otherwise."""

import functools
import types
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dbench.errors import InputError
from dbench.models.contract import Model
from dbench.networks.observation import Components

# No noise or standardising takes a pixel this far from [0, 1].
FAR_BEYOND_WHITE = 16
_OVERSHOOT = 0.5


def accept_user_pixels(model: Model, holds_images: bool) -> None:
    """Only this instance changes, and only in evaluation mode. Training never pays for the checks."""

    def checking(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def checked(self: Model, images: Any, *others: Any, **named: Any) -> Any:
            is_left_alone = self.training or torch.compiler.is_compiling() or _is_observed(self, images)
            batch = images if is_left_alone else _as_batch(self, images, holds_images)
            return method(self, batch, *others, **named)

        return checked

    for name in ("encode", "raw_codes"):
        # As a bound method, which follows the model into a deep copy.
        setattr(model, name, types.MethodType(checking(getattr(type(model), name)), model))


def _is_observed(model: Model, images: Any) -> bool:
    """Whether these are coefficients, which a model's own `loss` passes on."""
    observation = model.context.observation
    is_floats = isinstance(images, Tensor) and images.is_floating_point()
    return is_floats and isinstance(observation, Components) and images.shape[1:] == (1, observation.count)


def _as_batch(model: Model, images: Any, holds_images: bool) -> Tensor:
    weights = (one for one in (*model.parameters(), *model.buffers()) if one.is_floating_point())
    like = next(weights, torch.empty(0))
    batch = images if isinstance(images, Tensor) else _as_tensor(images)
    batch = _arranged(batch, model.context.image_shape, holds_images)
    if holds_images and batch.dtype == torch.uint8:
        if batch.numel() and batch.max() == 1:
            warnings.warn("These uint8 pixels are 0 or 1, and 255 is white. Is this a mask?", stacklevel=3)
        return batch.to(like) / 255
    if holds_images and batch.is_floating_point():
        _check_range(batch)
    elif batch.is_complex() or (holds_images and batch.dtype != torch.bool):
        raise InputError(
            f"The model cannot tell black and white in values of {batch.dtype}. Give uint8, or floats from 0 to 1. "
            "dbench.encode(run, images) prepares raw images as the training images were."
        )
    return batch.to(like)


def _as_tensor(images: Any) -> Tensor:
    try:
        array = np.asarray(images)
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The model takes a tensor or an array of numbers, which this {type(images).__name__} is not. "
            "For files, or images of several sizes, use dbench.encode(run, images)."
        ) from error


def _arranged(batch: Tensor, shape: tuple[int, int, int], holds_images: bool) -> Tensor:
    """B x C x H x W. A single sample becomes a batch of one."""
    channels, height, width = shape
    plain = (height, width) if holds_images else (width,)
    for candidate in (batch, batch[None]):
        if candidate.shape[1:] == shape:
            return candidate
        if candidate.shape[1:] == (height, width, channels):
            return candidate.permute(0, 3, 1, 2)
        if candidate.shape[1:] == plain and channels == 1:
            return candidate.reshape(-1, *shape)
    wanted = f"images of B x {channels} x {height} x {width}, or with the channels last"
    raise InputError(
        f"The model takes {wanted if holds_images else f'rows of B x {width} values'}, not the shape "
        f"{tuple(batch.shape)}. dbench.encode(run, images) prepares raw data as the training data was."
    )


def _check_range(batch: Tensor) -> None:
    low = high = 0.0
    with suppress(RuntimeError):  # An empty batch has no values to read, nor has one under vmap.
        low, high = batch.detach().min().item(), batch.detach().max().item()
    found = f"These pixels run from {low:g} to {high:g}, and the model takes 0 for black and 1 for white."
    if max(high, -low) >= FAR_BEYOND_WHITE:
        raise InputError(f"{found} If white is 255, divide them by 255.")
    if low < -_OVERSHOOT or high > 1 + _OVERSHOOT:
        warnings.warn(f"{found} Do not standardise them.", stacklevel=4)
