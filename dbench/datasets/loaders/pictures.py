"""Reading and shrinking a publisher's pictures."""

import io
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.conversion import LayoutError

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
