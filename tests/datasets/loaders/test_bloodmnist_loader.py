import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset
from tests.datasets.official_files import noise, write_bloodmnist


def test_both_sizes_have_the_official_splits_and_no_factors(mirror, data_home):
    for side, name in ((28, "bloodmnist.npz"), (64, "bloodmnist_64.npz")):
        images = write_bloodmnist(mirror.folder / name, side)
        dataset = load_dataset("bloodmnist", image_size=side, verify_checksum=False)
        np.testing.assert_array_equal(dataset.pixels, images)
        assert (dataset.factors.shape, dataset.factor_names) == ((20, 0), ())
        expected = {"train": np.arange(12), "validation": np.arange(12, 15), "test": np.arange(15, 20)}
        np.testing.assert_equal(dataset.splits, expected)


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"test_images": noise(5, 28, 28)}, "test_images has the shape (5, 28, 28)"),
        ({"val_images": noise(3, 28, 28, 3).astype(object)}, "never unpickles"),
    ],
)
def test_another_layout_is_refused(replacements, message, downloads, refusal):
    write_bloodmnist(downloads / "bloodmnist.npz", **replacements)
    assert message in refusal("bloodmnist")
