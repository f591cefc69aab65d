"""A folder of image files, read one file at a time."""

import logging
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from dbench.errors import InputError
from dbench.inputs.arrays import TIFF_MARKS, blaming
from dbench.inputs.options import ImageOptions
from dbench.inputs.pixels import check_size
from dbench.inputs.table import natural_order
from dbench.inputs.text import unreadable
from dbench.inputs.tiff import Tiff, turned

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pbm", ".pgm", ".ppm")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")


def list_files(folder: Path) -> list[str]:
    """Paths below `folder` in natural order, without the hidden files that systems and tools leave."""

    def fail(error: OSError) -> None:
        raise unreadable(Path(error.filename), error)

    found, visited = [], set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        place = Path(parent)
        if place.resolve() in visited:  # a link back to a folder already listed
            folders.clear()
            continue
        visited.add(place.resolve())
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        prefix = "" if place == folder else f"{place.relative_to(folder).as_posix()}/"
        found += [prefix + name for name in files if not name.startswith((".", "~$"))]
    return sorted(found, key=natural_order)


@dataclass(frozen=True)
class _Kind:
    size: tuple[int, int]
    dtype: np.dtype[Any]
    colours: int  # channels other than alpha
    is_transparent: bool = False


class ImageFiles:
    """Files as one array of images. Grey ones among colour ones become RGB; alpha stays only if it is used."""

    def __init__(self, folder: Path, names: Sequence[str], options: ImageOptions) -> None:
        self.source, self._channels = str(folder), options.channels
        self._paths = [folder / name for name in names]
        self._tiffs: dict[Path, Tiff] = {}
        self._notices: dict[str, Path] = {}
        kinds: dict[_Kind, Path] = {}
        for path in self._paths:
            kind = self._kind_of(path)
            if kind not in kinds:
                if kinds:
                    self._require_alike(*next(iter(kinds.items())), kind, path, options.resize is not None)
                kinds[kind] = path
        self.dtype = np.result_type(*(kind.dtype for kind in kinds))
        self.types = sorted({kind.dtype.name for kind in kinds})
        self._colours = max(kind.colours for kind in kinds)
        self.has_alpha = any(kind.is_transparent for kind in kinds)
        size = max((kind.size for kind in kinds), key=math.prod)
        self.shape = (len(names), *size, self._colours + self.has_alpha)
        for kind, path in kinds.items():
            if kind.dtype != self.dtype:
                self._notices.setdefault("has 8 bits among images of 16, so its values count 257 times", path)
            if kind.colours != self._colours:
                self._notices.setdefault("is grey among colour images, so it becomes RGB", path)

    def announce(self) -> None:
        for notice, path in self._notices.items():
            logging.getLogger(__name__).warning(f"{path} {notice}. The same goes for any other such file.")

    def slabs(self) -> Iterator[NDArray[Any]]:
        """One image at a time, each at its own size."""
        for path in self._paths:
            pixels, has_alpha = self._read(path)
            if pixels.dtype == np.uint8 and self.dtype == np.uint16:
                pixels = pixels.astype(np.uint16) * 257
            colours = pixels[..., :-1] if has_alpha else pixels
            planes = [np.broadcast_to(colours[..., : self._colours], (*pixels.shape[:2], self._colours))]
            if self.has_alpha:
                planes.append(
                    pixels[..., -1:] if has_alpha else np.full_like(pixels[..., :1], opaque(self.dtype))
                )
            yield np.concatenate(planes, axis=2)[None]

    def _read(self, path: Path) -> tuple[NDArray[Any], bool]:
        """H x W x C, and whether the last channel is alpha."""
        if tiff := self._tiffs.get(path):
            (pixels,) = tiff.slabs()
            return pixels[0], tiff.has_alpha
        with _opened(path) as image:
            if _is_deep_colour_png(path, image):
                pixels = _deep_colour_png(path, image)
                return pixels, pixels.shape[2] in (2, 4)
            upright = ImageOps.exif_transpose(image)
            if _dtype(image) != np.uint8:
                return np.atleast_3d(np.asarray(upright, _dtype(image))), False
            if image.has_transparency_data:
                return np.asarray(upright.convert("RGBA")), True
            return np.atleast_3d(np.asarray(upright.convert("RGB" if self._colours == 3 else "L"))), False

    def _kind_of(self, path: Path) -> _Kind:
        if (
            start_of(path).startswith(TIFF_MARKS)
            and not (tiff := Tiff(path, self._channels, False)).is_ordinary
        ):
            self._tiffs[path] = tiff
            if tiff.pages_as_channels > 1:
                remedy = "if they are separate images, give that file as the dataset"
                self._notices.setdefault(f"has several pages, which become channels; {remedy}", path)
            is_transparent = tiff.has_alpha and self._is_transparent(path)
            return _Kind(tiff.shape[1:3], tiff.dtype, tiff.shape[3] - tiff.has_alpha, is_transparent)
        with _opened(path) as image:
            size, dtype, is_colour = _upright_size(image), _dtype(image), image.mode not in _GREY_MODES
            may_be_transparent = dtype == np.uint8 and image.has_transparency_data
            if _is_deep_colour_png(path, image):
                dtype = np.dtype(np.uint16)
            elif image.mode == "P":
                colours = np.asarray(image.convert("RGBA"))[..., :3]
                is_colour = bool((colours != colours[..., :1]).any())
            elif image.format == "PPM" and is_colour and _has_over_8_bits(image):
                self._notices.setdefault("is cut to 8 bits; for its full depth, save it as PNG or TIFF", path)
        return _Kind(size, dtype, 3 if is_colour else 1, may_be_transparent and self._is_transparent(path))

    def _is_transparent(self, path: Path) -> bool:
        pixels, has_alpha = self._read(path)
        return has_alpha and bool((pixels[..., -1] != opaque(pixels.dtype)).any())

    @staticmethod
    def _require_alike(one: _Kind, one_path: Path, other: _Kind, other_path: Path, will_resize: bool) -> None:
        if one.size != other.size and not will_resize:
            raise InputError(
                f"The images differ in size: {one_path} is {one.size[0]} x {one.size[1]} and {other_path} is "
                f"{other.size[0]} x {other.size[1]} (height x width). Run dbench data import with --resize 64, or "
                "another size."
            )
        types_fit = one.dtype == other.dtype or {one.dtype.name, other.dtype.name} == {"uint8", "uint16"}
        if not types_fit or (one.colours != other.colours and {one.colours, other.colours} != {1, 3}):
            raise InputError(
                f"The images differ in kind: {one_path} has {one.colours} channels of {one.dtype}, and "
                f"{other_path} has {other.colours} of {other.dtype}. Save them alike."
            )


