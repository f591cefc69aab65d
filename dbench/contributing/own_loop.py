"""`dbench.add_row`: encoders from a user's own training loop, as a row of a table.

Only their codes are seen. So the records hold no weights, time or parameter count, and say `trained_elsewhere`.
"""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace as changed
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import nn

from dbench.config.gin_reader import Binding
from dbench.config.layers import Overrides, protocol_name
from dbench.config.resolve import affects, resolve, with_data
from dbench.config.spec import RunSpec
from dbench.datasets.catalogue import load_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.few_labels import ALL_LABELS, FEW_LABELS, require_labels
from dbench.errors import InputError
from dbench.evaluation.encoders import Inputs, OwnCodes, encode_with
from dbench.evaluation.scores import add_scores, outstanding_metrics, scored_splits
from dbench.metrics.notices import warn
from dbench.models.contract import Context, Model
from dbench.networks.family import Networks
from dbench.paths import publishable
from dbench.registry import MODELS, Entry
from dbench.reporting.tables import table_key
from dbench.results.record import Record, new_record, with_summaries, write_record
from dbench.results.row import ROW_NAME
from dbench.results.store import RECORD_NAME, RunFolder, require_writable

log = logging.getLogger(__name__)

Encoder = Callable[..., Any]
Supervision = Literal["unsupervised", "weakly_supervised", "pretrained"]


class _Elsewhere(Model):
    """Stands for the user's model where a run's settings are resolved and its codes are scored."""

    takes_steps = False


def add_row(
    name: str,
    encoders: Iterable[Encoder] | Mapping[int, Encoder],
    dataset: str | Path | Dataset,
    *,
    out: str | Path = "results",
    protocol: str = "paper",
    metrics: str | Sequence[str] | None = None,
    bindings: str | Iterable[str] = (),
    supervision: Supervision = "unsupervised",
    labels: bool | int = False,
    inputs: Inputs | None = None,
    batch_size: int = 256,
    replace: bool = False,
) -> list[Record]:
    """Score one trained encoder for each seed, write a record for each, and return those.

    `encoders` are for seeds 0, 1, ..., or a dictionary by seed. They, `inputs` and `batch_size` are as for
    `score_encoder`. `dataset` is a name, a path, or what `load_dataset` gave, with its settings.
    The row joins the table that `run` fills for the same `protocol`, `bindings` and `out`, among the models of
    its `supervision`. One that trained on `dataset.torch("train", labels=N)` gives the same `labels` instead.
    The same encoders again only add `metrics`. Others, under a name that the table has, need `replace`.
    """
    if supervision not in get_args(Supervision) or (labels and supervision != "unsupervised"):
        raise InputError(
            f"Give either `labels`, as to Dataset.torch, or a supervision from: {', '.join(get_args(Supervision))}."
        )
    spec, data = _table_spec(name, dataset, protocol, metrics, bindings)
    model = {**spec.model, "supervision": supervision, "trained_elsewhere": True}
    if labels is not False:
        if not isinstance(labels, Integral) or labels < 1:
            raise InputError(f"labels is True, or the number of labelled images that it saw, not {labels!r}.")
        kind, count = (ALL_LABELS, data.spare_labels()) if labels is True else (FEW_LABELS, int(labels))
        model |= {"supervision": kind, "labels": count}
        require_labels(model, data, 'Train it on torch("train", labels=N), with N of {} or less.')
    require_writable(out := Path(out).expanduser())
    splits = scored_splits(data, spec.evaluation["rows"], model)
    codes = {
        seed: encode_with(one, data, splits, seed, inputs, batch_size) for seed, one in _by_seed(encoders)
    }
    if len(shapes := {own.codes["test"].shape[1:] for own in codes.values()}) > 1:
        sizes = " and ".join(" x ".join(map(str, shape)) for shape in sorted(shapes))
        raise InputError(f"The encoders give {sizes} latents, so they are not one model. Add a row for each.")
    spec = changed(spec, model=model | {"weights_digest": _digest_of(codes)})
    earlier = _namesakes(spec, out, replace)
    folders = {seed: RunFolder.of(changed(spec, seed=seed), out) for seed in sorted(codes)}
    records = [_scored(changed(spec, seed=seed), data, codes[seed], folders[seed]) for seed in folders]
    for record in records:  # only now, so that an error leaves no part of a row
        write_record(folders[record["seed"]].record, record)
    for folder in earlier:
        _remove(folder)
    warn(list(dict.fromkeys(notice for record in records for notice in record["notices"])))
    return records


