"""Grey levels: which values are black and white, and the bytes that lie between them."""

import logging
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError

_log = logging.getLogger(__name__)

GIVE_RANGE = "--pixel-range BLACK WHITE"
_PERCENTILES = (0.1, 99.9)
_FEW_LEVELS = 64
_SIXTEEN_BITS = (0, 65535)


def usual_range(source: str, dtype: Any, low: float, high: float, is_whole: bool) -> tuple[float, float]:
    slack = 0.5 / 255  # Rounding errors this small change no uint8 value.
    if low >= -slack and high <= 1 + slack:
        return 0, 1
    found: tuple[float, float]
    if dtype.name == "uint16":
        # Cameras of 10, 12 and 14 bits save 16, and some add an offset that leaves few levels above it.
        white = next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if high < 2**bits)
        is_narrow = white > 255 and 0 < high - low < white * (_FEW_LEVELS - 1) / 255
        found = (low, high) if is_narrow else (0, white)
    # Fractions that reach only a little past 1 are an overshoot or standardised values, not dark images.
    elif low >= -0.5 and high <= 255.5 and (is_whole or high >= 32):
        return 0, 255
    elif -1 - slack <= low <= -0.5 and high <= 1 + slack:
        found = -1, 1
    else:
        raise InputError(
            f"{source} has pixel values from {low:g} to {high:g}, which is no usual range. Run dbench data "
            f"import with the values of black and white, as in --pixel-range {low:g} {high:g}, or auto."
        )
    if found != _SIXTEEN_BITS:
        _log.warning(f"{source}: black is taken as {found[0]:g}, white as {found[1]:g}; see --pixel-range.")
    return found


def robust_ranges(sample: NDArray[Any]) -> Any:
    """Percentiles of each channel, so that a few hot pixels cannot darken the rest."""
    lowest, low, high, highest = np.percentile(sample.astype(np.float64), (0, *_PERCENTILES, 100), axis=0)
    # A few spots on an even background are the signal.
    low, high = np.where(low < high, (low, high), (lowest, highest))
    return np.column_stack([low, np.where(low < high, high, low + np.maximum(1, np.abs(low)))])


def checked_ranges(given: Any, depth: int) -> NDArray[np.float64]:
    """C x 2: black and white in each channel."""
    with suppress(TypeError, ValueError):
        ranges = np.broadcast_to(np.array(given, dtype=np.float64), (depth, 2))
        if np.isfinite(ranges).all() and (np.diff(ranges) > 0).all():
            return ranges
    raise InputError("--pixel-range needs the value of black and then the higher value of white.")


def check_levels(source: str, sample: NDArray[Any], ranges: NDArray[np.float64], is_guess: bool) -> None:
    """A few bright values among 16 bits may be hot pixels or the signal, and either reading ruins the other."""
    sample = sample.clip(*np.percentile(sample.astype(np.float64), _PERCENTILES, axis=0, method="nearest"))
    kept = to_bytes(sample, ranges)
    for channel, (before, after) in enumerate(zip(sample.T, kept.T, strict=True)):
        if (left := len(np.unique(after))) < len(np.unique(before)) and np.ptp(after) < _FEW_LEVELS - 1:
            finding = (
                f"{source}: only {left} of 256 grey levels remain{f' in channel {channel + 1}' * (len(ranges) > 1)}, "
                f"as most of its values run from {before.min():g} to {before.max():g}, and black to white from "
                f"{ranges[channel, 0]:g} to {ranges[channel, 1]:g}. Run dbench data import with --pixel-range auto."
            )
            if is_guess and np.ptp(kept) < _FEW_LEVELS / 2:
                raise InputError(f"{finding} If the few bright values are the signal, give {GIVE_RANGE}.")
            _log.warning(finding)
            return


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
