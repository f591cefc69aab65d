"""Which columns of a table name its rows, and which row of one table is the same sample as a row of another."""

import itertools
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError, suggest
from dbench.inputs.cells import is_word
from dbench.inputs.formats import IMAGE_SUFFIXES
from dbench.inputs.options import TableOptions
from dbench.inputs.table import CODES, FACTORS, SAMPLE_NAME, Column, Role, Table, fold, natural_order

_log = logging.getLogger(__name__)

NO_ROW = -1

_FEW_ROWS = 20
_MANY_COUNTS = 8
# These may name a factor too, as object_id does.
_LABEL_NAME = re.compile(rf"{SAMPLE_NAME.pattern}|.*[ _.-](id|idx|index|name|path|file)")
_COUNTER_NAME = re.compile(r"|idx|index|level_0|row|#|no\.?|nr\.?")
_WHOLE_NUMBER = re.compile(r"0*([0-9]+?)(\.0*)?")
_DIGITS = re.compile(r"([0-9]+)")
_IN_ORDER = "Give --match-rows order if the rows correspond as they stand"


@dataclass(frozen=True, eq=False)
class Ids:
    """What tells the rows of a table apart."""

    table: Table  # with all its columns
    names: Column | None = None  # what to call the samples
    labels: Sequence[Column] = ()  # distinct, so that rows can be paired by them
    suspects: Sequence[Column] = ()  # no labels, but they may show that the rows were shuffled
    spoilt: Sequence[Column] = ()  # labels but for some repeats

    @property
    def key(self) -> str:
        return "id" if self.names and not _is_row_counter(self.names) else "row"


def check_column_options(tables: Sequence[Table], options: TableOptions) -> None:
    """Refuse an option that names no column, since it would silently do nothing."""
    columns = [column for table in tables for column in (*table.columns, *table.beside)]
    not_ids = (*options.ignore_columns, *options.data_columns)
    for name in (*options.id_column, *not_ids):
        if not any(column.is_among([name]) for column in columns):
            known = {column.name or str(column.position) for column in columns}
            raise InputError(f"There is no column {name!r}. {suggest(name, known)}")
    for column in columns:
        if column.is_among(options.id_column) and column.is_among(not_ids):
            raise InputError(f"The {column.title} is in --id-column and in another option. Choose one.")
        if column.is_among(options.categorical) and column.is_among(options.continuous):
            raise InputError(f"The {column.title} is in both --categorical and --continuous. Choose one.")
    for name in filter(str.isdigit, options.ignore_columns):  # It may be meant for only one of the tables.
        found = [f"{one.title} of {t.source}" for t in tables for one in t.columns if one.is_among([name])]
        if len(found) > 1:
            _log.warning(f"--ignore-columns {name} leaves out {', and also '.join(found)}. A name picks one.")


def split_off_ids(
    table: Table, options: TableOptions, role: Role, values: Sequence[Column] = (), has_ids: bool = False
) -> tuple[Table, Ids]:
    """The columns of data, and the ids. `values` are the data, if known. `has_ids` if the caller took some out."""
    everything, stated = (*table.columns, *table.beside), options.data_columns
    chosen = [*dict.fromkeys(one for name in options.id_column for one in everything if one.is_among([name]))]
    ignored = [one for one in everything if one.is_among(options.ignore_columns)]
    known, has_header = {*chosen, *ignored, *values}, any(column.name for column in table.columns)
    undecided = [one for one in table.columns if one not in known and not one.is_among(stated)]
    labels = [one for one in undecided if _is_label(one, has_header)]
    spoilt = [one for one in undecided if one not in labels and _has_repeats_by_mistake(one, role)]
    titles = [one for one in undecided if role is not FACTORS and one not in labels and _holds_titles(one)]
    left_out = dict.fromkeys([*labels, *spoilt, *titles])
    for column in (one for one in left_out if one.name or not has_header):
        _log.warning(
            f"{table.source}: {column.title} labels the rows and is left out. "
            f"If it is data, give --keep-columns {column.option_value}."
        )
    rest = [one for one in undecided if one not in left_out]
    # Among many columns of counts, some have no tie by chance.
    are_counts = role is not FACTORS and sum(map(_is_whole, rest)) >= _MANY_COUNTS
    numbering = [one for one in rest if (_is_run(one) if are_counts else _may_number_rows(one))]
    if not values:
        _question(table, rest, numbering, has_header, has_ids or bool(labels or chosen))
    elif all(_is_row_counter(one) and counts_in_order(one) for one in labels):  # What is left is no data.
        if table.row_count == 1:  # One value cannot show that it is distinct.
            labels += [one for one in rest if _is_named_so(one) or (one.position == 1 and _holds_words(one))]
        labels += filter(is_unique, numbering)
        labels += filter(_is_unique_words, rest)
    beside = [one for one in table.beside if one not in ignored]
    labels += filter(is_unique, beside)
    spoilt += [one for one in beside if table.row_count > len(set(one.text())) > max(10, table.row_count / 2)]
    suspects = [one for one in (*ignored, *titles, *numbering) if one.cells or one in ignored]
    if chosen:
        suspects, labels, spoilt = [*suspects, *labels], [_joined(table, chosen)], []
    names = min(labels or [*spoilt, *titles], key=_is_row_counter, default=None)
    return table.without([*chosen, *ignored, *left_out]), Ids(table, names, labels, suspects, spoilt)


