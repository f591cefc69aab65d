import numpy as np
import pytest
from PIL import Image

from dbench.datasets import inspection
from dbench.datasets.dataset import Dataset, grid_factors

PIXELS = np.random.default_rng(0).integers(10, 201, size=(600, 4, 6, 3), dtype=np.uint8)


def findings(factors, pixels=PIXELS, **fields):
    return inspection.inspect_dataset(Dataset(pixels, factors, tuple("abcd"[: factors.shape[1]]), **fields))


def test_a_clean_grid():
    found = findings(grid_factors([3, 10, 20]))
    assert found["pixel_range"] == [10, 200] and found["pixel_mean"] == pytest.approx(PIXELS.mean())
    assert found["combinations"] == found["grid_size"] == 600
    assert not (found["duplicate_images"] or found["constant_factors"] or found["correlated_factors"])


def test_constant_and_dependent_factors():
    a, b = grid_factors([3, 200]).T
    # Pearson's r between a and c is 0.
    found = findings(np.column_stack([a, b, a == 1, 0 * a]))
    assert found["constant_factors"] == ["d"]
    assert found["correlated_factors"] == [{"factors": ["a", "c"], "cramers_v": pytest.approx(1)}]


@pytest.mark.parametrize("rows", [30, 600])
def test_independent_continuous_factors_are_not_called_correlated(rows):
    factors = np.random.default_rng(1).random((rows, 4))
    factors[:, 3] = factors[:, 0] ** 2
    found = findings(factors, PIXELS[:rows], continuous_factors=tuple("abcd"))
    assert [pair["factors"] for pair in found["correlated_factors"]] == [["a", "d"]]


def test_duplicates():
    pixels = PIXELS.copy()
    pixels[[5, 599]] = pixels[2]
    found = findings(grid_factors([2, 300])[:, :1], pixels, splits={"train": np.arange(500)})
    assert (found["duplicate_images"], found["duplicate_example"]) == (2, [2, 5])
    assert found["duplicates_with_other_factors"] == found["duplicates_across_splits"] == 1


def test_large_datasets_are_sampled(monkeypatch):
    monkeypatch.setattr(inspection, "_MAX_PIXEL_BYTES", 72 * 50)
    assert findings(grid_factors([600]))["images_examined"] == 50


@pytest.mark.parametrize("shape", [(4, 6, 1), (4, 6, 3), (300, 2, 5)])
def test_contact_sheet(tmp_path, shape):
    dataset = Dataset(np.full((14, *shape), 7, np.uint8), np.empty((14, 0)), ())
    inspection.write_contact_sheet(dataset, tmp_path / "sheet.png")
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    tile = 64 * 96 if shape[0] == 4 else 96
    assert (sheet == 7).all(axis=2).sum() == 14 * tile
