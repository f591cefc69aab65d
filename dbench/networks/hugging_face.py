"""A Hugging Face vision model as a network from images in [0, 1] to features.

The network is built from what is read here, from JSON and safetensors files. So transformers unpickles
nothing, runs none of a repository's code, and loads no weights that the digest does not cover.
"""

import importlib.util
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from dbench.errors import InputError
from dbench.files import file_digest
from dbench.hashing import digest
from dbench.networks.layers import Linear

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
        noise = np.random.default_rng(0).integers(0, 256, image_shape, np.uint8)
        theirs = processor(
            np.broadcast_to(noise, (channels, *image_shape[1:])).copy(),
            input_data_format="channels_first",
            return_tensors="pt",
        )["pixel_values"]
        if theirs.ndim != 4:
            raise InputError(
                f"Its {type(processor).__name__} gives patches or tiles in place of one image, as NaFlex models need. "
                f"Choose a variant of fixed resolution, or: {_REMEDY}"
            )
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


_CONFIG, _PREPROCESSOR, _PROCESSOR = "config.json", "preprocessor_config.json", "processor_config.json"
_WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors")
_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/[\w.-]+)?)(?:@([\w./-]+))?")
# With these a configuration could ask for kernels from the hub, or for other files.
_UNHEEDED = re.compile(r".*_implementation.*|transformers_weights|use_pretrained_backbone")


def require_transformers() -> None:
    if not importlib.util.find_spec("transformers"):
        raise InputError("It needs transformers. Install that with: pip install 'dbench[pretrained]'")


def download(name: str) -> Path:
    """The folder of `name` or `name@revision` in Hugging Face's own cache."""
    if not (parts := _HUB_NAME.fullmatch(name)):
        raise InputError(
            f"There is no folder {name}. Give a model's folder, or a name such as facebook/dinov2-small."
        )
    from huggingface_hub import snapshot_download

    files = [_CONFIG, _PREPROCESSOR, _PROCESSOR, *_WEIGHTS]
    try:
        with _quietly():
            return Path(snapshot_download(parts[1], revision=parts[2], allow_patterns=files))
    except Exception as error:
        raise InputError(
            f"{name} is not a folder, and could not be fetched from Hugging Face ({_first_line(error)}). Check the "
            "name and the connection, or give a folder that holds the model."
        ) from None


def folder_digest(folder: Path) -> str:
    """Of the weights, the architecture and the preprocessing."""
    files = [folder / _CONFIG, folder / _PREPROCESSOR, folder / _PROCESSOR, *_weight_files(folder)]
    try:
        return digest({path.name: file_digest(path) for path in files if path.exists()})
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from None


class VisionModel(nn.Module):
    """Features are the model's pooled output. Without one they are its class token, else its mean token.

    Under `project`, those of CLIP and its like go on through its projection, which makes them its image embeddings.
    """

    def __init__(self, folder: Path, image_shape: tuple[int, int, int], project: bool = True) -> None:
        super().__init__()
        try:
            with _quietly():
                weights = _weights(folder)
                self.network, self._is_pooled = _network(folder, weights)
                self.projection = _projection(weights) if project else None
                channels = getattr(self.network.config, "num_channels", 3)
                self.preprocessing = Preprocessing(_processor(folder), image_shape, channels)
            self._has_class_token = any(name.endswith("cls_token") for name, _ in self.named_parameters())
            with torch.no_grad():
                self.eval()(torch.zeros(1, *image_shape))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"transformers cannot use {folder} as an image encoder ({_first_line(error)}). dbench runs "
                "a model that takes `pixel_values` alone. Wrap any other in a dbench.Frozen plugin."
            ) from None
        for layer in self.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = Linear

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.network(pixel_values=self.preprocessing(images), return_dict=True)
        if self._is_pooled and (pooled := outputs.get("pooler_output")) is not None:
            return self.projection(pooled) if self.projection else pooled.flatten(1)
        hidden = outputs["last_hidden_state"]
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return hidden[:, 0] if self._has_class_token else hidden.mean(1)


