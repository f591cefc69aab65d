"""Checking other people's records from the files alone, and saying what is left unchecked."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dbench.config.layers import built_in_files
from dbench.config.protocol import departures
from dbench.config.spec import RunSpec
from dbench.contributing.submission import standards
from dbench.contributing.submission.repetition import Repetition
from dbench.errors import InputError
from dbench.evaluation.references import is_current
from dbench.results.record import Record, read_record
from dbench.results.row import ROW_NAME, Row, group_rows, read_row
from dbench.results.store import RunFolder, find_runs
from dbench.results.wording import counted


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
    yield from (f"{fault}." for fault in standards.score_faults(record))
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
        standards.require_own_search(row, stored["search"], stored.get("card", {}).get("settings_tried"))
    # A card marks a submitted row, unless a search alone has written it.
    # All of its seeds count here, even if only one was asked about.
    if "card" in stored and ("references" in stored or "search" not in stored):
        (whole, *strays) = group_rows(find_runs([parent]))
        if strays:
            raise InputError("It holds runs of several configurations.")
        standards.require_real_protocol(whole.spec)
        standards.require_every_seed(whole)
        standards.require_one_code_version([whole])
        standards.require_uniform_metrics(whole, stored.get("references", {}).get("metrics", ()))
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
    doubts = {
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
