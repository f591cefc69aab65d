"""Images in any layout and pixel type, as uint8 slabs of N x H x W x C."""

import logging
import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dbench.errors import InputError
from dbench.inputs.options import ImageOptions

MAX_IMAGES = 20_000_000
MAX_IMAGE_VALUES = 2**26  # height x width x channels
MAX_DATASET_BYTES = 2**40

_log = logging.getLogger(__name__)
_STEP_VALUES = 2**21
_SIXTEEN_BITS = (0.0, 65535.0)


class RawImages(Protocol):
    @property
    def source(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...

    def slabs(self) -> Iterator[NDArray[Any]]: ...


class ConvertedImages:
    """Checks the shape at once, and reads pixels only in `slabs`."""

    dtype = np.dtype(np.uint8)

    def __init__(self, raw: RawImages, options: ImageOptions) -> None:
        if raw.dtype.kind not in "biuf":
            raise InputError(
                f"{raw.source} holds values of type {raw.dtype}, not pixels. Save uint8 or floats."
            )
        if len(raw.shape) not in (3, 4) or 0 in raw.shape:
            raise InputError(
                f"{raw.source} has shape {raw.shape}. Save images as N x height x width, with an optional axis "
                "of channels before the height or after the width, and other data as N x D."
            )
        if options.pixel_range and not -math.inf < options.pixel_range[0] < options.pixel_range[1] < math.inf:
            raise InputError("--pixel-range needs the value of black and then the higher value of white.")
        self._raw, self._options = raw, options
        self._channels_first = len(raw.shape) == 4 and _has_channels_first(raw, options.channels)
        count, *image = raw.shape if len(raw.shape) == 4 else (*raw.shape, 1)
        height, width, channels = (*image[1:], image[0]) if self._channels_first else image
        self.shape = (count, *(options.resize or (height, width)), channels)
        check_size(raw.source, raw.shape)
        check_size(raw.source, self.shape)

    def slabs(self) -> Iterator[NDArray[np.uint8]]:
        black, white = self._options.pixel_range or _pixel_range(self._raw)
        # In small steps, as a float copy of a slab is up to eight times its size.
        step = max(1, _STEP_VALUES // max(math.prod(self.shape[1:]), math.prod(self._raw.shape[1:])))
        done, clipped = 0, 0
        for slab in self._raw.slabs():
            for start in range(0, len(slab), step):
                part = slab[start : start + step]
                _require_finite(self._raw.source, part, done)
                if self._options.pixel_range:
                    clipped += int(np.count_nonzero((part < black) | (part > white)))
                done += len(part)
                yield self._arranged(_to_bytes(part, black, white))
        if clipped:
            _log.warning(f"{self._raw.source}: {clipped:,} values outside --pixel-range were clipped.")

    def _arranged(self, images: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if images.ndim == 3:
            images = images[..., None]
        elif self._channels_first:
            images = images.transpose(0, 2, 3, 1)
        if images.shape[1:] == self.shape[1:]:
            return images
        resized = np.empty((len(images), *self.shape[1:]), dtype=np.uint8)
        for row, channel in np.ndindex(len(images), self.shape[3]):
            plane = Image.fromarray(images[row, :, :, channel])
            plane = plane.resize((self.shape[2], self.shape[1]), Image.Resampling.LANCZOS)
            resized[row, :, :, channel] = np.asarray(plane)
        return resized


def check_size(source: str, shape: tuple[int, ...]) -> None:
    for size, limit, unit in [
        (shape[0], MAX_IMAGES, "images"),
        (math.prod(shape[1:]), MAX_IMAGE_VALUES, "values in one image"),
        (math.prod(shape), MAX_DATASET_BYTES, "values in all"),
    ]:
        if size > limit:
            raise InputError(
                f"{source} has {size:,} {unit}, and the limit is {limit:,}. Use fewer or smaller images."
            )


def _has_channels_first(raw: RawImages, choice: str | None) -> bool:
    if choice:
        return choice == "first"
    _, first, middle, last = raw.shape
    if (first <= 4) != (last <= 4):
        return first <= 4
    if (first == middle) != (middle == last):  # a square image
        return middle == last
    if 4 * min(first, last) <= max(first, last) and min(first, last) < middle:
        return first < last
    raise InputError(
        f"{raw.source} has shape {raw.shape}, where the channels may come before the height or after the width. "
        "Run dbench data import with --channels first or --channels last."
    )


def _pixel_range(raw: RawImages) -> tuple[float, float]:
    """The values of black and white, judged on all the images so that every one is scaled alike."""
    low, high, is_whole, done = math.inf, -math.inf, True, 0
    for slab in raw.slabs():
        _require_finite(raw.source, slab, done)
        done += len(slab)
        low, high = min(low, float(slab.min())), max(high, float(slab.max()))
        is_whole = is_whole and (raw.dtype.kind != "f" or bool((slab == np.rint(slab)).all()))
        if raw.dtype == np.uint8 and high > 1:
            return 0, 255
    slack = 0.5 / 255  # Rounding errors this small change no uint8 value.
    if low >= -slack and high <= 1 + slack:
        return 0, 1
    # Fractions that reach only a little past 1 are an overshoot or standardised values, not dark images.
    if low >= -0.5 and high <= 255.5 and (is_whole or high >= 32):
        if raw.dtype.kind == "u" and raw.dtype.itemsize == 2:
            _log.warning(
                f"{raw.source}: no 16-bit value passes 255, which is taken as white; see --pixel-range."
            )
        return 0, 255
    if raw.dtype.kind == "u" and raw.dtype.itemsize == 2:
        if high < 2**14:
            _log.warning(
                f"{raw.source}: 65535 is taken as white, but no value passes {high:g}; see --pixel-range."
            )
        return _SIXTEEN_BITS
    if -1 - slack <= low <= -0.5 and high <= 1 + slack:
        _log.warning(f"{raw.source}: -1 is taken as black and 1 as white; see --pixel-range.")
        return -1, 1
    raise InputError(
        f"{raw.source} has pixel values from {low:g} to {high:g}, which is no usual range. Run dbench data "
        f"import with the values of black and white, as in --pixel-range {low:g} {high:g}."
    )


def _require_finite(source: str, slab: NDArray[Any], first_row: int) -> None:
    if slab.dtype.kind == "f" and not np.isfinite(slab).all():
        row = first_row + int(np.isfinite(slab).reshape(len(slab), -1).all(axis=1).argmin())
        raise InputError(f"{source}: the image at index {row} has NaN or infinite pixels. Mend or remove it.")


def _to_bytes(values: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    if values.dtype == np.uint8 and (black, white) == (0, 255):
        return values
    scaled = values.astype(np.float64)
    if (black, white) == _SIXTEEN_BITS:
        scaled //= 256  # The high byte undoes both usual ways up from 8 bits: times 256 and times 257.
    else:
        scaled = np.rint((scaled - black) * (255 / (white - black)))
    return scaled.clip(0, 255).astype(np.uint8)
