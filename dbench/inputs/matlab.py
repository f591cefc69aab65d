"""The variables of MATLAB files, with their axes as MATLAB shows them. Version 7.3 is HDF5, with the axes reversed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbench.errors import InputError

TYPES: dict[str, Any] = {"double": "f8", "single": "f4", "logical": "?", "char": "U16", "cell": "U16"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def fault(what: str) -> str:
    return (
        f"is {what}, which dbench does not read. Save a plain matrix of real numbers, with full(...) if it is "
        "sparse, or names with cellstr; for the fields of a struct, use save -struct"
    )


def version_5_variables(path: Path) -> Iterator[tuple[str, tuple[int, ...], str]]:
    """The name, shape and class of each."""
    from scipy.io import whosmat

    return (variable for variable in whosmat(path, appendmat=False) if variable[0][:2] != "__")


def version_7_variable(stored: Any) -> tuple[tuple[int, ...], str]:
    """The shape and class."""
    usual = {"float64": "double", "float32": "single"}.get(stored.dtype.name, stored.dtype.name)
    name = np.asarray(stored.attrs.get("MATLAB_class", usual)).astype(str).item()
    shape = (0,) if stored.attrs.get("MATLAB_empty") else stored.shape[::-1]
    return shape[:1] if name == "char" else shape, "complex matrix" if stored.dtype.names else name


def read_version_5(path: Path, name: str, source: str) -> NDArray[Any]:
    from scipy.io import loadmat

    values = loadmat(path, appendmat=False, variable_names=[name])[name]
    # The list of variables shows neither of these: it calls a sparse logical matrix just logical.
    if not isinstance(values, np.ndarray) or values.dtype.kind == "c":
        raise InputError(f"{source} {fault('complex' if values.dtype.kind == 'c' else 'a MATLAB sparse')}.")
    return _cells_as_text(values, source)


def read_version_7(stored: Any, source: str) -> NDArray[Any]:
    shape, matlab_class = version_7_variable(stored)
    values = np.empty(0) if shape == (0,) else stored[()].T
    if matlab_class == "char":
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in values])
    for place in np.ndindex(values.shape) if matlab_class == "cell" else ():
        cell = stored.file[values[place]]
        is_plain = getattr(cell, "size", 2**16) < 2**16 and version_7_variable(cell)[1] in {*TYPES} - {"cell"}
        values[place] = read_version_7(cell, source) if is_plain else None
    return _cells_as_text(values, source)


def _cells_as_text(values: NDArray[Any], source: str) -> NDArray[Any]:
    if not values.dtype.hasobject:
        return values
    cells = [np.asarray(cell) for cell in values.ravel()]
    if any(cell.size > 1 or cell.dtype.kind not in "Ubiuf" for cell in cells):
        raise InputError(f"{source} {fault('a cell array of other things than single words or numbers')}.")
    return np.reshape([str(cell.item()) if cell.size else "" for cell in cells], values.shape)
