"""Reading folders of other people's records, and naming whatever cannot be counted."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from dbench.errors import InputError
from dbench.reporting.tables import ScoreTable, add_ceilings, build_tables, compatible, scoring_of
from dbench.results.record import Record, UnreadableRecord, read_record
from dbench.results.row import (
    ROW_NAME,
    TRAVERSAL_NAME,
    Row,
    is_own_row,
    read_row,
    replaced_winners,
    settings_tried,
    without_search,
)
from dbench.results.store import RunFolder, find_runs
from dbench.results.wording import printable, shortened

_MAX_PICTURE_BYTES = 4 * 2**20
_MAX_PICTURE_SIDE = 4096
RESULTS = Path("results")
RECORDS = "records"  # within a leaderboards folder
EXAMPLES_NAME = "examples.png"  # in a dataset's folder


@dataclass(frozen=True, order=True)
class Place:
    within: Path  # below the folder that was asked for, so pages are the same wherever that lies
    path: Path

    def sibling_of_seed(self, name: str) -> "Place":
        return Place(self.within.parent.parent / name, self.path.resolve().parent.parent / name)


@dataclass(frozen=True)
class Problem:
    places: Sequence[Place]
    verdict: str
    fault: bool = True  # False if nothing was lost

    def describe(self, full_paths: bool = False) -> str:
        names = [str(one.path) if full_paths else one.within.as_posix() for one in self.places]
        return printable(f"{' and '.join(names)}: {shortened(self.verdict, 300)}.")


@dataclass
class Collection:
    tables: list[ScoreTable] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def collect(
    roots: Iterable[str | Path],
    unfinished: Sequence[tuple[RunFolder, Record]] = (),
    every_winner: bool = False,
) -> Collection:
    """Every record under `roots`, in tables. Raises InputError only if none can be counted.

    For figures, `unfinished` runs take their places with blank records. `every_winner` keeps those of
    searches that later ones have replaced.
    """
    problems: list[Problem] = []
    copies: dict[str, list[tuple[Place, Record]]] = defaultdict(list)
    for folder, blank in unfinished:
        copies[blank["id"]] = [(Place(folder.record, folder.record), blank)]
    for place in _places(roots, bool(unfinished)):
        try:
            record = read_record(place.path)
        except UnreadableRecord as error:
            problems.append(Problem([place], f"left out, as {error.reason}"))
        else:
            copies[record["id"]].append((place, record))
    records = [one for found in copies.values() if (one := _one_of(found, problems))]
    if not records:
        raise InputError(
            f"No record can be counted. {problems[0].describe(full_paths=True)} Restore it from a copy, "
            "or repeat the run's command."
        )
    tables = build_tables(records)
    for row in (row for table in tables for row in table.rows):
        places = [place for record in row.records for place, _ in copies[record["id"]]]
        _read_extras(row, places, problems)
        for record in row.records:
            run_folders = [RunFolder(place.path.parent) for place, _ in copies[record["id"]]]
            row.run_folders[record["id"]] = max(run_folders, key=lambda folder: folder.weights.exists())
    for table in tables:
        replaced = {} if every_winner else replaced_winners(table.rows)
        for row in [row for row in table.rows if row.configuration_id in replaced]:
            if is_own_row(row.stored):
                row.stored = without_search(row.stored)
                continue
            table.rows.remove(row)
            place = copies[row.records[0]["id"]][0][0].sibling_of_seed("")
            tried = settings_tried(replaced[row.configuration_id].search)
            problems.append(
                Problem([place], f"not ranked, as a search of {tried} settings replaces it", False)
            )
        table.arrange()  # again, as a row's search decides what its label spells out
        table.examples = _examples(table)
    add_ceilings(tables)
    for table in (table for table in tables if table.differences):
        folders = {
            place.sibling_of_seed("") for row in table.rows for place, _ in copies[row.records[0]["id"]]
        }
        verdict = f"in a table apart from other {table.dataset} {table.protocol} records, which differ in "
        problems.append(Problem(sorted(folders), verdict + ", ".join(table.differences), fault=False))
    return Collection(tables, list({problem.describe(True): problem for problem in problems}.values()))


def _places(roots: Iterable[str | Path], allow_unfinished: bool) -> list[Place]:
    found: dict[Path, Place] = {}
    for root in map(Path, roots):
        top = root if root.is_dir() else root.parent
        for run in find_runs([root], allow_unfinished):
            found.setdefault(run.path.resolve(), Place(run.record.relative_to(top), run.record))
    return sorted(found.values())


def _one_of(copies: Sequence[tuple[Place, Record]], problems: list[Problem]) -> Record | None:
    """The copy with the most scores, provided that no other contradicts it."""
    if len(copies) == 1:
        return copies[0][1]
    places, records = zip(*copies, strict=True)
    fullest = max(records, key=lambda one: (len(one["scores"]), json.dumps(one, sort_keys=True)))
    if all(_is_part_of(record, fullest) for record in records):
        problems.append(Problem(places, "copies of one run, counted once", fault=False))
        return fullest
    problems.append(Problem(places, "all left out, as they give different results for one run"))
    return None


def _is_part_of(record: Record, whole: Record) -> bool:
    return (
        record["status"] == whole["status"]
        and record["model"]["supervision"] == whole["model"]["supervision"]
        and record["scores"].items() <= whole["scores"].items()
        and compatible(scoring_of(record), scoring_of(whole))
    )


def _read_extras(row: Row, seeds: Sequence[Place], problems: list[Problem]) -> None:
    """Where a row lies in several folders, the first to hold each thing gives it."""
    for seed in {place.path.parent.parent: place for place in seeds}.values():
        place = seed.sibling_of_seed(ROW_NAME)
        try:
            found = read_row(place.path.parent) or {"configuration_id": row.configuration_id}
        except InputError:
            problems.append(Problem([place], "ignored, as it is corrupt or from a newer dbench"))
            continue
        if found["configuration_id"] != row.configuration_id:
            problems.append(Problem([place], "ignored, as it describes another row", fault=False))
            continue
        if found.get("udr") and found["udr"].keys() != {record["id"] for record in row.ok}:
            problems.append(
                Problem([place], "its UDR is not shown, as it was computed for other seeds", False)
            )
            del found["udr"]
        row.stored = {**found, **row.stored}
        picture = seed.sibling_of_seed(TRAVERSAL_NAME)
        if row.traversal is None and picture.path.exists():
            if _is_small_png(picture.path):
                row.traversal = picture.path
            else:
                problems.append(Problem([picture], "not shown, as it is not a small PNG file"))


def _examples(table: ScoreTable) -> Path | None:
    folders = (above for row in table.rows for folder in row.folders for above in folder.parents[1:2])
    pictures = (folder / EXAMPLES_NAME for folder in folders if folder.name == table.dataset)
    return next(filter(_is_small_png, pictures), None)


def _is_small_png(path: Path) -> bool:
    # A link could pull a private picture into a published site.
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _MAX_PICTURE_BYTES:
        return False
    try:
        with Image.open(path, formats=["PNG"]) as image:
            image.verify()
            return max(image.size) <= _MAX_PICTURE_SIDE
    except (OSError, SyntaxError, ValueError, IndexError, Image.DecompressionBombError):
        return False


def committed_records() -> Path | None:
    """leaderboards/records of the checkout that holds the working directory."""
    here = Path.cwd()
    for depth, folder in enumerate([here, *here.parents]):
        if (folder / "leaderboards" / RECORDS).is_dir():
            return Path(*[".."] * depth, "leaderboards", RECORDS)
    return None


def local_results() -> Path:
    if not RESULTS.is_dir():
        raise InputError("There is no results folder here. Name one, or make one with `dbench run`.")
    return RESULTS
