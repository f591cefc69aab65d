"""The life of one run, from top to bottom: claim its folder, resume or start, train, save, encode, score, record.

The other files here only decide which runs there are, and where they live. On a GPU a life pauses after
encoding, and a worker on the CPU takes it from there.
"""

import json
import logging
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch

from dbench.config.spec import RunSpec
from dbench.datasets.storage import outline_of
from dbench.errors import InputError
from dbench.evaluation.representations import NonFiniteOutput
from dbench.evaluation.scores import add_scores, encode_splits, outstanding_metrics
from dbench.evaluation.trained import Scores, dataset_of, load_weights, plugin_sources, require_same_code
from dbench.execution.jobs import Job
from dbench.execution.options import Options
from dbench.execution.status import Busy, holding, noted_step, remove_note, write_note
from dbench.files import is_storage_error, remove_partial_files, write_text
from dbench.paths import publishable, without_paths
from dbench.results.record import Record, failed_record, new_record, with_summaries, write_record
from dbench.results.store import keep_copies
from dbench.results.wording import run_title
from dbench.training import checkpoints, observers
from dbench.training.building import describe_parameters
from dbench.training.cohort import Cohort
from dbench.training.devices import (
    describe_environment,
    explain_device_fault,
    is_device_fault,
    require_working,
)
from dbench.training.guard import NotReplayable
from dbench.training.history import Diverged
from dbench.training.loop import Trainer
from dbench.training.optimisers import CannotResume

log = logging.getLogger(__name__)


class Ending(NamedTuple):
    kind: Literal[
        "recorded",
        "encoded",  # what is left is for a CPU
        "busy",  # another command holds the run
        "eager",  # it cannot be replayed
        "raised",  # this is recorded only if the run was alone, as a GPU may report a neighbour's error
        "blocked",  # by its files or its code, and with no new record
        "halt",  # every further run would meet this too, as with a full disk
        "device",  # the device is at fault, and another worker may do better
    ]
    text: str = ""


Life = Generator[bool, None, Ending]


class Performer:
    """Lives runs on one device, and keeps the last dataset loaded. Unless it `scores`, it stops at their codes."""

    def __init__(self, options: Options, scores: bool) -> None:
        self._options, self._scores = options, scores
        self._device = torch.device(options.device)
        self.cohort = Cohort(self._device, options.threads, options.deterministic, options.compile)
        self._loaded_for: Any = None

    def perform(self, first: Job, more: Callable[[], Iterable[Job] | None]) -> Iterator[tuple[Job, Ending]]:
        """Until none is left. The jobs that `more` brings between rounds must be on the same dataset."""
        with self.cohort as cohort:
            cohort.admit(first, self._life(first), first.replayed)
            while cohort:
                for job in more() or ():
                    cohort.admit(job, self._life(job), job.replayed)
                yield from cohort.round()

    def _life(self, job: Job) -> Life:
        try:
            require_working(self._device)
        except InputError as error:
            return Ending("device", str(error))
        try:
            with holding(job.folder, waits=not job.in_cohort):  # its neighbours would wait too
                is_pending = job.is_pending(self._options.retry_failed)
                return (yield from self._advance(job)) if is_pending else Ending("recorded")
        except Busy:
            return Ending("busy")
        except InputError as error:
            return Ending("blocked", str(error))
        except OSError as error:
            return Ending(
                "halt" if is_storage_error(error) else "blocked",
                f"Cannot write in {job.folder.path}: {error.strerror or error}. Finished runs are safe. "
                "Make room or mend the permissions, then repeat the command to resume.",
            )

    def _advance(self, job: Job) -> Life:
        remove_partial_files(job.folder.path)
        write_note(job.folder, job.spec.steps - job.steps_left())
        try:
            require_same_code(job.spec, job.folder)
            if self._loaded_for != job.spec.dataset:
                self.cohort.take_up(dataset_of(job.spec, job.dataset_source))
                self._loaded_for = job.spec.dataset
            record = job.folder.read()
            ending = yield from self._attempt(job, record if record and record["status"] == "ok" else None)
        except (InputError, OSError) as error:
            write_note(job.folder, noted_step(job.folder), without_paths(str(error)))
            raise
        if ending.text:
            write_note(job.folder, noted_step(job.folder), without_paths(ending.text))
        return ending

    def _attempt(self, job: Job, record: Record | None) -> Life:
        """A fault of the run ends up in its record, but a finished run keeps the `record` that it has."""
        steps, trainer = job.spec.steps, None
        try:
            if not record:
                job.folder.error_log.unlink(missing_ok=True)
                if not _sound_file(job.folder.weights, job.spec):
                    yield from self._train(job, trainer := self.cohort.trainer(job.spec, job.replayed))
            return self._score(job, record)
        except NotReplayable as error:
            return Ending("eager", str(error))
        except (Exception, SystemExit) as error:
            if is_device_fault(error):
                return Ending("device", explain_device_fault(self._device, error))
            if _is_about_files(error, job) or (record and isinstance(error, InputError | OSError)):
                raise
            cause = f"{type(error).__name__}: {error}"
            if record:
                raise InputError(
                    f"{run_title(job.spec)} could not be scored ({cause}). Its record and weights are kept."
                ) from error
            if isinstance(error, Diverged | NonFiniteOutput):
                job.folder.checkpoint.unlink(missing_ok=True)  # it may be beyond saving too
                return _recorded(job, failed_record(job.spec, getattr(error, "step", steps), str(error)))
            if not job.in_cohort:
                write_text(job.folder.error_log, traceback.format_exc())
                reached = trainer.step if trainer else steps - job.steps_left()
                _recorded(job, failed_record(job.spec, min(reached + 1, steps), without_paths(cause)))
            return Ending("raised")

    def _train(self, job: Job, trainer: Trainer) -> Iterator[bool]:
        """Leave weights.pt and history.csv in the folder, continuing from its checkpoint if it has one."""
        folder, options, images = job.folder, self._options, self.cohort.images("train")
        keep_copies(folder, plugin_sources(job.spec))
        _codes_file(job).unlink(missing_ok=True)
        if saved := _sound_file(folder.checkpoint, job.spec):
            if self._device.type == "cpu":
                torch.set_num_threads(saved["threads"])  # sums round differently at another thread count
            try:
                trainer.restore(saved["trainer"])
            except CannotResume as reason:
                log.warning("%s starts again. %s", run_title(job.spec), reason)
                saved = None
        clock = observers.Clock(self.cohort, saved or {})

        def stamp() -> dict[str, Any]:
            spec = json.dumps({**job.spec.sections(), "seed": job.spec.seed})
            return {"id": job.spec.id, "spec": spec, "threads": torch.get_num_threads(), **clock.read()}

        every = options.score_every
        watching = [
            *([Scores(every, job.spec, self.cohort.dataset, images, self.cohort.paused)] if every else []),
            observers.Checkpoints(folder.checkpoint, options.checkpoint_seconds, stamp),
            observers.ProgressNotes(partial(write_note, folder)),
            observers.HistoryFile(folder.history),
            *([observers.TensorBoard(folder.path / "tensorboard")] if options.tensorboard else []),
        ]
        validation = self.cohort.images("validation") if trainer.settings.validate_every else None
        yield from observers.train(trainer, images, validation, clock, watching)
        manner = {
            "compiled": trainer.compiled,
            "replayed": job.replayed,
            "runs_on_device": clock.mean_company(),
        }
        results = {
            "kept_step": trainer.kept_step,
            "outline": outline_of(self.cohort.dataset),
            "environment": describe_environment(self._device) | manner,
            "model": {name: value.cpu() for name, value in trainer.model.state_dict().items()},
        }
        checkpoints.save(folder.weights, stamp() | results)
        folder.checkpoint.unlink(missing_ok=True)

    def _score(self, job: Job, record: Record | None) -> Ending:
        model, saved = load_weights(job.spec, job.folder, self.cohort.dataset)
        if record is None:
            record = new_record(job.spec)
            record["timings"]["training_seconds"] = round(saved["seconds"], 3)
            record["environment"] = saved["environment"]
            record["parameters"] = describe_parameters(model, self.cohort.dataset)
            record["facts"] = json.loads(json.dumps(model.facts(), allow_nan=False))
            if job.spec.training["validate_every"]:
                record["facts"]["kept_step"] = saved["kept_step"]
        metrics, rows = outstanding_metrics(record, job.spec.metrics), record["evaluation"]["rows"]
        if metrics and not self._scores:
            codes = encode_splits(model.to(self._device), self.cohort.dataset, rows)
            checkpoints.save(_codes_file(job), {"id": job.spec.id, "codes": {rows: codes}})
            return Ending("encoded", "trained, and yet to be scored")
        codes = (_sound_file(_codes_file(job), job.spec) or {}).get("codes", {}).get(rows)
        add_scores(record, model.to(self._device), self.cohort.dataset, metrics, codes)
        return _recorded(job, record)


