"""Any source as samples, ids, factors and splits: a folder, a picture, a stack, a file of arrays, or a table."""

import logging
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError
from dbench.inputs import table as tables
from dbench.inputs.arrays import FileArray, describe_arrays, find_array, list_arrays
from dbench.inputs.cells import is_number, is_word
from dbench.inputs.factors import Description, Factors, as_factors, as_numbers, describe, is_split, splits_of
from dbench.inputs.folders import open_folder
from dbench.inputs.formats import file_kind
from dbench.inputs.header import SERIES_LENGTH, DoubtfulHeader
from dbench.inputs.ids import Ids, check_column_options, counts_in_order, is_unique, pair_rows, split_off_ids
from dbench.inputs.options import ReadOptions
from dbench.inputs.pictures import Tiff
from dbench.inputs.preparation import Preparation, Raw
from dbench.inputs.table import CODES, FACTORS, VALUES, Column, Role, Table, fold, names_samples, read_table

_log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?(e[-+]?[0-9]+)?")
_FACTOR_WORDS = "factor|label|class|target|category|group|batch|split|fold"
_FACTOR_NAME = re.compile(rf"(.*[ _.-])?({_FACTOR_WORDS})(e?s)?([ _.-].*|[0-9]*)")
_AXIS_NAME = re.compile(r"wave|raman|m/z|lambda|λ|freq|2.?(theta|θ)|\b(nm|ppm|hz|k?ev|cm\W*1|shift)\b")
_FEATURE_NAME = re.compile(r"(gene|probe|feature|protein|metabolite)s?([ _.-]?(id|name|symbol))?")
# The first two of a series that counts samples, as 400, 402, ... and f0, f1, ... do not.
_SAMPLE_SERIES = re.compile(r",|0,1|1,2|((sample|scan|spec|cell)[a-z]*[ _.-]?)[0-9]+,\1[0-9]+")


@dataclass(frozen=True, eq=False)
class Samples:
    raw: Raw
    ids: Sequence[str] | range
    key: str = "row"  # what the ids are: a "file" below a folder, the source's own "id", or a "row" number
    factors: Factors | None = None
    splits: Mapping[str, NDArray[np.intp]] = field(default_factory=dict)
    doubts: Sequence[str] = ()  # about the pairing with the factors


class _File(NamedTuple):
    raw: Raw
    ids: Ids
    columns: Sequence[Column] = ()  # those of the samples' own table that give factors or splits
    factors: Table | None = None  # a table of its own in the same file


def open_samples(
    path: Path, options: ReadOptions, like: Preparation | None = None, role: Role = VALUES
) -> Samples:
    """Pixels are left for a `Preparation` to read. With the role `CODES`, the samples are a model's codes.

    `like` is the preparation of a trained model. It settles what the file leaves open, and no factors are read.
    """
    kind = "folder" if path.is_dir() and role is VALUES else file_kind(path)
    if role is VALUES and kind in ("folder", "tiff", "picture"):
        for name in ("factor_columns", "image_shape", "samples"):
            options.refuse(name, f"{path} holds whole images", "Leave it out")
    if kind == "folder":
        files, described = open_folder(path, options, wants_factors=not like)
        return _with(Samples(Raw(str(path), (len(files),), files=files), files, "file"), described, options)
    if like and (kind == "picture" or (kind == "tiff" and _is_one_image(path, like))):
        return Samples(Raw(str(path.parent), (1,), files=[path.name]), [path.name], "file")
    read_factors = partial(read_table, options.factors or path, FACTORS, options, options.factors_key)
    other = None
    with suppress(DoubtfulHeader):
        other = read_factors() if options.factors else None
    raw, ids, columns, own = _open_file(path, kind, options, like, role, other)
    if options.factors and (not other or other.row_count == raw.shape[0] - 1):
        other = read_factors(raw.shape[0])  # The number of samples settles whether it has a header.
    check_column_options([ids.table, *filter(None, [other or own])], options)
    rows = np.arange(raw.shape[0])
    samples = Samples(raw, ids.names.text() if ids.names else range(len(rows)), ids.key)
    described = [] if like else [describe(replace(ids.table, columns=list(columns)), rows, options)]
    if table := other or own:
        factors, their_ids = split_off_ids(table, options, FACTORS)
        # The arrays of one file correspond as they stand, unless the factors have ids of their own.
        rows, doubts = pair_rows(ids if other or their_ids.labels else Ids(ids.table), their_ids, options)
        samples, described = replace(samples, doubts=doubts), [describe(factors, rows, options), *described]
    return _with(samples, described, options)


