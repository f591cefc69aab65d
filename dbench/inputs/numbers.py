"""Numbers as they are written in tables, with a decimal point or a decimal comma."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def _number_pattern(fraction: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '’][0-9]{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:{fraction})?|(?=.[0-9]){fraction})(?:[eE][+-]?[0-9]+)?")


# NumPy prints 1.0 as "1.", but "1," is a number followed by a separator.
_PATTERNS = {"point": _number_pattern(r"\.[0-9]*", ","), "comma": _number_pattern(",[0-9]+", ".")}
_MISSING = re.compile(
    r"|[-–—?.]|[+-]?(?:nan|inf|infinity|∞)|n/?a|<na>|null|#n/a|#[a-z/0]+[!?]", re.IGNORECASE
)


def parse_number(cell: str, decimal: str) -> float | None:
    """The value of a cell whose decimal mark is a "point" or a "comma"; None if it is no such number."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if not _PATTERNS[decimal].fullmatch(cell):
        return None
    cell = cell.replace(",", "") if decimal == "point" else cell.replace(".", "").replace(",", ".")
    return float(cell.replace(" ", "").replace("'", "").replace("’", ""))


def is_number(cell: str) -> bool:
    return parse_number(cell, "point") is not None or parse_number(cell, "comma") is not None


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, NaN, infinite or a spreadsheet error."""
    return _MISSING.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return not is_number(cell) and not is_missing(cell)


def parse_column(cells: Sequence[str], decimal: str) -> NDArray[np.float64]:
    """The value of each cell, and NaN for one that is no number."""
    joined = "".join(cells)
    if joined.isascii() and "_" not in joined and (decimal == "point" or "." not in joined):
        try:  # Plain numbers need no pattern, which is several times faster.
            plain = cells if decimal == "point" else [cell.replace(",", ".") for cell in cells]
            return np.array(plain, dtype=np.float64)
        except ValueError:
            pass
    values = {cell: parse_number(cell, decimal) for cell in set(cells)}
    return np.array([values[cell] for cell in cells], dtype=np.float64)
