"""What a leaderboard row must satisfy, and checking other people's rows against it from the files alone."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dbench.config.gin_reader import Binding
from dbench.config.layers import built_in_files
from dbench.config.protocol import FIXED_TRAINING, departures
from dbench.config.resolve import resolve, with_data
from dbench.config.spec import RunSpec
from dbench.contributing.repetition import RESCORED_ELSEWHERE, Repetition, agree
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.references import is_current
from dbench.evaluation.scores import SPLIT_PREFIXES
from dbench.metrics.scoring import describe_metric
from dbench.paths import in_every_text, is_rooted
from dbench.registry import METRICS
from dbench.results.record import Record, read_record
from dbench.results.row import ROW_NAME, Row, group_rows, prefixed, read_row, settings_tried
from dbench.results.store import RunFolder, find_runs
from dbench.results.wording import counted, format_seeds

_SMOKE = "smoke"
# It leaves out the label counts that the dataset is too small for.
_MAY_OMIT_PARTS = ("downstream",)
_FOLDER_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")
RECORD_AGAIN = "Delete those result.json files and repeat the `dbench run`, which keeps the weights."


def require_safe_names(spec: RunSpec) -> None:
    for section in (spec.dataset, spec.protocol, spec.model):
        if not _FOLDER_NAME.fullmatch(section["name"]):
            raise InputError(
                f"{section['name']!r} cannot name a folder. Use letters, digits, _ and - alone, and train again."
            )


def require_no_paths(row: Row) -> None:
    """Only dbench 0.1 stored any. They are part of the id, so they cannot be taken out."""

    def checked(text: str) -> str:
        if is_rooted(text) and not text.startswith("./"):
            raise InputError(
                f"Its settings hold the path {text!r}, which would be published. Repeat its `dbench run`, which "
                "now records a digest in its place, and submit that row."
            )
        return text

    for record in row.records:
        sections = (record["model"], record["dataset"], record["networks"], *record["metrics"].values())
        in_every_text(checked, [section["settings"] for section in sections])


def require_real_protocol(spec: RunSpec) -> None:
    """Compares the settings with the protocol's own. What the record says of itself is not enough."""
    name = spec.protocol["name"]
    real = [protocol for protocol in built_in_files("protocols") if protocol != _SMOKE]
    if name not in real:
        raise InputError(f"Runs under {name!r} cannot be ranked. Train with --protocol {' or '.join(real)}.")
    if changes := departures(spec) or [repr(key) for key in spec.protocol["overrides"]]:
        raise InputError(
            f"These runs are custom: they differ from the protocol {name} in {', '.join(changes)}. "
            "Train again without --steps and without those bindings."
        )
    if spec.protocol["custom"]:
        raise InputError(f"These runs are marked as custom. {RECORD_AGAIN}")


def score_faults(record: Record) -> Iterator[str]:
    """What no scoring could have written. This needs neither weights nor data."""
    scores = record["scores"]
    if record["status"] == "failed" and (scores or record["metrics"]):
        yield "is marked as failed, but was scored"
    for metric, entry in record["metrics"].items():
        prefixes = {split: prefix for split, prefix in SPLIT_PREFIXES.items() if _was_tried(entry, split)}
        # The record's own word for a range counts only where the metric is not at hand.
        is_known = metric in METRICS and METRICS.get(metric).source_digest == entry["source_digest"]
        own = describe_metric(metric)["scores"] if is_known else {}
        declared = {prefix + name: own[name] for prefix in prefixes.values() for name in own}
        if is_current(metric, entry) and _meanings(declared) != _meanings(entry["scores"]):
            yield f"does not describe the scores of {metric} as that metric declares them"
        described = {name: declared.get(name, about) for name, about in entry["scores"].items()}
        for name, about in described.items():
            low, high = about["range"]
            value = scores.get(name)
            if value is not None and (
                (low is not None and value < low) or (high is not None and value > high)
            ):
                yield f"gives {name} as {value}, outside its range of {low} to {high}"
        may_omit = metric in _MAY_OMIT_PARTS or entry["source_digest"]
        for split in prefixes.keys() - entry["skipped"].keys() - entry["failed"].keys():
            due = [name for name in described if name.startswith("oos/") == (split == "oos")]
            missing = [name for name in due if name not in scores]
            if missing == due or (missing and not may_omit):
                yield f"lacks {', '.join(missing) or metric}, which was neither skipped nor failed"