def _weights(folder: Path) -> dict[str, Tensor]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    if not (files := _weight_files(folder)):
        raise InputError(
            f"{folder} holds no model.safetensors, and weights are never unpickled. If you trust the model, load "
            "it yourself, write it with save_pretrained(), and give that folder."
        )
    try:
        return {name: one for path in files for name, one in load_file(path).items()}
    except SafetensorError as error:
        raise InputError(f"The weights in {folder} are damaged ({error}). Fetch or save it again.") from None


def _projection(weights: dict[str, Tensor]) -> Linear | None:
    prefix = "visual_projection."
    own = {name.removeprefix(prefix): one.float() for name, one in weights.items() if name.startswith(prefix)}
    if "weight" not in own:
        return None
    outputs, inputs = own["weight"].shape
    layer = Linear(inputs, outputs, bias="bias" in own, device="meta")
    layer.load_state_dict(own, assign=True)
    return layer


def _network(folder: Path, weights: dict[str, Tensor]) -> tuple[Any, bool]:
    """The image encoder, and whether the files hold its pooling layer."""
    import transformers

    settings = _read_json(folder / _CONFIG)
    if (kind := str(settings.get("model_type"))) not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"transformers does not know the model_type {kind!r} of {folder / _CONFIG}. Upgrade it, or wrap the "
            "model in a dbench.Frozen plugin."
        )
    if "mask_ratio" in settings:  # a masked autoencoder would see a random part of each image
        settings["mask_ratio"] = 0.0
    config = transformers.CONFIG_MAPPING[kind].from_dict(settings)
    architecture: Any = transformers.MODEL_MAPPING[type(config)]
    whole, report = architecture.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=torch.float32,
        output_loading_info=True,
        use_kernels=False,  # by default it would fetch compiled code from the hub
    )
    network = getattr(whole, "vision_model", whole)
    # What is missing has been drawn at random. A classifier is saved without the pooler and the text tower.
    missing = [
        name for name in report["missing_keys"] if network is whole or name.startswith("vision_model.")
    ]
    if lacking := sorted(name for name in missing if not name.startswith("pooler.")):
        raise InputError(
            f"{folder} lacks {len(lacking)} of the model's weights, such as {lacking[0]}. Fetch or save it again."
        )
    if getattr(network, "main_input_name", "pixel_values") != "pixel_values":
        raise InputError(f"{folder} holds a {kind} model, which takes no images. Give a vision model.")
    return network, not missing


def _processor(folder: Path) -> Any:
    from transformers import AutoImageProcessor

    if not (folder / _PROCESSOR).exists() or "image_processor" not in _read_json(folder / _PROCESSOR):
        _read_json(folder / _PREPROCESSOR)
    try:
        return AutoImageProcessor.from_pretrained(
            folder, backend="pil", trust_remote_code=False, local_files_only=True
        )
    except (ImportError, ValueError) as error:
        if "torchvision" not in str(error).lower():
            raise
        raise InputError(
            f"The image processor of {folder} exists only for torchvision. Install a torchvision that suits your "
            f"torch, or: {_REMEDY}"
        ) from None


def _weight_files(folder: Path) -> list[Path]:
    whole, shards = (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)
    return whole or shards


def _read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(
            f"{path} is missing. Call save_pretrained() on both the model and its image processor, with one folder."
        )

    def heeded(entries: dict[str, Any]) -> dict[str, Any]:
        if entries.get("auto_map") or entries.get("quantization_config"):
            raise InputError(
                f"{path} asks for code from outside transformers, which is never run. If you trust the model, "
                "load it yourself in a dbench.Frozen plugin."
            )
        return {key: value for key, value in entries.items() if not _UNHEEDED.fullmatch(key)}

    try:
        return json.loads(path.read_bytes(), object_hook=heeded)
    except (json.JSONDecodeError, UnicodeError) as error:
        raise InputError(f"{path} is damaged ({error}). Fetch or save it again.") from None


@contextmanager
def _quietly() -> Iterator[None]:
    """Every seed loads the model, and what its load report says is acted on here."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0].rstrip('.')}"
