"""A folder of images: which files count, and what its tables and the names of its subfolders say of them."""

import dataclasses
import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError
from dbench.inputs.factors import SPLIT_SPELLINGS, Description, describe, is_split
from dbench.inputs.formats import IMAGE_SUFFIXES, unreadable, without_pictures
from dbench.inputs.ids import NO_ROW, Finder, are_files, check_column_options, split_off_ids
from dbench.inputs.options import ReadOptions
from dbench.inputs.table import FACTORS, Column, Table, fold, natural_order, read_table

_log = logging.getLogger(__name__)

_SAMPLE_ROWS = 1000
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_NAMED_TABLE = re.compile(r"(.*/)?(factors|labels|metadata|attributes)\.(csv|tsv|xlsx|txt)", re.IGNORECASE)
_OTHER_TABLES = (".txt", ".json", ".jsonl", ".parquet", ".xls", ".ods", ".mat")
_NO_DATA = re.compile(r"(readme|licen[cs]e|copying|citation).*|thumbs\.db|desktop\.ini|.*\.md", re.IGNORECASE)
_FOLDER_SPLITS = SPLIT_SPELLINGS | {"dev": "validation"}
_FOLDER_SPLITS |= dict.fromkeys(["eval", "evaluation", "holdout"], "test")


def _list_files(folder: Path) -> list[str]:
    """Paths below `folder` in natural order, without the hidden files that systems and tools leave."""

    def fail(error: OSError) -> None:
        raise unreadable(Path(error.filename), error)

    found, visited = [], set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        place = Path(parent)
        if place.resolve() in visited:  # a link back to a folder already listed
            folders.clear()
            continue
        visited.add(place.resolve())
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        prefix = "" if place == folder else f"{place.relative_to(folder).as_posix()}/"
        found += [prefix + name for name in files if not name.startswith((".", "~$"))]
    return sorted(found, key=natural_order)


def source_files(folder: Path) -> tuple[list[str], list[str], list[str]]:
    """The images in a folder, the tables that may describe them, and its other files."""
    files = _list_files(folder)
    images = [name for name in files if name.lower().endswith(IMAGE_SUFFIXES)]
    tables = [name for name in files if name.lower().endswith(_TABLE_SUFFIXES)]
    named = [name for name in files if _NAMED_TABLE.fullmatch(name)]
    named_at_top, at_top = ([name for name in names if "/" not in name] for names in (named, tables))
    tables = named_at_top or at_top or named
    used = {*images, *tables}
    return images, tables, [name for name in files if name not in used]


def open_folder(
    folder: Path, options: ReadOptions, wants_factors: bool
) -> tuple[list[str], list[Description]]:
    """Its images, and what describes them. The first description has the factors."""
    files, tables, others = source_files(folder)
    if not files:
        raise without_pictures(folder, [*tables, *others])
    given = options.factors and options.factors.resolve()
    if options.factors or options.no_factors or not wants_factors:  # A table may still give the splits.
        others += tables
        tables = [name for name in tables if wants_factors and _has_split(folder / name, options)]
    _announce_unused(folder, [name for name in others if name not in tables], options, wants_factors)
    if not wants_factors:
        return files, []
    tables = [name for name in tables if (folder / name).resolve() != given]
    if len({Path(name).parent for name in tables}) < len(tables):
        raise InputError(
            f"{folder} holds several tables: {', '.join(tables)}. Move all but one away, or run dbench data "
            "import with --factors TABLE or --no-factors."
        )
    # A table describes the images beside and below it.
    groups = [{options.factors: ""}] if options.factors else []
    groups += [{folder / name: name[: name.rfind("/") + 1] for name in tables}] * bool(tables)
    read: list[Table] = []
    described = [describe(*_joined_tables(scopes, files, options, read), options) for scopes in groups]
    if described and not options.no_factors and len(unlisted := np.flatnonzero(described[0].rows == NO_ROW)):
        if options.only_listed:
            listed = np.flatnonzero(described[0].rows != NO_ROW)
            files, described = [files[number] for number in listed], [one.of(listed) for one in described]
        else:
            _log.warning(
                f"{described[0].table.source} has no row for {len(unlisted):,} of the images, such as "
                f"{files[unlisted[0]]}. They count as unlabelled; dbench data import --only-listed leaves them out."
            )
    places, every = [file.split("/")[:-1] for file in files], np.arange(len(files))
    is_overruled = any(one.splits is not None and all(one.splits) for one in described)
    splits = _take_split_folders(folder, places, is_overruled)
    classes = Table(str(folder), [] if options.no_factors else _class_columns(places), len(files))
    if read or classes.columns:
        check_column_options(read or [classes], options)
    if classes.columns and described:
        _log.warning(f"The factors come from {read[0].source}, not from the names of the subfolders.")
    elif classes.columns:
        examples = ", ".join(sorted(set(classes.columns[0].text()) - {""})[:3])
        names = " and ".join(repr(column.name) for column in classes.columns)
        _log.warning(f"{folder}: subfolders such as {examples} give the factor {names}; see --no-factors.")
        every[np.array(classes.columns[0].text()) == ""] = NO_ROW
    factors = classes.without([one for one in classes.columns if one.is_among(options.ignore_columns)])
    return files, [*described, Description(factors, every, splits, is_unordered=len(classes.columns) == 1)]


