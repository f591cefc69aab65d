"""The base of models whose encoder was trained elsewhere."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from dbench.errors import InputError
from dbench.hashing import checksum, digest
from dbench.metrics.reduction import Method
from dbench.models.contract import PRETRAINED, Context, Model, TrainingImages
from dbench.networks.features import FeatureCache, sharing_features
from dbench.networks.pca import Reducer

# Settings of these names are taken to leave the features alone, so rows that differ in them share a cache.
_OF_THE_REDUCTION = ("reduction", "fitted_images")
_GPU_BATCH = 32


class Frozen(Model):
    """`backbone` maps images to features, B x D or B x K x D. Its weights are neither changed nor saved.

    PCA or ICA, fitted on `fitted_images` training images, reduces the features to the protocol's number of
    latents. With no reduction the features are the codes.
    """

    supervision = PRETRAINED
    takes_steps = False

    def __init__(
        self,
        context: Context,
        backbone: nn.Module,
        reduction: Method | None = "ica",
        fitted_images: int = 2000,
        weights_digest: str | None = None,
    ) -> None:
        super().__init__(context)
        if reduction not in ("pca", "ica", None):
            raise InputError(f"The reduction must be 'pca', 'ica' or None, not {reduction!r}.")
        self.backbone, self._fitted_images = backbone.eval().requires_grad_(False), fitted_images
        # Not the state_dict, which lacks buffers that are not persistent.
        tensors = dict([*backbone.named_parameters(), *backbone.named_buffers()])
        self.weights_digest = weights_digest or checksum({name: one.cpu() for name, one in tensors.items()})
        self._shape = self._feature_shape()
        self.reducer = Reducer(reduction, self._shape.numel(), context.latent_size) if reduction else None
        method = context.method
        code = [method.get(key) for key in ("name", "version", "source_digest")]
        own = {name: one for name, one in method.get("settings", {}).items() if name not in _OF_THE_REDUCTION}
        self._cache = FeatureCache(digest([self.weights_digest, code, own]))
        self.register_state_dict_post_hook(_without_backbone)
        self.register_load_state_dict_pre_hook(_with_backbone)

    def encode(self, images: Tensor) -> Tensor:
        features = self._cache.through(self._features, images)
        return self.reducer(features) if self.reducer else features.unflatten(1, self._shape)

    @sharing_features()
    def calibrate(self, training_images: TrainingImages) -> None:
        if self.reducer:
            batches = training_images.sample(self._fitted_images, 256)
            self.reducer.fit(torch.cat([self._cache.through(self._features, batch) for batch in batches]))

    def facts(self) -> dict[str, Any]:
        return self.reducer.facts() if self.reducer else {}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.eval()
        return self

    def _features(self, images: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return self.backbone(images).flatten(1).float()
        # On a CPU single images are as quick, and their rounding cannot depend on a batch.
        parts = images.split(1 if images.is_cpu else _GPU_BATCH)
        return torch.cat([self.backbone(part.contiguous()).flatten(1).float() for part in parts])

    @torch.no_grad()
    def _feature_shape(self) -> torch.Size:
        image = torch.rand(1, *self.context.image_shape, generator=torch.Generator().manual_seed(0))
        first, second = self.backbone(image), self.backbone(image)
        if not isinstance(first, Tensor) or first.ndim not in (2, 3) or len(first) != 1:
            given = (
                f"shape {tuple(first.shape)}" if isinstance(first, Tensor) else f"a {type(first).__name__}"
            )
            raise InputError(
                f"Its backbone gave {given} for one image. Return one tensor, B x D or B x K x D."
            )
        if not (first - second).abs().max() <= 1e-4 * first.abs().max():
            raise InputError(
                "Its backbone gives other features each time, or NaN. Turn off its sampling or masking."
            )
        return first.shape[1:]


def _without_backbone(model: Frozen, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name in [name for name in state if name.startswith(f"{prefix}backbone.")]:
        del state[name]


def _with_backbone(model: Frozen, state: dict[str, Any], prefix: str, *_: Any) -> None:
    state.update(model.backbone.state_dict(prefix=f"{prefix}backbone."))
