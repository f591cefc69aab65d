"""The frozen description of one run, and its identity."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Annotated, Any, Literal, Self

from dbench.hashing import digest, plain
from dbench.metrics.contract import DEFAULT_METRICS
from dbench.settings import (
    ADDED_LATER,
    AtLeastTwo,
    Momentum,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    resolve_settings,
)


@dataclass(frozen=True, kw_only=True)
class Training:
    """The `training.*` settings."""

    steps: PositiveInt = 150_000
    batch_size: AtLeastTwo = 64
    # Measure the validation loss this often, and keep the weights with the lowest.
    validate_every: PositiveInt | None = None
    learning_rate: PositiveFloat = 1e-3
    betas: tuple[Momentum, Momentum] = (0.9, 0.999)
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["constant", "cosine", "one_cycle", "trapezoid"] = "constant"
    precision: Literal["float32", "bfloat16"] = "float32"
    # Scale each optimiser's gradients down to this norm.
    clip_norm: Annotated[PositiveFloat | None, ADDED_LATER] = None
    # Train on this many principal components. None: on the pixels.
    components: Annotated[PositiveInt | None, ADDED_LATER] = None
    reconstruction: Annotated[Literal["cross_entropy", "squared_error"], ADDED_LATER] = "cross_entropy"

    def rate_share(self, step: int) -> float:
        """The share of the full rate. one_cycle (Smith and Topin 2019) rises from 1/25; it and cosine fall alike.

        trapezoid rises over 100 steps, and falls linearly over the last 30% of them all.
        """
        if self.schedule == "constant":
            return 1.0
        progress = step / self.steps
        if self.schedule == "trapezoid":
            return min(1.0, (step + 1) / 100, (1 - progress) / 0.3)
        peak = 0.3 if self.schedule == "one_cycle" else 0.0
        if progress < peak:
            return 0.04 + 0.96 * math.sin(progress / peak * math.pi / 2) ** 2
        return math.cos((progress - peak) / (1 - peak) * math.pi / 2) ** 2


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The `evaluation.*` settings."""

    metrics: tuple[str, ...] = (*DEFAULT_METRICS, "mse")
    rows: AtLeastTwo = 15_000
    # What --score-every computes.
    watched: tuple[str, ...] = ("dcimig", "mig", "mse")
    # What is done to the codes before the metrics. It counts as part of the method, not of the protocol.
    reduction: Annotated[Literal["blocks", "pca", "ica"] | None, ADDED_LATER] = None


@dataclass(frozen=True, kw_only=True)
class NetworkChoice:
    """The `networks.*` settings. The family's own settings bind under its name."""

    family: str = "conv"
    # None: the number of factors, or 10 for a dataset without factors.
    latent_size: PositiveInt | None = None


@dataclass(frozen=True, kw_only=True)
class Searching:
    """The `search.*` settings, which only `dbench tune` reads."""

    space: Mapping[str, tuple[Any, ...]] | None = None


def frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return MappingProxyType({key: frozen(item) for key, item in value.items()})
    return tuple(frozen(item) for item in value) if isinstance(value, list | tuple) else value


@dataclass(frozen=True)
class RunSpec:
    """Everything that decides a run's result. Its fields are the like-named sections of result.json.

    An `overrides` entry lists, by gin name, what the user changed from the built-in settings.
    """

    # name, version, source_digest, supervision, settings, overrides; only where they apply, takes_steps (False),
    # weights_digest, trained_elsewhere, and the labels and factors that it sees
    model: Mapping[str, Any]
    dataset: Mapping[str, Any]  # name, fingerprint, settings, overrides
    protocol: Mapping[str, Any]  # name, custom, overrides
    networks: Mapping[str, Any]  # name, version, source_digest, latent_size, settings
    training: Mapping[str, Any]
    evaluation: Mapping[str, Any]  # rows, overrides; reduction if there is one
    seed: int = 0
    # name -> settings. Which metrics to compute is no part of the identity.
    metrics: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    watched: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # They join `metrics` if the data turns out to have a held-out region.
    held_out_metrics: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, frozen(value))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(**{name: record[name] for name in (*_SECTIONS, "seed")})

    def sections(self) -> dict[str, Any]:
        return {name: plain(getattr(self, name)) for name in _SECTIONS}

    @property
    def training_settings(self) -> Training:
        return Training(**resolve_settings("training", Training, self.training))

    @property
    def reduction(self) -> Any:
        return self.evaluation.get("reduction")

    @property
    def trained_elsewhere(self) -> bool:
        """Then there are no weights, and the networks and training here only say which table it stands in."""
        return "trained_elsewhere" in self.model

    @property
    def steps(self) -> int:
        """The protocol's, unless the model takes none."""
        return self.training["steps"] if self.model.get("takes_steps", True) else 0

    @property
    def configuration_id(self) -> str:
        """Shared by the seeds of one leaderboard row. Stored results depend on this recipe: never change it."""
        sections = self.sections()
        given = [
            name
            for name in ("weights_digest", "labels", "factors", "trained_elsewhere")
            if name in self.model
        ]
        return digest(
            {
                "model": _pick(sections["model"], "name", "version", "source_digest", "settings", *given),
                "dataset": _pick(sections["dataset"], "name", "fingerprint", "settings"),
                "protocol": sections["protocol"]["name"],
                "networks": sections["networks"],
                "training": sections["training"],
                "evaluation": sections["evaluation"],
            }
        )[:16]

    @property
    def id(self) -> str:
        return digest([self.configuration_id, self.seed])[:16]

    @property
    def label(self) -> str:
        return f"{self.model['name']} on {self.dataset['name']}, seed {self.seed}"


_SECTIONS = ("model", "dataset", "protocol", "networks", "training", "evaluation")


def _pick(section: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: section[key] for key in keys}


def settings_as_gin(spec: RunSpec) -> list[str]:
    owners = {
        "dataset": spec.dataset["settings"],
        "networks": {"family": spec.networks["name"], "latent_size": spec.networks["latent_size"]},
        spec.networks["name"]: spec.networks["settings"],
        spec.model["name"]: spec.model["settings"],
        "training": spec.training,
        "evaluation": {"rows": spec.evaluation["rows"], "metrics": list(spec.metrics)},
        **spec.metrics,
    }
    settings = {
        f"{owner}.{name}": value for owner, values in owners.items() for name, value in values.items()
    }
    # A setting that was added later is stored only among the overrides when it is bound to its default.
    settings = {**settings, **spec.model["overrides"], **spec.protocol["overrides"], **settings}
    return [f"{key} = {plain(value)!r}" for key, value in settings.items()]
