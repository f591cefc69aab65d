from torch import Tensor

from dbench.models.contract import Context, Losses, Model
from dbench.networks.pixels import cross_entropy
from dbench.registry import register_model


@register_model("ae", version=1)
class Autoencoder(Model):
    """Plain autoencoder: reconstruction alone.

    Loss = R, the Bernoulli cross-entropy summed over pixels and averaged over the batch.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.encoder = context.networks.encoder(context.latent_size)
        self.decoder = context.networks.decoder(context.latent_size)

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def decode(self, codes: Tensor) -> Tensor:
        return self.decoder(codes).sigmoid()

    def loss(self, batch: Tensor, step: Tensor) -> Losses:
        return Losses(cross_entropy(self.decoder(self.encode(batch)), batch))
