"""The checks that every model must pass before its numbers mean anything."""

import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from dbench.config.layers import Overrides
from dbench.config.protocol import protocol_values, shared_sections
from dbench.config.resolve import with_data
from dbench.config.spec import RunSpec
from dbench.contributing.probing import (
    CPU,
    PROBE_NAME,
    Fault,
    Trial,
    check_device_safety,
    check_replay,
    probe_dataset,
)
from dbench.datasets.catalogue import load_dataset
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.representations import NonFiniteOutput, represent_model
from dbench.execution.plan import resolve_orders, split_names
from dbench.models.contract import PRETRAINED, Model
from dbench.plugins import place_in_plugin
from dbench.registry import MODELS
from dbench.training import checkpoints
from dbench.training.batches import read_images
from dbench.training.building import with_weights
from dbench.training.history import Diverged
from dbench.training.optimisers import CannotResume
from dbench.training.rehearsal import require_suitable

# (height, width, channels), latent size
_OTHER_SHAPES = (((28, 28, 1), 2), ((24, 40, 3), 6), ((16, 16, 5), 10))
_SAMPLE = 24
_NO_STEPS = "It takes no steps."


@dataclass(frozen=True)
class Finding:
    model: str
    check: str
    outcome: Literal["ok", "FAILED", "not run"]
    message: str = ""


def check_models(
    models: str, dataset: str | None = None, overrides: Overrides | None = None
) -> Iterator[Finding]:
    """Check each of `models` ("a,b" or "all") under the smoke protocol, on `dataset` or on made-up images."""
    is_all = models.strip().lower() == "all"
    names = MODELS.names() if is_all else split_names(models, "model")
    orders = resolve_orders(names, [dataset or PROBE_NAME], "smoke", (0,), overrides or Overrides(), "none")
    settings = orders[0].spec.dataset["settings"]
    data = load_dataset(dataset, **settings) if dataset else probe_dataset(64, 64, 3)
    if any(order.spec.training["steps"] < 2 for order in orders):
        raise InputError("Stopping and resuming takes two steps or more. Raise training.steps.")
    for order in orders:
        if is_all and order.spec.model["supervision"] == PRETRAINED and not order.spec.model["source_digest"]:
            yield Finding(
                order.spec.model["name"], "all", "not run", "It may fetch weights: ask for it by name."
            )
            continue
        with torch.random.fork_rng(devices=[]):
            spec = with_data(order.spec if data.holds_images else _on_components(order.spec), data)
            findings = list(_Suite(spec, data).findings())
        yield from findings


def _on_components(spec: RunSpec) -> RunSpec:
    """With the observation and the networks of the components protocol."""
    fixed = shared_sections(protocol_values(PROBE_NAME, "components"))
    observed = {name: fixed["training"][name] for name in ("components", "reconstruction")}
    networks = fixed["networks"] | {"latent_size": spec.networks["latent_size"]}
    return replace(spec, networks=networks, training={**spec.training, **observed})


