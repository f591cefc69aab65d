"""The pixels of a picture file: upright, at their full depth, and for a TIFF with any number of channels and pages."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from dbench.errors import InputError
from dbench.inputs.arrays import slab_rows
from dbench.inputs.formats import blaming, file_kind, read_start

_log = logging.getLogger(__name__)

MAX_IMAGES = 20_000_000
MAX_IMAGE_VALUES = 2**26  # height x width x channels
MAX_DATASET_BYTES = 2**40

_PLAIN_COLOURS = ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE")
_PILLOW_MODES = {("SEPARATED", 4): "CMYK", ("YCBCR", 3): "YCbCr", ("CIELAB", 3): "LAB"}


class Picture(NamedTuple):
    pixels: NDArray[Any]  # H x W x C
    has_alpha: bool  # as the last channel, which is kept only if some pixel is transparent
    notice: str = ""  # to follow the file's name


def read_picture(path: Path, channels: str | None = None, may_be_blank: bool = False) -> Picture:
    """With `may_be_blank` a JPEG is not decoded, as its header says all but the values."""
    if file_kind(path) == "tiff":
        tiff = Tiff(path, channels, is_dataset=False)
        ((pixels,),), has_alpha = tiff.slabs(), tiff.has_alpha
        notice = "has several pages, which become channels; if they are separate images, give that file as the dataset"
        notice *= tiff.pages_as_channels > 1
    else:
        with blaming(path, "cannot be used as an image"), warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Our own limit is lower.
            with Image.open(path, formats=("PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM")) as image:
                pixels, has_alpha, notice = _decoded(path, image, may_be_blank)
                pixels = _turned(pixels[None], image.getexif().get(ExifTags.Base.Orientation, 1))[0]
    if has_alpha and (pixels[..., -1] == opaque(pixels.dtype)).all():
        return Picture(pixels[..., :-1], False, notice)
    return Picture(pixels, has_alpha, notice)


def _decoded(path: Path, image: Any, may_be_blank: bool) -> Picture:
    check_size(str(path), (1, *image.size, len(image.getbands())))
    if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:  # MPO is a camera's JPEG with a preview.
        raise InputError(f"{path} holds several frames. Save each as a file, or all as one .npy.")
    if may_be_blank and image.format in ("JPEG", "MPO"):
        return Picture(np.zeros((image.height, image.width, 1 if image.mode == "L" else 3), np.uint8), False)
    if image.mode[0] in "IF":  # deep grey
        return Picture(
            np.atleast_3d(np.asarray(image, np.float32 if image.mode == "F" else np.uint16)), False
        )
    if image.format == "PNG" and read_start(path, 25)[24] == 16:  # Pillow would keep only the high bytes.
        import imagecodecs

        pixels = imagecodecs.png_decode(path.read_bytes())
        return Picture(pixels, pixels.shape[2] in (2, 4))
    is_cut = image.format == "PPM" and isinstance(details := image.tile[0][3], tuple) and details[-1] > 255
    has_alpha, is_grey = image.has_transparency_data, image.mode in ("1", "L", "LA")
    pixels = np.atleast_3d(np.asarray(image.convert(("L" if is_grey else "RGB") + "A" * has_alpha)))
    if image.mode == "P" and (pixels[..., :3] == pixels[..., :1]).all():
        pixels = pixels[..., 2:]
    return Picture(pixels, has_alpha, "is cut to 8 bits; for its full depth, save it as PNG or TIFF" * is_cut)


class Tiff:
    """A file as N x H x W x C. A whole dataset's pages are its images; a single image's pages are its channels."""

    def __init__(self, path: Path, channels: str | None, is_dataset: bool) -> None:
        self.source, self._path, self._is_dataset = str(path), path, is_dataset
        with _opened(path) as stacks:
            if len({(stack.shape, stack.axes, stack.dtype) for stack in stacks}) > 1:
                raise InputError(f"{path} has pages of different sizes or types. Save each as a file.")
            first, page, axes = stacks[0], stacks[0].keyframe, stacks[0].axes
            self._orientation = int(page.tags.valueof("Orientation", 1))
            pixel = _shown(path, page, np.zeros((1, 1, 1, page.samplesperpixel), first.dtype))
        # An axis is Y or X, C or S for channels, or else one of pages.
        is_whole_dataset = is_dataset and len(stacks) == 1
        if axes == "Q" * (1 + is_whole_dataset) + "YX":  # an array saved as it stood, whose shape must tell
            is_first = has_channels_first(self.source, (1, *first.shape)[-4:], channels)
            axes = axes[:-3] + ("CYX" if is_first else "YXC")
        elif is_whole_dataset and axes.rstrip("S") == "CYX":  # ImageJ's name for the pages of a plain stack
            axes = "I" + axes[1:]
        pages, sides = [n for n, name in enumerate(axes) if name not in "YXCS"], [axes.index(n) for n in "YX"]
        colours = [n for n, name in enumerate(axes) if name in "CS"]
        self._order = [*pages, *sides, *colours] if is_dataset else [*sides, *pages, *colours]
        self._page_axes = len(pages) * is_dataset
        count = len(stacks) * math.prod(first.shape[axis] for axis in pages)
        depth = math.prod(first.shape[axis] for axis in colours) // page.samplesperpixel * pixel.shape[3]
        size = [first.shape[axis] for axis in sides[:: -1 if self._orientation in (5, 6, 7, 8) else 1]]
        self.shape: tuple[int, ...] = (count, *size, depth) if is_dataset else (1, *size, count * depth)
        self.dtype, self.pages_as_channels = pixel.dtype, 1 if is_dataset else count
        self.has_alpha = page.extrasamples in ((1,), (2,)) and self.shape[3] == pixel.shape[3] in (2, 4)
        check_size(self.source, self.shape)
        if is_dataset and len(pages) > 1:
            sizes = " x ".join(f"{first.shape[axis]} ({axes[axis]})" for axis in pages)
            _log.warning(f"{path}: its {sizes} pages are flattened into one row of images.")

    def slabs(self) -> Iterator[NDArray[Any]]:
        with _opened(self._path) as stacks:
            slabs = (slab for stack in stacks for slab in self._slabs_of(stack))
            yield from slabs if self._is_dataset else [np.concatenate(list(slabs), axis=3)]

    def _slabs_of(self, stack: Any) -> Iterator[NDArray[Any]]:
        values = stack.asarray(out="memmap" if stack.nbytes > 2**26 else None, maxworkers=1)
        values = values.transpose(self._order)
        size = values.shape[self._page_axes :][:2]
        values = values if self._page_axes else values[None]
        for start in range(0, len(values), step := slab_rows(values[0].nbytes)):
            part = np.asarray(values[start : start + step])
            images = part.reshape(math.prod(part.shape[: self._page_axes]), *size, -1)
            yield _turned(_shown(self._path, stack.keyframe, images), self._orientation)


def _shown(path: Path, page: Any, values: NDArray[Any]) -> NDArray[Any]:
    """Stored values of N x H x W x C as grey or RGB, by the page's colour space."""
    space, white = page.photometric.name, 2**page.bitspersample - 1
    if space == "YCBCR" and page.compression.name in ("JPEG", "OJPEG") and page.planarconfig == 1:
        return values  # The codec gave RGB.
    # In ImageJ's stacks and in deep files, a palette is only a way to show a grey image.
    is_for_show = white > 255 or (page.parent.is_imagej and page.parent.series[0].size > page.size)
    if space == "PALETTE" and not is_for_show:
        colours = (page.colormap.T >> 8).astype(np.uint8)
        colours = colours if (colours != colours[:, :1]).any() else colours[:, :1]
        if page.extrasamples:
            return np.concatenate([colours[values[..., 0]], values[..., 1:]], axis=3)
        return np.asarray(colours[values.astype(np.uint8)]).reshape(*values.shape[:3], -1)
    is_premultiplied = space == "RGB" and page.extrasamples == (1,)
    mode = "RGBa" if is_premultiplied else _PILLOW_MODES.get((space, page.samplesperpixel))
    if mode and values.dtype == np.uint8:
        image = Image.frombytes(mode, (values.size // page.samplesperpixel, 1), values.tobytes())
        return np.asarray(image.convert("RGBA" if is_premultiplied else "RGB")).reshape(*values.shape[:3], -1)
    if space not in _PLAIN_COLOURS:
        raise InputError(f"{path} has the colour space {space}. Save it as RGB or grey.")
    if white < 255:
        values, white = (values.astype(np.uint16) * 255 // white).astype(np.uint8), 255
    if space == "MINISWHITE":
        return np.asarray({"f": 1, "i": -1, "u": white}[values.dtype.kind] - values)
    return values


@contextmanager
def _opened(path: Path) -> Iterator[list[Any]]:
    """The file's runs of like pages, without previews."""
    import tifffile

    def refuse_damage() -> None:
        for record in log.buffer:
            if record.levelno >= logging.ERROR or "missing" in record.getMessage():
                raise ValueError(record.getMessage())

    # For a file that is cut short, tifffile only logs an error, and gives the pages that are left.
    tifffile.logger().addHandler(log := BufferingHandler(2**62))
    try:
        with blaming(path), tifffile.TiffFile(path) as file:
            page = file.pages.first
            if len(file.pages) == 1 and file.filehandle.size < page.dataoffsets[0] + 2 * page.nbytes:
                vars(file).update(is_imagej=False, is_shaped=False)  # A slice may keep its stack's text.
            stacks = [stack for stack in file.series if not stack.keyframe.is_reduced] or file.series
            if any(stack.is_multifile for stack in stacks):
                raise InputError(f"{path} keeps some of its pages in other files. Save each image whole.")
            refuse_damage()
            yield stacks
            refuse_damage()
    finally:
        tifffile.logger().removeHandler(log)


def _turned(images: NDArray[Any], orientation: int) -> NDArray[Any]:
    """N x H x W x C, set upright as the Orientation tag of TIFF and EXIF asks."""
    images = images.swapaxes(1, 2) if orientation in (5, 6, 7, 8) else images
    return np.flip(images, (1,) * (orientation in (3, 4, 7, 8)) + (2,) * (orientation in (2, 3, 6, 7)))


def opaque(dtype: np.dtype[Any]) -> int:
    return np.iinfo(dtype).max if dtype.kind in "iu" else 1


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
