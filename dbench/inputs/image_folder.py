"""A folder of image files, read one file at a time."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from dbench.errors import InputError
from dbench.inputs.pixels import check_size
from dbench.inputs.text import unreadable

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
    return sorted(found, key=_natural_order)


def _natural_order(name: str) -> tuple[list[tuple[str, int]], str]:
    """Puts img2 before img10, alike on every system."""
    name = unicodedata.normalize("NFC", name)
    return [
        (text, int(digits or -1)) for text, digits in re.findall("([^0-9]*)([0-9]*)", name.casefold())
    ], name


class ImageFiles:
    """Files as one array of images. Grey ones among colour ones become RGB; alpha stays only if it is used."""

    def __init__(self, folder: Path, names: Sequence[str], will_resize: bool) -> None:
        self.source = str(folder)
        self._paths = [folder / name for name in names]
        sizes: dict[tuple[int, int], Path] = {}
        self.dtype: np.dtype[Any] = np.dtype(np.uint8)
        self._has_colour = self._has_alpha = False
        for path in self._paths:
            with _opened(path) as image:
                sizes.setdefault(_upright_size(image), path)
                self._note_kind(image)
            if len(sizes) > 1 and not will_resize:
                described = [f"{path} is {height} x {width}" for (height, width), path in sizes.items()]
                raise InputError(
                    f"The images differ in size: {' and '.join(described)} (height x width). "
                    "Run dbench data import with --resize 64, or another size."
                )
        channels = (3 if self._has_colour else 1) + self._has_alpha
        self.shape = (len(names), *max(sizes, key=np.prod), channels)

    def slabs(self) -> Iterator[NDArray[Any]]:
        """One image at a time, each at its own size."""
        mode = ("RGB" if self._has_colour else "L") + "A" * self._has_alpha
        for path in self._paths:
            with _opened(path) as image:
                upright = ImageOps.exif_transpose(image)
                is_deep = _dtype(image) != np.uint8
                if not is_deep and image.has_transparency_data:
                    upright = upright.convert("RGBA")
                pixels = np.atleast_3d(np.asarray(upright if is_deep else upright.convert(mode)))
            if not is_deep and self.dtype == np.uint16:
                pixels = pixels.astype(np.uint16) * 257
            if pixels.shape[2] != self.shape[3]:
                pixels = pixels.repeat(self.shape[3], axis=2)
                if self._has_alpha:
                    pixels[..., -1] = 65535
            yield pixels[None]

    def _note_kind(self, image: Image.Image) -> None:
        dtype = _dtype(image)
        if image.filename == str(self._paths[0]):  # type: ignore[attr-defined]
            self.dtype = dtype
        elif dtype != self.dtype:
            if dtype.kind != "u" or self.dtype.kind != "u":
                raise ValueError(f"its pixels are {dtype}, but those before it are {self.dtype}")
            self.dtype = np.dtype(np.uint16)
        if image.mode == "P" and not self._has_colour:
            colours = np.asarray(image.convert("RGBA"))[..., :3]
            self._has_colour = bool((colours != colours[..., :1]).any())
        elif image.mode not in _GREY_MODES:
            self._has_colour = True
        if dtype == np.uint8 and image.has_transparency_data and not self._has_alpha:
            self._has_alpha = bool(np.asarray(image.convert("RGBA"))[..., 3].min() < 255)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Our own limit is lower.
            with Image.open(path, formats=_FORMATS) as image:
                check_size(str(path), (1, *image.size, len(image.getbands())))
                # Cameras store a preview as a second frame of a JPEG, which then counts as MPO.
                if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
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