def _question(
    table: Table, data: Sequence[Column], numbering: Sequence[Column], has_header: bool, has_ids: bool
) -> None:
    """Columns that are taken as data, but may be ids."""
    for column in data:
        option, doubt = column.option_value, ""
        # An array is scored as it stands, as it would be in Python.
        may_be_index = column is table.columns[0] and column.cells is not None and len(table.columns) > 1
        if has_header and not column.name:
            doubt = "has no name"
        elif may_be_index and column in numbering and is_unique(column) and not has_ids:
            doubt = "numbers the rows, as an index does"
        if doubt:
            raise InputError(
                f"{table.place(0)}: {column.title} {doubt}. Give --id-column {option} if it identifies the "
                f"samples, --ignore-columns {option} to leave it out, or --keep-columns {option} if it is data."
            )
        if len(table.columns) > 1 and (column in numbering or (_is_named_so(column) and _is_whole(column))):
            _log.warning(
                f"{table.source}: {column.title} is taken as data, although it "
                f"{'numbers the rows' if column in numbering else 'is named as labels are'}. "
                f"If it identifies the samples, give --id-column {option}."
            )


def _is_label(column: Column, has_header: bool) -> bool:
    if column.cells is not None and np.isnan(column.numbers).mean() > 0.5:
        is_likely = not column.name or _is_named_so(column) or len(column.cells) > _FEW_ROWS
    else:
        is_likely = _is_named_so(column) if column.name else has_header and _is_whole(column)
    return is_likely and (is_unique(column) or (len(column.numbers) == 1 and not column.name))


def _is_named_so(column: Column) -> bool:
    """Its values must fit the name: refractive_index and row may well hold measurements."""
    if not _LABEL_NAME.fullmatch(name := fold(column.name)):
        return False
    known = column.numbers[np.isfinite(column.numbers)]
    return name.endswith("id") or bool((known == np.floor(known)).all()) or any(map(is_word, column.text()))


def _has_repeats_by_mistake(column: Column, role: Role) -> bool:
    """Among factors, a column such as id may also hold a few classes."""
    if len(column.numbers) < 2 or not _is_named_so(column):
        return False
    restarts = SAMPLE_NAME.fullmatch(fold(column.name)) and _mostly_counts_up(column)
    most_classes = max(_FEW_ROWS, len(column.numbers) / (10 if restarts else 2))
    return role is CODES or len(set(column.text())) > most_classes


def _holds_titles(column: Column) -> bool:
    """Words that hardly repeat are no classes."""
    return _holds_words(column) and len(set(column.text())) > max(_FEW_ROWS, 0.75 * len(column.numbers))


def _may_number_rows(column: Column) -> bool:
    """A run; too many whole numbers to differ by chance; or either, but for a few repeats or a fresh start."""
    numbers = column.numbers
    if not _is_whole(column) or (count := len(np.unique(numbers))) <= _FEW_ROWS:
        return _is_run(column)
    is_dense = count >= 0.9 * max(len(numbers), float(numbers.max()) - float(numbers.min()))
    return count == len(numbers) or is_dense or (4 * count >= len(numbers) and _mostly_counts_up(column))