def _with(samples: Samples, described: Sequence[Description], options: ReadOptions) -> Samples:
    """The first description gives the factors, and any may give splits."""
    has_factors = described and described[0].table.columns and not options.no_factors
    factors = as_factors(described[0], options) if has_factors else None
    return replace(samples, factors=factors, splits=splits_of(described))


def _is_one_image(path: Path, like: Preparation) -> bool:
    """The pages of a TIFF are images, unless they make up the channels of just one."""
    with suppress(InputError):  # too large for one image, or with a fault that the stack will name
        single = Tiff(path, like.channels, is_dataset=False)
        return single.shape[3] == like.shape[2] or (single.pages_as_channels == 1 and single.shape[3] <= 4)
    return False


def _open_file(
    path: Path, kind: str, options: ReadOptions, like: Preparation | None, role: Role, other: Table | None
) -> _File:
    """`other` is the table of --factors."""
    if role is VALUES and kind == "tiff":
        stack = Tiff(path, (like or options).channels, is_dataset=True)
        raw = Raw(stack.source, stack.shape, stack.dtype, stack.slabs, has_channels_last=True)
        return _File(raw, Ids(Table(raw.source, [], raw.shape[0])))
    if role is VALUES and kind not in ("text", "xlsx"):
        return _of_arrays(path, options, like, other)
    if like and like.has_names and not options.header:  # They tell a header of numbers from a sample.
        table = None
        with suppress(InputError):  # It may be one sample, with no header.
            table = read_table(path, role, replace(options, header="yes"))
        if table and like.is_named_in(_names(table.columns)):
            return _of_values(table, options, like, other)
    try:
        table = read_table(path, role, options, options.codes_key)
    except DoubtfulHeader:  # The other table's length settles it.
        table = read_table(path, role, options, options.codes_key, other.row_count if other else None)
    return _of_values(table, options, like, other) if role is VALUES else _of_codes(path, table, options)


def _of_codes(path: Path, whole: Table, options: ReadOptions) -> _File:
    table, ids = split_off_ids(whole, replace(options, categorical=(), continuous=()), CODES)
    codes = as_numbers(table, table.columns) if table.vectors is None else table.vectors
    # The columns z0[0], z0[1], z1[0], ... hold vector latents.
    latents = [re.sub(r"^(z[0-9].*)\[[0-9]+\]$|.*", r"\1", name, count=1) for name in _names(table.columns)]
    if all(latents) and len(set(Counter(latents).values())) == 1:
        codes = codes[:, [np.flatnonzero(np.array(latents) == one) for one in dict.fromkeys(latents)]]
    arrays = {} if options.factors or options.no_factors else list_arrays(path)
    own = find_array(arrays, options.factors_key, FACTORS.usual_keys) if arrays else None
    if not own and len(arrays) > 1:
        _log.warning(f"{path} has no 'factors' among {describe_arrays(arrays)}; see --factors-key.")
    factors = tables.table_in(arrays, own, FACTORS) if own else None
    return _File(Raw.in_memory(table.source, codes), ids, (), factors)