def _was_tried(entry: Mapping[str, Any], split: str) -> bool:
    return split == "test" or any(split in entry[outcome] for outcome in ("rows", "skipped", "failed"))


def _meanings(described: Mapping[str, Any]) -> dict[str, Any]:
    return {name: (about["higher_is_better"], about["range"]) for name, about in described.items()}


def require_every_seed(row: Row) -> None:
    seeds = row.seeds
    if seeds != list(range(len(seeds))):
        raise InputError(
            f"The seeds are {format_seeds(seeds)}, but a row holds seeds 0 to n - 1, failures included, so that "
            f"none is cherry-picked. Run the missing ones with --seeds {seeds[-1] + 1}."
        )


def require_nothing_left_out(row: Row) -> None:
    given = {folder.path.resolve() for folder in row.run_folders.values()}
    for path in sorted(path for parent in row.folders for path in parent.glob("seed-*")):
        if path.is_dir() and path.resolve() not in given:
            if RunFolder(path).record.exists():
                raise InputError(f"{path} was left out, and seeds may not be picked. Give the whole folder.")
            raise InputError(f"{path} is unfinished, and seeds may not be dropped. Repeat its `dbench run`.")


def require_one_code_version(rows: Sequence[Row]) -> None:
    codes: dict[tuple[str, ...], Any] = {}
    for row in rows:
        spec = row.spec
        code = spec.model["version"], spec.model["source_digest"]
        key = spec.dataset["name"], spec.protocol["name"], spec.model["name"]
        if codes.setdefault(key, code) != code:
            raise InputError(
                f"These results mix code versions of {spec.model['name']!r}, one of them in {row.folders[0]}. "
                "Give only the folder of the current version."
            )
        versions = [record["environment"].get("versions") for record in row.ok]
        releases = {repr(one.get("dbench") if isinstance(one, dict) else None) for one in versions}
        if len(releases) > 1:
            raise InputError(
                f"{row.folders[0]} mixes code versions: dbench {' and '.join(sorted(releases))}. "
                "Delete the older seeds' folders and train them again."
            )


def require_honest_labels(row: Row, dataset: Dataset) -> RunSpec:
    """Resolve the row's own choices afresh. Returns that spec, which holds checked values only."""
    spec = row.spec
    own: dict[str, Mapping[str, Any]] = {
        spec.model["name"]: spec.model["settings"],
        "dataset": spec.dataset["settings"],
        "training": {name: value for name, value in spec.training.items() if name not in FIXED_TRAINING},
    }
    # A setting that was added later is stored only among the overrides when it is bound to its default.
    values = {
        **spec.model["overrides"],
        **{f"{owner}.{name}": own[owner][name] for owner in own for name in own[owner]},
    }
    layer = [
        Binding((), key.partition(".")[0], key.partition(".")[2], value, "the record")
        for key, value in values.items()
    ]
    fresh = resolve(spec.model["name"], spec.dataset["name"], spec.protocol["name"], [layer], "none")
    expected = with_data(fresh, dataset).sections()
    if "weights_digest" in spec.model:  # rescoring checks it
        expected["model"]["weights_digest"] = spec.model["weights_digest"]
    if expected["model"]["source_digest"] != spec.model["source_digest"]:
        raise InputError(
            "Their id leaves out modules of yours that the plugin imports, which may have changed since. "
            "Repeat the `dbench run`, and submit the new row."
        )
    if expected["networks"]["latent_size"] != spec.networks["latent_size"]:
        raise InputError("These runs are custom in networks.latent_size. Train again without that binding.")
    # The id does not cover labels such as the supervision and the overrides.
    for record in row.records:
        for section in (name for name in expected if record[name] != expected[name]):
            raise InputError(
                f"{row.folder_of(record).record} does not describe its {section} as today's defaults would. "
                f"{RECORD_AGAIN}"
            )
    return fresh


