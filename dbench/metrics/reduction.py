"""The stage between codes and metrics: vector latents to scalars, and wide codes to a few. No label is read."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np
from threadpoolctl import threadpool_limits

from dbench.errors import InputError
from dbench.metrics import validation
from dbench.metrics.columns import OUTLIERS_AND_FILLERS, Floats, Indices, is_live, pull_in, standardise

Method = Literal["pca", "ica"]
Reduction = Literal["blocks", "pca", "ica"]

ICA_ROUNDS = 200
# A component with less than this share of the first one's sd is rounding, which whitening would blow up.
_LEAST_SPREAD = 1e-5
_LAST_RESORT_SIZE = 10
_LEAST_KEPT = 0.75


def reduced(
    codes: Any,
    blocks: Any = None,
    method: Reduction | None = None,
    size: int | None = None,
    usual_size: int = 0,
    fitted_rows: int | None = None,
) -> dict[str, Any]:
    """The `codes`, `code_blocks` and `reduction` of a Representation. It is fitted on the first `fitted_rows`, or all.

    "blocks" keeps the first principal component of each block, and is the default for N x K x D codes, which
    are K blocks. "pca" and "ica" reduce all the columns together, to `size`, else `usual_size`, else 10.
    """
    check_reduction(method, size)
    table, shape = _flattened(codes)
    if len(shape) == 2:
        if blocks is not None:
            raise InputError("The latents of N x K x D codes are their blocks. Leave out code_blocks.")
        blocks, method = np.arange(table.shape[1]).reshape(shape), method or "blocks"
    if method is None or not table.size:
        return {"codes": table, "code_blocks": blocks}
    moved = pull_in(table, OUTLIERS_AND_FILLERS)  # or one row would take the first component
    # Neither the order of the rows nor the number of threads may change the rounding.
    order = np.argsort(table.view(f"V{table[0].nbytes}")[:, 0])
    fit = slice(None) if fitted_rows is None else np.flatnonzero(order < fitted_rows)
    with threadpool_limits(limits=1):
        if method == "blocks":
            scalars, facts = _first_components(table[order], fit, blocks)
        else:
            default = min(usual_size or _LAST_RESORT_SIZE, table.shape[1])
            scalars, facts = _together(table[order], fit, method, default if size is None else size)
    about = {"method": method, "from": list(shape), "to": scalars.shape[1], **facts}
    if moved:
        about["extreme_columns"] = len(moved)
    return {"codes": scalars[np.argsort(order)], "code_blocks": None, "reduction": about}


def check_reduction(method: Any, size: Any) -> None:
    if method not in (None, *get_args(Reduction)):
        raise InputError(f"The reduction must be 'blocks', 'pca' or 'ica', not {method!r}.")
    if size is not None and method not in get_args(Method):
        raise InputError("A reduced size applies to the reductions pca and ica. Choose one, or leave it out.")


def describe_reduction(about: Mapping[str, Any]) -> str:
    method = about["method"]
    how = "the first principal component of each latent" if method == "blocks" else method.upper()
    return f"The {' x '.join(map(str, about['from']))} codes were reduced to {about['to']}, by {how}."


def reduction_notices(about: Mapping[str, Any]) -> Iterator[str]:
    if count := about.get("extreme_columns"):
        yield f"Before the reduction, extreme values in {count:,} of the codes were moved to ordinary ones."
    if about.get("standardised"):
        yield "Before the reduction, each code was divided by its sd, as their units are too far apart."
    if about.get("method") == "blocks" and (low := sum(one < _LEAST_KEPT for one in about["variance_kept"])):
        yield (
            f"In {low} of the {about['to']} latents, the first principal component holds under {_LEAST_KEPT:.0%} of "
            "the variance. The scores do not see the rest, and a circular latent is folded."
        )
    if not about.get("converged", True):
        yield f"ICA did not settle in {ICA_ROUNDS} rounds, so some of its codes are arbitrary. Try fewer."


def _flattened(codes: Any) -> tuple[Floats, tuple[int, ...]]:
    """A table, and the shape of one sample's codes without its axes of length 1."""
    try:
        shape = np.shape(codes)
    except ValueError:  # ragged, as `as_table` will say
        shape = ()
    if len(shape) < 3:
        table = validation.as_table("codes", codes)
        return table, table.shape[1:]
    validation.check_size("codes", shape)
    if len(own := tuple(length for length in shape[1:] if length != 1)) > 2 or 0 in shape:
        raise InputError(
            f"codes has shape {shape}. Give samples x codes, or samples x latents x their width."
        )
    return validation.as_table("codes", np.asanyarray(codes).reshape(shape[0], -1)), own or (1,)


