import numpy as np
import pytest

from dbench.datasets.renderers.meshes import X, Y, Z, colour_in, join, loft, shade


def ball(centre, radius, paint=1, direction=1):
    latitudes = direction * np.linspace(-1.5, 1.5, 30)[:, None]
    rings = radius * np.cos(latitudes)
    return loft(centre + radius * np.sin(latitudes) * Z, rings * X, rings * Y, 60, paint)


@pytest.mark.parametrize("direction", [1, -1])
def test_normals_point_outwards_whichever_way_a_loft_runs(direction):
    mesh = ball(0 * X, 1, direction=direction)
    assert (mesh.points * mesh.normals).sum(axis=1).min() > 0.99


def test_a_ball_is_a_disc_without_holes_from_every_side():
    mesh = ball(0 * X, 20)
    for azimuth, elevation in np.random.default_rng(0).uniform(0, 2 * np.pi, (8, 2)):
        coverage, diffuse, _ = shade(mesh, azimuth, elevation)
        assert coverage.sum() == pytest.approx(np.pi * 20**2 / (1 - (20 / 200) ** 2), rel=0.01)
        np.testing.assert_allclose(coverage[19:45, 19:45], 1)
        assert diffuse[24, 24] > diffuse[40, 40]  # lit from the upper left


@pytest.mark.parametrize(
    ("centre", "azimuth", "elevation", "pixel"),
    [
        (20 * X, 0, 0, (32, 52)),
        (20 * Z, 1, 0, (12, 32)),
        (20 * Y, np.pi / 2, 0, (32, 12)),
        (20 * X, np.pi / 2, np.pi / 2, (12, 32)),
    ],
)
def test_the_camera_turns_as_documented(centre, azimuth, elevation, pixel):
    coverage = shade(ball(centre, 3), azimuth, elevation)[0]
    assert np.argwhere(coverage > 0.5).mean(axis=0) + 0.5 == pytest.approx(pixel, abs=0.2)


def test_the_nearer_part_hides_the_farther():
    mesh = join(ball(-10 * Y, 5, paint=0), ball(10 * Y, 5))
    assert shade(mesh, 0, 0)[1, 32, 32] == 0
    assert shade(mesh, np.pi, 0)[1, 32, 32] > 0.5


def test_colours_mix_with_the_background_by_coverage():
    shading = np.array([[[0, 0.5, 1]], [[0, 0.4, 1]], [[0, 0, 0.2]]])
    assert colour_in(shading, (1, 0.5, 0), 60).tolist() == [[[60, 60, 60], [132, 81, 30], [255, 178, 51]]]