def _has_split(path: Path, options: ReadOptions) -> bool:
    with suppress(InputError):  # A table that cannot be read may be why the user chose another, or none.
        return any(is_split(column, options) for column in read_table(path, FACTORS, options).columns)
    return False


def _announce_unused(folder: Path, others: Sequence[str], options: ReadOptions, wants_factors: bool) -> None:
    others = [name for name in others if not _NO_DATA.fullmatch(Path(name).name)]
    tables = [name for name in others if name.lower().endswith((*_TABLE_SUFFIXES, *_OTHER_TABLES))]
    passed = [name for name in tables if (folder / name).resolve() != (options.factors or folder).resolve()]
    if passed and wants_factors and not options.no_factors:
        shown = ", ".join(passed[:10] + ["..."] * (len(passed) > 10))
        _log.warning(f"{folder}: passed over {shown}. To use a table, import with --factors TABLE.")
    if rest := sorted(set(others) - set(tables)):
        _log.warning(
            f"{folder}: left out {len(rest):,} of its files, such as {rest[0]}, which dbench does not read as images."
        )


def _joined_tables(
    scopes: dict[Path, str], files: Sequence[str], options: ReadOptions, read: list[Table]
) -> tuple[Table, NDArray[np.intp]]:
    """The tables' columns of factors, one below the other, and each file's row in them. Adds to `read`."""
    tables: list[Table] = []
    rows = np.full(len(files), NO_ROW)
    for path, scope in scopes.items():
        own = np.flatnonzero([file.startswith(scope) for file in files])
        if not len(own):  # a folder of annotations beside that of the images
            own, scope = np.arange(len(files)), ""
        read.append(table := read_table(path, FACTORS, options, options.factors_key, len(own)))
        finder = Finder([files[number].removeprefix(scope) for number in own.tolist()])
        found = finder.rows_in(table, file_column := _file_column(table, finder, options))
        own, found = own[found != NO_ROW], found[found != NO_ROW]
        for twice in np.flatnonzero(rows[own] != NO_ROW):
            raise InputError(
                f"{table.place(found[twice])}: another table also lists {files[own[twice]]}. Give each image one row."
            )
        rows[own] = found + sum(earlier.row_count for earlier in tables)
        tables.append(split_off_ids(table.without([file_column]), options, FACTORS, has_ids=True)[0])
    return tables[0] if len(tables) == 1 else _one_below_the_other(tables), rows


def _file_column(table: Table, finder: Finder, options: ReadOptions) -> Column:
    if options.file_column is not None:
        check_column_options([table], ReadOptions(keep_columns=(options.file_column,)))
        return next(one for one in (*table.columns, *table.beside) if one.is_among([options.file_column]))

    def evidence(column: Column) -> tuple[bool, int, bool]:
        matched = set(filter(finder.find, column.text()[:_SAMPLE_ROWS]))
        is_named_so = re.search("file|path|image|img|name|id", fold(column.name))
        is_likely = bool(is_named_so or column.is_among(options.id_column) or np.isnan(column.numbers).all())
        return any(are_files([cell]) for cell in matched), len(matched), is_likely

    scores = {column: evidence(column) for column in (*table.columns, *table.beside)}
    has_extensions, matches, is_likely = best = max(scores.values())
    leaders = [column for column, score in scores.items() if score == best]
    # Small whole numbers of any factor would match files called 0.png, 1.png and so on.
    if not has_extensions and (not is_likely or 2 * matches < min(table.row_count, _SAMPLE_ROWS)):
        raise InputError(
            f"{table.source} has no column that clearly holds the names of the images, such as {finder.ids[0]!r}. "
            "Add one, or run dbench data import with --file-column NAME."
        )
    if len({str(list(map(finder.find, column.text()[:_SAMPLE_ROWS]))) for column in leaders}) > 1:
        raise InputError(
            f"{table.source}: both {leaders[0].title} and {leaders[1].title} name image files. "
            "Run dbench data import with --file-column NAME."
        )
    return leaders[0]


