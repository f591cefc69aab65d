"""The life of one run, from top to bottom: claim its folder, resume or start, train, save, score, record.

The other files here only decide which runs there are, and where they live.
"""

import json
import logging
import os
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from dbench.config.spec import RunSpec
from dbench.datasets.dataset import Dataset
from dbench.datasets.outline import outline_of
from dbench.errors import InputError
from dbench.evaluation.representations import NonFiniteOutput
from dbench.evaluation.scores import add_scores, outstanding_metrics
from dbench.evaluation.trained import dataset_of, load_weights, plugin_sources, require_same_code
from dbench.evaluation.unfinished import Scores
from dbench.execution.jobs import DeviceFault, Halt, Job
from dbench.execution.options import Options
from dbench.execution.status import holding, noted_step, remove_note, write_note
from dbench.execution.wording import run_title
from dbench.files import is_storage_error, remove_partial_files, write_text
from dbench.results.plugin_copies import keep_copies
from dbench.results.privacy import without_paths
from dbench.results.record import Record, failed_record, new_record, write_record
from dbench.training import checkpoints
from dbench.training.batches import DeviceImages
from dbench.training.building import build_model, describe_parameters
from dbench.training.devices import (
    describe_environment,
    explain_device_fault,
    full_float32,
    is_device_fault,
    require_working,
)
from dbench.training.history import Diverged
from dbench.training.loop import Trainer
from dbench.training.observers import Checkpoints, HistoryFile, ProgressNotes, TensorBoard
from dbench.training.optimisers import CannotResume

log = logging.getLogger(__name__)


