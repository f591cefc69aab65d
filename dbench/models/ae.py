from torch import Tensor

from dbench.models.contract import Context, Losses, Model
from dbench.registry import register_model


@register_model("ae", version=1)
class Autoencoder(Model):
    """Plain autoencoder: reconstruction alone.

    Loss = R, the protocol's reconstruction loss.
    """

    replayable = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.encoder = context.networks.encoder(context.latent_size)
        self.decoder = context.networks.decoder(context.latent_size)

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def decode(self, codes: Tensor) -> Tensor:
        return self.context.to_images(self.decoder(codes))

    def loss(self, batch: Tensor, step: Tensor) -> Losses:
        return Losses(self.context.reconstruction(self.decoder(self.encode(batch)), batch, step))
