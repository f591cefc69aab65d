"""Images in any layout and pixel type, as uint8 slabs of N x H x W x C."""

import itertools
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Protocol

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
_SAMPLE_PIXELS, _SAMPLE_VALUES = 2**17, 2**23
_PERCENTILES = (0.1, 99.9)
_FEW_LEVELS = 64
_SIXTEEN_BITS = (0.0, 65535.0)


class RawImages(Protocol):
    @property
    def source(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...

    def slabs(self) -> Iterator[NDArray[Any]]: ...


@dataclass(frozen=True)
class FoldedRows:
    """Images that were saved as one flat row each."""

    rows: RawImages
    size: tuple[int, int]
    channels: str | None
    is_matlab: bool  # whose reshape runs down the columns first

    def __post_init__(self) -> None:
        if not self.rows.shape[1] or self.rows.shape[1] % math.prod(self.size):
            raise InputError(
                f"{self.source} has rows of {self.rows.shape[1]:,} values, which cannot be images of "
                f"{self.size[0]} x {self.size[1]}. Check --image-shape."
            )
        if self.shape[3] > 1 and not (self.channels or self.is_matlab):
            raise InputError(
                f"{self.source} has {self.shape[3]} channels in each row. Give --channels first if they follow "
                "each other whole, or --channels last if they alternate pixel by pixel."
            )

    @property
    def source(self) -> str:
        return self.rows.source

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.rows.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape[0], *self.size, self.rows.shape[1] // math.prod(self.size)

    def slabs(self) -> Iterator[NDArray[Any]]:
        _, height, width, depth = self.shape
        order: Literal["C", "F"] = "F" if self.is_matlab else "C"
        for slab in self.rows.slabs():
            if self.channels == "first":
                yield np.moveaxis(slab.reshape(len(slab), depth, height, width, order=order), 1, 3)
            else:
                yield slab.reshape(len(slab), height, width, depth, order=order)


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
        self._raw, self._given_range = raw, options.pixel_range
        self._channels_first = len(raw.shape) == 4 and has_channels_first(
            raw.source, raw.shape, options.channels
        )
        count, *image = raw.shape if len(raw.shape) == 4 else (*raw.shape, 1)
        height, width, channels = (*image[1:], image[0]) if self._channels_first else image
        self.shape = (count, *(options.resize or (height, width)), channels)
        check_size(raw.source, raw.shape)
        check_size(raw.source, self.shape)
        # A step that shares no divisor with the image's sides reaches every place in it.
        least = max(1, count * height * width // max(1, min(_SAMPLE_PIXELS, _SAMPLE_VALUES // channels)))
        self._sample_step = next(n for n in itertools.count(least) if math.gcd(n, height * width) == 1)
        # The ImageOptions that prepare other images alike. The pixel range joins them in `slabs`.
        self.preparation: dict[str, Any] = {
            "resize": options.resize,
            "channels": ("first" if self._channels_first else "last") if len(raw.shape) == 4 else None,
            "image_shape": options.image_shape,
        }
        self.source_pixels: dict[str, Any] = {"types": [raw.dtype.name]}

    def slabs(self) -> Iterator[NDArray[np.uint8]]:
        ranges = self._ranges()
        self.preparation["pixel_range"] = ranges.tolist()
        clipped, samples, lowest, highest = 0, [], math.inf, -math.inf
        for part, sample in self._parts():
            lowest, highest = min(lowest, float(part.min())), max(highest, float(part.max()))
            if self._given_range:
                clipped += int(np.count_nonzero((part < ranges[:, 0]) | (part > ranges[:, 1])))
            samples.append(sample)
            yield resized(to_bytes(part, ranges), self.shape[1:3])
        self.source_pixels |= {"lowest": lowest, "highest": highest}
        if clipped:
            _log.warning(f"{self._raw.source}: {clipped:,} values outside --pixel-range were clipped.")
        self._announce_few_levels(np.concatenate(samples), ranges)

    def _parts(self) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Runs of N x H x W x C, each with its share of an evenly spread sample of the pixels."""
        # In small steps, as a float copy of a slab is up to eight times its size.
        step = max(1, _STEP_VALUES // max(math.prod(self.shape[1:]), math.prod(self._raw.shape[1:])))
        done = pixels_done = 0
        for slab in self._raw.slabs():
            for start in range(0, len(slab), step):
                part = slab[start : start + step]
                _require_finite(self._raw.source, part, done)
                if part.ndim == 3:
                    part = part[..., None]
                elif self._channels_first:
                    part = part.transpose(0, 2, 3, 1)
                pixels = part.reshape(-1, self.shape[3])
                yield part, pixels[-pixels_done % self._sample_step :: self._sample_step].copy()
                done, pixels_done = done + len(part), pixels_done + len(pixels)

    def _ranges(self) -> NDArray[np.float64]:
        """C x 2: the values of black and white in each channel."""
        if self._given_range == "auto":
            ranges = _robust_ranges(np.concatenate([sample for _, sample in self._parts()]))
            shown = ", ".join(f"{black:g} to {white:g}" for black, white in ranges[:8])
            _log.warning(
                f"{self._raw.source}: black to white is, by channel, {shown}{', ...' * (len(ranges) > 8)}."
            )
            return ranges
        ranges = np.array(self._given_range or _pixel_range(self._raw), dtype=np.float64, ndmin=2)
        if len(ranges) not in (1, self.shape[3]):
            raise InputError(
                f"{self._raw.source} has {self.shape[3]} channels, not {len(ranges)}. Give images of the same kind."
            )
        if not np.isfinite(ranges).all() or (ranges[:, 0] >= ranges[:, 1]).any():
            raise InputError("--pixel-range needs the value of black and then the higher value of white.")
        return np.broadcast_to(ranges, (self.shape[3], 2))

    def _announce_few_levels(self, sample: NDArray[Any], ranges: NDArray[np.float64]) -> None:
        if sample.dtype == np.uint8 and (ranges == (0, 255)).all():
            return
        sample = sample.clip(
            *np.percentile(sample.astype(np.float64), _PERCENTILES, axis=0, method="nearest")
        )
        for channel, (before, after) in enumerate(zip(sample.T, to_bytes(sample, ranges).T, strict=True)):
            is_cut = (
                len(np.unique(after)) < len(np.unique(before)) or (ranges[channel] == _SIXTEEN_BITS).all()
            )
            if is_cut and np.ptp(before) and np.ptp(after) < _FEW_LEVELS - 1:
                where = f" in channel {channel + 1}" * (len(ranges) > 1)
                _log.warning(
                    f"{self._raw.source}: only {len(np.unique(after))} of 256 grey levels remain{where}, as its "
                    f"values run from {before.min():g} to {before.max():g}, and black to white from "
                    f"{ranges[channel, 0]:g} to {ranges[channel, 1]:g}. Run dbench data import with --pixel-range auto."
                )
                return


def resized(images: NDArray[np.uint8], size: tuple[int, ...]) -> NDArray[np.uint8]:
    if images.shape[1:3] == size:
        return images
    stretched = np.empty((len(images), *size, images.shape[3]), dtype=np.uint8)
    for row, channel in np.ndindex(len(images), images.shape[3]):
        plane = Image.fromarray(images[row, :, :, channel])
        stretched[row, :, :, channel] = np.asarray(plane.resize((size[1], size[0]), Image.Resampling.LANCZOS))
    return stretched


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


def has_channels_first(source: str, shape: tuple[int, ...], choice: str | None) -> bool:
    if choice:
        return choice == "first"
    _, first, middle, last = shape
    if (first <= 4) != (last <= 4):
        return first <= 4
    if (first == middle) != (middle == last):  # a square image
        return middle == last
    if 4 * min(first, last) <= max(first, last) and min(first, last) < middle:
        return first < last
    raise InputError(
        f"{source} has shape {shape}, where the channels may come before the height or after the width. "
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
        return _SIXTEEN_BITS
    if -1 - slack <= low <= -0.5 and high <= 1 + slack:
        _log.warning(f"{raw.source}: -1 is taken as black and 1 as white; see --pixel-range.")
        return -1, 1
    raise InputError(
        f"{raw.source} has pixel values from {low:g} to {high:g}, which is no usual range. Run dbench data "
        f"import with the values of black and white, as in --pixel-range {low:g} {high:g}, or auto."
    )


def _robust_ranges(sample: NDArray[Any]) -> NDArray[np.float64]:
    """Percentiles of each channel, so that a few hot pixels cannot darken the rest."""
    lowest, low, high, highest = np.percentile(sample.astype(np.float64), (0, *_PERCENTILES, 100), axis=0)
    # A few spots on an even background are the signal.
    low, high = np.where(low < high, (low, high), (lowest, highest))
    return np.column_stack([low, np.where(low < high, high, low + np.maximum(1, np.abs(low)))])


def _require_finite(source: str, slab: NDArray[Any], first_row: int) -> None:
    if slab.dtype.kind == "f" and not np.isfinite(slab).all():
        row = first_row + int(np.isfinite(slab).reshape(len(slab), -1).all(axis=1).argmin())
        raise InputError(f"{source}: the image at index {row} has NaN or infinite pixels. Mend or remove it.")


def to_bytes(values: NDArray[Any], ranges: NDArray[np.float64]) -> NDArray[np.uint8]:
    if values.dtype == np.uint8 and (ranges == (0, 255)).all():
        return values
    scaled = values.astype(np.float64)
    black, white = ranges[0] if (ranges == ranges[0]).all() else ranges.T  # Single numbers are faster.
    if (ranges == _SIXTEEN_BITS).all():
        scaled //= 256  # The high byte undoes both usual ways up from 8 bits: times 256 and times 257.
    else:
        scaled = np.rint((scaled - black) * (255 / (white - black)))
    return scaled.clip(0, 255).astype(np.uint8)
