"""A trained model's codes for new samples, and the files that hold them."""

import csv
import math
import os
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.importing import imported_names
from dbench.datasets.storage import exported_fields, image_slabs, preparation_of, values_of
from dbench.datasets.torch_rows import to_unit_range
from dbench.errors import InputError
from dbench.evaluation.representations import batch_size_for
from dbench.evaluation.trained import OpenRun
from dbench.files import replacing
from dbench.inputs.cells import is_number
from dbench.inputs.ids import are_files
from dbench.inputs.options import ReadOptions, user_path
from dbench.inputs.preparation import Preparation, Raw
from dbench.inputs.samples import Samples, open_samples
from dbench.plugins import blaming_plugin
from dbench.progress import progress_bar
from dbench.registry import DATASETS
from dbench.training.devices import full_float32

CODE_SUFFIXES = (".csv", ".npz")


@dataclass(frozen=True, eq=False)
class Encoding:
    """`codes[i]` belongs to `names[i]`."""

    key: str  # "file" for paths below a folder, "id" for the source's own ids, and "row" for row numbers
    names: Sequence[str] | range
    codes: NDArray[np.float32]
    latent_names: Sequence[str] = ()  # of the first latents, if the model has any

    def save(self, path: Path) -> None:
        with replacing(path) as temporary:
            if path.suffix.lower() == ".npz":
                with zipfile.ZipFile(temporary, "w") as archive:  # numpy.savez cannot name an array "file"
                    for name, array in ((self.key, np.array(self.names)), ("codes", self.codes)):
                        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                            np.save(member, array)
                return
            rows = self.codes.reshape(len(self.codes), -1)
            with temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
                csv.writer(stream, lineterminator="\n").writerow([self.key, *self._columns()])
                # Names are quoted, so that no reader takes one for a comment or splits it at a semicolon.
                writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
                writer.writerows([_inert(name), *row] for name, row in zip(self.names, rows, strict=True))

    def _columns(self) -> list[str]:
        """z0, z1, ...; for vector latents z0[0], z0[1], z1[0], ..., which `dbench score` joins again."""
        count, *width = [size for size in self.codes.shape[1:] if size > 1] or [1]
        parts = [f"[{part}]" for part in range(math.prod(width))] if width else [""]
        names = dict(enumerate(f" ({name})" for name in self.latent_names))
        return [f"z{latent}{names.get(latent, '')}{part}" for latent in range(count) for part in parts]


def _inert(name: object) -> object:
    """A spreadsheet would run a name that starts like a formula, if it also has what calls a function or a program."""
    is_formula = isinstance(name, str) and name.lstrip().startswith(tuple("=+-@")) and set(name) & set("=(|!")
    return f"./{name}" if is_formula else name


def prepared(given: Any, like: Preparation, options: ReadOptions) -> tuple[Samples, Iterator[NDArray[Any]]]:
    """The samples in a folder, a file, an array or a dataset, and runs of them as the model takes them."""
    if not isinstance(given, str | os.PathLike):
        samples = _of_array(given, like, options)
    elif (text := os.fspath(given)) and os.path.exists(path := user_path(text)):  # noqa: PTH110 (never raises)
        if exported_fields(path):
            return _of_dataset(load_dataset(path), like, options)
        samples = open_samples(path, options, like)
    elif text in DATASETS or DATASETS.spell(text) in imported_names():
        return _of_dataset(load_dataset(text), like, options)
    else:
        raise InputError(f"There is no file, folder or dataset {text!r}. Check --images.")
    return samples, like.apply(samples.raw, options.pixel_range)


def _of_array(given: Any, like: Preparation, options: ReadOptions) -> Samples:
    """A data frame keeps its index, and its columns go by name."""
    is_frame, is_turned = hasattr(given, "columns") and hasattr(given, "iloc"), options.samples == "columns"
    if is_frame:
        given = given.T if is_turned else given
        places = like.places_in("The data frame", _column_names(list(given.columns), like))
        given = given.iloc[:, places] if places else given
    try:
        array = np.atleast_1d(np.asarray(given.detach().cpu() if hasattr(given, "detach") else given))
    except (TypeError, ValueError) as error:
        raise InputError(f"The images are no array ({error}). Give one array, or a path.") from error
    raw = Raw.in_memory("The array", np.moveaxis(array, -1, 0) if is_turned and not is_frame else array)
    return _named(raw, tuple(map(str, given.index)) if is_frame else ())


