"""Scores of the codes alone."""

import math

import numpy as np
from scipy.spatial import KDTree

from dbench.metrics.columns import Floats, correlations, unit_scale
from dbench.metrics.contract import NotApplicable, Score, register_metric
from dbench.metrics.representation import Representation
from dbench.settings import AtLeastTwo, PositiveInt

_EIGENVALUE_FLOOR = 1e-12


@register_metric("gf_score", higher_is_better=False, range=(0, 100 * math.sqrt(2)), needs=())
def gf_score(
    representation: Representation,
    rng: np.random.Generator,
    *,
    grid_points: AtLeastTwo = 32,
    max_pairs: PositiveInt = 1_000,
) -> Score:
    """Grid fitting score: holes in the support of each pair of codes (Cha and Thiyagalingam, 2023).

    100 times the mean distance from a square grid to the nearest sample, in the plane of two unit-scaled live
    codes. Each grid line is first moved to the nearest value of its code.
    """
    live = np.flatnonzero(representation.live)
    if len(live) < 2:
        raise NotApplicable(f"needs at least two live codes, and there are {len(live)}")
    codes = unit_scale(representation.codes[:, live])
    lines = [_nearest_values(code, np.linspace(0, 1, grid_points)) for code in codes.T]
    pairs = np.column_stack(np.triu_indices(len(live), k=1))
    notices = []
    if len(pairs) > max_pairs:
        notices.append(f"averages over a random {max_pairs:,} of the {len(pairs):,} pairs of codes.")
        pairs = rng.choice(pairs, max_pairs, replace=False)
    distances = []
    for first, second in pairs:
        grid = np.stack(np.meshgrid(lines[first], lines[second]), axis=-1)
        samples = KDTree(codes[:, [first, second]], balanced_tree=False)
        distances.append(100 * samples.query(grid)[0].mean())
    return Score(float(np.mean(distances)), {"pairs": live[pairs], "per_pair": distances}, notices=notices)


@register_metric("gaussian_total_correlation", higher_is_better=False, range=(0, None), needs=())
def gaussian_total_correlation(representation: Representation, rng: np.random.Generator) -> Score:
    """Total correlation of a Gaussian fitted to the codes, in nats (Locatello et al., 2019).

    -1/2 sum log of the eigenvalues of the live codes' correlation matrix, each at least 1e-12.
    """
    codes = representation.standard_codes
    if not codes.size:
        raise NotApplicable("needs at least one live code")
    matrix = correlations(codes, codes)
    eigenvalues = np.maximum(np.linalg.eigvalsh(matrix), _EIGENVALUE_FLOOR)
    details = {"codes": np.flatnonzero(representation.live), "correlations": matrix}
    return Score(-np.log(eigenvalues).sum() / 2, details)


@register_metric("active_latents", higher_is_better=None, range=(0, None), needs=())
def active_latents(representation: Representation, rng: np.random.Generator) -> Score:
    """How many codes are live: they vary by more than their own rounding."""
    return Score(float(representation.live.sum()), {"sd": representation.codes.std(axis=0)})


def _nearest_values(code: Floats, positions: Floats) -> Floats:
    """The lower value wins a tie, and rounding does not break one."""
    values = np.unique(code)
    return values[np.searchsorted((values[:-1] + values[1:]) / 2, positions - 1e-12)]
