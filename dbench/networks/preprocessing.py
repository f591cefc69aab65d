"""What a Hugging Face image processor does, in torch: so it runs on any device, and can be exported."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from dbench.errors import InputError

_FILTERS = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "bicubic"}
_CONVNEXT_UNCROPPED_EDGE = 384
_REMEDY = "Wrap the model in a dbench.Frozen plugin that prepares the images."


class Preprocessing(nn.Module):
    """Resizes, crops the centre and normalises. It is refused unless the processor itself gives the same."""

    scale: Tensor
    shift: Tensor

    def __init__(self, processor: Any, image_shape: tuple[int, int, int], channels: int) -> None:
        super().__init__()
        if image_shape[0] not in (1, channels):
            raise InputError(f"It takes images of 1 or {channels} channels, not {image_shape[0]}. {_REMEDY}")
        settings = processor.to_dict()
        self._resized, self._cropped = _sizes(settings, *image_shape[1:])
        self._filter = _FILTERS.get(settings.get("resample"), "bilinear")
        mean, sd = (
            torch.tensor(settings[key] if settings.get("do_normalize") else neutral).reshape(-1, 1, 1)
            for key, neutral in (("image_mean", 0.0), ("image_std", 1.0))
        )
        factor = settings["rescale_factor"] if settings.get("do_rescale") else 1.0
        self.register_buffer("scale", (factor / sd).expand(channels, 1, 1).clone())
        self.register_buffer("shift", -mean / sd)

        noise = np.random.default_rng(0).integers(0, 256, image_shape, np.uint8)
        theirs = processor(
            np.broadcast_to(noise, (channels, *image_shape[1:])).copy(),
            input_data_format="channels_first",
            return_tensors="pt",
        )["pixel_values"]
        ours = self(torch.from_numpy(noise)[None] / 255)
        if ours.shape != theirs.shape or ((ours - theirs) / self.scale).abs().mean() > 0.5:
            raise InputError(
                f"Its {type(processor).__name__} does more to these images than a bilinear or bicubic resizing, a "
                f"centre crop and a normalisation. {_REMEDY}"
            )

    def forward(self, images: Tensor) -> Tensor:
        levels = images * 255
        # As Pillow does it: across, then down, each time to 8 bits.
        for size in ((images.shape[2], self._resized[1]), self._resized):
            levels = functional.interpolate(levels, size, mode=self._filter, antialias=True)
            levels = (levels + 0.5).floor().clamp(0, 255)
        for axis, whole, kept in zip((2, 3), self._resized, self._cropped, strict=True):
            levels = levels.narrow(axis, max(0, whole - kept) // 2, min(whole, kept))
        return levels * self.scale + self.shift


def _sizes(settings: dict[str, Any], height: int, width: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """After resizing, and after cropping."""
    size = dict(settings["size"]) if settings.get("do_resize") else {}
    crop = dict(settings["crop_size"]) if settings.get("do_center_crop") else {}
    if (edge := size.get("shortest_edge")) and (share := settings.get("crop_pct")):
        if edge >= _CONVNEXT_UNCROPPED_EDGE:
            return (edge, edge), (edge, edge)
        crop, edge = {"height": edge, "width": edge}, int(edge / share)
    if edge:
        resized = int(edge * height / min(height, width)), int(edge * width / min(height, width))
    else:
        resized = size.get("height") or height, size.get("width") or width
    return resized, (crop["height"], crop["width"]) if crop else resized