def _column_names(labels: list[Any], like: Preparation) -> list[str]:
    """Numbers are names where those of the training columns were, as wavelengths are, unless they merely count."""
    counts = labels in (list(range(len(labels))), list(range(1, len(labels) + 1)))
    kinds = (str, Real) if any(map(is_number, like.column_names)) and not counts else (str,)
    return [str(one) if isinstance(one, kinds) else "" for one in labels]


def _named(raw: Raw, ids: tuple[str, ...]) -> Samples:
    rows = range(raw.shape[0])
    if not ids or ids == tuple(map(str, rows)):
        return Samples(raw, rows)
    return Samples(raw, ids, "file" if are_files(ids) else "id")


def _of_dataset(
    dataset: Dataset, like: Preparation, options: ReadOptions
) -> tuple[Samples, Iterator[NDArray[Any]]]:
    """Its images are prepared already, so they must have been prepared alike."""
    own, ids, remedy = preparation_of(dataset), getattr(dataset, "row_names", ()), "Give its source"
    for name in ("pixel_range", "samples"):
        options.refuse(name, f"{dataset.name} is a dataset", remedy)
    if (own.shape, own.holds_images) != (like.shape, like.holds_images):
        raise InputError(f"{dataset.name} has {dataset.size_in_words}, unlike the training set. {remedy}.")
    ours, theirs = ([tuple(pair) for pair in one.pixel_range or [(0, 255)]] for one in (own, like))
    if ours != theirs and not {*ours, *theirs} <= {(0, 1), (0, 255)}:
        raise InputError(
            f"{dataset.name} has another black and white than the training images had. {remedy}."
        )
    raw = values_of(dataset, like.places_in(dataset.name, own.column_names))
    raw = replace(raw, column_names=like.column_names)
    return _named(raw, ids), image_slabs(dataset) if like.holds_images else like.apply(raw)


@torch.no_grad()
def encode_samples(
    run: OpenRun, given: Any, options: ReadOptions, device: torch.device, extrapolate: bool
) -> Encoding:
    """Only one batch of samples is held at a time."""
    like = preparation_of(run.trained_on)
    samples, slabs = prepared(given, replace(like, spans=()) if extrapolate else like, options)
    names, count, source = samples.ids, len(samples.ids), samples.raw.source
    model, codes, done = run.model.to(device), None, 0
    with progress_bar("Encoding", count, " samples") as progress, full_float32():
        for batch in _batches(slabs, batch_size_for(run.trained_on)):
            with blaming_plugin(run.spec.model["name"]):
                part = model.encode(to_unit_range(torch.from_numpy(batch).to(device))).float().cpu().numpy()
            if not (is_finite := np.isfinite(part).reshape(len(part), -1).all(axis=1)).all():
                raise InputError(
                    f"{source}: the model gives NaN or infinity for {names[done + int(is_finite.argmin())]}. "
                    "Check that sample's values, or choose another seed."
                )
            if codes is None:
                codes = np.empty((count, *part.shape[1:]), np.float32)
            codes[done : done + len(batch)] = part
            done += len(batch)
            progress.update(len(batch))
    if codes is None or done != count:
        raise InputError(f"{source} gave {done:,} samples instead of {count:,}. Check it.")
    return Encoding(samples.key, names, codes, getattr(model, "latent_names", ()))


def _batches(slabs: Iterator[NDArray[Any]], size: int) -> Iterator[NDArray[Any]]:
    """The same batches whatever the source, as sums round differently in others."""
    parts, held = [], 0
    for slab in slabs:
        while len(slab):
            parts.append(slab[: size - held])
            slab, held = slab[size - held :], held + len(parts[-1])
            if held == size:
                yield np.concatenate(parts)
                parts, held = [], 0
    if parts:
        yield np.concatenate(parts)
