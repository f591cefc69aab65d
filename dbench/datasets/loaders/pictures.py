"""Reading a publisher's PNG files."""

import io
from typing import TYPE_CHECKING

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
