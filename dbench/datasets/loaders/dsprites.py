"""dSprites (Matthey et al. 2017; github.com/google-deepmind/dsprites-dataset), and its three variants."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dbench.datasets.catalogue import register_dataset
from dbench.datasets.conversion import Contents, LayoutError, converted_dataset
from dbench.datasets.dataset import Dataset, DrawnPixels
from dbench.datasets.loaders.reading import classes_of, require_bytes, stored_array
from dbench.datasets.renderers.drawing import (
    IMAGE_SHAPE,
    SIDE,
    Floats,
    Images,
    draw_in_batches,
    to_bytes,
    uniform_rows,
)
from dbench.datasets.sources import SourceFile
from dbench.hashing import digest, stream_seed
from dbench.registry import DATASETS

# Orientation is not declared cyclic, as its classes do not divide the circle evenly: 39 repeats 0.
FACTOR_SIZES = {"shape": 3, "scale": 6, "orientation": 40, "x": 32, "y": 32}
CATEGORIES = {"shape": ("square", "ellipse", "heart")}

_STEM = "dsprites_ndarray_co1sh3sc6or40x32y32_64x64"
_FILE = SourceFile(
    f"{_STEM}.npz",
    url=f"https://github.com/deepmind/dsprites-dataset/raw/fa310c66517cfc1939d77fe17c725154efc97127/{_STEM}.npz",
    checksum="md5:7da33b31b13a06f4b04a70402ce90c2e",
    other_names=(f"{_STEM}.hdf5",),
    other_checksums=("md5:b331c4447a651c44bf5e8ae09022e230",),
)
_SIDES = (64, 64)


@register_dataset("dsprites", licence="Apache-2.0", size="737,280 x 64x64x1", files=(_FILE,))
def dsprites(*, verify_checksum: bool = True) -> Dataset:
    """DeepMind's dSprites: a white square, ellipse or heart that varies in scale, orientation and position."""
    return converted_dataset(
        "dsprites",
        _read,
        verify_checksum=verify_checksum,
        factor_names=tuple(FACTOR_SIZES),
        categories=CATEGORIES,
    )


def _read(path: Path) -> Contents:
    columns = 1 + len(FACTOR_SIZES)  # the first is the colour, which never varies
    images = stored_array(path, "imgs", (None, *_SIDES))
    # The npz also holds "metadata", a pickle, which is never read.
    key = "latents/classes" if path.suffix == ".hdf5" else "latents_classes"
    labels = stored_array(path, key, (images.shape[0], columns)).read()
    levels = {name: np.arange(size) for name, size in FACTOR_SIZES.items()}
    return Contents((*_SIDES, 1), _whitened(images.slabs()), classes_of(labels[:, 1:], levels))


def _whitened(masks: Iterable[NDArray[Any]]) -> Iterator[NDArray[np.uint8]]:
    for mask in masks:
        require_bytes("imgs", mask.dtype)
        if mask.max() > 1:
            raise LayoutError(f"its pixels must be 0 or 1, but some are {mask.max()}")
        yield mask[..., None] * np.uint8(255)
        del mask  # or two would be alive while the next is read


# disentanglement_lib's coloured, noisy and Scream versions of dSprites (Locatello et al. 2019).
#
# That library draws the random part afresh at every access. Here it follows from the row, so an image never changes.


Rows = NDArray[np.intp]

_SIZE = "737,280 x 64x64x3"
_PAINTING = SourceFile("The_Scream.jpg", "https://upload.wikimedia.org/wikipedia/commons/f/f4/The_Scream.jpg")
_PAINTING_BOX = (350, 274)  # width, height
_WORDS_PER_IMAGE = SIDE * SIDE * 3 // 8


@register_dataset("dsprites-color", licence="Apache-2.0", size=_SIZE, base="dsprites")
def dsprites_color(*, verify_checksum: bool = True) -> Dataset:
    """dSprites with each sprite in a random light colour, which is not a factor."""
    plain = dsprites(verify_checksum=verify_checksum)
    colours = to_bytes(255 * (1 + uniform_rows("dsprites-color", len(plain), 3)) / 2)
    return _variant("dsprites-color", plain, partial(_coloured, colours))


