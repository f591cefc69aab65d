"""Adding finished runs to a leaderboards folder."""

import logging
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from dbench.config.spec import RunSpec
from dbench.contributing.submission import standards
from dbench.contributing.submission.card import BLANK_CARD, SETTINGS_NAME, card_as_markdown, checked_card
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.references import References
from dbench.evaluation.trained import dataset_of, load_weights, require_current_code
from dbench.evaluation.udr import row_udr
from dbench.execution.describe import settings_as_gin
from dbench.figures.traversals import save_traversal
from dbench.files import replacing, write_text
from dbench.plugins import blaming_plugin
from dbench.reporting.collection import collect
from dbench.reporting.formats import lay_out
from dbench.reporting.outputs import write_leaderboard
from dbench.results.record import write_record
from dbench.results.row import TRAVERSAL_NAME, Row, group_rows, read_row, update_row
from dbench.results.store import RunFolder, find_runs

log = logging.getLogger(__name__)

RECORDS = "records"


@dataclass(frozen=True)
class _Accepted:
    row: Row
    dataset: Dataset
    settings: RunSpec  # resolved afresh
    card: dict[str, Any]


def submit(
    results: Iterable[str | Path], to: Path, card: Mapping[str, Any], dataset: str | None = None
) -> list[Path]:
    """Add every row under `results` to `to`/records, or none if any is refused. Returns their folders."""
    card = checked_card(card)
    rows = group_rows(find_runs(results))
    for row in rows:
        with _naming(row):
            standards.require_safe_names(row.spec)
            standards.require_real_protocol(row.spec)
    standards.require_one_code_version(rows)
    accepted = [_accept(row, to, card, dataset) for row in rows]
    references = References()
    try:
        with tempfile.TemporaryDirectory() as temporary, torch.random.fork_rng(devices=[]):
            for one in accepted:
                with _naming(one.row), blaming_plugin(one.row.spec.model["name"]):
                    _write_row(one, Path(temporary), references)
            _copy(Path(temporary), to / RECORDS)
    except OSError as error:
        raise InputError(
            f"Cannot write {error.filename or to}: {error.strerror}. Mend that or choose another folder with "
            "--to, then repeat the command."
        ) from error
    return [RunFolder.of(row.spec, to / RECORDS).path.parent for row in rows]


def rebuild_tables(to: Path) -> list[str]:
    """As `dbench leaderboard` does. Returns what had to be left out."""
    collection = collect([to / RECORDS])
    try:
        write_leaderboard(lay_out(collection), to)
    except InputError as error:
        raise InputError(f"The records were added, but the tables were not rebuilt. {error}") from error
    return [problem.describe(full_paths=True) for problem in collection.problems if problem.fault]


def _accept(row: Row, to: Path, card: Mapping[str, Any], source: str | None) -> _Accepted:
    spec = row.spec
    with _naming(row):
        standards.require_every_seed(row)
        standards.require_nothing_left_out(row)
        require_current_code(spec)
        target = RunFolder.of(spec, to / RECORDS)
        standards.require_continuation(row, target)
        dataset = dataset_of(spec, source)
        settings = standards.require_honest_labels(row, dataset)
        for folder in map(row.folder_of, row.ok):
            if not folder.weights.exists():
                raise InputError(
                    f"{folder.weights} is missing. Submit from the folder that `dbench run` wrote."
                )
        card = {**BLANK_CARD, **(read_row(target.path.parent) or {}).get("card", {}), **card}
    if spec.model["source_digest"] and not card["source"]:
        log.warning(
            "Nobody can verify %s without its code. Say where that is, with --source.", spec.model["name"]
        )
    return _Accepted(row, dataset, settings, dict(card))


def _write_row(accepted: _Accepted, out: Path, references: References) -> None:
    row, dataset = accepted.row, accepted.dataset
    folder = RunFolder.of(row.spec, out).path.parent
    log.info("Computing UDR, reference scores and a traversal for %s on %s.", folder.name, dataset.name)
    for record in row.records:
        write_record(RunFolder.of(RunSpec.from_record(record), out).record, record)
    sections = {
        "udr": row_udr(row, dataset),
        "references": references.of(row, dataset),
        "card": accepted.card,
    }
    update_row(folder, row.spec.configuration_id, **sections)
    picture = None
    # The first seed, not the best looking one.
    for record in row.ok[:1]:
        model, _ = load_weights(RunSpec.from_record(record), row.folder_of(record), dataset)
        if model.can_decode:
            save_traversal(model, dataset, folder / (picture := TRAVERSAL_NAME))
    write_text(folder / SETTINGS_NAME, "\n".join(settings_as_gin(accepted.settings)) + "\n")
    write_text(folder / "README.md", card_as_markdown(row, accepted.card, picture))


def _copy(staged: Path, records: Path) -> None:
    targets = {
        path: records / path.relative_to(staged) for path in sorted(staged.rglob("*")) if path.is_file()
    }
    for target in targets.values():
        if not target.resolve().is_relative_to(records.resolve()):
            raise InputError(f"{target} leads out of {records} through a link. Remove the link.")
    for path, target in targets.items():
        with replacing(target) as temporary:
            temporary.write_bytes(path.read_bytes())


@contextmanager
def _naming(row: Row) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Nothing was submitted, because of {row.folders[0]}. {error}") from error
