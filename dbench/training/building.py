"""A RunSpec to a freshly initialised model."""

import torch
from torch import Tensor, nn

from dbench.config.spec import RunSpec
from dbench.datasets.dataset import Dataset
from dbench.datasets.groupings import Grid
from dbench.errors import InputError
from dbench.hashing import stream_seed
from dbench.models.contract import Context, Model
from dbench.networks.family import Networks
from dbench.registry import MODELS, NETWORKS
from dbench.settings import resolve_settings


def build_model(spec: RunSpec, dataset: Dataset) -> Model:
    """On the CPU, so that a seed starts from the same weights on any device."""
    height, width, channels = dataset.image_shape
    shape = (channels, height, width)
    family, method = NETWORKS.get(spec.networks["name"]), MODELS.get(spec.model["name"])
    networks = family.target(shape, **resolve_settings(family.name, family.target, spec.networks["settings"]))
    training = spec.training_settings
    if training.precision == "bfloat16":
        networks = _HalfPrecisionNetworks(networks)
    context = Context(shape, spec.networks["latent_size"], networks, training, len(dataset.training_rows))
    torch.manual_seed(stream_seed(spec.seed, "initialisation"))
    model = method.target(context, **resolve_settings(method.name, method.target, spec.model["settings"]))
    if model.grouping:
        if model.supervision == Model.supervision:
            raise InputError(
                'A grouping is a form of supervision. Set supervision = "weakly_supervised" on the class.'
            )
        model.grouping.check(Grid(dataset, dataset.training_rows), context.latent_size)
        if training.validate_every:
            raise InputError(
                "It has no loss on single validation images. Add --bind 'training.validate_every=None'."
            )
    return model


class _HalfPrecisionNetworks(Networks):
    """bfloat16 inside the networks only. Codes and losses stay float32: a DAE latent may span just 1e-5."""

    def __init__(self, networks: Networks) -> None:
        super().__init__(networks.image_shape)
        self._networks = networks

    def encoder(self, outputs: int) -> nn.Module:
        return _HalfPrecision(self._networks.encoder(outputs), exact_layer=-1)

    def decoder(self, inputs: int, channels: int | None = None) -> nn.Module:
        return _HalfPrecision(self._networks.decoder(inputs, channels), exact_layer=0)

    def hidden_activations(self, decoder: nn.Module, codes: Tensor) -> list[Tensor]:
        # In float32: second differences would drown in bfloat16's rounding.
        return self._networks.hidden_activations(decoder.get_submodule("network"), codes)


class _HalfPrecision(nn.Module):
    """Trains under autocast, except for the dense layer next to the codes."""

    def __init__(self, network: nn.Module, exact_layer: int) -> None:
        super().__init__()
        self.network = network
        dense = [name for name, layer in network.named_modules() if name and isinstance(layer, nn.Linear)]
        if dense:
            network.set_submodule(
                dense[exact_layer], _FullPrecision(network.get_submodule(dense[exact_layer]))
            )

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self.training):
            return self.network(inputs).float()


class _FullPrecision(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            return self.layer(inputs.float())
