"""Looking at a run before its end: scores during training, and the model in a checkpoint.

Neither goes into a record, so neither can reach a table.
"""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch

from dbench.config.spec import RunSpec
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.representations import represent_model, scored_rows
from dbench.metrics.representation import Representation
from dbench.metrics.scoring import score_representation
from dbench.models.contract import Model
from dbench.results.store import RunFolder, find_unfinished
from dbench.training import checkpoints
from dbench.training.batches import DeviceImages
from dbench.training.building import with_weights
from dbench.training.devices import keeping_random_state
from dbench.training.history import SCORED_ROWS
from dbench.training.loop import Trainer
from dbench.training.observers import Errands, Observer

log = logging.getLogger(__name__)

_WATCHED_ROWS = 2000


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
        self._rows = scored_rows(dataset, min(_WATCHED_ROWS, spec.evaluation["rows"]), split)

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