def record_death(job: Job, how: str) -> Ending:
    """For a run that had its worker to itself."""
    cause, title = f"the worker process {how}", run_title(job.spec)
    try:
        with suppress(Busy), holding(job.folder):  # another command may have taken the run over
            step = job.spec.steps if job.folder.weights.exists() else noted_step(job.folder)
            if (state := job.state(retry_failed=True)) == "score":  # its record is sound, and stays
                write_note(job.folder, step, cause)
                return Ending("blocked", f"{title}: while scoring, {cause}. The weights are kept.")
            if state == "train":
                write_record(job.folder.record, failed_record(job.spec, step, cause))
            remove_note(job.folder)
    except OSError as error:
        remedy = "Make room, then repeat the command to resume"
        return Ending(
            "halt", f"{title}: {cause}, and that could not be recorded ({error.strerror}). {remedy}."
        )
    return Ending("recorded")


def _recorded(job: Job, record: Record) -> Ending:
    write_record(job.folder.record, publishable(with_summaries(record)))
    if job.folder.weights.exists():
        job.folder.checkpoint.unlink(missing_ok=True)
    _codes_file(job).unlink(missing_ok=True)
    remove_note(job.folder)
    return Ending("recorded")


def _codes_file(job: Job) -> Path:
    return job.folder.path / ".codes.pt"


def _sound_file(path: Path, spec: RunSpec) -> dict[str, Any] | None:
    """What `path` holds. A file that is of no use to this run is removed."""
    if not path.exists():
        return None
    with suppress(checkpoints.DamagedFile):
        if (saved := checkpoints.load(path))["id"] == spec.id:
            return saved
    log.warning("%s is damaged or belongs to another run, so that work is done again.", path)
    path.unlink()
    return None


def _is_about_files(error: BaseException, job: Job) -> bool:
    """Whether the storage is at fault, and not the run."""
    if isinstance(error, OSError):
        return is_storage_error(error) or str(error.filename).startswith(str(job.folder.path))
    if isinstance(error, InputError):
        return isinstance(error, checkpoints.NewerFile) or isinstance(error.__cause__, OSError)
    return False
