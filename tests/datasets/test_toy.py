import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset


@pytest.mark.parametrize(
    ("name", "count", "names"),
    [
        ("xy", 2809, ("x", "y")),
        ("xyc", 14045, ("x", "y", "brightness")),
        ("xys", 8427, ("x", "y", "shape")),
        ("xycs", 42135, ("x", "y", "brightness", "shape")),
    ],
)
def test_images_follow_their_factors(name, count, names):
    dataset = load_dataset(name)
    assert (len(dataset), dataset.image_shape, dataset.factor_names) == (count, (84, 84, 1), names)
    assert len(np.unique(dataset.factors, axis=0)) == count
    rows = [0, count - 1, *np.random.default_rng(0).integers(count, size=60)]
    for image, values in zip(dataset.images(rows), dataset.factors[rows], strict=True):
        factors = {"brightness": 4, "shape": 0, **dict(zip(names, values, strict=True))}
        offsets = np.indices((84, 84)) - np.array([15 + factors["y"], 15 + factors["x"]])[:, None, None]
        inside = np.linalg.norm(offsets, ord=(2, np.inf, 1)[factors["shape"]], axis=0) < 15
        np.testing.assert_array_equal(image[..., 0], inside * round(255 * 0.2 * (factors["brightness"] + 1)))


def test_xyc_has_the_authors_circle_and_storage_order():
    dataset = load_dataset("xyc")
    assert np.count_nonzero(dataset.images([0, 14044]), axis=(1, 2, 3)).tolist() == [697, 697]
    assert dataset.factors[[1, 5, 265]].tolist() == [[0, 0, 1], [0, 1, 0], [1, 0, 0]]
