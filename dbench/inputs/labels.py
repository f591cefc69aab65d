"""Which columns of a table label its rows, and so are no data."""

import logging
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from dbench.errors import InputError
from dbench.inputs.cells import is_word
from dbench.inputs.options import TableOptions
from dbench.inputs.table import Column, Table, fold

_log = logging.getLogger(__name__)

_FEW_ROWS = 20
_SAMPLE_NAME = re.compile(
    r"(uu|u)?id|idx|index|name|path|#|no\.?|nr\.?|level_0"
    r"|(row|sample|image|img|file|obs)[ _.-]?(id|idx|index|no|nr|num|number|name|path)?"
)
# These may name a factor too, as object_id does.
_LABEL_NAME = re.compile(rf"{_SAMPLE_NAME.pattern}|.*[ _.-](id|idx|index|name|path|file)")
_COUNTER_NAME = re.compile(r"|idx|index|level_0|row|#|no\.?|nr\.?")


def split_off_labels(
    table: Table, options: TableOptions, labelled: bool = False, holds_codes: bool = False
) -> tuple[Table, list[Column]]:
    """The columns of data, and the labels by which rows may be paired, such as an index or ids.

    `labelled` says that the caller has already taken out a column of labels.
    """
    chosen = chosen_ids(table, options)
    table = table.without([*chosen, *(one for one in table.columns if one.is_among(options.ignore_columns))])
    stated = (*options.keep_columns, *options.categorical, *options.continuous)
    open_columns = [column for column in table.columns if not column.is_among(stated)]
    has_header = any(column.name for column in table.columns)
    labels = [column for column in open_columns if _is_label(column, has_header)]
    unusable = []
    for column in open_columns:
        is_spoilt = column not in labels and _has_repeats_by_mistake(column, holds_codes)
        if is_spoilt and not (chosen or labelled or options.match_rows == "order"):
            raise InputError(
                f"{_repeat_in(table, column)} Give each row its own, or give --ignore-columns "
                f"{column.option_value} to leave it out, or --keep-columns {column.option_value} if it is data."
            )
        if is_spoilt or column in labels:
            unusable += [column] * is_spoilt
            if column.name or not has_header:
                _log.warning(
                    f"{table.source}: {column.title} labels the rows and is left out. "
                    f"If it is data, give --keep-columns {column.option_value}."
                )
        elif has_header and not column.name:
            _refuse_doubtful(table, column, "has no name")
        elif len(table.columns) > 1 and (resemblance := _resemblance(column)):
            # An array is scored as it stands, as it would be in Python.
            is_first = column is table.columns[0] and column.cells is not None
            if is_first and _numbers_the_rows(column) and not (labels or chosen or labelled):
                _refuse_doubtful(table, column, "numbers the rows, as an index does")
            _log.warning(
                f"{table.source}: {column.title} is taken as data, although it {resemblance}. "
                f"If it identifies the samples, give --id-column {column.option_value}."
            )
    data = table.without(labels + unusable)
    if chosen:
        return data, [_joined(table, chosen)]
    beside = [column for column in table.beside if not column.is_among(options.ignore_columns)]
    for column in beside:
        is_spoilt = not is_unique(column) and 2 * len(set(column.text())) >= table.row_count > _FEW_ROWS
        if is_spoilt and options.match_rows != "order":
            raise InputError(
                f"{_repeat_in(table, column)} Give each row its own, or give --match-rows order."
            )
    return data, labels + list(filter(is_unique, beside))


def chosen_ids(table: Table, options: TableOptions) -> list[Column]:
    """The columns that --id-column names, in its order."""
    columns = (*table.columns, *table.beside)
    return list(dict.fromkeys(one for name in options.id_column for one in columns if one.is_among([name])))


def names_samples(name: str) -> bool:
    """Whether an array of this name, such as ids or file, holds the labels of the others' rows."""
    return any(_SAMPLE_NAME.fullmatch(one) for one in (fold(name), fold(name).removesuffix("s")))