def opaque(dtype: np.dtype[Any]) -> int:
    return np.iinfo(dtype).max if dtype.kind in "iu" else 1


def start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(26)
    except OSError as error:
        raise unreadable(path, error) from error


def _is_deep_colour_png(path: Path, image: Image.Image) -> bool:
    """Pillow would keep only the high byte of each value."""
    return image.format == "PNG" and _dtype(image) == np.uint8 and start_of(path)[24] == 16


def _deep_colour_png(path: Path, image: Image.Image) -> NDArray[np.uint16]:
    import imagecodecs

    with blaming(path):
        pixels = imagecodecs.png_decode(path.read_bytes())
    return turned(pixels[None], image.getexif().get(ExifTags.Base.Orientation, 1))[0]


def _has_over_8_bits(ppm: Any) -> bool:
    details = ppm.tile[0][3]
    return isinstance(details, tuple) and details[-1] > 255


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Our own limit is lower.
            with Image.open(path, formats=_FORMATS) as image:
                check_size(str(path), (1, *image.size, len(image.getbands())))
                # Cameras store a preview as a second frame of a JPEG, which then counts as MPO, or of a TIFF.
                if image.format not in ("MPO", "TIFF") and getattr(image, "n_frames", 1) > 1:
                    raise InputError(f"{path} holds several frames. Save each as a file, or all as one .npy.")
                yield image
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be used as an image ({error}). Replace or remove it.") from error


def _upright_size(image: Image.Image) -> tuple[int, int]:
    """Height and width, after the turn that a camera may have noted."""
    # Asking a PNG for its EXIF decodes it; the TIFF reader reports the size after the turn.
    is_noted = "exif" in image.info and image.format != "TIFF"
    is_on_its_side = is_noted and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return image.size if is_on_its_side else (image.height, image.width)


def _dtype(image: Image.Image) -> np.dtype[Any]:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return np.dtype(np.uint16)
    return np.dtype({"I": np.int32, "F": np.float32}.get(image.mode, np.uint8))