def _of_values(whole: Table, options: ReadOptions, like: Preparation | None, other: Table | None) -> _File:
    """A table of real values, whose other columns name or describe the rows."""
    is_turned = _has_samples_in_columns(whole, options, like, other)
    whole = _turned(whole) if is_turned else whole
    check_column_options([whole], ReadOptions(keep_columns=options.factor_columns))
    stated = (*options.factor_columns, *options.categorical, *options.continuous, *options.cyclic)
    for_ids = replace(options, keep_columns=(*options.keep_columns, *stated))
    if options.factors:  # Those options are then for the other table, whose columns are no values here.
        # Names such as 0 and 1, which pandas gives to any table, show nothing.
        stated = tuple(filter(is_word, _names(other.columns))) if other else ()
        for_ids = replace(options, categorical=(), continuous=())
    values = [whole.columns[n] for n in like.places_in(whole.source, _names(whole.columns))] if like else []
    table, ids = split_off_ids(whole, for_ids, VALUES, values)
    beside = _describing_columns(table, stated, options.keep_columns)
    values = values or table.without(beside).columns
    raw, used = Raw.in_memory(table.source, as_numbers(table, values)), beside
    if options.factors or options.no_factors or options.factor_columns:
        used = [one for one in beside if is_split(one, options) or (one.is_among(stated) and not other)]
    if not like and (any(_names(values)) or beside):
        factors = [one for one in used if not is_split(one, options)]
        roles = {"Values": values, "Factors": factors, "Left out": [one for one in beside if one not in used]}
        _log.warning(
            f"{table.source}: {' '.join(f'{role}: {_titles(some)}.' for role, some in roles.items() if some)} "
            "To choose otherwise, import it with --factor-columns, --keep-columns (values) or --ignore-columns."
        )
    return _File(replace(raw, column_names=_names(values), was_turned=is_turned), ids, used)


def _names(columns: Sequence[Column]) -> tuple[str, ...]:
    return tuple(column.name for column in columns)


def _titles(columns: Sequence[Column]) -> str:
    names = [repr(column.name) if column.name else str(column.position) for column in columns]
    return ", ".join(names if len(names) <= 12 else [*names[:3], "...", *names[-3:]])


def _describing_columns(table: Table, stated: Sequence[str], kept: Sequence[str]) -> list[Column]:
    """They hold words, are named as factors are, or stand beside a series such as 400, 402, ... or f0, f1, ..."""
    stems = {one: "#" if is_number(one.name) else _NUMBER.sub("#", fold(one.name)) for one in table.columns}
    lengths = Counter(stems.values())
    series = {column for column, stem in stems.items() if lengths[stem] >= SERIES_LENGTH}

    def describes(column: Column) -> bool:
        is_named_so = _FACTOR_NAME.fullmatch(fold(column.name)) or (
            stems[column] == "y" and "x" not in lengths
        )
        is_beside_series = 2 * len(series) > len(stems) and column not in series
        return bool(is_named_so or is_beside_series or np.isnan(column.numbers).all())

    return [one for one in stems if one.is_among(stated) or (describes(one) and not one.is_among(kept))]


def _has_samples_in_columns(
    table: Table, options: ReadOptions, like: Preparation | None, other: Table | None
) -> bool:
    """By --samples; else by the training columns, or by the factors' ids or number. Refuses what stays in doubt."""
    if options.samples:
        return options.samples == "columns"
    headings = _headings(table)
    names = _names(table.without(headings).columns)
    if like and like.has_names:
        names_rows = bool(headings) and like.is_named_in(headings[-1].text())
        if names_rows and like.is_named_in(names) and len(names) > table.row_count:
            raise InputError(
                f"{table.source}: both the header and {headings[-1].title} hold the names of the training "
                "columns. Give --samples rows or --samples columns."
            )
        return names_rows and not like.is_named_in(names)
    if like and like.samples and table.row_count == like.shape[1]:
        return True
    if other:
        ids = [{*one.text()} for one in (*other.columns, *other.beside) if is_unique(one)]
        if names[:2] not in (("0", "1"), ("1", "2")) and any(one <= set(names) for one in ids):
            return True
        if other.row_count == len(names) != table.row_count:  # unless it is for only some of the rows
            labels = (one for one in table.columns if one.name or not counts_in_order(one))
            return not any(one <= {*own.text()} for own in labels for one in ids)
        if other.row_count == table.row_count != len(names):
            return False
    if headings and _names_features(headings[-1], names):
        raise InputError(
            f"{table.source}: {headings[-1].title} looks like the axis of a table with a column for each "
            "sample. Run dbench data import with --samples columns if so, or else with --samples rows."
        )
    return False