def _table_spec(
    name: str,
    dataset: str | Path | Dataset,
    protocol: str,
    metrics: str | Sequence[str] | None,
    bindings: str | Iterable[str],
) -> tuple[RunSpec, Dataset]:
    """The settings and the data of a run in that table."""
    if (name := MODELS.checked_name(name)) in MODELS:
        raise InputError(f"{name} is a model that dbench trains. Give your row another name.")
    if not isinstance(dataset, str | PathLike | Dataset):
        raise InputError(f"Give a name, a path or what load_dataset returns, not a {type(dataset).__name__}.")
    overrides = Overrides((), [bindings] if isinstance(bindings, str) else list(bindings))
    source, given = str(dataset), {}
    if isinstance(dataset, Dataset):
        if dataset.reload is None:
            raise InputError(
                "A table needs to know its data, and this Dataset was made or changed by hand. Register it with "
                "@dbench.register_dataset, and give what dbench.load_dataset returns."
            )
        if any(binding.owner == "dataset" for layer in overrides.layers for binding in layer):
            raise InputError(
                "A Dataset brings its own settings. Give them to load_dataset, not in `bindings`."
            )
        source, given = dataset.reload.args[0], dataset.reload.keywords
    overrides.check([source])
    own = [Binding((), "dataset", key, value, "load_dataset") for key, value in given.items()]
    entry = Entry(name, _Elsewhere, 1, {}, None, {})
    spec = resolve(entry, source, protocol_name(protocol), [own, *overrides.layers], metrics)
    overrides.require_effect(lambda binding: affects(binding, spec))
    data = load_dataset(source, **spec.dataset["settings"])
    if isinstance(dataset, Dataset) and data.fingerprint != dataset.fingerprint:
        raise InputError(
            f"{data.name} has changed since it was loaded. Restore it, or load it and train again."
        )
    return with_data(spec, data), data


def _by_seed(encoders: Any) -> Iterator[tuple[int, Encoder]]:
    if isinstance(encoders, Mapping):
        pairs: Iterable[tuple[Any, Any]] = encoders.items()
    elif isinstance(encoders, nn.ModuleList) or (isinstance(encoders, Iterable) and not callable(encoders)):
        pairs = enumerate(encoders)
    else:
        pairs = [(0, encoders)]  # an nn.Sequential is one encoder, and no list of them
    for seed, encoder in pairs:
        if not isinstance(seed, Integral) or int(seed) < 0 or not callable(encoder):
            raise InputError(
                "Give a list of encoders, or a dictionary of them by seeds from 0. "
                f"This has a {type(encoder).__name__} under {seed!r}."
            )
        yield int(seed), encoder


def _digest_of(codes: Mapping[int, OwnCodes]) -> str:
    """It stands for the weights in the row's id, so that no two rows can be taken for one."""
    seeds: dict[str, int] = {}
    for seed, own in sorted(codes.items()):
        content = hashlib.sha256(b"".join(codes.tobytes() for codes in own.codes.values()))
        if not all(np.isfinite(codes).all() for codes in own.codes.values()):
            raise InputError(f"The encoder of seed {seed} gives NaN or infinity. Train it again.")
        if (twin := seeds.setdefault(content.hexdigest(), seed)) != seed:
            raise InputError(
                f"The encoders of seeds {twin} and {seed} give the same codes, which would understate the row's "
                "error. Train a new network for each seed, or give just one."
            )
    if not seeds:
        raise InputError("There is no encoder. Give a list with one for each seed.")
    return hashlib.sha256(repr(seeds).encode()).hexdigest()


def _namesakes(spec: RunSpec, out: Path, replace: bool) -> list[RunFolder]:
    """The runs of other rows that have this name in this table, if they may be replaced."""
    row, found = RunFolder.of(spec, out).path.parent, []
    for path in sorted(row.parent.glob(f"{spec.model['name']}-*/*/{RECORD_NAME}")):
        record = (folder := RunFolder(path.parent)).read()
        if not record or folder.path.parent == row or table_key(record) != table_key(new_record(spec)):
            continue
        if record["evaluation"].get("reduction") != spec.evaluation.get("reduction"):
            continue  # a row of its own
        if not RunSpec.from_record(record).trained_elsewhere:
            raise InputError(f"dbench trained {folder.path.parent}. Give your row another name.")
        if not replace:
            raise InputError(
                f"{folder.path.parent} holds other codes or seeds under this name. Give another name, or "
                "replace=True to put these in the place of all of them."
            )
        found.append(folder)
    return found


def _scored(spec: RunSpec, dataset: Dataset, codes: OwnCodes, folder: RunFolder) -> Record:
    record = folder.read() or new_record(spec) | {"notices": codes.notices}
    height, width, channels = dataset.image_shape
    shape, size = (channels, height, width), spec.networks["latent_size"]
    model = _Elsewhere(Context(shape, size, Networks(shape), spec.training_settings, 0))
    model.latent_blocks = codes.blocks
    encoded = {split: {"codes": torch.from_numpy(values)} for split, values in codes.codes.items()}
    for split, values in codes.raw_codes.items():
        encoded[split] |= {} if values is None else {"raw_codes": torch.from_numpy(values)}
    add_scores(record, model, dataset, outstanding_metrics(record, spec.metrics), encoded)
    for metric, entry in record["metrics"].items():
        for cause in entry["failed"].values():
            log.error("%s: the metric %s failed (%s).", spec.label, metric, cause)
    skipped = {metric: entry["skipped"].get("test") for metric, entry in record["metrics"].items()}
    if not record["scores"] and all(skipped.values()):
        reasons = "".join(f" {metric} {reason}." for metric, reason in skipped.items())
        raise InputError(f"The row would have no score.{reasons} Give other `metrics`.")
    return publishable(with_summaries(record))


def _remove(folder: RunFolder) -> None:
    """Whatever else the user keeps there stays."""
    folder.record.unlink()
    (folder.path.parent / ROW_NAME).unlink(missing_ok=True)
    with suppress(OSError):
        folder.path.rmdir()
        folder.path.parent.rmdir()
