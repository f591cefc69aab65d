"""Opening a stored run, finished or not, and scoring one while it trains.

Scores from before a run's end never go into a record, so they cannot reach a table.
"""

import json
import logging
import shlex
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dbench.config.spec import RunSpec
from dbench.datasets.catalogue import load_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.few_labels import unseen
from dbench.datasets.storage import UserDataset, blank_dataset, outline_of, preparation_of
from dbench.errors import InputError
from dbench.evaluation.representations import represent_model, scored_rows
from dbench.hashing import digest
from dbench.inputs.options import user_path
from dbench.inputs.preparation import Preparation, Raw
from dbench.metrics.representation import Representation
from dbench.metrics.scoring import score_representation
from dbench.models.contract import Model
from dbench.networks.observation import Components
from dbench.registry import DATASETS, MODELS, NETWORKS, Registry
from dbench.results.row import group_rows, read_row
from dbench.results.store import RECORD_NAME, RunFolder, find_copy, find_runs, find_unfinished
from dbench.results.wording import printable
from dbench.training import checkpoints
from dbench.training.batches import DeviceImages
from dbench.training.building import with_weights
from dbench.training.devices import keeping_random_state
from dbench.training.history import SCORED_ROWS
from dbench.training.loop import Trainer
from dbench.training.observers import Errands, Observer

log = logging.getLogger(__name__)

_WATCHED_ROWS = 2000
FAR_BEYOND_WHITE = 16  # No noise or standardising takes a pixel this far from [0, 1].


@torch.no_grad()
def calibrated_copy(
    spec: RunSpec, dataset: Dataset, weights: Mapping[str, Any], images: DeviceImages
) -> Model:
    """The model as it would be if training ended at these weights, on the device of `images`."""
    model = with_weights(spec, dataset, weights).to(images.device)
    with keeping_random_state(images.device):
        model.calibrate(images.observed(model.context.observation))
    return model