def _headings(table: Table) -> list[Column]:
    """The columns that would be no samples: an index, words, or an axis. The last of them would name the rows."""
    has_header, columns = any(_names(table.columns)), table.columns
    is_numeric = [(one.name or not has_header) and not np.isnan(one.numbers).any() for one in columns[:-1]]
    place = [*is_numeric, True].index(True)
    place += place < len(columns) - 1 and _is_axis(columns[place])
    words = [one for one in columns[place + 1 :] if np.isnan(one.numbers).all() and any(one.text())]
    axes = [one for one in columns[place + 1 :] if _AXIS_NAME.search(fold(one.name)) and _is_axis(one)]
    return words + columns[:place] + axes


def _is_axis(column: Column) -> bool:
    steps = np.diff(column.numbers.astype(np.float64))
    is_even = len(steps) >= SERIES_LENGTH and (abs(np.diff(steps)) < abs(steps[1:]) / 2).all()
    is_ordered = (steps > 0).all() or (steps < 0).all()
    return bool(is_ordered and (is_even or _AXIS_NAME.search(fold(column.name))))


def _names_features(heading: Column, others: Sequence[str]) -> bool:
    """Whether the rows may well be wavelengths or genes, and the other columns samples."""
    name = fold(heading.name)
    if np.isnan(heading.numbers).any():
        return bool(_FEATURE_NAME.fullmatch(name)) and is_unique(heading)
    if names_samples(name) or "sample" in name or not _is_axis(heading):
        return False
    is_beside_samples = _SAMPLE_SERIES.fullmatch(fold(",".join(others[:2]))) and not counts_in_order(heading)
    return bool(_AXIS_NAME.search(name) or is_beside_samples)


def _turned(table: Table) -> Table:
    """Each column as a row. The last heading names the new columns, and the header gives the ids."""
    headings = _headings(table)
    names = headings[-1].text() if headings else [""] * table.row_count
    samples = table.without(headings).columns
    numbers = np.array([one.numbers for one in samples])
    cells = zip(*(one.text() for one in samples), strict=True)
    columns = [Column(n + 1, names[n], numbers[:, n], own) for n, own in enumerate(cells)]
    (ids,) = tables.table_of_array(table.source, np.array(_names(samples))).columns
    beside = [replace(ids, position=0, name="index" if counts_in_order(ids) else "id")] * any(ids.text())
    _log.warning(f"{table.source}: its columns {_titles(samples)} are the samples.")
    return Table(f"{table.source} (transposed)", columns, len(samples), beside=beside)


