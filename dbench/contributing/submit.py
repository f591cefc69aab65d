"""Adding finished runs to a leaderboards folder, with the model card that describes their row."""

import logging
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from dbench.config.resolve import stored_metric_settings
from dbench.config.spec import RunSpec, settings_as_gin
from dbench.contributing import standards
from dbench.contributing.repetition import Claim, claim_of, rescore
from dbench.datasets.catalogue import dataset_status, may_be_shown
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.references import References, require_metric, row_udr
from dbench.evaluation.scores import outstanding_metrics
from dbench.evaluation.trained import dataset_of, load_weights, require_current_code
from dbench.figures._drawing import save_examples
from dbench.figures.traversals import save_traversal
from dbench.files import replacing, write_text
from dbench.hashing import plain
from dbench.paths import publishable
from dbench.plugins import blaming_plugin
from dbench.registry import DATASETS, METRICS
from dbench.reporting.collection import EXAMPLES_NAME, RECORDS, collect
from dbench.reporting.factors import row_factors
from dbench.reporting.outputs import write_leaderboard
from dbench.reporting.pages import lay_out
from dbench.reporting.tables import table_key
from dbench.reporting.terminal import format_titled
from dbench.results.record import write_record
from dbench.results.row import (
    BLANK_CARD,
    ROW_NAME,
    TRAVERSAL_NAME,
    Row,
    group_rows,
    is_own_row,
    read_row,
    replaced_winners,
    settings_tried,
    standing,
    update_row,
)
from dbench.results.store import RECORD_NAME, RunFolder, find_runs
from dbench.results.wording import format_parameters, format_search, format_seeds, format_settings, printable
from dbench.training.batches import read_images

log = logging.getLogger(__name__)
SETTINGS_NAME = "settings.gin"
_MAX_LENGTH = 2000


