import os
from pathlib import Path

import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.dataset import grid_factors
from dbench.inputs import arrays
from tests.datasets.official_files import noise, shapes3d_labels, write_hdf5, write_shapes3d

IMAGES = noise(2, 64, 64, 3)
LABELS = shapes3d_labels(grid_factors((1, 1, 1, 1, 1, 2)))


def test_a_partial_reordered_copy_is_matched_by_its_labels(downloads, monkeypatch):
    monkeypatch.setattr(arrays, "_SLAB_BYTES", 13 * 64 * 64 * 3)
    images, classes = write_shapes3d(downloads / "3dshapes.h5", count=95)
    assert [len(slab) for slab in arrays.list_arrays(downloads / "3dshapes.h5")["images"].slabs()] == [
        10
    ] * 9 + [5]
    dataset = load_dataset("3dshapes", verify_checksum=False)
    np.testing.assert_equal([dataset.pixels, dataset.factors], [images, classes])
    assert dataset.factor_names == ("floor_hue", "wall_hue", "object_hue", "scale", "shape", "orientation")
    assert dataset.cyclic_factors == dataset.factor_names[:3]


def test_slabs_are_whole_chunks_unless_those_are_too_large():
    assert arrays.slab_rows(64 * 64 * 3, chunk_rows=15_000) == 15_000
    assert arrays.slab_rows(64 * 64 * 3, chunk_rows=480_000) * 64 * 64 * 3 <= 2**29


@pytest.mark.skipif("DBENCH_SAMPLES" not in os.environ, reason="needs DBENCH_SAMPLES")
@pytest.mark.parametrize("name", ["shapes3d_frames.npz", "shapes3d_sweeps.npz"])
def test_sample_frames_get_their_classes(name, downloads):
    samples = np.load(Path(os.environ["DBENCH_SAMPLES"]) / name)
    write_hdf5(downloads / "3dshapes.h5", images=samples["images"], labels=samples["labels"])
    np.testing.assert_array_equal(load_dataset("3dshapes", verify_checksum=False).factors, samples["classes"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"imgs": IMAGES, "labels": LABELS}, "no array 'images', only ['imgs', 'labels']"),
        ({"images": IMAGES}, "no array 'labels'"),
        ({"images": IMAGES[:0], "labels": LABELS[:0]}, "not (N, 64, 64, 3)"),
        ({"images": IMAGES.transpose(0, 3, 1, 2), "labels": LABELS}, "not (N, 64, 64, 3)"),
        ({"images": IMAGES / 255, "labels": LABELS}, "none is above 1"),
        ({"images": IMAGES, "labels": LABELS[:1]}, "not (2, 6)"),
        ({"images": IMAGES, "labels": LABELS[:, ::-1]}, "label -30 for floor_hue"),
        ({"images": IMAGES, "labels": LABELS * np.nan}, "label nan"),
        ({"images": IMAGES, "labels": LABELS.astype("S8")}, "not numbers"),
    ],
)
def test_another_layout_is_refused(arrays, message, downloads, refusal):
    write_hdf5(downloads / "3dshapes.h5", **arrays)
    assert message in refusal("3dshapes")
