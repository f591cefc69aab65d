"""Reading a publisher's arrays, archives and pictures, and checking that they are what we expect."""

import io
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.conversion import LayoutError
from dbench.inputs.arrays import FileArray, list_arrays


def stored_array(path: Path, name: str = "", shape: Sequence[int | None] | None = None) -> FileArray:
    """The numeric array `name` of an npy, npz or HDF5 file, unread, once its shape is known to be right."""
    arrays = list_arrays(path)
    if name not in arrays:
        raise LayoutError(f"it has no array {name!r}, only {sorted(arrays)}")
    array, name = arrays[name], name or "its array"
    require_numbers(name, array.dtype)
    if shape is not None:
        require_shape(name, array.shape, shape)
    return array


def require_shape(name: str, shape: Sequence[int], expected: Sequence[int | None]) -> None:
    """None in `expected` stands for any size but 0."""
    if len(shape) != len(expected) or not all(
        size > 0 and wanted in (None, size) for size, wanted in zip(shape, expected, strict=True)
    ):
        wanted = ", ".join("N" if size is None else str(size) for size in expected)
        raise LayoutError(f"{name} has the shape {tuple(shape)}, not ({wanted})")


def require_numbers(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise LayoutError(f"{name} holds Python objects, and dbench never unpickles data")
    if dtype.kind not in "iuf":
        raise LayoutError(f"{name} holds {dtype}, not numbers")


def require_bytes(name: str, dtype: np.dtype[Any]) -> None:
    if dtype != np.uint8:
        raise LayoutError(f"{name} holds {dtype}, not uint8")


def as_pixels(slabs: Iterable[NDArray[Any]]) -> Iterator[NDArray[np.uint8]]:
    """Slabs of any numeric type that run from 0 to 255, as uint8."""
    brightest, is_float = 0.0, False
    for slab in slabs:
        if slab.dtype != np.uint8:
            low, high, is_float = slab.min(), slab.max(), slab.dtype.kind == "f"
            if not 0 <= low <= high <= 255:
                raise LayoutError(f"its pixels must run from 0 to 255, but some run from {low} to {high}")
            brightest = max(brightest, high)
            slab = (np.rint(slab) if is_float else slab).astype(np.uint8)
        yield slab
        del slab  # or two would be alive while the next is read
    if is_float and brightest <= 1:
        raise LayoutError("its pixels must run from 0 to 255, but none is above 1")


def classes_of(labels: NDArray[Any], levels: Mapping[str, NDArray[Any]]) -> NDArray[np.int64]:
    """The class of every label: its place among its factor's `levels`, allowing for rounding."""
    classes = np.empty(labels.shape, dtype=np.int64)
    for column, (name, values) in enumerate(levels.items()):
        classes[:, column] = np.searchsorted((values[1:] + values[:-1]) / 2, labels[:, column])
        known = np.abs(labels[:, column] - values[classes[:, column]]) <= 0.01 * np.diff(values).min()
        if not known.all():
            row = known.argmin()
            raise LayoutError(
                f"row {row} has the label {labels[row, column]:g} for {name}, which has no such value"
            )
    return classes


def find_member(archive: zipfile.ZipFile, name: str) -> str | None:
    """The member `name`, at the top of the archive or in one enclosing folder, as GitHub packs them."""
    found = [member for member in archive.namelist() if name in (member, member.partition("/")[2])]
    if len(found) > 1:
        raise LayoutError(f"it holds {name} more than once: {found}")
    return found[0] if found else None


def open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    if not (member := find_member(archive, name)):
        raise LayoutError(f"it holds no {name}")
    return archive.open(member)


if TYPE_CHECKING:
    from PIL.Image import Image


def read_png(content: bytes) -> "Image":
    """The picture as RGBA."""
    from PIL import Image, UnidentifiedImageError

    try:
        # Decoding alone does not look at the checksums of the pixel data.
        Image.open(io.BytesIO(content), formats=["PNG"]).verify()
    except UnidentifiedImageError:
        raise LayoutError("a PNG picture was expected") from None
    return Image.open(io.BytesIO(content), formats=["PNG"]).convert("RGBA")


def shrunk(images: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    """Grey (N x H x W) or RGB images as N x side x side x C, by Lanczos filter as in disentanglement_lib."""
    from PIL import Image

    pictures = (Image.fromarray(image).resize((side, side), Image.Resampling.LANCZOS) for image in images)
    return np.stack([np.atleast_3d(np.asarray(picture)) for picture in pictures])
