"""A folder of image files, read one file at a time."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError
from dbench.inputs.formats import unreadable
from dbench.inputs.options import ImageOptions
from dbench.inputs.pictures import opaque, read_picture
from dbench.inputs.table import natural_order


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
            pixels, has_alpha, _ = read_picture(path, self._channels)
            if pixels.dtype == np.uint8 and self.dtype == np.uint16:
                pixels = pixels.astype(np.uint16) * 257
            colours = pixels[..., :-1] if has_alpha else pixels
            planes = [np.broadcast_to(colours[..., : self._colours], (*pixels.shape[:2], self._colours))]
            if self.has_alpha:
                planes.append(
                    pixels[..., -1:] if has_alpha else np.full_like(pixels[..., :1], opaque(self.dtype))
                )
            yield np.concatenate(planes, axis=2)[None]

    def _kind_of(self, path: Path) -> _Kind:
        pixels, has_alpha, notice = read_picture(path, self._channels)
        if notice:
            self._notices.setdefault(notice, path)
        return _Kind(pixels.shape[:2], pixels.dtype, pixels.shape[2] - has_alpha, has_alpha)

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