class Scores(Observer):
    """Adds the watched metrics to the history every so many steps, and at the last."""

    def __init__(
        self,
        every: int,
        spec: RunSpec,
        dataset: Dataset,
        images: DeviceImages,
        off_the_clock: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._off_the_clock = off_the_clock
        self._every, self._spec, self._dataset, self._images = every, spec, dataset, images
        # People choose settings by these curves, so test rows are kept out of them where others exist.
        split = "validation" if "validation" in dataset.splits else "test"
        rows = scored_rows(dataset, min(_WATCHED_ROWS, spec.evaluation["rows"]), split)
        self._rows = unseen(dataset, rows, spec.model)

    def after_step(self, trainer: Trainer, errands: Errands) -> None:
        if trainer.step % self._every and trainer.step < trainer.settings.steps:
            return
        with self._off_the_clock(), self._harmless(), keeping_random_state(self._images.device):
            model = calibrated_copy(self._spec, self._dataset, trainer.model.state_dict(), self._images)
            representation = represent_model(model, self._dataset, self._rows, self._spec.reduction)
            errands.send(self._score, representation, trainer.step, trainer.history.scores)

    def _score(self, representation: Representation, step: int, scores: list[dict[str, float]]) -> None:
        with self._harmless():
            report = score_representation(representation, self._spec.watched, self._spec.seed)
            scores.append({"step": step, SCORED_ROWS: len(self._rows), **report.scores})
            for name, cause in report.failed.items():
                log.warning("--score-every: %s failed (%s). Training goes on.", name, cause)

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        """Watching must not change a run's outcome."""
        try:
            yield
        except Exception as error:
            log.warning(
                "--score-every could not score %s (%s). Training goes on.", self._spec.model["name"], error
            )


class Unfinished:
    """A run as its checkpoint has it."""

    def __init__(self, folder: RunFolder) -> None:
        try:
            saved = checkpoints.load(folder.checkpoint)
        except FileNotFoundError:
            raise InputError(f"{folder.path} has just finished or failed. Repeat the command.") from None
        if "spec" not in saved:
            raise InputError(
                f"{folder.checkpoint} was written by an earlier dbench, and does not hold its run's settings. "
                "Resume the run until its next checkpoint."
            )
        self.folder, self.step = folder, saved["trainer"]["step"]
        self.spec = RunSpec.from_record(json.loads(saved["spec"]))
        self._weights = saved["trainer"]["model"]

    @property
    def description(self) -> str:
        return f"unfinished, from its checkpoint at step {self.step:,} of {self.spec.training['steps']:,}"

    def model(self, dataset: Dataset) -> Model:
        images = DeviceImages(dataset, dataset.training_rows, torch.device("cpu"))
        return calibrated_copy(self.spec, dataset, self._weights, images)


def open_unfinished(paths: Iterable[str | Path]) -> Iterator[Unfinished]:
    """One that cannot be opened is named and passed over, as finished runs may lie beside it."""
    for folder in find_unfinished(paths):
        try:
            yield Unfinished(folder)
        except InputError as error:
            log.warning("An unfinished run is left out. %s", error)


def dataset_of(spec: RunSpec, source: str | Path | None = None) -> Dataset:
    """The data that a run trained on. Records hold no paths, so a user's own file is given as `source`."""
    name = spec.dataset["name"]
    try:
        dataset = load_dataset(name if name in DATASETS else source or name, **spec.dataset["settings"])
    except InputError as error:
        if source or name in DATASETS:
            raise
        raise InputError(
            f"These runs trained on {name!r}, which is not a known dataset. Give its file with --dataset PATH, "
            "or its code with --plugin FILE."
        ) from error
    if (stored := spec.dataset["fingerprint"]) not in (dataset.fingerprint, dataset.earlier_fingerprint):
        raise InputError(f"{source or name} is not the data that these runs trained on. Restore that data.")
    return replace(dataset, fingerprint=stored)


def _code_of(spec: RunSpec) -> list[tuple[Registry, Mapping[str, Any]]]:
    return [(MODELS, spec.model), (NETWORKS, spec.networks)]


def plugin_sources(spec: RunSpec) -> dict[str, dict[str, bytes]]:
    return {registry.kind: registry.get(stored["name"]).sources for registry, stored in _code_of(spec)}


def require_same_code(spec: RunSpec, folder: RunFolder) -> None:
    if spec.trained_elsewhere:
        raise InputError(
            f"{spec.model['name']} was trained elsewhere, so dbench has no weights to open, check or submit. "
            "Use your own encoder, or give only the other rows' folders."
        )
    for registry, stored in _code_of(spec):
        name = stored["name"]
        if name not in registry:
            fault = f"The {registry.kind} {name!r} is unknown. Load it with --plugin FILE."
        elif not registry.get(name).made(stored["source_digest"]):
            fault = (
                f"The plugin {name} has been edited since this run was planned or trained. "
                "Restore that version of it, or train again."
            )
        else:
            continue
        if copy := find_copy(folder, registry.kind):
            fault += (
                " The run keeps a copy of the code that it used. If you trust it, run that with "
                f"--plugin {printable(shlex.quote(str(copy)))}"
            )
        raise InputError(fault)


def require_current_code(spec: RunSpec, folder: RunFolder) -> None:
    """For making new numbers. An older version's weights still open, but today's code may read them otherwise."""
    require_same_code(spec, folder)
    for registry, stored in _code_of(spec):
        if (version := registry.get(stored["name"]).version) != stored["version"]:
            raise InputError(
                f"These runs used version {stored['version']} of {stored['name']}, and this is version {version}. "
                "Train again, or install the release that they were made with."
            )


def _read_weights(spec: RunSpec, folder: RunFolder) -> dict[str, Any]:
    if not folder.weights.exists():
        raise InputError(f"{folder.weights} is missing. Restore it, or delete its folder to train it again.")
    saved = checkpoints.load(folder.weights)
    if saved["id"] != spec.id:
        raise InputError(f"{folder.weights} belongs to another run. Delete its folder to train it again.")
    return saved


def load_weights(spec: RunSpec, folder: RunFolder, dataset: Dataset) -> tuple[Model, dict[str, Any]]:
    """The trained model, on the CPU in evaluation mode, and the rest of what weights.pt holds."""
    saved = _read_weights(spec, folder)
    return with_weights(spec, dataset, saved.pop("model")), saved


@dataclass(frozen=True)
class OpenRun:
    folder: RunFolder
    spec: RunSpec
    model: Model
    outline: str  # of what it was trained on

    @cached_property
    def trained_on(self) -> UserDataset:
        return blank_dataset(self.outline, self.spec.dataset["name"])


def open_run(run: str | Path, dataset: str | Path | None, by: str | None, current: bool = True) -> OpenRun:
    """As `load_model`. Only an unfinished run, or one from before runs kept an outline, needs its data."""
    require_code = require_current_code if current else require_same_code
    folder = RunFolder(user_path(str(run)))
    if any(folder.path.glob(f"*/{RECORD_NAME}")):
        folder = _best_seed(folder.path, by)
    if folder.checkpoint.exists() and not folder.record.exists():
        unfinished = Unfinished(folder)
        require_code(unfinished.spec, folder)
        log.warning("%s is %s.", run, unfinished.description)
        data = dataset_of(unfinished.spec, dataset)
        return OpenRun(folder, unfinished.spec, unfinished.model(data), outline_of(data))
    if (record := folder.read()) is None:
        raise InputError(
            f"{run} holds no result.json. Give the folder of one seed or one row, as in results/.../seed-0."
        )
    if record["failure"] and not folder.weights.exists():
        raise InputError(f"{run} failed in training, and has no model. Give another seed, or its row.")
    spec = RunSpec.from_record(record)
    require_code(spec, folder)
    saved = _read_weights(spec, folder)
    outline = saved.get("outline") or outline_of(dataset_of(spec, dataset))
    model = with_weights(spec, blank_dataset(outline, spec.dataset["name"]), saved["model"])
    return OpenRun(folder, spec, model, outline)


def load_model(run: str | Path, dataset: str | Path | None = None, *, by: str | None = None) -> Model:
    """The trained model in a run's folder. Its `encode` also takes arrays, uint8 and channels last.

    A row's folder gives its best seed `by` a score or "udr", and names it. An unfinished run gives the model in
    its checkpoint, with a notice. That, and a run of the first release, needs its data: `dataset` is the path,
    if it was given as one.
    """
    opened = open_run(run, dataset, by, current=False)
    accept_users_batches(opened.model, preparation_of(opened.trained_on))
    return opened.model


def accept_users_batches(model: Model, preparation: Preparation) -> None:
    """Only this instance changes, and only in evaluation mode. Training never pays for the checks."""

    def checking(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def checked(self: Model, images: Any, *others: Any, **named: Any) -> Any:
            seen, is_floats = self.context.observation, torch.is_tensor(images) and images.is_floating_point()
            # A model's own `loss` passes coefficients on.
            is_observed = is_floats and isinstance(seen, Components) and images.shape[1:] == (1, seen.count)
            if not (self.training or torch.compiler.is_compiling() or is_observed):
                weights = (one for one in (*self.parameters(), *self.buffers()) if one.is_floating_point())
                images = _as_batch(images, preparation, next(weights, torch.empty(0)))
            return method(self, images, *others, **named)

        return checked

    for name in ("encode", "raw_codes"):  # as bound methods, which follow the model into a deep copy
        setattr(model, name, types.MethodType(checking(getattr(type(model), name)), model))


def _as_batch(given: Any, preparation: Preparation, like: torch.Tensor) -> torch.Tensor:
    """B x C x H x W. Floats, uint8 and bool are prepared pixels; other types can only be raw ones."""
    try:
        array: Any = given if torch.is_tensor(given) else np.asarray(given)
        batch = given if torch.is_tensor(given) else torch.tensor(array.astype(array.dtype.newbyteorder("=")))
    except (TypeError, ValueError) as error:
        raise InputError(
            "The model takes a tensor or an array. For files, use dbench.encode(run, images)."
        ) from error
    is_prepared = batch.is_floating_point() or batch.dtype in (torch.uint8, torch.bool)
    if batch.is_complex() or (preparation.holds_images and not is_prepared):
        slabs = preparation.apply(Raw.in_memory("The batch", batch.numpy(force=True)))
        batch = torch.from_numpy(np.concatenate(list(slabs))).permute(0, 3, 1, 2)
    exact, (height, width, channels) = Preparation(preparation.shape, channels="first"), preparation.shape
    if not preparation.holds_images and batch.shape[-1:] == (width,) and batch.ndim < 3:
        batch = batch.reshape(-1, 1, width)
    if (images := exact.arranged(batch)) is None and (images := exact.arranged(batch[None])) is None:
        wanted = f"images of B x {channels} x {height} x {width}, or with the channels last"
        raise InputError(
            f"The model takes {wanted if preparation.holds_images else f'rows of B x {width} values'}, not the "
            f"shape {tuple(batch.shape)}. dbench.encode(run, images) prepares raw data as the training data was."
        )
    low = high = 0.0
    with suppress(RuntimeError):  # An empty batch has no values to read, nor has one under vmap.
        low, high = (
            (images.detach().min().item(), images.detach().max().item())
            if preparation.holds_images
            else (0, 0)
        )
    if preparation.holds_images and images.dtype == torch.uint8:
        if high == 1:
            warnings.warn("These uint8 pixels are 0 or 1, and 255 is white. Is this a mask?", stacklevel=3)
        return images.permute(0, 3, 1, 2).to(like) / 255
    found = f"These pixels run from {low:g} to {high:g}, and the model takes 0 for black and 1 for white."
    if max(high, -low) >= FAR_BEYOND_WHITE:
        raise InputError(f"{found} If white is 255, divide them by 255.")
    if low < -0.5 or high > 1.5:
        warnings.warn(f"{found} Do not standardise them.", stacklevel=3)
    return images.permute(0, 3, 1, 2).to(like)


def _best_seed(path: Path, by: str | None) -> RunFolder:
    row, *others = group_rows(find_runs([path]))
    if others or not row.ok:
        raise InputError(f"{path} does not hold the trained seeds of one row. Give one seed's folder.")
    stored = read_row(path) or {}
    if stored.get("udr", {}).keys() != {record["id"] for record in row.ok}:  # it was computed for other seeds
        stored.pop("udr", None)
    row.stored = stored if stored.get("configuration_id") == row.configuration_id else {}
    rule = by or row.usual_rule
    metrics = (one["metrics"].get((rule or "").partition("/")[0]) for one in row.ok)
    if len({digest([one["version"], one["source_digest"], one["settings"]]) for one in metrics if one}) > 1:
        raise InputError(
            f"The seeds in {path} hold different versions of {rule}. Run `dbench evaluate` on it."
        )
    best = row.choose_seed(row.merits(rule)) if rule else None
    if best is None and len(row.ok) > 1:
        raise InputError(
            f"{path} has nothing to choose a seed by. Run `dbench evaluate` with --udr, or give one seed's folder."
        )
    record = best or row.ok[0]
    log.warning("Seed %d is the best of %d by %s.", record["seed"], len(row.ok), rule or "default")
    return row.folder_of(record)
