"""Whether cyclic factors act on the codes as rotations."""

import math

import numpy as np

from dbench.metrics.columns import Floats, relabel
from dbench.metrics.contract import NotApplicable, Score, register_metric
from dbench.metrics.representation import Representation
from dbench.settings import PositiveInt

# Of a code's own sd. Less is rounding.
_LEAST_MOVEMENT = 1e-6


@register_metric("d_lsbd", higher_is_better=False, needs=("factors", "cyclic_factors"))
def d_lsbd(
    representation: Representation, rng: np.random.Generator, *, max_frequency: PositiveInt = 10
) -> Score:
    """Distance from linear symmetry-based disentanglement (Tonnaer et al., 2022), on a full factor grid.

    Per cyclic factor: centre the codes along its axis, whiten their top two principal components, rotate each
    point back by w times its angle, and take the mean squared distance from the centroid at the best whole w.
    """
    labels = [relabel(factor) for factor in representation.factors.T]
    sizes = [int(column.max()) + 1 for column in labels]
    rows = len(representation)
    if math.prod(sizes) != rows or np.bincount(np.ravel_multi_index(labels, sizes)).max() > 1:
        raise NotApplicable(
            f"needs every combination of factor values exactly once, and these {rows:,} rows are not a full "
            f"{' x '.join(map(str, sizes))} grid"
        )
    codes = representation.codes if representation.raw_codes is None else representation.raw_codes
    grid = (codes - codes[0])[np.lexsort(labels[::-1])].reshape(*sizes, -1)
    floors = _LEAST_MOVEMENT * grid.reshape(rows, -1).std(axis=0)
    per_factor = {
        name: _dispersion(
            np.moveaxis(grid, representation.factor_names.index(name), 0), floors, max_frequency
        )
        for name in representation.cyclic_factors
    }
    return Score(float(np.mean(list(per_factor.values()))), {"per_cyclic_factor": per_factor})


def _dispersion(grid: Floats, floors: Floats, max_frequency: int) -> float:
    """For the factor along the first axis."""
    centred = (grid - grid.mean(axis=0)).reshape(-1, grid.shape[-1])
    centred = centred * (centred.std(axis=0) > floors)
    directions, lengths, axes = np.linalg.svd(centred, full_matrices=False)
    varies = lengths[:2] > np.abs(axes[:2]) @ floors * math.sqrt(len(centred))
    if not varies.any():
        return 1.0  # codes that ignore the factor would otherwise pass for perfect
    # Singular vectors have length 1, so this is each component over sqrt(2) times its sd.
    plane = directions[:, :2] * varies * math.sqrt((len(centred) - 1) / 2)
    points = (plane @ np.array([1, 1j])[: len(varies)]).reshape(len(grid), -1)
    angles = 2 * np.pi * np.arange(len(grid)) / len(grid)
    frequencies = np.arange(-max_frequency, max_frequency + 1)
    centroids = np.exp(-1j * np.outer(frequencies, angles)) @ points.mean(axis=1) / len(grid)
    return float(np.mean(np.abs(points) ** 2) - np.max(np.abs(centroids) ** 2))