def label_text(column: Column) -> list[str]:
    """Labels are text: as numbers, 1.10 would be 1.1, and long ids would be rounded."""
    return [unicodedata.normalize("NFC", cell) for cell in column.text()]


def is_unique(column: Column) -> bool:
    return len(set(label_text(column))) == len(column.numbers) > 1


def is_row_counter(label: Column) -> bool:
    """Whether a label is a mere index, which programs renumber freely, rather than an identifier."""
    return _COUNTER_NAME.fullmatch(fold(label.name)) is not None and not np.isnan(label.numbers).any()


def may_label_rows(column: Column) -> bool:
    """Whether it numbers the rows, or would but for a few repeats or a fresh start."""
    if _numbers_the_rows(column):
        return True
    numbers = column.numbers
    if not _is_whole(column) or (count := len(np.unique(numbers))) <= _FEW_ROWS:
        return False
    is_dense = count >= 0.9 * max(len(numbers), float(numbers.max()) - float(numbers.min()))
    return bool(is_dense or (4 * count >= len(numbers) and mostly_counts_up(column)))


def _is_label(column: Column, has_header: bool) -> bool:
    if column.cells is not None and np.isnan(column.numbers).mean() > 0.5:
        is_likely = not column.name or _is_named_so(column) or len(column.cells) > _FEW_ROWS
        return is_likely and is_unique(column)
    is_likely = _is_named_so(column) if column.name else has_header and _is_whole(column)
    return is_likely and is_unique(column)


def _is_named_so(column: Column) -> bool:
    """Its values must fit the name: refractive_index and row may well hold measurements."""
    name = fold(column.name)
    if not _LABEL_NAME.fullmatch(name):
        return False
    known = column.numbers[np.isfinite(column.numbers)]
    return name.endswith("id") or bool((known == np.floor(known)).all()) or any(map(is_word, column.text()))


def _has_repeats_by_mistake(column: Column, holds_codes: bool) -> bool:
    """Among factors, a column such as id may also hold a few classes."""
    if len(column.numbers) < 2 or not _is_named_so(column):
        return False
    count, rows = len(set(column.text())), len(column.numbers)
    restarts = _SAMPLE_NAME.fullmatch(fold(column.name)) and mostly_counts_up(column)
    return holds_codes or count > max(_FEW_ROWS, rows / (10 if restarts else 2))


def mostly_counts_up(column: Column) -> bool:
    return _is_whole(column) and bool((np.diff(column.numbers) == 1).mean() > 0.9)


def _resemblance(column: Column) -> str:
    if may_label_rows(column):
        return "numbers the rows"
    return "is named as labels are" if _is_named_so(column) and _is_whole(column) else ""


def _is_whole(column: Column) -> bool:
    numbers = column.numbers
    return numbers.dtype != bool and bool((np.isfinite(numbers) & (numbers == np.floor(numbers))).all())


def _numbers_the_rows(column: Column) -> bool:
    """Whether these are 0..N-1 or 1..N in any order, or too many whole numbers to differ by chance."""
    numbers = column.numbers
    if not _is_whole(column) or not is_unique(column):
        return False
    ends = int(numbers.min()), int(numbers.max()) - len(numbers)
    return len(numbers) > _FEW_ROWS or ends in ((0, -1), (1, 0))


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
        raise InputError(
            f"{_repeat_in(table, label)} Give each row its own, or name every column that tells the rows apart, "
            "as in --id-column video,frame."
        )
    return label


def _repeat_in(table: Table, column: Column) -> str:
    first: dict[str, int] = {}
    cells = label_text(column)
    row = next(row for row, cell in enumerate(cells) if first.setdefault(cell, row) != row)
    earlier = table.place(first[cells[row]]).rpartition(", ")[2]
    return f"{table.place(row)}: {column.title} repeats the label {cells[row]!r} of {earlier}."


def _refuse_doubtful(table: Table, column: Column, reason: str) -> None:
    option = column.option_value
    raise InputError(
        f"{table.place(0)}: {column.title} {reason}. Give --id-column {option} if it identifies the samples, "
        f"--ignore-columns {option} to leave it out, or --keep-columns {option} if it is data."
    )
