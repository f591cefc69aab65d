import dataclasses
import hashlib

import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.conversion import converted_dataset
from dbench.datasets.loaders import dsprites
from tests.datasets.official_files import DSPRITES, noise, write_dsprites

pytestmark = pytest.mark.parametrize("suffix", [".npz", ".hdf5"])


def test_masks_become_black_and_white_and_the_colour_is_dropped(suffix, downloads):
    masks, classes = write_dsprites(downloads / (DSPRITES + suffix))
    dataset = load_dataset("dsprites", verify_checksum=False)
    np.testing.assert_equal([dataset.pixels, dataset.factors], [255 * masks[..., None], classes])
    assert dataset.factor_names == ("shape", "scale", "orientation", "x", "y")


def test_either_format_passes_by_its_own_checksum(suffix, downloads, tmp_path):
    checksums = []
    for one in (".npz", ".hdf5"):
        write_dsprites(tmp_path / (DSPRITES + one))
        checksums.append("md5:" + hashlib.md5((tmp_path / (DSPRITES + one)).read_bytes()).hexdigest())
    (tmp_path / (DSPRITES + suffix)).rename(downloads / (DSPRITES + suffix))
    file = dataclasses.replace(dsprites._FILE, checksum=checksums[0], other_checksums=(checksums[1],))
    dataset = converted_dataset(
        "dsprites", dsprites._read, verify_checksum=True, files=[file], factor_names=()
    )
    assert len(dataset) == 40


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"imgs": noise(40, 64, 64)}, "must be 0 or 1, but some are 255"),
        ({"imgs": np.full((40, 64, 64), 0.5)}, "float64, not uint8"),
        ({"imgs": noise(40, 32, 32) % 2}, "not (N, 64, 64)"),
        ({"classes": np.zeros((40, 5), int)}, "not (40, 6)"),
        ({"classes": np.full((40, 6), 3)}, "label 3 for shape"),
    ],
)
def test_another_layout_is_refused(suffix, arrays, message, downloads, refusal):
    write_dsprites(downloads / (DSPRITES + suffix), **arrays)
    assert message in refusal("dsprites")
