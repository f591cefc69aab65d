"""Which row of one table describes the same sample as each row of another."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError
from dbench.inputs.labels import is_row_counter, is_unique, label_text, may_label_rows, mostly_counts_up
from dbench.inputs.options import TableOptions
from dbench.inputs.table import Column, Table, fold, natural_order

_log = logging.getLogger(__name__)

NO_ROW = -1

_IN_ORDER = "Give --match-rows order if the rows correspond as they stand"
_WHOLE_NUMBER = re.compile(r"0*([0-9]+?)(\.0*)?")
_DIGITS = re.compile(r"([0-9]+)")


class Side(NamedTuple):
    table: Table  # with all its columns
    labels: Sequence[Column]


class Pairing(NamedTuple):
    rows: NDArray[np.intp]  # for each row of the first table, that of the second
    doubts: Sequence[str] = ()  # what speaks against the order of the files, if that was used


def pair_rows(ours: Side, theirs: Side, options: TableOptions, partly: bool = False) -> Pairing:
    """By label where both have one, else in order. With `partly`, an id that `theirs` lacks gets `NO_ROW`."""
    in_order = np.arange(ours.table.row_count)
    if options.match_rows == "order":
        return Pairing(in_order)
    is_asked = options.match_rows == "label" or bool(options.id_column)

    def promise(pair: tuple[Column, Column]) -> tuple[bool, bool, bool]:
        own, other = map(set, _comparable(*pair))
        are_ids = is_asked or not any(map(is_row_counter, pair))
        fits = own == other or (partly and are_ids and own > other)
        return are_ids, fits, fold(pair[0].name) == fold(pair[1].name)

    best = max(itertools.product(ours.labels, theirs.labels), key=promise, default=None)
    if best is None and options.match_rows == "label":
        raise InputError("--match-rows label needs a column of row labels, such as id, in both tables.")
    are_ids = False
    if best:
        (own, other), (are_ids, fits, _) = _comparable(*best), promise(best)
        if own != other and are_ids and fits:
            _log.warning(
                f"The rows of {ours.table.source} are matched to those of {theirs.table.source} by "
                f"{best[0].title}."
            )
            rows = {label: row for row, label in enumerate(other)}
            return Pairing(np.array([rows.get(label, NO_ROW) for label in own]))
        # An index that counts in order may be a fresh one, so it shows neither a match nor a mismatch.
        is_fresh = any(map(_counts_in_order, best))
        if own == other and (is_asked or not is_fresh):
            return Pairing(in_order)
        if own != other and (fits or are_ids or not is_fresh):
            raise _unlike_labels(ours.table, theirs.table, *best)
    _refuse_other_orders(ours, theirs, options)
    if are_ids:
        return Pairing(in_order)
    return Pairing(in_order, [*_doubts(ours, theirs.table, options), *_doubts(theirs, ours.table, options)])


def _comparable(*columns: Column) -> list[list[str]]:
    """Their text. A spreadsheet saves 007 as 7, and pandas 7 as 7.0: that is undone if it merges no two."""
    texts = list(map(label_text, columns))
    if set(texts[0]) == set(texts[1]):
        return texts
    texts = [[one.removeprefix("./") for one in text] for text in texts]  # the same path
    plain = [[match[1] if (match := _WHOLE_NUMBER.fullmatch(one)) else one for one in text] for text in texts]
    return plain if [len(set(one)) for one in plain] == [len(set(one)) for one in texts] else texts


def _unlike_labels(ours: Table, theirs: Table, one: Column, other: Column) -> InputError:
    own, others = _comparable(one, other)
    for table, column, labels, rest, rest_column, known in (
        (ours, one, own, theirs, other, set(others)),
        (theirs, other, others, ours, one, set(own)),
    ):
        for row in (row for row, label in enumerate(labels) if label not in known):
            return InputError(
                f"{table.place(row)} has the label {column.text()[row]!r} in {column.title}, which {rest.source} "
                f"lacks in {rest_column.title}. {_IN_ORDER}, or label the same samples alike."
            )
    return InputError(
        f"{_first_difference(ours, theirs, one, other)} {_IN_ORDER}, or --match-rows label to pair equal labels."
    )


def _first_difference(ours: Table, theirs: Table, one: Column, other: Column) -> str:
    row = next(row for row, (a, b) in enumerate(zip(*_comparable(one, other), strict=True)) if a != b)
    return (
        f"{ours.place(row)} has the label {one.text()[row]!r} in {one.title}, but {theirs.place(row)} has "
        f"{other.text()[row]!r} in {other.title}."
    )


def _witnesses(side: Side, options: TableOptions) -> list[Column]:
    """The labels, and the columns that could be: leaving one out does not put the rows in order."""
    stated = (*options.keep_columns, *options.categorical, *options.continuous)
    return [
        *side.labels,
        *(
            column
            for column in side.table.columns
            if column not in side.labels
            and not column.is_among(stated)
            and (column.is_among(options.ignore_columns) or (column.cells and may_label_rows(column)))
        ),
    ]


def _refuse_other_orders(ours: Side, theirs: Side, options: TableOptions) -> None:
    if ours.table.row_count != theirs.table.row_count:
        return
    for one, other in itertools.product(_witnesses(ours, options), _witnesses(theirs, options)):
        own, others = _comparable(one, other)
        is_namesake = bool(one.name) and fold(one.name) == fold(other.name)
        shared = len({*own} & {*others}) / len({*own, *others})
        if not (shared > 0.9 if is_namesake else shared == 1 and 2 * len(set(own)) > len(own)):
            continue
        names = ",".join(dict.fromkeys([one.option_value, other.option_value]))
        if own != others and not (_is_sorted(one) and _is_sorted(other)):
            raise InputError(
                f"{_first_difference(ours.table, theirs.table, one, other)} {_IN_ORDER}, or --id-column "
                f"{names} to pair equal labels."
            )
        if (
            is_namesake
            and is_unique(one)
            and one not in ours.labels
            and not one.is_among(options.ignore_columns)
        ):
            raise InputError(
                f"The {one.title} numbers the rows of both {ours.table.source} and {theirs.table.source}. Give "
                f"--id-column {names}, or --keep-columns {names} if it is data."
            )


def _doubts(side: Side, partner: Table, options: TableOptions) -> Iterator[str]:
    """Rows that carry a whole run of numbers out of order were shuffled. Other ids may never have had an order."""
    for column in _witnesses(side, options):
        is_label = column in side.labels
        if _is_sorted(column) or not (is_label or may_label_rows(column) or _holds_distinct_words(column)):
            continue
        finding = f"{side.table.source} has its rows out of order by {column.title}"
        if is_label and (options.id_column or _serial_numbers(column) is not None):
            raise InputError(
                f"{finding}, and {partner.source} has no such labels. {_IN_ORDER}; if not, sort them, or put "
                "the same ids in both."
            )
        yield (
            f"{finding}, yet they are paired in order with those of {partner.source}. If that is right, give "
            "--match-rows order; if not, put the same ids in both."
        )


def _holds_distinct_words(column: Column) -> bool:
    return bool(np.isnan(column.numbers).all()) and is_unique(column)


def _serial_numbers(column: Column) -> list[int] | None:
    """The numbers in labels such as 7 or img7.png, if they are evenly spaced."""
    parts = [_DIGITS.split(cell) for cell in column.text()]
    if len(set(map(len, parts))) > 1:
        return None
    varying = [place for place in zip(*parts, strict=True) if len(set(place)) > 1]
    if len(varying) != 1 or not all(_DIGITS.fullmatch(part) and len(part) < 100 for part in varying[0]):
        return None
    numbers = sorted(set(map(int, varying[0])))
    return numbers if len({b - a for a, b in itertools.pairwise(numbers)}) == 1 else None


def _is_sorted(column: Column) -> bool:
    if not np.isnan(column.numbers).any():
        restarts = mostly_counts_up(column) and not is_unique(column)  # as after joining two tables
        return restarts or bool((column.numbers[1:] >= column.numbers[:-1]).all())
    cells = list(column.text())
    return cells in (sorted(cells), sorted(cells, key=natural_order))


def _counts_in_order(column: Column) -> bool:
    return bool((np.diff(column.numbers) == 1).all())
