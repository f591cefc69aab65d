import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from dbench.metrics.reduction import Method
from dbench.models.contract import Context, Model, TrainingImages
from dbench.networks.observation import Components
from dbench.networks.pca import Reducer
from dbench.registry import register_model

_FITTED_IMAGES = 20_000
_BATCH_VALUES = 2**22


@register_model("pca", version=1)
class PCA(Model):
    """The leading principal components of the pixels. It takes no steps.

    They are fitted on at most 20,000 training images, the same for every seed.
    """

    takes_steps = False
    method: ClassVar[Method] = "pca"

    mixing: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        count = min(context.latent_size, math.prod(context.image_shape))
        self.components = Components(context.image_shape, count, steps=1)
        for name in ("mean", "axes"):  # so that tables count them
            setattr(self.components, name, nn.Parameter(getattr(self.components, name), requires_grad=False))
        self.reducer = Reducer(self.method, count, context.latent_size)
        self.register_buffer("mixing", torch.zeros(context.latent_size, count))

    def encode(self, images: Tensor) -> Tensor:
        return self.reducer(self.components.observe(images)[:, 0])

    def decode(self, codes: Tensor) -> Tensor:
        return self.components.restore((codes @ self.mixing + self.reducer.mean)[:, None])

    def calibrate(self, training_images: TrainingImages) -> None:
        training_images.fit(self.components)
        batches = training_images.sample(_FITTED_IMAGES, max(1, _BATCH_VALUES // len(self.components.mean)))
        self.reducer.fit(torch.cat([self.components.observe(batch)[:, 0] for batch in batches]))
        self.mixing.copy_(self.reducer.matrix.cpu().double().pinverse().float())

    def facts(self) -> dict[str, Any]:
        return self.reducer.facts()


@register_model("ica", version=1)
class ICA(PCA):
    """Independent components of the pixels, by FastICA on those of `pca`. It takes no steps.

    The seed draws the start, and the codes have unit variance.
    """

    method = "ica"
