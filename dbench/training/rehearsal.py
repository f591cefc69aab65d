"""Finding out, before any training, whether a model suits its data and its protocol.

One that was written for pixels would otherwise train on another loss than the rest of its table, or decode wrongly.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from dbench.config.spec import RunSpec
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.metrics.validation import MIN_ROWS
from dbench.models.contract import Batch, Model
from dbench.networks.dispatch import stock_layers
from dbench.networks.observation import BernoulliPixels
from dbench.plugins import blaming_plugin, place_in_plugin
from dbench.training.batches import DeviceImages, read_images
from dbench.training.building import build_model
from dbench.training.loop import Trainer

_CPU = torch.device("cpu")
_CROSS_ENTROPIES = (functional.binary_cross_entropy, functional.binary_cross_entropy_with_logits)
_SIGMOIDS = (torch.sigmoid, Tensor.sigmoid, Tensor.sigmoid_, functional.sigmoid)
_MIRRORS = (torch.flip, Tensor.flip, torch.roll, Tensor.roll)
_DECODE = "return self.context.to_images(outputs) from decode(), in place of outputs.sigmoid()"


def require_suitable(spec: RunSpec, dataset: Dataset) -> Model:
    """Returns the model that was tried out, which is no longer fit to train."""
    training = spec.training_settings
    if spec.steps and (count := len(dataset.training_rows)) < training.batch_size:
        raise InputError(
            f"{dataset.name} has {count} training images, fewer than one batch of {training.batch_size}. "
            f"Add --bind 'training.batch_size={max(2, count)}'."
        )
    if spec.steps and training.validate_every and "validation" not in dataset.splits:
        raise InputError(
            f"{dataset.name} has no validation split. Add --bind 'training.validate_every=None'."
        )
    if spec.metrics:
        _require_rows_to_score(dataset)
    try:
        with torch.random.fork_rng(devices=[]), blaming_plugin(spec.model["name"]):
            rehearse(model := build_model(spec, dataset), dataset)
    except InputError as error:
        raise InputError(f"{spec.model['name']} cannot run on {dataset.name}: {error}") from error
    return model


def _require_rows_to_score(dataset: Dataset) -> None:
    if "oos" in dataset.splits and (count := len(dataset.splits["oos"])) < MIN_ROWS:
        have, remedy = f"{count} images inside its held-out region", "Choose another region"
    elif (count := len(dataset.scorable_rows)) >= MIN_ROWS:
        return
    elif "oos" in dataset.splits:
        have, remedy = f"{count} images to score outside its held-out region", "Choose another region"
    else:
        split = "training" if dataset.scores_training_rows else "test"
        have = f"{count} {'labelled ' * bool(dataset.labelling_notice)}{split} images"
        remedy = "Add some, or train with --metrics none"
    raise InputError(f"{dataset.name} has {have}, and scores need {MIN_ROWS}. {remedy}.")


def rehearse(model: Model, dataset: Dataset) -> None:
    """Try a fresh model's loss and decoder on made-up batches, which spoils it. Raises InputError."""
    if not model.takes_steps or isinstance(model.context.observation, BernoulliPixels):
        return
    made_up = _MadeUp(dataset, model)
    try:
        with torch.no_grad():
            model.prepare(made_up)
        batch = next(Trainer(model, 0, _CPU).batches(made_up))
        size = (batch if isinstance(batch, Tensor) else batch.images).numel()
        remedy = (
            "This protocol's loss is squared error, not cross-entropy. On that line, call "
            f"self.context.reconstruction(outputs, batch, step), and {_DECODE}. Both suit every protocol."
        )
        with stock_layers(), _Refusing(_CROSS_ENTROPIES, size, remedy), _Unmirrored(batch):
            model.loss(batch, torch.tensor(0))
        if model.can_decode:
            _rehearse_decoding(model.eval(), read_images(dataset, dataset.training_rows[:2], _CPU))
    except Exception as error:
        cause = str(error)
        if not isinstance(error, InputError):
            cause = (
                f"{type(error).__name__}: {cause.rstrip('.')}. Under this protocol, build on context.networks, "
                "and take the loss from context.reconstruction."
            )
        place = place_in_plugin(error)
        raise InputError(f"{place}: {cause}" if place else cause) from error


@torch.no_grad()
def _rehearse_decoding(model: Model, images: Tensor) -> None:
    codes, size = model.encode(images), model.context.observation.observe(images).numel()
    with _Refusing(_SIGMOIDS, size, f"This protocol's decoders give no logits, so {_DECODE}."):
        decoded = model.decode(codes)
    if decoded.shape != images.shape:
        raise InputError(f"decode() gave shape {tuple(decoded.shape)}, which is no image's: {_DECODE}.")


class _Refusing(TorchFunctionMode):
    """Refuses `functions` on a whole batch. On anything of another size, such as a critic's verdicts, they pass."""

    def __init__(self, functions: tuple[Callable[..., Any], ...], size: int, message: str) -> None:
        super().__init__()
        self._functions, self._size, self._message = functions, size, message

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self._functions and args and args[0].numel() == self._size:
            raise InputError(self._message)
        return func(*args, **(kwargs or {}))


class _Unmirrored(TorchFunctionMode):
    """Most uses of a picture's axes raise on coefficients, which lack one. Flipping and rolling would not."""

    def __init__(self, batch: Batch) -> None:
        super().__init__()
        self._batch = batch if isinstance(batch, Tensor) else batch.images

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _MIRRORS and args and args[0] is self._batch and self._batch.shape[-2] == 1:
            # Moving whole samples keeps each component's values in its column.
            before, after = (one.flatten(0, -2).sort(0).values for one in (self._batch, result))
            if not torch.equal(before, after):
                raise InputError(
                    "This protocol's batches hold principal components, and no pictures to flip or shift. Set "
                    "needs_pixels = True on the class, and train it with --protocol quick."
                )
        return result


class _MadeUp(DeviceImages):
    """Noise in the shape of what the model observes, so that nothing need be fitted first."""

    def __init__(self, dataset: Dataset, model: Model) -> None:
        super().__init__(dataset, dataset.training_rows, _CPU)
        self._observation = model.context.observation

    def sample(self, count: int, batch_size: int) -> Iterator[Tensor]:
        return super().sample(min(count, batch_size), batch_size)

    def cached(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        return compute()

    def _as_batch(self, stored: Tensor) -> Tensor:
        return torch.rand_like(self._observation.observe(super()._as_batch(stored)))