def _first_components(table: Floats, fit: Indices | slice, blocks: Any) -> tuple[Floats, dict[str, Any]]:
    """A column that is in no block stands for itself, after the blocks."""
    if (groups := validation.checked_blocks("code_blocks", blocks, table.shape[1])) is None:
        raise InputError(
            "The reduction 'blocks' needs vector latents. Give N x K x D codes, or their blocks."
        )
    loose = np.setdiff1d(np.arange(table.shape[1]), np.concatenate(groups))
    parts = [table[:, list(columns)] for columns in (*groups, *loose[:, None])]
    maps = [fit_map(part[fit], "pca", 1) for part in parts]
    scalars = np.hstack([fitted(part) for fitted, part in zip(maps, parts, strict=True)])
    return scalars, {"variance_kept": [round(fitted.variance_kept, 4) for fitted in maps]}


def _together(
    table: Floats, fit: Indices | slice, method: Method, size: Any
) -> tuple[Floats, dict[str, Any]]:
    largest = min(table.shape[1], validation.MAX_CODES)
    if isinstance(size, bool) or not isinstance(size, Integral) or not 1 <= int(size) <= largest:
        raise InputError(f"The reduced size must be a whole number from 1 to {largest:,}, not {size!r}.")
    fitted, facts = fit_map(table[fit], method, int(size)), {}
    if (found := fitted.size) < int(size):
        # Beside a column in far larger units, the others pass for rounding.
        standard = standardise(table, fit) * is_live(table[fit])
        if (again := fit_map(standard[fit], method, int(size))).size > found:
            table, fitted, facts = standard, again, {"standardised": True}
    return fitted(table), {
        "variance_kept": round(fitted.variance_kept, 4),
        "converged": fitted.converged,
        **facts,
    }


@dataclass(frozen=True)
class LinearMap:
    """codes = (values - mean) @ matrix"""

    mean: Floats
    matrix: Floats
    variance_kept: float = 1.0
    converged: bool = True

    @property
    def size(self) -> int:
        """How many of its codes are not 0."""
        return int(self.matrix.any(axis=0).sum())

    def __call__(self, values: Floats) -> Floats:
        return (values - self.mean) @ self.matrix


def fit_map(values: Floats, method: Method, size: int, seed: int = 0) -> LinearMap:
    """To the `size` leading principal components, unwhitened, or to as many independent ones in their span.

    ICA is symmetric FastICA with tanh (Hyvärinen 1999), from a start that `seed` draws. Codes beyond the rank
    of `values` are 0.
    """
    # From the first row, so that a constant column is exactly 0.
    mean = values[0] + (values - values[0]).mean(axis=0)
    centred, matrix = values - mean, np.zeros((values.shape[1], size))
    if not (unit := np.abs(centred).max()):
        return LinearMap(mean, matrix)
    centred /= unit
    spreads, axes = _leading_axes(centred, size)
    converged = True
    if method == "ica":
        from sklearn.decomposition import FastICA
        from sklearn.exceptions import ConvergenceWarning

        whitening = axes / spreads
        start = np.random.default_rng(seed).standard_normal((len(spreads), len(spreads)))
        ica = FastICA(whiten=False, w_init=start, max_iter=ICA_ROUNDS, tol=1e-4)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            axes = whitening @ ica.fit(centred @ whitening).components_.T / unit
        converged = ica.n_iter_ < ICA_ROUNDS
    matrix[:, : len(spreads)] = axes
    return LinearMap(
        mean, matrix, float(np.square(spreads).sum() / centred.var(axis=0).sum()), bool(converged)
    )


def _leading_axes(centred: Floats, size: int) -> tuple[Floats, Floats]:
    """Their sds, and the axes as columns, each with its largest entry positive."""
    from scipy import linalg

    is_tall = len(centred) >= centred.shape[1]
    gram = centred.T @ centred if is_tall else centred @ centred.T
    squares, vectors = linalg.eigh(gram, subset_by_index=(max(0, len(gram) - size), len(gram) - 1))
    kept = np.flatnonzero(squares > _LEAST_SPREAD**2 * squares[-1])[::-1]
    axes = vectors[:, kept] if is_tall else centred.T @ vectors[:, kept] / np.sqrt(squares[kept])
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(kept))])
    return np.sqrt(squares[kept] / len(centred)), axes * signs
