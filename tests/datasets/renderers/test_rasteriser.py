import numpy as np
import pytest

from dbench.datasets.renderers.meshes import rasterise


def sample_by_sample(vertices, faces, samples_per_side):
    """The same picture from barycentric coordinates."""
    y, x = (
        np.mgrid[: 64 * samples_per_side, : 64 * samples_per_side].reshape(2, -1) + 0.5
    ) / samples_per_side
    nearest, picture = np.full(len(x), np.inf), np.zeros(len(x))
    for face in faces:
        weights = np.linalg.solve([*vertices[:2, face], np.ones(3)], [x, y, np.ones(len(x))])
        depth, value = vertices[2:, face] @ weights
        wins = (weights >= 0).all(axis=0) & (depth < nearest)
        nearest[wins], picture[wins] = depth[wins], value[wins]
    return picture.reshape(64, samples_per_side, 64, samples_per_side).mean(axis=(1, 3))


@pytest.mark.parametrize("seed", range(6))
def test_crossing_and_clipped_triangles_match_a_direct_calculation(seed):
    vertices = np.random.default_rng(seed).uniform(-20, 84, (4, 24))
    faces, samples_per_side = np.arange(24).reshape(8, 3), 1 + seed % 3
    expected = sample_by_sample(vertices, faces, samples_per_side)
    np.testing.assert_allclose(rasterise(vertices, faces, samples_per_side)[0], expected, atol=1e-8)


def test_edges_through_samples_leave_no_gap_and_count_once():
    vertices = np.array([[8.5, 40.5, 40.5, 8.5], [8.5, 8.5, 40.5, 40.5], [0] * 4, [1] * 4])
    expected = np.zeros((64, 64))
    expected[8:40, 8:40] = 1
    assert np.array_equal(rasterise(vertices, np.array([(0, 1, 2), (0, 2, 3), (0, 2, 3)]), 1)[0], expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "corners", [[(1, 2, 3), (5.5, 5.5, 5.5)], [(4.5, 4.5, 4.5), (1, 9, 20)], [(-9, -1, -5), (1, 2, 30)]]
)
def test_flat_or_unseen_triangles_draw_nothing(corners):
    vertices = np.array([*corners, (0, 0, 0), (1, 1, 1)], dtype=float)
    assert not rasterise(vertices, np.array([(0, 1, 2)]), 1).any()