def _is_run(column: Column) -> bool:
    """0..N-1 or 1..N, in any order."""
    steps = np.sort(column.numbers) - np.arange(len(column.numbers))
    return _is_whole(column) and len(steps) > 1 and steps[0] in (0, 1) and bool((steps == steps[0]).all())


def _is_whole(column: Column) -> bool:
    numbers = column.numbers
    return numbers.dtype != bool and bool((np.isfinite(numbers) & (numbers == np.floor(numbers))).all())


def _holds_words(column: Column) -> bool:
    return bool(np.isnan(column.numbers).all())


def _mostly_counts_up(column: Column) -> bool:
    return _is_whole(column) and bool((np.diff(column.numbers) == 1).mean() > 0.9)


def counts_in_order(column: Column) -> bool:
    return bool((np.diff(column.numbers) == 1).all())


def is_unique(column: Column) -> bool:
    return len(set(_text(column))) == len(column.numbers) > 1


def _is_row_counter(label: Column) -> bool:
    """Whether a label is a mere index, which programs renumber freely, rather than an identifier."""
    return _COUNTER_NAME.fullmatch(fold(label.name)) is not None and not np.isnan(label.numbers).any()


def _text(column: Column) -> list[str]:
    """Labels are text: as numbers, 1.10 would be 1.1, and long ids would be rounded."""
    return [unicodedata.normalize("NFC", cell) for cell in column.text()]


def _joined(table: Table, chosen: Sequence[Column]) -> Column:
    """The one label of each row."""
    for column in chosen:
        for row in (row for row, cell in enumerate(column.text()) if not cell or cell == "nan"):
            raise InputError(f"{table.place(row)}: {column.title} has no id. Fill it in, or remove that row.")
    label = chosen[0]
    if len(chosen) > 1:
        cells = [", ".join(parts) for parts in zip(*(column.text() for column in chosen), strict=True)]
        name = ",".join(column.name or str(column.position) for column in chosen)
        label = Column(0, name, np.full(len(cells), np.nan), cells)
    if table.row_count > 1 and not is_unique(label):
        raise _repeat(table, label, "name more columns, as in --id-column video,frame")
    return label


def _repeat(table: Table, column: Column, remedy: str) -> InputError:
    first: dict[str, int] = {}
    cells = _text(column)
    row = next(row for row, cell in enumerate(cells) if first.setdefault(cell, row) != row)
    earlier = table.place(first[cells[row]]).rpartition(", ")[2]
    return InputError(
        f"{table.place(row)}: {column.title} repeats the label {cells[row]!r} of {earlier}. "
        f"Give each row its own, or {remedy}."
    )


def are_files(names: Sequence[str]) -> bool:
    return all(name.lower().endswith(IMAGE_SUFFIXES) for name in names)


class Finder:
    """Finds an id as written, or else as programs respell it: a spreadsheet saves 007 as 7, and pandas 7 as 7.0.

    A picture's path is also found by its end, with or without extension and letter case.
    """

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids, self._are_files = ids, are_files(ids)
        self._exact = {unicodedata.normalize("NFC", one): number for number, one in enumerate(ids)}
        self._paths: dict[str, list[int]] = defaultdict(list)
        self._ends: dict[str, list[int]] = defaultdict(list)
        for number, one in enumerate(map(self._tidy, ids)):
            paths = [one, one.rpartition(".")[0]] if self._are_files else []
            for path in paths:
                self._paths[path].append(number)
            for end in {*itertools.chain(*map(_ends, paths)), _plain(_ends(paths[1])[-1] if paths else one)}:
                self._ends[end].append(number)

    def _tidy(self, text: str) -> str:
        return (fold(text).replace("\\", "/") if self._are_files else text).removeprefix("./")

    def find(self, cell: str) -> list[int]:
        cell = unicodedata.normalize("NFC", cell)
        for spelling in (cell, cell.replace("\\", "/").removeprefix("./")):
            if spelling in self._exact:
                return [self._exact[spelling]]
        cell = self._tidy(cell)
        found = self._paths.get(cell) or self._ends.get(cell) or self._ends.get(_plain(cell))
        # A table's paths may start above the folder, as absolute ones do.
        return found or next((self._paths[end] for end in _ends(cell) if end in self._paths), [])

    def rows_in(self, table: Table, column: Column) -> NDArray[np.intp]:
        """For each id, the row of `table` that has it, or `NO_ROW`. Every row must be that of one id."""
        rows, noun = np.full(len(self.ids), NO_ROW), "image" if self._are_files else "sample"
        for row, cell in enumerate(column.text()):
            if not (found := self.find(cell)):
                fault = f"there is no {noun} {cell!r}. Add it, or delete the row"
            elif len(found) > 1:
                fault = f"{cell!r} may be {self.ids[found[0]]} or {self.ids[found[1]]}. Write it in full"
            elif rows[found[0]] != NO_ROW:
                fault = f"{cell!r} is listed a second time. Give each {noun} one row"
            else:
                rows[found[0]] = row
                continue
            raise InputError(f"{table.place(row)}: {fault}.")
        return rows


