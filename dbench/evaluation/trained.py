"""Opening a stored run."""

import logging
from pathlib import Path
from typing import Any

from dbench.config.spec import RunSpec
from dbench.datasets.catalogue import load_dataset
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.unfinished import Unfinished
from dbench.models.contract import Model
from dbench.registry import DATASETS, MODELS, NETWORKS
from dbench.reporting.collection import collect
from dbench.results.store import RECORD_NAME, RunFolder
from dbench.training import checkpoints
from dbench.training.building import with_weights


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
    if dataset.fingerprint != spec.dataset["fingerprint"]:
        raise InputError(f"{source or name} is not the data that these runs trained on. Restore that data.")
    return dataset


def require_same_code(spec: RunSpec) -> None:
    for registry, stored in ((MODELS, spec.model), (NETWORKS, spec.networks)):
        if stored["name"] not in registry:
            raise InputError(
                f"The {registry.kind} {stored['name']!r} is unknown. Load it with --plugin FILE."
            )
        if registry.get(stored["name"]).source_digest != stored["source_digest"]:
            raise InputError(
                f"The plugin {stored['name']} has been edited since this run was planned or trained. "
                "Restore that version of it, or train again."
            )


def require_current_code(spec: RunSpec) -> None:
    """For making new numbers. An older version's weights still open, but today's code may read them otherwise."""
    require_same_code(spec)
    for registry, stored in ((MODELS, spec.model), (NETWORKS, spec.networks)):
        if (version := registry.get(stored["name"]).version) != stored["version"]:
            raise InputError(
                f"These runs used version {stored['version']} of {stored['name']}, and this is version {version}. "
                "Train again, or install the release that they were made with."
            )


def load_weights(spec: RunSpec, folder: RunFolder, dataset: Dataset) -> tuple[Model, dict[str, Any]]:
    """The trained model, on the CPU in evaluation mode, and the rest of what weights.pt holds."""
    if not folder.weights.exists():
        raise InputError(f"{folder.weights} is missing. Restore it, or delete its folder to train it again.")
    saved = checkpoints.load(folder.weights)
    if saved["id"] != spec.id:
        raise InputError(f"{folder.weights} belongs to another run. Delete its folder to train it again.")
    return with_weights(spec, dataset, saved.pop("model")), saved


def load_model(run: str | Path, dataset: str | Path | None = None, *, by: str | None = None) -> Model:
    """The trained model in a run's folder. `dataset` is the path of the data, if it was given as one.

    A row's folder gives its best seed `by` a score or "udr", and names it. An unfinished run gives
    the model in its checkpoint, with a notice.
    """
    folder = RunFolder(Path(run))
    if any(folder.path.glob(f"*/{RECORD_NAME}")):
        folder = _best_seed(folder.path, by)
    if folder.checkpoint.exists() and not folder.record.exists():
        unfinished = Unfinished(folder)
        require_same_code(unfinished.spec)
        logging.getLogger(__name__).warning("%s is %s.", run, unfinished.description)
        return unfinished.model(dataset_of(unfinished.spec, dataset))
    if (record := folder.read()) is None:
        raise InputError(
            f"{run} holds no result.json. Give the folder of one seed or one row, as in results/.../seed-0."
        )
    spec = RunSpec.from_record(record)
    require_same_code(spec)
    return load_weights(spec, folder, dataset_of(spec, dataset))[0]


def _best_seed(path: Path, by: str | None) -> RunFolder:
    row, *others = (row for table in collect([path]).tables for row in table.rows)
    if others or not row.ok:
        raise InputError(f"{path} does not hold the trained seeds of one row. Give one seed's folder.")
    rule = by or row.usual_rule
    best = row.choose_seed(row.merits(rule)) if rule else None
    if best is None and len(row.ok) > 1:
        raise InputError(
            f"{path} has nothing to choose a seed by. Run `dbench evaluate` with --udr, or give one seed's folder."
        )
    record = best or row.ok[0]
    logging.getLogger(__name__).warning(
        "Seed %d is the best of %d by %s.", record["seed"], len(row.ok), rule or "default"
    )
    return row.folder_of(record)
