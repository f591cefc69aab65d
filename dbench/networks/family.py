"""What a protocol gives a model to build with."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn


class Networks:
    """A family of encoders and decoders. A subclass's keyword-only parameters are its gin settings.

    Every model under one protocol builds from the same family, so rows of a table differ in method alone.
    """

    nonlinearities: tuple[type[nn.Module], ...] = (nn.ReLU, nn.LeakyReLU)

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

    def hidden_activations(self, decoder: nn.Module, codes: Tensor) -> list[Tensor]:
        """What a curvature penalty acts on: the output of each nonlinearity of `decoder` but the last.

        A decoder that is no plain sequence of layers gives its own output instead.
        """
        layers = list(decoder) if isinstance(decoder, nn.Sequential) else [decoder]
        ends = [index for index, layer in enumerate(layers) if isinstance(layer, self.nonlinearities)][:-1]
        ends = ends or [len(layers) - 1]
        activations = []
        with _running_statistics(decoder):
            for index, layer in enumerate(layers[: ends[-1] + 1]):
                codes = layer(codes)
                if index in ends:
                    activations.append(codes)
        return activations


@contextmanager
def _running_statistics(network: nn.Module) -> Iterator[None]:
    """With batch statistics, one image's activations would depend on the other images' codes."""
    training = network.training
    network.eval()
    try:
        yield
    finally:
        network.train(training)