def _ends(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _plain(text: str) -> str:
    return match[1] if (match := _WHOLE_NUMBER.fullmatch(text)) else text


def pair_rows(ours: Ids, theirs: Ids, options: TableOptions) -> tuple[NDArray[np.intp], list[str]]:
    """For each of our rows, that of theirs or `NO_ROW`: by label where both have one, else in order.

    Also what speaks against the order of the files, if that was used.
    """
    if options.match_rows == "order":
        return _in_order(ours.table, theirs.table), []
    for table, column in ((side.table, column) for side in (ours, theirs) for column in side.spoilt):
        raise _repeat(table, column, f"give {column.option_value} to --ignore-columns or --keep-columns")
    is_asked = options.match_rows == "label" or bool(options.id_column)

    def promise(pair: tuple[Column, Column]) -> tuple[bool, bool, bool]:
        own, other = map(set, _comparable(*pair))
        are_ids = is_asked or not any(map(_is_row_counter, pair))
        return are_ids, own == other or (are_ids and own > other), fold(pair[0].name) == fold(pair[1].name)

    best = max(itertools.product(ours.labels, theirs.labels), key=promise, default=None)
    if best is None and options.match_rows == "label":
        raise InputError("--match-rows label needs a column of row labels, such as id, in both tables.")
    are_ids = False
    if best:
        (own, other), (are_ids, fits, _) = _comparable(*best), promise(best)
        if own != other and are_ids and fits:
            _log.warning(f"{ours.table.source} is matched to {theirs.table.source} by {best[0].title}.")
            return Finder(own).rows_in(theirs.table, best[1]), []
        # An index that counts in order may be a fresh one, so it shows neither a match nor a mismatch.
        is_fresh = any(map(counts_in_order, best))
        if own == other and (is_asked or not is_fresh):
            return np.arange(len(own)), []
        if own != other and (fits or are_ids or not is_fresh):
            raise _unlike_labels(ours.table, theirs.table, *best)
    in_order = _in_order(ours.table, theirs.table)
    _refuse_other_orders(ours, theirs, options)
    doubts = [] if are_ids else [*_doubts(ours, theirs.table, options), *_doubts(theirs, ours.table, options)]
    return in_order, doubts


def _in_order(ours: Table, theirs: Table) -> NDArray[np.intp]:
    if ours.row_count != theirs.row_count:
        shapes = [f" (shape {one.row_count, len(one.columns)})" * bool(one.columns) for one in (ours, theirs)]
        raise InputError(
            f"{ours.source} has {ours.row_count} rows of data{shapes[0]}, but {theirs.source} has {theirs.row_count} "
            f"rows{shapes[1]}. Give each one row for each sample, with NaN for unknown factors, or put ids in both."
        )
    return np.arange(ours.row_count)


def _comparable(one: Column, other: Column) -> tuple[list[str], list[str]]:
    """Their text, with the other's spelt as the one's if that merges no two."""
    own, cells = _text(one), _text(other)
    if set(cells) <= set(own):
        return own, cells
    found = map(Finder(own).find, cells)
    spelt = [own[rows[0]] if len(rows) == 1 else cell for cell, rows in zip(cells, found, strict=True)]
    return own, spelt if len(set(spelt)) == len(set(cells)) else cells


def _unlike_labels(ours: Table, theirs: Table, one: Column, other: Column) -> InputError:
    own, others = _comparable(one, other)
    sides = [(ours, one, own, theirs, other, set(others)), (theirs, other, others, ours, one, set(own))]
    # Where only some samples are labelled, the others' lack of a row is not the fault.
    for table, column, labels, rest, rest_column, known in sides[:: -1 if len(own) > len(others) else 1]:
        for row in (row for row, label in enumerate(labels) if label not in known):
            return InputError(
                f"{table.place(row)} has the label {column.text()[row]!r} in {column.title}, which {rest.source} "
                f"lacks in {rest_column.title}. {_IN_ORDER}, or label the same samples alike."
            )
    return _other_order(ours, theirs, one, other, "--match-rows label")


def _other_order(ours: Table, theirs: Table, one: Column, other: Column, remedy: str) -> InputError:
    row = next(row for row, (a, b) in enumerate(zip(*_comparable(one, other), strict=True)) if a != b)
    return InputError(
        f"{ours.place(row)} has the label {one.text()[row]!r} in {one.title}, but {theirs.place(row)} has "
        f"{other.text()[row]!r} in {other.title}. {_IN_ORDER}, or {remedy} to pair equal labels."
    )


def _refuse_other_orders(ours: Ids, theirs: Ids, options: TableOptions) -> None:
    """Leaving a column out does not put the rows in order."""
    for one, other in itertools.product(*([*side.labels, *side.suspects] for side in (ours, theirs))):
        own, others = _comparable(one, other)
        is_namesake = bool(one.name) and fold(one.name) == fold(other.name)
        shared = len({*own} & {*others}) / len({*own, *others})
        if not (shared > 0.9 if is_namesake else shared == 1 and 2 * len(set(own)) > len(own)):
            continue
        names = ",".join(dict.fromkeys([one.option_value, other.option_value]))
        if own != others and not (_is_sorted(one) and _is_sorted(other)):
            raise _other_order(ours.table, theirs.table, one, other, f"--id-column {names}")
        is_data = one not in ours.labels and not one.is_among(options.ignore_columns)
        if is_namesake and is_data and is_unique(one):
            raise InputError(
                f"The {one.title} numbers the rows of both {ours.table.source} and {theirs.table.source}. Give "
                f"--id-column {names}, or --keep-columns {names} if it is data."
            )


def _doubts(side: Ids, partner: Table, options: TableOptions) -> Iterator[str]:
    """Rows that carry a whole run of numbers out of order were shuffled. Other ids may never have had an order."""
    for column in (*side.labels, *side.suspects):
        if _is_sorted(column) or not (
            column in side.labels or _may_number_rows(column) or _is_unique_words(column)
        ):
            continue
        finding = f"{side.table.source} has its rows out of order by {column.title}"
        if column in side.labels and (options.id_column or _is_serial(column)):
            raise InputError(
                f"{finding}, and {partner.source} has no such labels. {_IN_ORDER}; if not, sort them, or put "
                "the same ids in both."
            )
        yield (
            f"{finding}, yet they are paired in order with those of {partner.source}. If that is right, give "
            "--match-rows order; if not, put the same ids in both."
        )


def _is_unique_words(column: Column) -> bool:
    return _holds_words(column) and is_unique(column)


def _is_serial(column: Column) -> bool:
    """Whether labels such as 7 or img7.png have evenly spaced numbers."""
    parts = [_DIGITS.split(cell) for cell in column.text()]
    if len(set(map(len, parts))) > 1:
        return False
    varying = [place for place in zip(*parts, strict=True) if len(set(place)) > 1]
    if len(varying) != 1 or not all(_DIGITS.fullmatch(part) and len(part) < 100 for part in varying[0]):
        return False
    return len({b - a for a, b in itertools.pairwise(sorted(set(map(int, varying[0]))))}) == 1


def _is_sorted(column: Column) -> bool:
    if not np.isnan(column.numbers).any():
        restarts = _mostly_counts_up(column) and not is_unique(column)  # as after joining two tables
        return restarts or bool((column.numbers[1:] >= column.numbers[:-1]).all())
    cells = list(column.text())
    return cells in (sorted(cells), sorted(cells, key=natural_order))
