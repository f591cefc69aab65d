"""A folder of images: which files count, and what its tables and the names of its subfolders say of them."""

import dataclasses
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.user.factors import SPLIT_SPELLINGS, describe_factors, splits_of, take_splits
from dbench.errors import InputError
from dbench.inputs.columns import check_column_options
from dbench.inputs.file_matching import match_files
from dbench.inputs.formats import IMAGE_SUFFIXES, without_pictures
from dbench.inputs.image_folder import ImageFiles, list_files
from dbench.inputs.labels import split_off_labels
from dbench.inputs.options import ImageOptions, TableOptions
from dbench.inputs.pairing import NO_ROW
from dbench.inputs.pixels import ConvertedImages
from dbench.inputs.table import FACTORS, Column, Table, fold, read_table

_log = logging.getLogger(__name__)

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_TABLE_STEMS = ("factors", "labels", "metadata", "attributes")
_OTHER_TABLES = (".txt", ".json", ".jsonl", ".parquet", ".xls", ".ods", ".mat")
_NO_DATA = re.compile(r"(readme|licen[cs]e|copying|citation).*|thumbs\.db|desktop\.ini|.*\.md", re.IGNORECASE)
_FOLDER_SPLITS = SPLIT_SPELLINGS | {
    "dev": "validation",
    "eval": "test",
    "evaluation": "test",
    "holdout": "test",
}


def source_files(folder: Path) -> tuple[list[str], list[str], list[str]]:
    """The images in a folder, the tables that may describe them, and its other files."""
    files = list_files(folder)
    images = [name for name in files if name.lower().endswith(IMAGE_SUFFIXES)]
    tables = [name for name in files if name.lower().endswith(_TABLE_SUFFIXES)]
    named = [
        name
        for name in files
        if name.lower().endswith((*_TABLE_SUFFIXES, ".txt")) and Path(name).stem.lower() in _TABLE_STEMS
    ]
    tables = (
        [name for name in named if "/" not in name] or [name for name in tables if "/" not in name] or named
    )
    used = {*images, *tables}
    return images, tables, [name for name in files if name not in used]


def read_folder(
    folder: Path, options: ImageOptions, table_options: TableOptions
) -> tuple[ConvertedImages, dict[str, Any]]:
    files, tables, others = source_files(folder)
    if not files:
        raise without_pictures(folder, tables + others)
    if options.factors or options.no_factors:
        others = [name for name in others + tables if not _is_same_file(folder / name, options.factors)]
        tables = []
    announce_unused(folder, others, options.no_factors)
    if len({Path(name).parent for name in tables}) < len(tables):
        raise InputError(
            f"{folder} holds several tables: {', '.join(tables)}. Run dbench data import with "
            "--factors TABLE, or with --no-factors."
        )
    # A table describes the images beside and below it.
    scopes = {folder / name: name[: name.rfind("/") + 1] for name in tables}
    if options.factors:
        scopes = {options.factors: ""}
    table, rows, split_names = None, np.arange(len(files)), None
    if scopes:
        table, rows = _joined_tables(scopes, files, options, table_options)
        if options.only_listed:
            files = [file for file, row in zip(files, rows, strict=True) if row != NO_ROW]
            rows = rows[rows != NO_ROW]
        elif len(unlisted := np.flatnonzero(rows == NO_ROW)):
            _log.warning(
                f"{table.source} has no row for {len(unlisted):,} of the images, such as {files[unlisted[0]]}. "
                "They count as unlabelled; dbench data import --only-listed leaves them out."
            )
        table, split_names = take_splits(table, rows, table_options)
    places = [file.split("/")[:-1] for file in files]
    by_folder = _take_split_folders(folder, places, is_overruled=split_names is not None and all(split_names))
    if split_names is None:
        split_names = by_folder
    elif by_folder is not None:
        if (clash := (split_names != by_folder) & (split_names != "")).any():
            _log.warning(f"{table and table.source} overrules the split folder of {files[clash.argmax()]}.")
        split_names = np.where(split_names == "", by_folder, split_names)
    classes = _class_columns(places)
    if classes and table:
        _log.warning(f"{folder}: the factors come from {table.source}, not from the names of the subfolders.")
    elif classes and not options.no_factors:
        examples = ", ".join(sorted(set(classes[0].text()) - {""})[:3])
        names = " and ".join(repr(column.name) for column in classes)
        _log.warning(
            f"{folder}: its subfolders, such as {examples}, give the factor {names}; see --no-factors."
        )
        table = Table(str(folder), classes, len(files))
        check_column_options([table], table_options)
        table = table.without([column for column in classes if column.is_among(table_options.ignore_columns)])
        rows = np.where(
            [all(cells) for cells in zip(*(c.text() for c in classes), strict=True)], rows, NO_ROW
        )
    fields = describe_factors(table, rows, table_options) if table else {}
    if table and len(classes) == 1 and table.columns == classes and not fields["continuous_factors"]:
        fields["categorical_factors"] = fields["factor_names"]  # even if the folders are numbered
    raw = ImageFiles(folder, files, options)
    raw.announce()
    images = ConvertedImages(raw, dataclasses.replace(options, channels="last"))
    images.preparation["channels"] = options.channels
    images.source_pixels |= {"types": raw.types, "had_alpha": raw.has_alpha}
    return images, fields | {"splits": splits_of(split_names), "row_names": tuple(files)}