def require_own_search(row: Row, search: Mapping[str, Any], stated: int | None) -> None:
    trials, tried = search["trials"], settings_tried(search)
    if (stated or 0) < tried:
        raise InputError(
            f"Its search tried {tried} settings, which is more than is stated. Leave out --settings-tried, or "
            "add those that you tried by hand."
        )
    own = prefixed(row.model["name"], row.model["settings"]) | prefixed(
        "training", row.records[0]["training"]
    )
    chosen = trials[search["winner"]]["settings"] if search["winner"] < len(trials) else None
    if chosen is None or any(own.get(key, value) != value for key, value in chosen.items()):
        raise InputError(
            "The search in its row.json chose other settings. Delete that file and repeat the `dbench tune`."
        )


def require_uniform_metrics(row: Row, expected: Iterable[str] = ()) -> None:
    """Every seed has the same metrics, from the same code, and none of them failed."""
    held = {name: (_code(one), one["scores"]) for record in row.ok for name, one in record["metrics"].items()}
    for record in row.ok:
        for name in {*held, *expected}:
            entry = record["metrics"].get(name)
            if not entry or entry["failed"] or (_code(entry), entry["scores"]) != held[name]:
                cause = f" ({'; '.join(entry['failed'].values())})" if entry and entry["failed"] else ""
                raise InputError(
                    f"Seed {record['seed']} lacks {name}{cause}, and every seed of a submitted row needs the same "
                    f"metrics. Run `dbench evaluate RESULTS --metrics {name}`, and submit again."
                )


def require_continuation(row: Row, submitted: RunFolder) -> None:
    """A resubmission may add seeds and metrics, but neither drop nor change any.

    A seed with scores from an older version of a metric has to be trained again, which on other hardware changes
    all of its scores. So they may all be replaced.
    """
    parent = submitted.path.parent
    if not any(parent.glob(f"*/{submitted.record.name}")):
        return
    records = {record["id"]: record for record in row.records}
    for folder in find_runs([parent]):
        old = folder.read() or {}
        if (new := records.get(old["id"])) is None:
            raise InputError(
                f"{folder.record} is already submitted, and these results have fewer seeds. "
                f"Run at least --seeds {old['seed'] + 1}."
            )
        is_outdated = any(
            name in METRICS and metric["version"] < METRICS.get(name).version
            for name, metric in old["metrics"].items()
        )
        # A metric's new code replaces its old scores, and one that is missing is computed if it can be.
        kept = [
            (score, about["range"])
            for name, metric in old["metrics"].items()
            if (
                not is_outdated and _code(metric) == _code(new["metrics"][name])
                if name in new["metrics"]
                else name not in METRICS
            )
            for score, about in metric["scores"].items()
        ]
        if old["status"] != new["status"] or any(
            # What was published came from rescoring, perhaps on other hardware.
            not agree(new["scores"].get(name), old["scores"].get(name), RESCORED_ELSEWHERE, ends)
            for name, ends in kept
        ):
            raise InputError(
                f"Seed {old['seed']} conflicts with {folder.record}: its status or a score differs, or is "
                "missing. Submit the original runs, or remove that row in a commit that says why."
            )


def _code(metric: Mapping[str, Any]) -> tuple[Any, ...]:
    return metric["version"], metric["source_digest"], metric["settings"]


def inspect_records(results: Iterable[str | Path]) -> tuple[list[Row], list[str]]:
    """The rows of the sound records, and every problem found."""
    sound: dict[str, RunFolder] = {}
    problems = []
    for folder in find_runs(results):
        try:
            record = read_record(folder.record)
            faults = [f"{folder.record} {fault}" for fault in _record_faults(folder, record)]
        except InputError as error:
            faults = [str(error)]
        if not faults and sound.setdefault(record["id"], folder) != folder:
            faults = [f"{folder.record} is the same run as {sound[record['id']].record}."]
        problems += faults
    rows = group_rows(sound.values())
    for row in rows:
        for parent in row.folders:
            try:
                _check_row_file(row, parent)
            except InputError as error:
                problems.append(f"{parent}: {error}")
    return rows, problems