@register_dataset("dsprites-noisy", licence="Apache-2.0", size=_SIZE, base="dsprites")
def dsprites_noisy(*, verify_checksum: bool = True) -> Dataset:
    """dSprites on a background of coloured noise."""
    return _variant("dsprites-noisy", dsprites(verify_checksum=verify_checksum), _on_noise)


@register_dataset("dsprites-scream", licence="Apache-2.0", size=_SIZE, files=(_PAINTING,), base="dsprites")
def dsprites_scream(*, verify_checksum: bool = True) -> Dataset:
    """dSprites that invert the colours of a random tinted patch of Munch's The Scream."""
    painting = converted_dataset(
        "dsprites-scream", _read_painting, verify_checksum=verify_checksum, factor_names=()
    )
    plain = dsprites(verify_checksum=verify_checksum)
    draws = uniform_rows("dsprites-scream", len(plain), 5)
    paint = partial(_on_painting, painting.images(0)[0], draws[:, :2], draws[:, 2:])
    return _variant("dsprites-scream", plain, paint, painting.fingerprint)


def _variant(name: str, plain: Dataset, paint: Callable[[Images, Rows], Images], *sources: str) -> Dataset:
    draw = partial(draw_in_batches, partial(_painted, plain, paint))
    return dataclasses.replace(
        plain,
        pixels=DrawnPixels((len(plain), *IMAGE_SHAPE), draw),
        fingerprint=digest([name, DATASETS.get(name).version, plain.fingerprint, *sources]),
    )


def _painted(plain: Dataset, paint: Callable[[Images, Rows], Images], rows: Rows) -> Images:
    """`paint` gets masks of 0 and 255, so that bitwise operations select, whiten and invert."""
    return paint(np.concatenate([plain.images(rows)] * 3, axis=-1), rows)


def _coloured(colours: Images, masks: Images, rows: Rows) -> Images:
    return masks & np.tile(colours[rows], SIDE).reshape(-1, 1, SIDE, 3)


def _on_noise(masks: Images, rows: Rows) -> Images:
    """Each row has its own stretch of one random stream."""
    stream, position = np.random.PCG64(stream_seed(0, "dsprites-noisy")), 0
    noise = np.empty((len(rows), _WORDS_PER_IMAGE), "<u8")
    for place, row in enumerate(rows.tolist()):
        stream.advance((row - position) * _WORDS_PER_IMAGE % 2**128)
        noise[place], position = stream.random_raw(_WORDS_PER_IMAGE), row + 1
    return masks | noise.view(np.uint8).reshape(masks.shape)


def _on_painting(painting: Images, corners: Floats, tints: Floats, masks: Images, rows: Rows) -> Images:
    top, left = (corners[rows] * np.subtract(painting.shape[:2], SIDE)).astype(np.intp).T
    patches = sliding_window_view(painting, IMAGE_SHAPE)[top, left, 0]
    # A whole tint from 0 to 256, then rounding down, gives the mean of patch and tint with no bias.
    lines = np.tile((256 * tints[rows] + 0.5).astype(np.uint16), SIDE).reshape(-1, 1, SIDE, 3)
    return masks ^ ((patches + lines) >> 1).astype(np.uint8)


def _read_painting(path: Path) -> Contents:
    from PIL import Image

    with Image.open(path, formats=["JPEG"]) as picture:
        picture.thumbnail(_PAINTING_BOX, Image.Resampling.BICUBIC, reducing_gap=None)
        pixels = np.asarray(picture.convert("RGB"))
    height, width, _ = pixels.shape
    if min(height, width) <= SIDE:
        raise LayoutError(f"it gives {width}x{height} pixels, too few for patches of {SIDE}x{SIDE}")
    return Contents((height, width, 3), [pixels[None]], np.empty((1, 0), dtype=np.int64))