def _is_same_file(path: Path, other: Path | None) -> bool:
    return other is not None and path.resolve() == other.resolve()


def announce_unused(folder: Path, others: Sequence[str], no_factors: bool) -> None:
    others = [name for name in others if not _NO_DATA.fullmatch(Path(name).name)]
    tables = [name for name in others if name.lower().endswith((*_TABLE_SUFFIXES, *_OTHER_TABLES))]
    if tables and not no_factors:
        more = f" and {len(tables) - 10:,} more" * (len(tables) > 10)
        _log.warning(
            f"{folder}: passed over {', '.join(tables[:10])}{more}. To use a table, run dbench data import with "
            "--factors TABLE."
        )
    if rest := sorted(set(others) - set(tables)):
        _log.warning(
            f"{folder}: left out {len(rest):,} of its files, such as {rest[0]}, which dbench does not read as images."
        )


def _joined_tables(
    scopes: dict[Path, str], files: Sequence[str], options: ImageOptions, table_options: TableOptions
) -> tuple[Table, NDArray[np.intp]]:
    """The tables' columns of factors, one below the other, and each file's row in them."""
    tables: list[Table] = []
    read, rows = [], np.full(len(files), NO_ROW)
    for path, scope in scopes.items():
        own = [number for number, file in enumerate(files) if file.startswith(scope)]
        if not own:  # a folder of annotations beside that of the images
            own, scope = list(range(len(files))), ""
        table = read_table(path, FACTORS, table_options, options.factors_key, len(own))
        read.append(table)
        names = [files[number].removeprefix(scope) for number in own]
        file_column, matches = match_files(table, names, options.file_column, table_options.id_column)
        above = sum(earlier.row_count for earlier in tables)
        for place, row in matches.items():
            if rows[own[place]] != NO_ROW:
                raise InputError(
                    f"{table.place(row)}: another table also lists {files[own[place]]}. Give each image one row."
                )
            rows[own[place]] = above + row
        tables.append(split_off_labels(table.without([file_column]), table_options, labelled=True)[0])
    check_column_options(read, table_options)
    return tables[0] if len(tables) == 1 else _one_below_the_other(tables), rows


def _one_below_the_other(tables: Sequence[Table]) -> Table:
    """Columns go by name. One that a table lacks, as a test set may lack its labels, is blank there."""
    parts: dict[str, dict[Table, Column]] = defaultdict(dict)
    for table in tables:
        for column in table.columns:
            if parts[fold(column.name) or str(column.position)].setdefault(table, column) is not column:
                raise InputError(f"{table.source} has {column.title} twice. Give each column its own name.")
    columns = []
    for own in parts.values():
        blanks = {
            table: Column(0, "", np.full(table.row_count, np.nan), [""] * table.row_count) for table in tables
        }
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
    if all(re.fullmatch("[0-9]{1,5}", name) for name in spellings) and len(set(map(int, spellings))) == len(
        spellings
    ):
        return np.array([name or "nan" for name in names], dtype=np.float64)
    return np.full(len(names), np.nan)