def _of_arrays(path: Path, options: ReadOptions, like: Preparation | None, other: Table | None) -> _File:
    arrays = list_arrays(path)
    array = arrays.pop(_data_array(path, arrays, options.images_key).member)
    array.require_readable()
    if array.dtype.names:
        return _of_values(tables.table_of_array(array.source, array.read()), options, like, other)
    options.refuse("factor_columns", f"{path} is not a table", "Give the factors with --factors")
    own = find_array(arrays, None if options.factors else options.factors_key, FACTORS.usual_keys)
    ends = array.shape[:1] + array.shape[-1:] * (array.is_matlab or len(array.shape) == 2)
    if own and len(own.shape) == 2 and own.shape[0] < own.shape[1] and own.shape[1] in ends:
        own = own.with_samples_last()
    count = own.shape[0] if own and own.shape else None
    if other:  # With ids, it may be for only some of the rows.
        count = None if tables.labels_beside(arrays, array, options) else other.row_count
    split_names = [name for name in arrays if re.fullmatch("(.*/)?splits?", fold(name))]
    lengths = (length for name in split_names for length in arrays[name].shape[:1] if length in ends)
    array = _with_samples_first(array, options, like, count or next(lengths, None))
    rest = {name: one for name, one in arrays.items() if one.shape[:1] == array.shape[:1]}
    splits = [rest.pop(name) for name in split_names if name in rest]
    columns = [Column(0, "split", np.empty(0))] * len(splits)
    if not like and columns and is_split(columns[0], options):
        columns = tables.table_of_array(splits[0].source, splits[0].read(), ["split"]).columns
    table = Table(array.source, [], array.shape[0], beside=tables.labels_beside(rest, array, options))
    factors = None
    if not (like or options.factors or options.no_factors):
        factors = tables.table_in(arrays, own, FACTORS) if own else None
        if not own and len(rest) > len(table.beside):
            raise InputError(
                f"{path} has no array named 'factors', but it holds {describe_arrays(rest)}. Run dbench data "
                "import with --factors-key NAME, or with --no-factors."
            )
    elif own and own.shape[:1] == array.shape[:1] and own.dtype.kind in "SUV":
        with suppress(InputError):  # Factors that cannot be read may be why the user chose others, or none.
            columns += tables.table_in(arrays, own, FACTORS).columns
    columns = [replace(one, position=0) for one in columns]
    ids = replace(split_off_ids(table, options, VALUES)[1], table=replace(table, columns=columns))
    raw = Raw(array.source, array.shape, array.dtype, array.slabs, is_matlab=array.is_matlab)
    raw = replace(raw, was_turned=array.has_samples_last)
    return _File(raw, ids, [one for one in columns if is_split(one, options)][:1], factors)


def _data_array(path: Path, arrays: Mapping[str, FileArray], key: str | None) -> FileArray:
    found = [array for array in arrays.values() if len(array.shape) >= 3 or len(arrays) == 1]
    if array := find_array(arrays, key, ("images", "imgs", "x", "data")):
        # Beside images, a matrix called x may well be their positions.
        found = [array] if key or array in found else [*found, array]
    elif not found:
        factors = find_array(arrays, None, FACTORS.usual_keys)
        found = [one for one in arrays.values() if len(one.shape) == 2 and min(one.shape) > 1]
        named = find_array(arrays, None, ("features", "spectra"))
        found = [named] if named else [one for one in found if one is not factors]
    if len(found) != 1 or not found[0].shape:
        raise InputError(
            f"{path} has no array that clearly is the data; it holds {describe_arrays(arrays)}. "
            "Run dbench data import with --images-key NAME."
        )
    return found[0]


def _with_samples_first(
    array: FileArray, options: ReadOptions, like: Preparation | None, count: int | None
) -> FileArray:
    """A matrix may have them in columns, and a MATLAB stack first or last. `count` is that of the factors."""
    turned = array.with_samples_last()
    size = (like.image_shape or like.shape[:2]) if like else options.image_shape
    wanted = [(*size, like.shape[2]), (*size,), (math.prod(size) * like.shape[2],)] if like and size else []
    if options.samples:
        return turned if options.samples == "columns" else array
    if like and like.samples and turned.shape[1:] in wanted:  # as in training
        return turned
    if not array.is_matlab and array.shape[1:] != (count,):
        return array

    def evidence(way: FileArray) -> tuple[bool, ...]:
        rows, *image = way.shape
        settled = tuple(image) in wanted, size == tuple(image[:2]), rows == count
        if len(image) < 2:
            return *settled, size is not None and math.prod(image) % math.prod(size) == 0
        is_plain = min(image[:2]) > 4 and (len(image) == 2 or image[2] <= 4)
        return *settled, is_plain, image[0] == image[1], rows > max(image)

    if (best := max(array, turned, key=evidence)) is turned or len(array.shape) > 2:
        _log.warning(
            f"{array.source} is read as {best.shape[0]:,} samples of {' x '.join(map(str, best.shape[1:]))}. "
            f"If that is wrong, give --samples {'rows' if best is turned else 'columns'}."
        )
    return best
