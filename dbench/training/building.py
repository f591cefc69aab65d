"""A RunSpec to a freshly initialised model."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from dbench.config.spec import RunSpec, Training
from dbench.datasets.dataset import Dataset
from dbench.datasets.few_labels import require_labels
from dbench.datasets.groupings import Grid
from dbench.errors import InputError
from dbench.hashing import plain, stream_seed
from dbench.models.contract import PRETRAINED, Context, Model
from dbench.networks.dispatch import stock_layers
from dbench.networks.family import Networks
from dbench.networks.observation import BernoulliPixels, ComponentNetworks, Components, Observation
from dbench.registry import MODELS, NETWORKS
from dbench.settings import resolve_settings
from dbench.training.batches import component_count, read_images
from dbench.training.devices import device_of

# A model's own parameters, such as gains and codebooks, count as networks beyond this share of the protocol's.
_OWN_SHARE = 0.1
_MARK = "_from_the_protocol"


def build_model(spec: RunSpec, dataset: Dataset) -> Model:
    """On the CPU, so that a seed starts from the same weights on any device."""
    if sees_labels := "labels" in spec.model:
        require_labels(spec.model, dataset, f"Set {spec.model['name']}.labels to {{}} or less.")
    model = _initialised(spec, dataset)
    if sees_labels and not model.takes_steps:
        raise InputError("Labels come with the batches of loss(), and it takes no steps. Let it take some.")
    if model.grouping:
        if model.supervision == Model.supervision or sees_labels:
            raise InputError(
                'A grouping is a form of supervision. Set supervision = "weakly_supervised" on the class.'
            )
        model.grouping.check(Grid(dataset, dataset.training_rows), model.context.latent_size)
        if model.context.training.validate_every:
            raise InputError(
                "It has no loss on single validation images. Add --bind 'training.validate_every=None'."
            )
    return model


def _initialised(spec: RunSpec, dataset: Dataset) -> Model:
    """Only the shape and kind of the training set count here, so a `blank_dataset` will do."""
    shape = _image_shape(dataset)
    family, method = NETWORKS.get(spec.networks["name"]), MODELS.get(spec.model["name"])
    training = spec.training_settings
    observation = build_observation(training, dataset)
    if not spec.steps:
        observation = Observation()
    if isinstance(observation, Components) and getattr(method.target, "needs_pixels", False):
        raise InputError(
            "It needs pixels, and this protocol trains on principal components. Train it with --protocol quick."
        )
    layout = resolve_settings(family.name, family.target, spec.networks["settings"])
    networks = family.target(
        (1, 1, observation.count) if isinstance(observation, Components) else shape, **layout
    )
    for name in ("encoder", "decoder"):
        setattr(networks, name, partial(_marked, getattr(networks, name)))
    if training.precision == "bfloat16":
        networks = _HalfPrecisionNetworks(networks)
    if isinstance(observation, Components):
        networks = ComponentNetworks(networks, observation)
    context = Context(
        shape,
        spec.networks["latent_size"],
        networks,
        training,
        len(dataset.training_rows),
        observation,
        plain(spec.model),  # so that the model can be copied
    )
    torch.default_generator.manual_seed(stream_seed(spec.seed, "initialisation"))
    model = method.target(context, **resolve_settings(method.name, method.target, spec.model["settings"]))
    if (expected := spec.model.get("weights_digest")) and model.weights_digest != expected:
        raise InputError(
            f"The pretrained weights of {method.name} are not those of this run, whose digest starts "
            f"{expected[:12]}. Restore those, or start a new run with these."
        )
    if model.weights_digest and model.supervision == Model.supervision:
        raise InputError(
            f'Weights from elsewhere are ranked apart. Set supervision = "{PRETRAINED}" on the class.'
        )
    if spec.reduction == "blocks" and not model.latent_blocks:
        raise InputError("It declares no latent_blocks to reduce. Leave out evaluation.reduction.")
    return model


def with_weights(spec: RunSpec, dataset: Dataset, weights: Mapping[str, Any]) -> Model:
    """On the CPU, in evaluation mode. The caller's random numbers go on as if nothing had happened."""
    with torch.random.fork_rng(devices=[]):
        model = _initialised(spec, dataset)
    model.load_state_dict(weights)
    return model.eval()


@torch.no_grad()
def describe_parameters(model: Model, dataset: Dataset) -> dict[str, Any]:
    """How many the model has, and whether it encodes or decodes with networks that are not the protocol's.

    What serves training alone, such as a discriminator, is part of the method.
    """
    images = read_images(dataset, dataset.training_rows[:2], device_of(model))
    with stock_layers(), _Operands() as used:
        codes = model.eval().encode(images)
        if model.can_decode:
            model.decode(codes)
    sizes = {True: 0, False: 0}
    for layer in model.modules():
        sizes[hasattr(layer, _MARK)] += sum(
            one.numel() for one in layer.parameters(False) if id(one) in used.ids
        )
    return {
        "count": sum(one.numel() for one in model.parameters()),
        "own_networks": sizes[False] >= _OWN_SHARE * sizes[True],
    }


def _marked(make: Callable[..., nn.Module], *arguments: Any, **named: Any) -> nn.Module:
    network = make(*arguments, **named)
    for layer in network.modules():
        setattr(layer, _MARK, True)
    return network


class _Operands(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ids.update(map(id, tree_leaves((args, kwargs))))
        return func(*args, **(kwargs or {}))


def build_observation(training: Training, dataset: Dataset) -> Observation:
    """Components come unfitted. Training fits them, and stored weights bring their own."""
    if not training.components and not dataset.holds_images:
        raise InputError("It holds real values and no pixels. Train with --protocol components.")
    if training.reconstruction == "cross_entropy":
        if training.components:
            raise InputError(
                "Components have no cross-entropy. Add --bind \"training.reconstruction='squared_error'\"."
            )
        return BernoulliPixels()
    if training.components:
        return Components(
            _image_shape(dataset), component_count(dataset, training.components), training.steps
        )
    return Observation()


def _image_shape(dataset: Dataset) -> tuple[int, int, int]:
    height, width, channels = dataset.image_shape
    return channels, height, width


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