def whole_row(row: Row) -> Row:
    """With the sound records of its other seeds, even if only one was asked about."""
    beside = inspect_records(row.folders)[0]
    return next(one for one in beside if one.configuration_id == row.configuration_id)


def _record_faults(folder: RunFolder, record: Record) -> Iterator[str]:
    spec = RunSpec.from_record(record)
    expected = RunFolder.of(spec, Path()).path
    if folder.path.resolve().parts[-4:] != expected.parts:
        yield f"is in the wrong folder: its settings and seed belong in {expected.as_posix()!r}."
    yield from (f"{fault}." for fault in score_faults(record))
    if spec.protocol["name"] not in built_in_files("protocols"):
        yield f"names the unknown protocol {spec.protocol['name']!r}."
    elif not spec.protocol["custom"] and (changes := departures(spec)):
        yield f"is not marked as custom, but differs from its protocol in {', '.join(changes)}."


def _check_row_file(row: Row, parent: Path) -> None:
    stored = read_row(parent)
    if stored is None:
        return
    if stored["configuration_id"] != row.spec.configuration_id:
        raise InputError(f"Its {ROW_NAME} belongs to another configuration.")
    if "search" in stored:
        require_own_search(row, stored["search"], stored.get("card", {}).get("settings_tried"))
    # A card marks a submitted row, unless a search alone has written it.
    # All of its seeds count here, even if only one was asked about.
    if "card" in stored and ("references" in stored or "search" not in stored):
        (whole, *strays) = group_rows(find_runs([parent]))
        if strays:
            raise InputError("It holds runs of several configurations.")
        require_real_protocol(whole.spec)
        require_every_seed(whole)
        require_one_code_version([whole])
        require_uniform_metrics(whole, stored.get("references", {}).get("metrics", ()))
        ranked = stored.get("udr", {}).keys()
        if ranked and ranked != {record["id"] for record in whole.ok}:
            raise InputError(f"Its {ROW_NAME} was made for other seeds than those that are there.")


def unchecked(
    rows: Sequence[Row], rescored: Sequence[Repetition], retrained: Sequence[Repetition]
) -> list[str]:
    """What a reader of "Verified" must still take on trust."""
    records = [record for row in rows for record in row.records]
    repeated = {one.claim.record["id"]: one.claim for one in (*rescored, *retrained) if one.is_judged}
    drawn = sum(one.is_draw for one in retrained if one.is_judged)
    unjudged = sum(not one.is_judged for one in retrained)
    others = [record["status"] for record in records if record["id"] not in repeated]
    outdated = {
        name
        for one in repeated.values()
        for name in one.record["metrics"]
        if not is_current(name, one.record["metrics"][name])
    }
    unmarked = {
        one.fresh["model"]["name"]
        for one in (*rescored, *retrained)
        if "parameters" not in one.claim.record and one.fresh.get("parameters", {}).get("own_networks")
    }
    elsewhere = sorted({row.model["name"] for row in rows if row.spec.trained_elsewhere})
    doubts = {
        f"the networks, budget and training rows of {', '.join(elsewhere)}, which dbench cannot repeat, as they "
        "were trained elsewhere": elsewhere,
        f"the networks of {', '.join(sorted(unmarked))}, which are not all the protocol's, though the records are "
        "too old to say so": unmarked,
        f"{counted(unjudged, 'retrained run')}, with too few like seeds to judge by": unjudged,
        f"the scores of {counted(drawn, 'retrained run')}, beyond the ranges printed above": drawn,
        f"the values of the scores and parameter counts in {counted(others.count('ok'), 'run')} "
        "(--rescore, or --retrain SEED)": "ok" in others,
        f"that {counted(others.count('failed'), 'failed run')} would fail again (--retrain SEED)": "failed"
        in others,
        f"the scores from other versions of {', '.join(sorted(outdated))}": outdated,
        f"that training gives the weights of {counted(len(records) - len(retrained), 'run')} "
        "(--retrain SEED)": len(retrained) < len(records),
        f"training times, and any values in {ROW_NAME}": True,
    }
    return [doubt for doubt, applies in doubts.items() if applies]