def _one_below_the_other(tables: Sequence[Table]) -> Table:
    """Columns go by name. One that a table lacks, as a test set may lack its labels, is blank there."""
    parts: dict[str, dict[Table, Column]] = defaultdict(dict)
    for table in tables:
        for column in table.columns:
            if parts[fold(column.name) or str(column.position)].setdefault(table, column) is not column:
                raise InputError(f"{table.source} has {column.title} twice. Give each column its own name.")
    columns = []
    for own in parts.values():
        blanks = {one: Column(0, "", np.full(one.row_count, np.nan), [""] * one.row_count) for one in tables}
        pieces = (blanks | own).values()
        numbers = np.concatenate([piece.numbers for piece in pieces])
        cells = [cell for piece in pieces for cell in piece.text()]
        columns.append(dataclasses.replace(next(iter(own.values())), numbers=numbers, cells=cells))
    lines = [line for table in tables for line in table.lines or range(table.row_count)]
    return Table(" or ".join(table.source for table in tables), columns, len(lines), lines)


def _take_split_folders(folder: Path, places: list[list[str]], is_overruled: bool) -> NDArray[np.str_] | None:
    """Each image's split, if the folders of one level name several. That level is taken out of `places`."""
    for level in range(max(map(len, places))):
        names = [place[level] if level < len(place) else "" for place in places]
        splits = {name: _split_named(name) for name in set(names)}
        if len(set(splits.values()) - {""}) < 2:  # A single "train" may be the vehicle.
            continue
        if strays := sorted(name for name, split in splits.items() if not split):
            if is_overruled:
                return None
            stray = f"those in {strays[0]}" if strays[0] else "those outside its subfolders"
            raise InputError(
                f"{folder} is divided into splits, but of its images {stray} belong to none. Move them into a "
                "folder called train, val or test, or give every image's split in a table."
            )
        for place, name in zip(places, names, strict=True):
            # Every such part goes, as archives often unpack to train/train.
            place[level:] = [part for part in place[level:] if part != name]
        if not is_overruled:
            used = ", ".join(f"{name} as {split}" for name, split in sorted(splits.items()))
            _log.warning(f"{folder}: its subfolders set the splits: {used}.")
        return np.array([splits[name] for name in names])
    return None


def _split_named(name: str) -> str:
    """The split in a name such as val, Training set, seg_test or train2017."""
    words = {word.removesuffix("set") for word in re.findall("[a-z]+", fold(name))}
    found = {_FOLDER_SPLITS[word] for word in words if word in _FOLDER_SPLITS}
    return found.pop() if len(found) == 1 else ""


def _class_columns(places: Sequence[Sequence[str]]) -> list[Column]:
    """A column for each level of folders that groups the images, blank for an image that lies above it."""
    levels: list[list[str]] = []
    for level in range(max(map(len, places))):
        names = [place[level] if level < len(place) else "" for place in places]
        if 1 < len(set(names) - {""}) < sum(map(bool, names)):
            if levels and list(map(bool, names)) != list(map(bool, levels[0])):
                deeper = "/".join(next(place for place in places if len(place) > level))
                _log.warning(f"Only some images lie as deep as {deeper}, so such folders give no factor.")
                break
            levels.append(names)
    # Folders called 1, 2 and 10 are classes, in the order of their numbers.
    return [
        Column(number, "class" if len(levels) == 1 else f"folder_{number}", _whole_numbers(names), names)
        for number, names in enumerate(levels, start=1)
    ]


def _whole_numbers(names: Sequence[str]) -> NDArray[np.float64]:
    spellings = set(names) - {""}
    numbers = {int(name) for name in spellings if re.fullmatch("[0-9]{1,5}", name)}
    return np.array([name if name and len(numbers) == len(spellings) else "nan" for name in names], float)
