"""Preparing new images exactly as a dataset's own were, or saying why that cannot be done."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.user.storage import UserDataset
from dbench.errors import InputError
from dbench.inputs.pictures import opaque
from dbench.inputs.pixels import resized, to_bytes

_log = logging.getLogger(__name__)

_USUAL_WHITES = {"bool": 1, "float": 1, "uint8": 255, "uint16": 65535}
# An image is on another scale if more than this share of it lies far outside all that training saw.
_STRAY_SHARE = 0.01
_GIVE_RANGE = "--pixel-range BLACK WHITE"


class Preparation:
    """An image's result never depends on the others. `pixel_range` replaces the stored black and white."""

    def __init__(self, like: UserDataset, pixel_range: Sequence[float] | None = None) -> None:
        self.size, self.channels = like.image_shape[:2], like.image_shape[2]
        self.resizes = bool(like.preparation.get("resize"))
        self._source = like.source_pixels
        self._types = {_type_name(name) for name in self._source.get("types", ["uint8"])}
        self._is_stated = pixel_range is not None
        chosen = like.preparation.get("pixel_range", (0, 255)) if pixel_range is None else pixel_range
        self._ranges = np.array(chosen, dtype=np.float64, ndmin=2)
        if self._ranges.shape[1] != 2 or not (
            np.isfinite(self._ranges).all() and (np.diff(self._ranges) > 0).all()
        ):
            raise InputError("--pixel-range needs the value of black and then the higher value of white.")
        self._darkest = min(self._ranges.min(), self._source.get("lowest", math.inf))
        self._brightest = max(self._ranges.max(), self._source.get("highest", -math.inf))
        self._converted_types: set[str] = set()
        self._values = self._clipped = self._brightest_byte = 0
        self._has_contrast = False
        if not like.preparation:
            _log.warning(
                f"{like.name} was imported without a note of how its images were prepared, so these are taken as "
                "they are. If it was resized or rescaled, do the same to them first."
            )

    def with_channels(self, source: str, pixels: NDArray[Any], has_alpha: bool) -> NDArray[Any]:
        """A file's 1 x H x W x C, under the rules of a folder: grey joins colour, and alpha is all or none."""
        colours, alpha = (pixels[..., :-1], pixels[..., -1:]) if has_alpha else (pixels, None)
        had_alpha = self._source.get("had_alpha", has_alpha and pixels.shape[3] == self.channels)
        wanted = self.channels - had_alpha
        if has_alpha and not had_alpha:
            raise InputError(
                f"{source} has transparent pixels, and the training images had none. Flatten it."
            )
        if {colours.shape[3], wanted} == {1, 3} and (colours == colours[..., :1]).all():
            colours = np.repeat(colours[..., :1], wanted, axis=3)
        self.require_channels(source, colours.shape[3] + had_alpha)
        if had_alpha and alpha is None:
            alpha = np.full_like(pixels[..., :1], opaque(pixels.dtype))
        return colours if alpha is None else np.concatenate([colours, alpha], axis=3)

    def require_channels(self, source: str, channels: int) -> None:
        if channels != self.channels:
            raise InputError(
                f"{source} has {channels} channels, and the training images had {self.channels}. Save it as they were."
            )

    def apply(self, source: str, pixels: NDArray[Any], first_row: int | None = None) -> NDArray[np.uint8]:
        """N x H x W x C with the right channels. `first_row` is their place in `source`, if that holds several."""

        def culprit(is_faulty: NDArray[np.bool_]) -> str:
            return (
                source
                if first_row is None
                else f"{source}: the image at index {first_row + is_faulty.argmax()}"
            )

        if pixels.shape[1:3] != self.size and not self.resizes:
            raise InputError(
                f"{source} is {pixels.shape[1]} x {pixels.shape[2]} (height x width), and the training images were "
                f"{self.size[0]} x {self.size[1]}, with no resizing. Crop or resize it to that."
            )
        if pixels.dtype.kind == "f" and (is_faulty := ~np.isfinite(pixels).all(axis=(1, 2, 3))).any():
            raise InputError(f"{culprit(is_faulty)} has NaN or infinite pixels. Mend or remove it.")
        if pixels.dtype == np.uint8 and self._types == {"uint8", "uint16"} and not self._is_stated:
            pixels = pixels.astype(np.uint16) * 257
        ranges, darkest, brightest = self._scale_of(source, pixels.dtype)
        low, high, margin = float(pixels.min()), float(pixels.max()), (brightest - darkest) / 2
        if not self._is_stated and (low < darkest - margin or high > brightest + margin):
            strays = ((pixels < darkest - margin) | (pixels > brightest + margin)).mean(axis=(1, 2, 3))
            if (is_faulty := strays > _STRAY_SHARE).any():
                image = pixels[is_faulty.argmax()]
                raise InputError(
                    f"{culprit(is_faulty)} has values from {image.min():g} to {image.max():g}, where {darkest:g} to "
                    f"{brightest:g} were expected. Rescale it, or give {_GIVE_RANGE}."
                )
        if low < ranges[:, 0].max() or high > ranges[:, 1].min():
            self._clipped += int(np.count_nonzero((pixels < ranges[:, 0]) | (pixels > ranges[:, 1])))
        converted = to_bytes(pixels, ranges)
        self._values += pixels.size
        self._brightest_byte = max(self._brightest_byte, int(converted.max()))
        self._has_contrast |= low < high
        return resized(converted, self.size)

    def _scale_of(self, source: str, dtype: np.dtype[Any]) -> tuple[NDArray[np.float64], float, float]:
        """Black and white in each channel for values of this type, and the extremes that are to be expected."""
        name = _type_name(dtype.name)
        if dtype.kind not in "biuf":
            raise InputError(f"{source} holds values of type {dtype}, not pixels. Save uint8 or floats.")
        if self._is_stated or name in self._types:
            return self._ranges, self._darkest, self._brightest
        # Types translate only if both use all of their range, which 16-bit cameras seldom do.
        white = max(_USUAL_WHITES.get(one, math.nan) for one in self._types)
        is_usual = (self._ranges == (0, white)).all() and self._source.get("highest", white) >= white / 2
        if not is_usual or name not in ("bool", "float", "uint8"):
            raise InputError(
                f"{source} holds {dtype}, and the training images held {' or '.join(sorted(self._types))}, with "
                f"black at {self._ranges.min():g} and white at {self._ranges.max():g}. Save it as they were, or give "
                f"{_GIVE_RANGE}."
            )
        self._converted_types.add(name)
        return np.array([[0.0, _USUAL_WHITES[name]]]), 0, _USUAL_WHITES[name]

    def conclude(self, source: str) -> None:
        """What only all the images together can show."""
        was_brighter = (
            self._source.get("highest", 255) > self._ranges[:, 0].min() + np.diff(self._ranges).min() / 64
        )
        if self._has_contrast and self._brightest_byte <= 1 and was_brighter and not self._is_stated:
            raise InputError(
                f"All of {source} would be black, on the scale of the training images. If it has another scale, "
                f"give {_GIVE_RANGE}."
            )
        for name in sorted(self._converted_types):
            _log.warning(
                f"{source} holds {name}, unlike the training images, so 0 is taken as black and "
                f"{_USUAL_WHITES[name]} as white; see --pixel-range."
            )
        if self._clipped:
            _log.warning(
                f"{source}: {self._clipped:,} values ({self._clipped / self._values:.2%}) lay beyond black or "
                "white, and were clipped."
            )


def _type_name(name: str) -> str:
    return "float" if name.startswith("float") else name
