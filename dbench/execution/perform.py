"""Carrying one job through: train, score, write the record."""

import itertools
import json
import os
import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.representations import NonFiniteOutput
from dbench.evaluation.scores import add_scores, outstanding_metrics
from dbench.evaluation.trained import dataset_of, load_weights, require_same_code
from dbench.execution.jobs import Job
from dbench.execution.locking import Halt, holding
from dbench.execution.options import Options
from dbench.execution.status import noted_step, remove_note, write_note
from dbench.execution.wording import run_title
from dbench.files import is_storage_error, remove_partial_files, write_text
from dbench.results.privacy import without_paths
from dbench.results.record import Record, failed_record, new_record, write_record
from dbench.training.batches import DeviceImages
from dbench.training.building import build_model
from dbench.training.checkpoints import NewerFile
from dbench.training.devices import full_float32
from dbench.training.history import Diverged
from dbench.training.loop import Trainer
from dbench.training.session import has_weights, train_in_folder

_NOTE_SECONDS = 2.0
_WARM_UP_STEPS, _TIMED_STEPS = 3, 5


class Performer:
    """Performs jobs one after another on one device, keeping the last dataset loaded."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._device = torch.device(options.device)
        self._loaded_for: Any = None
        self._dataset: Dataset
        self._splits: dict[str, DeviceImages] = {}

    def perform(self, job: Job, on_step: Callable[[int], None]) -> None:
        """A fault of the run ends up in its record. Trouble with files or code raises InputError instead."""
        try:
            with holding(job.folder), self._torch_settings():
                if job.is_pending(self._options.retry_failed):
                    self._advance(job, on_step)
        except OSError as error:
            raise (Halt if is_storage_error(error) else InputError)(
                f"Cannot write in {job.folder.path}: {error.strerror or error}. Finished runs are safe. "
                "Make room or mend the permissions, then repeat the command to resume."
            ) from error

    def seconds_per_step(self, job: Job) -> float:
        """The median of a few steps. Nothing is written."""
        with self._torch_settings():
            self._load(job)
            endless = replace(job.spec, training={**job.spec.training, "steps": 10**6})
            trainer = Trainer(build_model(endless, self._dataset), 0, self._device, self._options.compile)
            times = []
            for _ in itertools.islice(trainer.steps(self._images("train")), _WARM_UP_STEPS + _TIMED_STEPS):
                next(trainer.model.parameters()).sum().item()  # waits for the device
                times.append(time.perf_counter())
        return statistics.median(
            end - start for start, end in itertools.pairwise(times[_WARM_UP_STEPS - 1 :])
        )

    def _advance(self, job: Job, on_step: Callable[[int], None]) -> None:
        remove_partial_files(job.folder.path)
        write_note(job.folder, job.spec.training["steps"] - job.steps_left())
        try:
            require_same_code(job.spec)
            self._load(job)
            record = job.folder.read()
            is_trained = record and record["status"] == "ok"
            outcome = self._rescored(job, record) if is_trained else self._outcome(job, on_step)
            write_record(job.folder.record, outcome)
        except (InputError, OSError) as error:
            write_note(job.folder, noted_step(job.folder), without_paths(str(error)))
            raise
        if job.folder.weights.exists():
            job.folder.checkpoint.unlink(missing_ok=True)
        remove_note(job.folder)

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

    def _outcome(self, job: Job, on_step: Callable[[int], None]) -> Record:
        steps, reached, noted = job.spec.training["steps"], 0, 0.0

        def note_step(step: int) -> None:
            nonlocal reached, noted
            reached = step
            on_step(step)
            if step == steps or time.monotonic() - noted > _NOTE_SECONDS:
                write_note(job.folder, step)
                noted = time.monotonic()

        job.folder.error_log.unlink(missing_ok=True)
        try:
            if not has_weights(job.spec, job.folder):
                self._train(job, note_step)
            reached = steps
            return self._scored(job, None)
        except Diverged as error:
            job.folder.checkpoint.unlink(missing_ok=True)  # it may be beyond saving too
            return failed_record(job.spec, error.step, str(error))
        except NonFiniteOutput as error:
            return failed_record(job.spec, reached, str(error))
        except (Exception, SystemExit) as error:
            if _is_about_files(error, job):
                raise
            write_text(job.folder.error_log, traceback.format_exc())
            cause = without_paths(f"{type(error).__name__}: {error}")
            return failed_record(job.spec, min(reached + 1, steps), cause)

    def _train(self, job: Job, on_step: Callable[[int], None]) -> None:
        if self._options.compile:
            torch.compiler.reset()  # after a few models, torch would quietly stop compiling
        model = build_model(job.spec, self._dataset)
        trainer = Trainer(model, job.spec.seed, self._device, self._options.compile)
        validation = self._images("validation") if trainer.settings.validate_every else None
        seconds = self._options.checkpoint_seconds
        train_in_folder(trainer, job.spec, job.folder, self._images("train"), validation, seconds, on_step)

    def _scored(self, job: Job, record: Record | None) -> Record:
        model, saved = load_weights(job.spec, job.folder, self._dataset)
        if record is None:
            record = new_record(job.spec)
            record["timings"]["training_seconds"] = round(saved["seconds"], 3)
            record["environment"] = saved["environment"]
            record["facts"] = json.loads(json.dumps(model.facts(), allow_nan=False))
            if job.spec.training["validate_every"]:
                record["facts"]["kept_step"] = saved["kept_step"]
        add_scores(
            record, model.to(self._device), self._dataset, outstanding_metrics(record, job.spec.metrics)
        )
        return record

    def _load(self, job: Job) -> None:
        if self._loaded_for != job.spec.dataset:
            self._splits, self._loaded_for = {}, None
            self._dataset = dataset_of(job.spec, job.dataset_source)
            self._loaded_for = job.spec.dataset

    def _images(self, split: str) -> DeviceImages:
        if split not in self._splits:
            rows = self._dataset.splits.get(split, self._dataset.training_rows)
            self._splits[split] = DeviceImages(self._dataset, rows, self._device)
        return self._splits[split]

    @contextmanager
    def _torch_settings(self) -> Iterator[None]:
        """Set for one job and put back after it, as the process may be the user's own."""
        threads, deterministic = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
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
            if self._options.deterministic:
                torch.use_deterministic_algorithms(deterministic)


def _is_about_files(error: BaseException, job: Job) -> bool:
    """Whether the storage is at fault, and not the run."""
    if isinstance(error, OSError):
        return is_storage_error(error) or str(error.filename).startswith(str(job.folder.path))
    if isinstance(error, InputError):
        return isinstance(error, NewerFile) or isinstance(error.__cause__, OSError)
    return False