class _Suite:
    def __init__(self, spec: RunSpec, dataset: Dataset) -> None:
        self._spec, self._dataset = spec, dataset
        self._half = spec.training["steps"] // 2
        self._rows = np.random.default_rng(0).permutation(dataset.training_rows)[:_SAMPLE]
        self._trained: Trial
        self._halfway: dict[str, Any]
        self._repeat: Trial

    def findings(self) -> Iterator[Finding]:
        # check -> how, and the check that must pass first
        checks: dict[str, tuple[Callable[[], str | None], str | None]] = {
            "finite loss": (self._finite_loss, None),
            "shapes": (self._shapes, "finite loss"),
            "gradients": (self._gradients, "finite loss"),
            "deterministic encoding": (self._deterministic_encoding, "finite loss"),
            "reproducible seeds": (self._reproducible_seeds, "finite loss"),
            "save and resume": (self._save_and_resume, "reproducible seeds"),
            "device safety": (lambda: check_device_safety(self._trained), "finite loss"),
            "replay": (lambda: check_replay(self._trained), "device safety"),
        }
        model, passed = self._spec.model["name"], dict[str, bool]()
        for name, (check, needed) in checks.items():
            if needed and not passed.get(needed):
                yield Finding(model, name, "not run", f"It needs '{needed}' to pass.")
                continue
            try:
                finding = Finding(model, name, "ok", check() or "")
            except (Exception, SystemExit) as error:
                finding = Finding(model, name, "FAILED", _explain(error))
            passed[name] = finding.outcome == "ok"
            yield finding

    def _finite_loss(self) -> str | None:
        require_suitable(self._spec, self._dataset)
        self._trained = Trial(self._spec, self._dataset).advance(self._half)
        self._halfway = self._trained.weights()
        self._trained.advance()
        if any(getattr(one, "last_epoch", None) == 0 for one in self._trained.optimisers.schedulers()):
            raise Fault(
                "A learning-rate scheduler never takes a step. Call its step() in after_update(), or write "
                "learning_rate_share(step) in its place."
            )
        return None if self._spec.steps else _NO_STEPS

    def _shapes(self) -> str:
        _check_outputs(self._trained.model, self._dataset, self._rows)
        width, usual = (
            self._encode(self._trained.model, self._rows).shape[1],
            self._spec.networks["latent_size"],
        )
        notes = [f"It gives {width} codes for a latent size of {usual}."] if width != usual else []
        for shape, size in _OTHER_SHAPES:
            case = f"{'x'.join(map(str, shape))} images with {size} latents"
            dataset = probe_dataset(*shape)
            batch_size = min(self._spec.training["batch_size"], len(dataset))
            spec = replace(
                self._spec,
                networks={**self._spec.networks, "latent_size": size},
                training={**self._spec.training, "batch_size": batch_size},
            )
            try:
                _check_outputs(
                    Trial(with_data(spec, dataset), dataset).advance(1).model, dataset, np.arange(_SAMPLE)
                )
            except Exception as error:
                if type(error) is not InputError:
                    raise Fault(
                        f"On {case}: {_explain(error)} Take sizes from context.image_shape and "
                        "context.latent_size, or refuse them by raising dbench.InputError in __init__."
                    ) from None
                notes.append(f"It refuses {case}.")
        try:
            require_suitable(_on_components(self._spec), self._dataset)
        except InputError as error:
            notes.append(f"It cannot train on components. {error.__cause__ or error}")
        return " ".join(notes)

    def _gradients(self) -> str | None:
        if not self._spec.steps:
            return _NO_STEPS
        trial = self._trained
        # A normalisation may cancel the bias before it, which leaves that bias a gradient of exactly zero.
        unreached = [
            name
            for name, parameter in trial.model.named_parameters()
            if parameter.requires_grad
            and name not in (trial.with_gradient if name.endswith("bias") else trial.with_nonzero_gradient)
        ]
        if unreached:
            raise Fault(
                f"In {trial.step} steps no gradient reached {_some(unreached)}. Use them in loss() with no "
                ".detach() on the way and give them to an optimiser, or freeze them with requires_grad_(False)."
            )
        return None

    @torch.no_grad()
    def _deterministic_encoding(self) -> None:
        codes = self._encode(self._trained.model, self._rows)
        if not torch.equal(codes, self._encode(self._trained.model, self._rows)):
            raise Fault(
                "encode() gives other codes each time. Return the mean rather than a sample, and add noise or "
                "update statistics only `if self.training`."
            )
        # Another batch size may round differently.
        rounding = 1e-3 * (codes.amax(0) - codes.amin(0)) + 1e-5 * codes.abs().max()
        for part in (slice(0, None, 3), slice(1, 2)):
            if not (
                (self._encode(self._trained.model, self._rows[part]) - codes[part]).abs() <= rounding
            ).all():
                raise Fault(
                    "An image's code depends on the rest of its batch. Keep the statistics in buffers, as "
                    "nn.BatchNorm1d does, and use the batch's own only `if self.training`."
                )

    def _reproducible_seeds(self) -> None:
        streams = []
        for seed in (1, 2):
            trial = Trial(replace(self._spec, seed=seed), self._dataset)
            after_building = torch.initial_seed()
            if trial.model.weights_digest != self._trained.model.weights_digest:
                raise Fault("Its frozen weights differ from seed to seed. Load all of them from a file.")
            trial.advance(1)
            streams.append((after_building, torch.initial_seed()))
        if any(first == second for first, second in zip(*streams, strict=True)):
            raise Fault(
                "The model seeds torch itself, so seeds are not independent. Remove torch.manual_seed()."
            )
        self._repeat = Trial(self._spec, self._dataset).advance(self._half)
        if changed := _differing(self._halfway, self._repeat.weights()):
            raise Fault(
                f"The same seed gave other values of {_some(changed)}. Draw random numbers from torch alone (not "
                "NumPy, `random` or the clock), and keep nothing in globals or class attributes."
            )

    def _save_and_resume(self) -> None:
        remedy = (
            "Keep whatever changes after __init__ in buffers (register_buffer), and read time from `step`."
        )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "checkpoint.pt")
            checkpoints.save(path, self._repeat.state())
            try:
                state = checkpoints.load(path)
            except checkpoints.DamagedFile:
                raise Fault(
                    "Its checkpoint cannot be loaded. Store tensors and plain Python values only."
                ) from None
        resumed = Trial(self._spec, self._dataset)
        resumed.restore(state)
        if changed := _differing(self._trained.weights(), resumed.advance().weights()):
            raise Fault(f"Stopping after step {self._half} and resuming changed {_some(changed)}. {remedy}")
        # Scoring opens the saved weights in a fresh model, too.
        reopened = with_weights(self._spec, self._dataset, self._trained.weights())
        # Both from one random state: noise in encode() is another check's business.
        with torch.random.fork_rng(devices=[]):
            codes = self._encode(self._trained.model, self._rows)
        if not torch.equal(codes, self._encode(reopened, self._rows)):
            raise Fault(f"A model opened from the saved weights gives other codes. {remedy}")

    @torch.no_grad()
    def _encode(self, model: Model, rows: np.ndarray) -> Tensor:
        return model.eval().encode(read_images(self._dataset, rows, CPU))


