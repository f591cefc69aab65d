"""Carrying one job through: train, score, write the record."""

import json
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import filelock
import torch
from threadpoolctl import threadpool_limits

from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.representations import NonFiniteOutput
from dbench.evaluation.scores import add_scores, outstanding_metrics
from dbench.evaluation.trained import dataset_of, load_weights, require_same_code
from dbench.execution.jobs import Job, Options
from dbench.files import is_storage_error, remove_partial_files, write_text
from dbench.results.privacy import without_paths
from dbench.results.record import Record, failed_record, new_record, write_record
from dbench.training.batches import DeviceImages
from dbench.training.building import build_model
from dbench.training.history import Diverged
from dbench.training.loop import Trainer
from dbench.training.session import train_in_folder


class Busy(Exception):
    """Another process holds the run."""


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
            with holding(job), self._torch_settings():
                state = job.state(self._options.retry_failed)
                if state in ("train", "score"):
                    remove_partial_files(job.folder.path)
                    require_same_code(job.spec)
                    self._load(job)
                    write_record(job.folder.record, self._outcome(job, on_step))
        except OSError as error:
            raise InputError(
                f"Cannot write in {job.folder.path}: {error.strerror or error}. Finished runs are safe. "
                "Make room or mend the permissions, then repeat the command to resume."
            ) from error

    def _outcome(self, job: Job, on_step: Callable[[int], None]) -> Record:
        record = job.folder.read()
        if record and record["status"] == "ok":
            return self._scored(job, record)
        reached = 0

        def note_step(step: int) -> None:
            nonlocal reached
            reached = step
            on_step(step)

        try:
            if not job.folder.weights.exists():
                self._train(job, note_step)
            reached = job.spec.training["steps"]
            record = self._scored(job, None)
        except Diverged as error:
            return failed_record(job.spec, error.step, str(error))
        except NonFiniteOutput as error:
            return failed_record(job.spec, reached, str(error))
        except (Exception, SystemExit) as error:
            if is_storage_error(error):
                raise
            write_text(job.folder.error_log, traceback.format_exc())
            step = min(reached + 1, job.spec.training["steps"])
            return failed_record(job.spec, step, without_paths(f"{type(error).__name__}: {error}"))
        job.folder.error_log.unlink(missing_ok=True)
        return record

    def _train(self, job: Job, on_step: Callable[[int], None]) -> None:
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
            with threadpool_limits(self._options.threads), torch.random.fork_rng(devices=[]):
                torch.set_num_threads(self._options.threads)
                yield
        finally:
            torch.set_num_threads(threads)
            if self._options.deterministic:
                torch.use_deterministic_algorithms(deterministic)


@contextmanager
def holding(job: Job) -> Iterator[None]:
    """Be the only process at work in the job's folder. The system frees the lock if its holder dies."""
    job.folder.path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(job.folder.lock)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise Busy from None
    try:
        yield
    finally:
        lock.release()
