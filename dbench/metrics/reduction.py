"""The stage between codes and metrics: vector latents to scalars, and wide codes to a few. No label is read."""

import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import linalg
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from dbench.metrics.columns import Floats

Method = Literal["pca", "ica"]

ICA_ROUNDS = 200
# A component with less than this share of the first one's sd is rounding, which whitening would blow up.
_LEAST_SPREAD = 1e-5


@dataclass(frozen=True)
class LinearMap:
    """codes = (values - mean) @ matrix"""

    mean: Floats
    matrix: Floats
    converged: bool = True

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
        whitening = axes / spreads
        start = np.random.default_rng(seed).standard_normal((len(spreads), len(spreads)))
        ica = FastICA(whiten=False, w_init=start, max_iter=ICA_ROUNDS, tol=1e-4)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            axes = whitening @ ica.fit(centred @ whitening).components_.T / unit
        converged = ica.n_iter_ < ICA_ROUNDS
    matrix[:, : len(spreads)] = axes
    return LinearMap(mean, matrix, converged)


def _leading_axes(centred: Floats, size: int) -> tuple[Floats, Floats]:
    """Their sds, and the axes as columns, each with its largest entry positive."""
    is_tall = len(centred) >= centred.shape[1]
    gram = centred.T @ centred if is_tall else centred @ centred.T
    squares, vectors = linalg.eigh(gram, subset_by_index=(max(0, len(gram) - size), len(gram) - 1))
    kept = np.flatnonzero(squares > _LEAST_SPREAD**2 * squares[-1])[::-1]
    axes = vectors[:, kept] if is_tall else centred.T @ vectors[:, kept] / np.sqrt(squares[kept])
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(kept))])
    return np.sqrt(squares[kept] / len(centred)), axes * signs
