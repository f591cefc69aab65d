"""What the harness asks of a model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from dbench.config.spec import Training
from dbench.datasets.few_labels import Factor
from dbench.datasets.groupings import Grouping
from dbench.networks.family import Networks
from dbench.networks.observation import BernoulliPixels, Observation

# The supervision of a model that has seen other data.
PRETRAINED = "pretrained"


@dataclass(frozen=True)
class Context:
    """What the protocol fixes for every model alike."""

    image_shape: tuple[int, int, int]  # channels, height, width
    latent_size: int
    networks: Networks
    training: Training
    training_size: int  # images
    observation: Observation = field(default_factory=BernoulliPixels)
    method: Mapping[str, Any] = field(default_factory=dict)  # the "model" section of the run's record

    @property
    def factors(self) -> tuple[Factor, ...]:
        """Those that the model is given labels of. Any other model is told of none."""
        return tuple(Factor(**factor) for factor in self.method.get("factors", ()))

    def reconstruction(self, outputs: Tensor, batch: Tensor, step: Tensor) -> Tensor:
        """The protocol's loss R on a decoder's outputs: summed over an image, and averaged over the batch."""
        return self.observation.reconstruction(outputs, batch, step)

    def to_images(self, outputs: Tensor) -> Tensor:
        """The images that a decoder's outputs stand for, once it has been trained on `reconstruction`."""
        return self.observation.to_images(outputs)

    def adam(self, parameters: Iterable[nn.Parameter], **changes: Any) -> torch.optim.Optimizer:
        """Adam with the `training.*` settings, except for `changes`."""
        parameters = list(parameters)
        options: dict[str, Any] = {
            "lr": self.training.learning_rate,
            "betas": self.training.betas,
            "weight_decay": self.training.weight_decay,
            "fused": all(parameter.device.type in ("cpu", "cuda") for parameter in parameters),
        }
        return torch.optim.Adam(parameters, **(options | changes))


class Groups(NamedTuple):
    """The batch of a model that has a `grouping`."""

    images: Tensor  # groups x members x C x H x W
    offsets: Tensor | None  # groups x members x factors, in radians, if the grouping tells them


class Labelled(NamedTuple):
    """The batch of a model that sees labels."""

    images: Tensor  # what an unsupervised model would get
    labelled_images: Tensor  # drawn with replacement from the labelled subset
    labels: Tensor  # labelled images x factors: each value as its share, as `context.factors` defines it


Batch = Tensor | Groups | Labelled


class Losses:
    """One scalar objective for each optimiser, in their order, and any named scalars to log."""

    def __init__(self, objective: Tensor, *further_objectives: Tensor, **logged: Tensor) -> None:
        self.objectives = (objective, *further_objectives)
        self.logged = logged


class TrainingImages(Protocol):
    """The training set without its factors, as `loss` gets it."""

    def __len__(self) -> int: ...

    def sample(self, count: int, batch_size: int) -> Iterator[Tensor]:
        """Batches that hold `count` images in all (fewer if the set is smaller), the same for every seed."""

    def cached(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """`compute()`, stored with the dataset so that other runs need not repeat it."""

    def fit(self, observation: Observation) -> None:
        """Give `Components` the principal axes of these images."""


class Model(nn.Module):
    """A method of learning representations. Its keyword-only parameters are its gin settings.

    Write `__init__`, `encode` and `loss`; the rest is optional. Images are float tensors in [0, 1],
    B x C x H x W. Raise `InputError` from `__init__` to refuse a context that the method does not suit.
    In training, batches hold what the protocol observes; the context's encoders take that as well as images.
    """

    # Models are ranked only against others with the same supervision. With "few_labels" or "all_labels", `loss`
    # gets `Labelled` batches; for the first, a setting called `labels` may say of how many images.
    supervision: ClassVar[str] = "unsupervised"
    # With a grouping, `loss` gets `Groups` of related images in place of single ones.
    grouping: Grouping | None = None
    # Code columns that belong together, if the method says so.
    latent_blocks: tuple[tuple[int, ...], ...] | None = None
    # The factors that the first code columns are tied to, if the method says so.
    latent_names: tuple[str, ...] = ()
    # If False there is no `loss`: `calibrate` does all the fitting, and gets images under every protocol.
    takes_steps: ClassVar[bool] = True
    # True if `loss` treats its batch as pictures, as in flipping them. A protocol without pixels then refuses it.
    needs_pixels: ClassVar[bool] = False
    # True promises that a step changes only tensors on the device, in place, and never waits for their values.
    # A GPU then replays it from a CUDA graph. It is not inherited: each class says so for itself.
    replayable: ClassVar[bool] = False
    # Identifies weights that come from elsewhere. It is part of a run's id, and checked whenever it is opened.
    weights_digest: str | None = None
    # What the record holds in place of some settings that were given, as it may hold no path.
    recorded_settings: Mapping[str, Any] = {}

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self._observation = context.observation  # so that it is saved and moved with the weights

    def encode(self, images: Tensor) -> Tensor:
        """The representation: B x L, or B x K x D for K vector latents.

        In evaluation mode it is deterministic and ignores the rest of the batch.
        """
        raise NotImplementedError(f"{type(self).__name__} needs an encode(images) method.")

    def loss(self, batch: Any, step: Tensor) -> Losses:
        """The objectives on a batch of images. `step` counts from 0, as a tensor on the device."""
        raise NotImplementedError(f"{type(self).__name__} needs a loss(batch, step) method.")

    def decode(self, codes: Tensor) -> Tensor:
        """The images that `codes` stand for. Without it there are no reconstruction scores or traversals."""
        raise NotImplementedError(f"{type(self).__name__} has no decode(codes) method.")

    def raw_codes(self, images: Tensor) -> Tensor | None:
        """The native coordinates, if `encode` derives its codes from others (a circle's two, say)."""
        return None

    def prepare(self, training_images: TrainingImages) -> None:
        """Called before the first step. Keep what it learns in buffers, so that it is saved."""

    def calibrate(self, training_images: TrainingImages) -> None:
        """Called after the last step, in evaluation mode, to settle the statistics that `encode` uses."""

    def optimizers(self) -> list[torch.optim.Optimizer]:
        """Each optimiser follows its own objective, with respect to its own parameters alone."""
        return [self.context.adam(self.parameters())]

    def learning_rate_share(self, step: int) -> float:
        """The share of each optimiser's full rate to use at `step`, which counts from 0."""
        return self.context.training.rate_share(step)

    def after_update(self, step: Tensor) -> None:
        """Called without gradients once the optimisers have taken `step`, as for averaging weights."""

    def facts(self) -> dict[str, Any]:
        """JSON values worth keeping in the result record."""
        return {}

    @property
    def can_decode(self) -> bool:
        return type(self).decode is not Model.decode
