"""What a protocol gives a model to build with."""

from torch import nn


class Networks:
    """A family of encoders and decoders. A subclass's keyword-only parameters are its gin settings.

    Every model under one protocol builds from the same family, so rows of a table differ in method alone.
    """

    def __init__(self, image_shape: tuple[int, int, int]) -> None:
        self.image_shape = image_shape  # channels, height, width

    def encoder(self, outputs: int) -> nn.Module:
        """A fresh network from B x C x H x W images in [0, 1] to B x `outputs`."""
        raise NotImplementedError

    def decoder(self, inputs: int, channels: int | None = None) -> nn.Module:
        """A fresh network from B x `inputs` to B x `channels` x H x W, with no output activation.

        `channels` defaults to the image's.
        """
        raise NotImplementedError
