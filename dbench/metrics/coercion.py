"""Tensors, lists, data frames and named categories, as the arrays that a Representation takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dbench.errors import InputError
from dbench.metrics.columns import relabel
from dbench.metrics.validation import as_table, check_size

_TEXT_KINDS = "OUST"  # NumPy types that may hold names


def to_numpy(what: str, values: Any) -> Any:
    """Turns a tensor, or a list of them, into something that NumPy reads, without importing torch."""
    if hasattr(values, "detach"):
        check_size(what, tuple(values.shape))
        tensor = values.detach().cpu()
        # NumPy has no bfloat16, and some devices have no float64: move first, then widen.
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        return [to_numpy(what, row) for row in values]
    return values


def paired_by_index(factors: Any, codes: Any) -> tuple[Any, list[str]]:
    """The codes in the order of the factors, if both are data frames with one index in two orders; and a notice."""
    first, second = (getattr(one, "index", None) for one in (factors, codes))
    if first is None or second is None or callable(first) or callable(second):  # as a list's is
        return codes, []
    first, second = list(first), list(second)
    if first == second or len(first) != len(second) or set(first) != set(second):
        return codes, []
    places = {label: place for place, label in enumerate(second)}
    # A new data frame numbers its rows, whichever samples they are.
    if len(places) < len(second) or second == list(range(len(second))):
        raise InputError(
            "The factors and the codes have the same index in different orders, and it may not name their samples. "
            "To pair them by index, pass codes.loc[factors.index]; by position, codes.to_numpy()."
        )
    notice = "The factors and the codes have the same index in different orders, so they are paired by index."
    return np.asanyarray(codes)[[places[label] for label in first]], [notice]


def factor_table(factors: Any) -> tuple[Any, tuple[str, ...], list[int]]:
    """Numbers for `Representation`, the names that came with the columns, and which columns held words."""
    if factors is None:
        return None, (), []
    if isinstance(factors, Mapping) or hasattr(factors, "columns"):  # the latter is a data frame
        names = list(getattr(factors, "columns", factors))
        columns = [_numbered(_as_array(factors[name]), repr(name)) for name in names]
    else:
        names, table = [], _as_array(factors)
        if table.dtype.kind not in _TEXT_KINDS or table.ndim not in (1, 2):
            return table, (), []
        if not table.size:
            return np.empty(table.shape), (), []
        if isinstance(table.flat[0], list | tuple | np.ndarray):
            raise InputError("The rows of factors differ in length. Give one value per factor in each.")
        lines = enumerate(table.reshape(len(table), -1).T)
        columns = [_numbered(column, f"in column {index}") for index, column in lines]
    if len({len(numbers) for numbers, _ in columns}) > 1:
        raise InputError("The factors differ in length. Give each one value per sample.")
    table = np.column_stack([numbers for numbers, _ in columns]) if columns else None
    return table, tuple(map(str, names)), [index for index, (_, are_words) in enumerate(columns) if are_words]


def _as_array(factors: Any) -> Any:
    factors = to_numpy("factors", factors)
    # As objects, or NumPy would turn the numbers beside a name into text.
    array = np.array(factors, dtype=object) if isinstance(factors, list | tuple) else np.asanyarray(factors)
    check_size("factors", array.shape)
    return array


def _numbered(column: Any, which: str) -> tuple[Any, bool]:
    """One factor's column as numbers, and whether they stand for words, in alphabetical order."""
    if column.ndim != 1:
        raise InputError(f"The factor {which} has shape {column.shape}. Give one value per sample.")
    if column.dtype.kind not in _TEXT_KINDS:
        return as_table(f"The factor {which}", column)[:, 0], False
    items = column.tolist()
    numbers = [_as_number(item) for item in items]
    if None not in numbers:
        return np.array(numbers), False
    is_text = all(isinstance(item, str | bytes) and item.strip() for item in items)
    if not is_text or numbers.count(None) < len(items):
        raise InputError(
            f"The factor {which} has missing values, or mixes names with numbers. Give every sample a "
            "number, or every sample a name."
        )
    return relabel(np.array(items)), True


def _as_number(item: Any) -> float | None:
    try:
        return float(item)  # text too, so that "10" does not sort before "2"
    except (TypeError, ValueError):
        return None
