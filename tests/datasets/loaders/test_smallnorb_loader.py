import gzip
import hashlib

import numpy as np
import pytest
from PIL import Image

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.loaders import smallnorb
from tests.datasets.official_files import NORB, noise, norb_bytes, write_smallnorb

CATEGORIES = np.zeros(7, "<i4")


def test_the_stand_ins_have_the_real_header():
    content = norb_bytes((np.arange(24300) % 5).astype("<i4"))
    official = "591ed90c090cb6724593e8de28180bd602095ee8ec82bd1a5ca30b488cd1d06e"
    assert hashlib.sha256(content).hexdigest() == official


def test_both_halves_are_read_by_label_from_the_first_camera(mirror, data_home, monkeypatch):
    monkeypatch.setattr(smallnorb, "_SLAB_ROWS", 3)
    pairs, categories, info = write_smallnorb(mirror.folder)
    dataset = load_dataset("smallnorb", verify_checksum=False)
    assert dataset.factor_names == ("category", "elevation", "azimuth", "lighting")
    np.testing.assert_array_equal(dataset.factors.T, [categories, info[:, 1], info[:, 2] // 2, info[:, 3]])
    for image, (first, _) in zip(dataset.pixels, pairs, strict=True):
        picture = Image.fromarray(first)
        picture.thumbnail((64, 64), Image.Resampling.LANCZOS)
        np.testing.assert_array_equal(image[..., 0], picture)
    assert len(mirror.requests) == 6


@pytest.mark.parametrize(
    ("part", "content", "message"),
    [
        ("cat", norb_bytes(CATEGORIES + 5), "label 5 for category"),
        ("cat", norb_bytes(CATEGORIES.astype(np.uint8)), "not a NORB array of int32"),
        ("cat", norb_bytes(CATEGORIES)[:-1], "cut short"),
        ("cat", norb_bytes(CATEGORIES) + b"\0", "longer than its header"),
        ("info", norb_bytes(np.ones((7, 4), "<i4")), "label 1 for azimuth"),
        ("info", norb_bytes(np.zeros((6, 4), "<i4")), "not (7, 4)"),
        ("dat", norb_bytes(noise(7, 2, 8, 8)), "not (7, 2, 96, 96)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_faulty_file_is_named(part, content, message, downloads, refusal):
    write_smallnorb(downloads)
    path = downloads / NORB["testing"].format(part)
    path.write_bytes(gzip.compress(content))
    found = refusal("smallnorb")
    assert found.startswith(f"Cannot read {path} as smallnorb")
    assert message in found
    assert "-training-" not in found