class Performer:
    """Performs jobs one after another on one device, keeping the last dataset loaded."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._device = torch.device(options.device)
        self._loaded_for: Any = None
        self._dataset: Dataset
        self._splits: dict[str, DeviceImages] = {}

    def perform(self, job: Job) -> None:
        """A fault of the run ends up in its record. Trouble with files or code raises InputError instead."""
        try:
            require_working(self._device)
        except InputError as error:
            raise DeviceFault(str(error)) from error
        try:
            with holding(job.folder), self.torch_settings():
                if job.is_pending(self._options.retry_failed):
                    self._advance(job)
        except OSError as error:
            raise (Halt if is_storage_error(error) else InputError)(
                f"Cannot write in {job.folder.path}: {error.strerror or error}. Finished runs are safe. "
                "Make room or mend the permissions, then repeat the command to resume."
            ) from error

    def _advance(self, job: Job) -> None:
        remove_partial_files(job.folder.path)
        write_note(job.folder, job.spec.steps - job.steps_left())
        try:
            require_same_code(job.spec, job.folder)
            self.load(job)
            record = job.folder.read()
            is_trained = record and record["status"] == "ok"
            write_record(job.folder.record, self._rescored(job, record) if is_trained else self._outcome(job))
        except (InputError, OSError) as error:
            write_note(job.folder, noted_step(job.folder), without_paths(str(error)))
            raise
        if job.folder.weights.exists():
            job.folder.checkpoint.unlink(missing_ok=True)
        remove_note(job.folder)

    def _outcome(self, job: Job) -> Record:
        job.folder.error_log.unlink(missing_ok=True)
        steps, trainer = job.spec.steps, None
        try:
            if not _sound_file(job.folder.weights, job.spec):
                self._train(job, trainer := self.trainer(job.spec))
            return self._scored(job, None)
        except Diverged as error:
            job.folder.checkpoint.unlink(missing_ok=True)  # it may be beyond saving too
            return failed_record(job.spec, error.step, str(error))
        except NonFiniteOutput as error:
            return failed_record(job.spec, steps, str(error))
        except (Exception, SystemExit) as error:
            if _is_about_files(error, job):
                raise
            if is_device_fault(error):
                raise DeviceFault(explain_device_fault(self._device, error)) from error
            write_text(job.folder.error_log, traceback.format_exc())
            reached = trainer.step if trainer else steps - job.steps_left()
            cause = without_paths(f"{type(error).__name__}: {error}")
            return failed_record(job.spec, min(reached + 1, steps), cause)

    def _train(self, job: Job, trainer: Trainer) -> None:
        """Leave weights.pt and history.csv in the folder, continuing from its checkpoint if it has one."""
        keep_copies(job.folder, plugin_sources(job.spec))
        folder, started = job.folder, time.monotonic()
        if saved := _sound_file(folder.checkpoint, job.spec):
            torch.set_num_threads(saved["threads"])  # sums round differently at another thread count
            try:
                trainer.restore(saved["trainer"])
                started = time.monotonic() - saved["seconds"]
            except CannotResume as reason:
                log.warning("%s starts again. %s", run_title(job.spec), reason)

        options, images = self._options, self.images("train")
        scores = Scores(options.score_every, job.spec, self._dataset, images) if options.score_every else None

        def stamp() -> dict[str, Any]:
            return {
                "id": job.spec.id,
                "spec": json.dumps({**job.spec.sections(), "seed": job.spec.seed}),
                "seconds": time.monotonic() - started - (scores.seconds if scores else 0),
                "threads": torch.get_num_threads(),
            }

        observers = [
            *([scores] if scores else []),
            Checkpoints(folder.checkpoint, options.checkpoint_seconds, stamp),
            ProgressNotes(partial(write_note, folder)),
            HistoryFile(folder.history),
            *([TensorBoard(folder.path / "tensorboard")] if options.tensorboard else []),
        ]
        validation = self.images("validation") if trainer.settings.validate_every else None
        trainer.train(images, validation, observers)
        results = {
            "kept_step": trainer.kept_step,
            "outline": outline_of(self._dataset),
            "environment": describe_environment(self._device) | {"compiled": trainer.compiled},
            "model": {name: value.cpu() for name, value in trainer.model.state_dict().items()},
        }
        checkpoints.save(folder.weights, stamp() | results)
        folder.checkpoint.unlink(missing_ok=True)

    def _scored(self, job: Job, record: Record | None) -> Record:
        model, saved = load_weights(job.spec, job.folder, self._dataset)
        if record is None:
            record = new_record(job.spec)
            record["timings"]["training_seconds"] = round(saved["seconds"], 3)
            record["environment"] = saved["environment"]
            record["parameters"] = describe_parameters(model, self._dataset)
            record["facts"] = json.loads(json.dumps(model.facts(), allow_nan=False))
            if job.spec.training["validate_every"]:
                record["facts"]["kept_step"] = saved["kept_step"]
        add_scores(
            record, model.to(self._device), self._dataset, outstanding_metrics(record, job.spec.metrics)
        )
        return record

    def _rescored(self, job: Job, record: Record | None) -> Record:
        """Whatever goes wrong, a finished run keeps its record."""
        try:
            return self._scored(job, record)
        except (InputError, OSError):
            raise
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{run_title(job.spec)} could not be scored ({type(error).__name__}: {error}). "
                "Its record and weights are kept."
            ) from error

    def trainer(self, spec: RunSpec) -> Trainer:
        if self._options.compile:
            torch.compiler.reset()  # after a few models, torch would quietly stop compiling
        return Trainer(build_model(spec, self._dataset), spec.seed, self._device, self._options.compile)

    def load(self, job: Job) -> None:
        if self._loaded_for != job.spec.dataset:
            self._splits, self._loaded_for = {}, None
            self._dataset = dataset_of(job.spec, job.dataset_source)
            self._loaded_for = job.spec.dataset

    def images(self, split: str) -> DeviceImages:
        if split not in self._splits:
            rows = self._dataset.splits.get(split, self._dataset.training_rows)
            self._splits[split] = DeviceImages(self._dataset, rows, self._device)
        return self._splits[split]

    @contextmanager
    def torch_settings(self) -> Iterator[None]:
        """Set for one job and put back after it, as the process may be the user's own."""
        threads, deterministic = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
        benchmark = torch.backends.cudnn.benchmark
        if self._options.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
            torch.backends.cudnn.benchmark = not self._options.deterministic
        try:
            with threadpool_limits(self._options.threads), torch.random.fork_rng(devices=[]), full_float32():
                torch.set_num_threads(self._options.threads)
                yield
        finally:
            torch.set_num_threads(threads)
            torch.backends.cudnn.benchmark = benchmark
            if self._options.deterministic:
                torch.use_deterministic_algorithms(deterministic)


def _sound_file(path: Path, spec: RunSpec) -> dict[str, Any] | None:
    """What `path` holds. A file that is of no use to this run is removed."""
    if not path.exists():
        return None
    with suppress(checkpoints.DamagedFile):
        if (saved := checkpoints.load(path))["id"] == spec.id:
            return saved
    log.warning("%s is damaged or belongs to another run, so this seed is trained again.", path)
    path.unlink()
    return None


def _is_about_files(error: BaseException, job: Job) -> bool:
    """Whether the storage is at fault, and not the run."""
    if isinstance(error, OSError):
        return is_storage_error(error) or str(error.filename).startswith(str(job.folder.path))
    if isinstance(error, InputError):
        return isinstance(error, checkpoints.NewerFile) or isinstance(error.__cause__, OSError)
    return False