@torch.no_grad()
def _check_outputs(model: Model, dataset: Dataset, rows: np.ndarray) -> None:
    codes = model.eval().encode(read_images(dataset, rows, CPU))
    expected = (len(rows), model.context.latent_size)
    # Some methods, such as those that quantise, need more codes than the protocol's latent size.
    if (
        not isinstance(codes, Tensor)
        or codes.ndim not in (2, 3)
        or len(codes) != len(rows)
        or codes[0].numel() < expected[1]
    ):
        given = f"shape {tuple(codes.shape)}" if isinstance(codes, Tensor) else f"a {type(codes).__name__}"
        raise Fault(f"encode() gave {given}. Return one tensor of images x latents, here {expected}.")
    try:
        represent_model(model, dataset, rows)
    except InputError as error:
        raise Fault(f"Its outputs cannot be scored. {_explain(error)}") from None
    try:
        json.dumps(model.facts(), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise Fault(f"facts() is not JSON ({error}). Use .tolist(), and finite numbers only.") from None


def _explain(error: BaseException) -> str:
    if isinstance(error, Diverged | NonFiniteOutput):
        when = f" at step {error.step}" if isinstance(error, Diverged) else ""
        return (
            f"Training {error}{when}. Clamp what goes into log, sqrt, exp and division, or lower "
            "training.learning_rate."
        )
    place = place_in_plugin(error)
    message = str(error)
    if not isinstance(error, Fault | InputError | CannotResume):
        cause = message.partition("\n")[0].rstrip(".")
        message = f"{type(error).__name__}: {cause}. Fix that code; docs/plugins.md has the contract."
    return f"{place}: {message}" if place else message


def _differing(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    def same(one: Any, other: Any) -> bool:
        if isinstance(one, Tensor) and isinstance(other, Tensor):
            return torch.equal(one, other)
        return checkpoints.checksum(one) == checkpoints.checksum(other)

    return [name for name in {**first, **second} if not same(first.get(name), second.get(name))]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