def checked_card(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that were given, which replace those of an earlier submission."""
    card = {name: value for name, value in fields.items() if value is not None}
    if card.get("settings_tried", 1) < 1:
        raise InputError("--settings-tried counts the submitted setting too, so it is at least 1.")
    for name, value in card.items():
        if isinstance(value, str):
            if len(value) > _MAX_LENGTH:
                raise InputError(f"--{name} is over {_MAX_LENGTH:,} characters long. Shorten it.")
            card[name] = "\n".join(map(printable, value.strip().splitlines()))
    return card


def card_as_markdown(row: Row, card: Mapping[str, Any], picture: str | None) -> str:
    """The names in the heading and the command have been checked. All other text stands in code blocks."""
    spec = row.spec
    model, dataset, protocol = spec.model["name"], spec.dataset["name"], spec.protocol["name"]
    failed = [record["seed"] for record in row.failed]
    code = spec.model["source_digest"]
    facts = {
        "Authors": card["authors"],
        "Source": card["source"],
        "Code": f"plugin, digest {code[:16]}" if code else f"built in, version {spec.model['version']}",
        "Supervision": spec.model["supervision"],
        **({"Weights digest": spec.model["weights_digest"]} if "weights_digest" in spec.model else {}),
        "Settings": format_settings(plain(spec.model["settings"])) or "none",
        **({"Parameters": format_parameters(row)} if row.parameters is not None else {}),
        "Settings tried": card["settings_tried"],
        **({"Search": format_search(row.search)} if row.search else {}),
        "Seeds": format_seeds(range(len(row.records))),
        "Failed seeds": format_seeds(failed) or "none",
    }
    plugin = " --plugin FILE" if code else ""
    blocks = [
        f"# `{model}` on `{dataset}`, protocol `{protocol}`",
        _fenced(card["description"]) if card["description"] else "",
        _fenced(
            "\n".join(f"{name}: {printable(str(value or 'not stated'))}" for name, value in facts.items())
        ),
        _fenced(format_titled(factors)) if (factors := row_factors(row)) else "",
        f"![Latent traversals of the first seed that succeeded]({picture})" if picture else "",
        "To train it again, from this folder:",
        _fenced(
            f"dbench run{plugin} --model {model} --dataset {dataset} --protocol {protocol} "
            f"--seeds {len(row.records)} --gin-file {SETTINGS_NAME} --out ~/dbench-results"
        ),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


_CARD_NAME = "README.md"


@dataclass(frozen=True)
class _Accepted:
    row: Row
    dataset: Dataset
    settings: RunSpec  # resolved afresh
    card: dict[str, Any]


def submit(
    results: Iterable[str | Path],
    to: Path,
    card: Mapping[str, Any],
    dataset: str | None = None,
    pictures: bool = False,
    **options: Any,
) -> list[Path]:
    """Add every row under `results` to `to`/records, or none if any is refused. Returns their folders.

    `pictures` publishes traversals even of data with no open licence. `options` are the execution flags for rescoring.
    """
    card = checked_card(card)
    rows = _standing(group_rows(find_runs(results)), to / RECORDS)
    for row in rows:
        with _naming(row):
            standards.require_no_paths(row)
            standards.require_real_protocol(row.spec)
    standards.require_one_code_version(rows)
    metrics = _metrics_by_table(rows, to / RECORDS)
    accepted = [_accept(row, to, card, dataset, metrics[table_key(row.records[0])]) for row in rows]
    references = References()
    try:
        with tempfile.TemporaryDirectory() as temporary, torch.random.fork_rng(devices=[]):
            for one in accepted:
                with _naming(one.row), blaming_plugin(one.row.spec.model["name"]):
                    rescored = replace(one, row=_rescored(one, dataset, options))
                    _write_row(rescored, Path(temporary), references, pictures)
            _copy(Path(temporary), to / RECORDS)
    except OSError as error:
        raise InputError(
            f"Cannot write {error.filename or to}: {error.strerror}. Mend that or choose another folder with "
            "--to, then repeat the command."
        ) from error
    return [RunFolder.of(row.spec, to / RECORDS).path.parent for row in rows]


def rebuild_tables(to: Path, submitted: Sequence[Path]) -> list[str]:
    """As `dbench leaderboard` does. Returns what had to be left out."""
    collection = collect([to / RECORDS])
    try:
        write_leaderboard(lay_out(collection, to), to)
    except InputError as error:
        raise InputError(f"The records were added, but the tables were not rebuilt. {error}") from error
    folders = {folder.resolve() for folder in submitted}
    for table in (table for table in collection.tables if table.differences):
        for row in (row for row in table.rows if folders.intersection(row.folders)):
            log.warning(
                "%s is not ranked with the other rows for %s, which differ in %s: it is in the table %s. "
                "`dbench compare` shows any scores that two rows share. To rank it with one of them, train that row "
                "again with the command on its page, and submit it too.",
                *map(printable, (row.label, table.dataset, ", ".join(table.differences), table.title)),
            )
    return [problem.describe(full_paths=True) for problem in collection.problems if problem.fault]


def _standing(rows: Sequence[Row], records: Path) -> list[Row]:
    """Each with the search that chose it, and without the winners that later searches have replaced."""
    for row in rows:
        with _naming(row):
            standards.require_safe_names(row.spec)
            target = RunFolder.of(row.spec, records).path.parent
            files = [read_row(folder) or {} for folder in (*row.folders, target)]
        own = [one for one in files if one.get("configuration_id") == row.configuration_id]
        if search := max((one["search"] for one in own if "search" in one), key=standing, default=None):
            also_run = {"also_run": True} if any(map(is_own_row, own)) else {}
            row.stored = {"search": search | also_run}
    replaced = replaced_winners(rows)
    dropped = [row for row in rows if row.configuration_id in replaced and not is_own_row(row.stored)]
    for row in dropped:
        later = replaced[row.configuration_id].folders[0]
        log.warning("%s is left out, as the later search of %s replaces it.", row.folders[0], later.name)
    return [row for row in rows if row not in dropped]


def _metrics_by_table(rows: Sequence[Row], records: Path) -> dict[str, list[str]]:
    """Every metric that a new or an earlier row of the table holds, so that no row shows only its best."""
    earlier = collect([records]).tables if any(records.rglob(RECORD_NAME)) else []
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for row in (*rows, *(row for table in earlier for row in table.rows)):
        found[table_key(row.records[0])] |= {name: None for record in row.ok for name in record["metrics"]}
    return {key: list(names) for key, names in found.items()}


def _accept(
    row: Row, to: Path, card: Mapping[str, Any], source: str | None, metrics: Sequence[str]
) -> _Accepted:
    """All that can be checked without scoring."""
    spec = row.spec
    with _naming(row):
        standards.require_every_seed(row)
        standards.require_nothing_left_out(row)
        require_current_code(spec, row.folder_of(row.records[0]))
        target = RunFolder.of(spec, to / RECORDS)
        standards.require_continuation(row, target)
        dataset = dataset_of(spec, source)
        settings = standards.require_honest_labels(row, dataset)
        for record in row.records:
            folder = row.folder_of(record)
            for fault in standards.score_faults(record):
                raise InputError(printable(f"{folder.record} {fault}. {standards.RECORD_AGAIN}"))
            for name in record["metrics"]:
                require_metric(name, folder)
            if record["status"] == "ok" and not folder.weights.exists():
                raise InputError(
                    f"{folder.weights} is missing. Submit from the folder that `dbench run` wrote."
                )
        if row.ok and not metrics:
            raise InputError("It has no scores. Add some with `dbench evaluate RESULTS --metrics NAMES`.")
        earlier = read_row(target.path.parent) or {}
        given, card = card, {**BLANK_CARD, **earlier.get("card", {}), **card}
        if search := row.search:
            count = given.get("settings_tried") or max(settings_tried(search), card["settings_tried"] or 0)
            card = {**card, "settings_tried": count}
            standards.require_own_search(row, search, count)
    for name in (name for name in metrics if name not in METRICS):
        log.warning(
            "Other rows have the metric %r. To compute it for yours, load it with --plugin FILE.", name
        )
    if spec.model["source_digest"] and not card["source"]:
        log.warning(
            "Nobody can verify %s without its code. Say where that is, with --source.", spec.model["name"]
        )
    own = [name for record in row.ok for name in record["metrics"]]
    wanted = stored_metric_settings(spec, [name for name in (*own, *metrics) if name in METRICS])
    return _Accepted(row, dataset, replace(settings, metrics=wanted), dict(card))


def _rescored(accepted: _Accepted, source: str | None, options: Mapping[str, Any]) -> Row:
    """The row as its weights give it, with all of the table's metrics. Its records only have to come near that."""
    row, metrics = accepted.row, accepted.settings.metrics
    claims = []
    for record in (record for record in row.records if row.folder_of(record).weights.exists()):
        if record["status"] == "failed":
            claims.append(claim_of(row, record))
            continue
        if lacking := outstanding_metrics(record, metrics):
            log.info("Computing %s for %s, as its table needs.", ", ".join(lacking), row.folders[0].name)
        held = {name: one for name, one in record["metrics"].items() if name not in lacking}
        scores = {
            name: value
            for name, value in record["scores"].items()
            if any(name in one["scores"] for one in held.values())
        }
        claimed = record | {"metrics": held, "scores": scores}
        claims.append(Claim(row.folder_of(record), claimed, metrics, record["environment"]))
    log.info("Scoring %s again from its weights.", row.folders[0].name)
    completed = {}
    for one in rescore(claims, source, options, lenient=True):
        record = one.claim.record
        for mismatch in one.mismatches:
            raise InputError(
                printable(f"{one.claim.folder.record}: {mismatch} ({one.standard}). {standards.RECORD_AGAIN}")
            )
        for remark in one.remarks:
            log.info("%s", printable(f"{one.claim.folder.record}: {remark}, which is published."))
        if record["status"] == "ok":
            # The run's own time for scoring, so that submitting again changes nothing.
            timings = {
                **one.fresh["timings"],
                **record["timings"],
                "training_seconds": one.fresh["timings"]["training_seconds"],
            }
            completed[record["id"]] = one.fresh | {"timings": timings}
    row = replace(row, records=[completed.get(record["id"], record) for record in row.records])
    standards.require_uniform_metrics(row)
    return row


def _write_row(accepted: _Accepted, out: Path, references: References, pictures: bool) -> None:
    row, dataset = accepted.row, accepted.dataset
    folder = RunFolder.of(row.spec, out).path.parent
    log.info("Computing UDR and reference scores for %s on %s.", folder.name, dataset.name)
    for record in row.records:
        write_record(RunFolder.of(RunSpec.from_record(record), out).record, publishable(record), indent=None)
    sections = {
        "udr": row_udr(row, dataset),
        "references": references.of(row, dataset),
        "card": accepted.card,
        **row.stored,
    }
    update_row(folder, row.spec.configuration_id, **sections)
    picture = None
    # The first seed, not the best looking one.
    is_allowed = pictures or may_be_shown(dataset.name, row.spec.dataset["settings"])
    for record in row.ok[:1]:
        model, _ = load_weights(RunSpec.from_record(record), row.folder_of(record), dataset)
        images = read_images(dataset, dataset.training_rows[:2], torch.device("cpu"))
        if model.can_decode and model.encode(images).ndim == 2:  # a vector latent has no one line to follow
            if is_allowed:
                save_traversal(model, dataset, folder / (picture := TRAVERSAL_NAME))
            else:
                log.info("No traversal is published, as it would show %s. --pictures adds one.", dataset.name)
    # Other images may be private, or not ours to pass on.
    is_ours = dataset.name in DATASETS and dataset_status(dataset.name)["obtained"] == "generated"
    if is_ours and not row.spec.dataset["overrides"]:
        save_examples(dataset, folder.parents[1] / EXAMPLES_NAME)
    write_text(folder / SETTINGS_NAME, "\n".join(settings_as_gin(accepted.settings)) + "\n")
    write_text(folder / _CARD_NAME, card_as_markdown(row, accepted.card, picture))


def _copy(staged: Path, records: Path) -> None:
    # Each row.json first, as it is what says that a folder is a submission's.
    files = sorted(filter(Path.is_file, staged.rglob("*")), key=lambda path: (path.name != ROW_NAME, path))
    targets = {path: records / path.relative_to(staged) for path in files}
    for path, target in list(targets.items()):
        if not target.resolve().is_relative_to(records.resolve()):
            raise InputError(f"{target} leads out of {records} through a link. Remove the link.")
        if path.name in (ROW_NAME, RECORD_NAME) or not target.exists():
            continue
        if path.name == EXAMPLES_NAME:
            del targets[path]  # it may be somebody's choice
        elif "card" not in (read_row(target.parent) or {}) or (
            path.name == TRAVERSAL_NAME and not _shows_traversal(target.with_name(_CARD_NAME))
        ):
            raise InputError(f"{target} is in the way, and no submission wrote it. Move it.")
    for path, target in targets.items():
        if path.name == _CARD_NAME and _shows_traversal(target) and not _shows_traversal(path):
            target.with_name(TRAVERSAL_NAME).unlink(missing_ok=True)
        with replacing(target) as temporary:
            temporary.write_bytes(path.read_bytes())


def _shows_traversal(card: Path) -> bool:
    return card.is_file() and f"]({TRAVERSAL_NAME})".encode() in card.read_bytes()


@contextmanager
def _naming(row: Row) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Nothing was submitted, because of {row.folders[0]}. {error}") from error
