import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset
from dbench.inputs import arrays
from tests.datasets.official_files import noise, write_teapots

IMAGES = noise(20, 64, 64, 3).astype(np.int32)


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(arrays, "_SLAB_BYTES", IMAGES[:3].nbytes)


def test_int32_images_and_continuous_factors_are_read_in_slices(downloads):
    images, factors = write_teapots(downloads / "teapots.npz")
    dataset = load_dataset("teapots", verify_checksum=False)
    np.testing.assert_equal([dataset.pixels, dataset.factors], [images, factors])
    assert dataset.continuous_factors == ("azimuth", "elevation", "red", "green", "blue")
    np.testing.assert_equal(
        dataset.splits, {"train": np.arange(16), "validation": [16, 17], "test": [18, 19]}
    )


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"images": np.concatenate([IMAGES[:-1], IMAGES[-1:] + 1])}, "to 256"),
        ({"images": IMAGES - 1}, "from -1"),
        ({"images": IMAGES[..., :1]}, "not (N, 64, 64, 3)"),
        ({"gts": np.zeros((19, 5))}, "not (20, 5)"),
        ({"gts": np.full((20, 5), 90.0)}, "azimuth runs from 90"),
        ({"gts": np.full((20, 5), np.nan)}, "nan"),
        ({"gts": np.zeros((20, 5), dtype=object)}, "never unpickles"),
    ],
)
def test_another_layout_is_refused(replacements, message, downloads, refusal):
    write_teapots(downloads / "teapots.npz", **replacements)
    assert message in refusal("teapots")


def test_fortran_order(downloads):
    write_teapots(downloads / "teapots.npz", images=np.asfortranarray(IMAGES))
    np.testing.assert_array_equal(load_dataset("teapots", verify_checksum=False).pixels, IMAGES)


def test_a_missing_array_is_named(downloads, refusal):
    np.savez(downloads / "teapots.npz", images=IMAGES)
    assert "no array 'gts'" in refusal("teapots")
