"""A trained model's codes for new samples, and the files that hold them."""

import csv
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from dbench.datasets.user.new_samples import Samples
from dbench.errors import InputError
from dbench.evaluation.representations import batch_size_for
from dbench.evaluation.trained import OpenRun
from dbench.files import replacing
from dbench.networks.pixels import to_unit_range
from dbench.plugins import blaming_plugin
from dbench.training.devices import full_float32

CODE_SUFFIXES = (".csv", ".npz")


@dataclass(frozen=True, eq=False)
class Encoding:
    """`codes[i]` belongs to `names[i]`."""

    key: str  # "file" for paths below a folder, "id" for the source's own ids, and "row" for row numbers
    names: Sequence[str] | range
    codes: NDArray[np.float32]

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
                stream.write(",".join([self.key, *(f"z{column}" for column in range(rows.shape[1]))]) + "\n")
                # Names are quoted, so that no reader takes one for a comment or splits it at a semicolon.
                writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
                writer.writerows([_inert(name), *row] for name, row in zip(self.names, rows, strict=True))


def _inert(name: object) -> object:
    """A spreadsheet would run a name that starts like a formula, if it also has what calls a function or a program."""
    is_formula = isinstance(name, str) and name.lstrip().startswith(tuple("=+-@")) and set(name) & set("=(|!")
    return f"./{name}" if is_formula else name


@torch.no_grad()
def encode_samples(run: OpenRun, samples: Samples, device: torch.device) -> Encoding:
    """Only one batch of samples is held at a time."""
    names, count = samples.names, len(samples.names)
    model, codes, done = run.model.to(device), None, 0
    with tqdm(total=count, desc="Encoding", unit=" samples", delay=1) as progress, full_float32():
        for batch in _batches(samples.slabs, batch_size_for(run.trained_on)):
            with blaming_plugin(run.spec.model["name"]):
                part = model.encode(to_unit_range(torch.from_numpy(batch).to(device))).float().cpu().numpy()
            if not (is_finite := np.isfinite(part).reshape(len(part), -1).all(axis=1)).all():
                raise InputError(
                    f"{samples.source}: the model gives NaN or infinity for {names[done + int(is_finite.argmin())]}. "
                    "Check that sample's values, or choose another seed."
                )
            if codes is None:
                codes = np.empty((count, *part.shape[1:]), np.float32)
            codes[done : done + len(batch)] = part
            done += len(batch)
            progress.update(len(batch))
    if codes is None or done != count:
        raise InputError(f"{samples.source} gave {done:,} samples instead of {count:,}. Check it.")
    return Encoding(samples.key, names, codes)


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
