"""Training one run in its folder: resuming, checkpointing, and saving the weights."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from dbench.config.spec import RunSpec
from dbench.files import write_text
from dbench.results.store import RunFolder
from dbench.training import checkpoints
from dbench.training.batches import DeviceImages
from dbench.training.devices import describe_environment
from dbench.training.history import as_csv
from dbench.training.loop import Trainer

log = logging.getLogger(__name__)

# Checkpoints take at most this share of the time.
_SAVING_SHARE = 0.02


def train_in_folder(
    trainer: Trainer,
    spec: RunSpec,
    folder: RunFolder,
    images: DeviceImages,
    validation: DeviceImages | None,
    checkpoint_seconds: float,
    on_step: Callable[[int], None],
) -> None:
    """Leave weights.pt and history.csv in `folder`, continuing from its checkpoint if it has one."""
    earlier_seconds = _resume(trainer, spec, folder)
    started = time.monotonic()

    def stamp() -> dict[str, Any]:
        seconds = earlier_seconds + time.monotonic() - started
        return {"id": spec.id, "seconds": seconds, "threads": torch.get_num_threads()}

    due = started + checkpoint_seconds
    try:
        for step in trainer.steps(images, validation):
            if (now := time.monotonic()) >= due:
                checkpoints.save(folder.checkpoint, {**stamp(), "trainer": trainer.state()})
                cost = time.monotonic() - now
                due = now + max(checkpoint_seconds, cost / _SAVING_SHARE if checkpoint_seconds else 0)
            on_step(step)
    finally:
        if trainer.history.rows:
            write_text(folder.history, as_csv(trainer.history.rows))
    device = next(trainer.model.parameters()).device
    weights = {name: value.cpu() for name, value in trainer.model.state_dict().items()}
    details = {
        "kept_step": trainer.kept_step,
        "environment": describe_environment(device) | {"compiled": trainer.compiled},
    }
    checkpoints.save(folder.weights, {**stamp(), **details, "model": weights})
    folder.checkpoint.unlink(missing_ok=True)


def has_weights(spec: RunSpec, folder: RunFolder) -> bool:
    """Whether an unfinished run needs only its scores."""
    return _sound_file(folder.weights, spec) is not None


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


def _resume(trainer: Trainer, spec: RunSpec, folder: RunFolder) -> float:
    """The seconds of training that the checkpoint holds."""
    if not (saved := _sound_file(folder.checkpoint, spec)):
        return 0.0
    torch.set_num_threads(saved["threads"])  # sums round differently at another thread count
    trainer.restore(saved["trainer"])
    return saved["seconds"]
