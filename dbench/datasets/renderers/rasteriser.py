"""Triangles to anti-aliased pixels, by scan lines and a depth buffer."""

import numpy as np
from numpy.typing import NDArray

from dbench.datasets.renderers.drawing import SIDE, Floats


def rasterise(vertices: Floats, faces: NDArray[np.intp], samples_per_side: int) -> Floats:
    """Each pixel's mean of the values on the nearest triangles, V x SIDE x SIDE; empty samples count as 0.

    `vertices` has a column for each vertex: x and y in pixels from the top left corner, depth, then V
    values, which are interpolated linearly. `faces` is T x 3. Each pixel has `samples_per_side`² samples.
    """
    side = SIDE * samples_per_side
    vertices = vertices.copy()
    vertices[:2] = vertices[:2] * samples_per_side - 0.5  # samples now lie at whole numbers
    faces = np.take_along_axis(faces, vertices[1][faces].argsort(axis=1), axis=1)

    face, row = _whole_numbers_between(vertices[1][faces[:, 0]], vertices[1][faces[:, 2]], side)
    top, middle, bottom = faces.T.take(face, axis=1)
    upper = row < vertices[1][middle]
    start = _cross_edge(vertices, top, bottom, row)
    end = _cross_edge(vertices, np.where(upper, top, middle), np.where(upper, middle, bottom), row)

    span, column = _whole_numbers_between(np.minimum(start[0], end[0]), np.maximum(start[0], end[0]), side)
    change = end - start
    progress = (column - start[0][span]) / change[0][span]
    depth, *values = start[2:].take(span, axis=1) + progress * change[2:].take(span, axis=1)
    row = row[span]

    # One integer orders the fragments by depth and then by position, so each sample has just one winner.
    rank = (depth * 2**20).astype(np.int64) * len(depth) + np.arange(len(depth))
    sample = row * side + column
    nearest = np.full(side * side, np.iinfo(np.int64).max)
    np.minimum.at(nearest, sample, rank)
    weight = (nearest[sample] == rank) / samples_per_side**2
    pixel = row // samples_per_side * SIDE + column // samples_per_side
    means = [np.bincount(pixel, weight * value, SIDE**2) for value in values]
    return np.array(means, np.float64).reshape(-1, SIDE, SIDE)


def _whole_numbers_between(low: Floats, high: Floats, limit: int) -> tuple[NDArray[np.intp], ...]:
    """Every pair of an index i and a whole number n with low[i] <= n < high[i] and 0 <= n < limit."""
    first, stop = (np.clip(np.ceil(bound), 0, limit).astype(np.intp) for bound in (low, high))
    counts = stop - first
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) + (stop - counts.cumsum())[index]


def _cross_edge(
    vertices: Floats, upper: NDArray[np.intp], lower: NDArray[np.intp], row: NDArray[np.intp]
) -> Floats:
    """The vertex data where each edge meets its row. Neighbouring triangles get equal results: no gaps."""
    start = vertices.take(upper, axis=1)
    change = vertices.take(lower, axis=1) - start
    return start + (row - start[1]) / change[1] * change
