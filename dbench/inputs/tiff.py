"""TIFF files at their full depth, with any number of channels and pages."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError
from dbench.inputs.arrays import blaming, slab_rows
from dbench.inputs.pixels import check_size, has_channels_first

_COLOUR_SPACES = ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE")


class Tiff:
    """A file as N x H x W x C. A whole dataset's pages are its images; a single image's pages are its channels."""

    def __init__(self, path: Path, channels: str | None, is_dataset: bool) -> None:
        self.source, self._path = str(path), path
        with _opened(path) as stacks:
            first, page = stacks[0], stacks[0].keyframe
            if len({(stack.shape, stack.axes, stack.dtype) for stack in stacks}) > 1:
                raise InputError(
                    f"{path} has pages of different sizes or types. Save each as a file of its own."
                )
            colour_space = "RGB" if page.compression.name == "JPEG" else page.photometric.name
            self._orientation = int(page.tags.valueof("Orientation", 1))
            self._palette = _palette(page)
            self._white = 2**page.bitspersample - 1 if page.photometric.name == "MINISWHITE" else None
            is_alpha = [int(extra) in (1, 2) for extra in page.extrasamples]
            # Pillow knows the colour spaces of ordinary pictures.
            self.is_ordinary = (
                len(stacks) == len(first) == 1
                and first.size == page.size
                and first.dtype in (np.uint8, bool)
                and page.samplesperpixel <= 4
                and is_alpha in ([], [True])
            )
            self.dtype: np.dtype[Any] = np.dtype(np.uint8 if self._palette is not None else first.dtype)
            axes = self._named_axes(first, channels, is_dataset, len(stacks))
        if colour_space not in _COLOUR_SPACES and (is_dataset or not self.is_ordinary):
            raise InputError(f"{path} has the colour space {colour_space}. Save it as RGB or grey.")
        pages = [axis for axis, name in enumerate(axes) if name not in "YXCS"]
        colours = [axis for axis, name in enumerate(axes) if name in "CS"]
        sides = [axes.index("Y"), axes.index("X")]
        self._order = [*pages, *sides, *colours] if is_dataset else [*sides, *pages, *colours]
        self._page_axes, self._is_dataset = len(pages) * is_dataset, is_dataset
        page_count = len(stacks) * math.prod(first.shape[axis] for axis in pages)
        depth = math.prod(first.shape[axis] for axis in colours)
        depth *= 1 if self._palette is None else self._palette.shape[1]
        self._stored_size = [first.shape[axis] for axis in sides]
        height, width = self._stored_size[:: -1 if self._orientation in (5, 6, 7, 8) else 1]
        self.shape = (
            (page_count, height, width, depth) if is_dataset else (1, height, width, page_count * depth)
        )
        self.has_alpha = is_alpha == [True] and self.shape[3] == page.samplesperpixel in (2, 4)
        self.pages_as_channels = 1 if is_dataset else page_count
        check_size(self.source, self.shape)
        if is_dataset and len(pages) > 1:
            sizes = " x ".join(f"{first.shape[axis]} ({axes[axis]})" for axis in pages)
            logging.getLogger(__name__).warning(
                f"{path}: its {sizes} pages are flattened into one row of images."
            )

    def _named_axes(self, stack: Any, channels: str | None, is_dataset: bool, stack_count: int) -> str:
        """A letter for each axis: Y and X, C or S for channels, and any other for pages."""
        axes: str = stack.axes
        is_whole_dataset = is_dataset and stack_count == 1
        if axes == "Q" * (1 + is_whole_dataset) + "YX":  # an array saved as it stood, whose shape must tell
            is_first = has_channels_first(self.source, (1, *stack.shape)[-4:], channels)
            return axes[:-3] + ("CYX" if is_first else "YXC")
        if is_whole_dataset and axes.rstrip("S") == "CYX":  # ImageJ's name for the pages of a plain stack
            return "I" + axes[1:]
        return axes

    def slabs(self) -> Iterator[NDArray[Any]]:
        with _opened(self._path) as stacks:
            if not self._is_dataset:
                yield np.concatenate(
                    [self._arranged(stack.asarray(maxworkers=1), 0) for stack in stacks], axis=3
                )
                return
            for stack in stacks:
                is_large = stack.nbytes > 2**26
                pages = stack.asarray(out="memmap" if is_large else None, maxworkers=1)
                if not self._page_axes:
                    yield self._arranged(pages, 0)
                    continue
                axis = self._order[0]
                step = slab_rows(pages.nbytes // pages.shape[axis])
                for start in range(0, pages.shape[axis], step):
                    rows = (slice(None),) * axis + (slice(start, start + step),)
                    yield self._arranged(pages[rows], self._page_axes)

    def _arranged(self, values: NDArray[Any], page_axes: int) -> NDArray[Any]:
        values = np.asarray(values).transpose(self._order)
        if self._palette is not None:
            values = self._palette[values]
        elif self._white is not None:
            values = ~values if values.dtype == bool else self._white - values
        values = values.reshape(math.prod(values.shape[:page_axes]), *self._stored_size, -1)
        return turned(values, self._orientation)


def turned(images: NDArray[Any], orientation: int) -> NDArray[Any]:
    """N x H x W x C, set upright as the Orientation tag of TIFF and EXIF asks."""
    images = images.swapaxes(1, 2) if orientation in (5, 6, 7, 8) else images
    return np.flip(images, (1,) * (orientation in (3, 4, 7, 8)) + (2,) * (orientation in (2, 3, 6, 7)))


def _palette(page: Any) -> NDArray[np.uint8] | None:
    """The colour of each index, unless the palette is only a microscope's way to show a grey image."""
    if page.photometric.name != "PALETTE" or page.parent.is_imagej or page.bitspersample > 8:
        return None
    colours = (page.colormap.T >> 8).astype(np.uint8)
    return colours if (colours != colours[:, :1]).any() else colours[:, :1]


class _Complaints(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.errors: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR or "missing" in record.getMessage():
            self.errors.append(record.getMessage())


@contextmanager
def _opened(path: Path) -> Iterator[list[Any]]:
    """The file's runs of like pages, without previews."""
    import tifffile

    # For a file that is cut short, tifffile only logs an error, and gives the pages that are left.
    complaints = _Complaints()
    tifffile.logger().addHandler(complaints)
    try:
        with blaming(path), tifffile.TiffFile(path) as file:
            stacks = [stack for stack in file.series if not stack.keyframe.is_reduced] or file.series
            if any(stack.is_multifile for stack in stacks):
                raise InputError(f"{path} keeps some of its pages in other files. Save each image whole.")
            if not complaints.errors:
                yield stacks
            if complaints.errors:
                raise ValueError(complaints.errors[0])
    finally:
        tifffile.logger().removeHandler(complaints)
