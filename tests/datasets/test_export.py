import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.importing import import_dataset
from dbench.datasets.storage import export_dataset
from dbench.errors import InputError

VERSION_1 = Path(__file__).with_name("test_export_version_1.h5")
# Pixels of only 0 and 1 in an unclear layout, which a guess would get wrong.
ORIGINAL = Dataset(
    (np.arange(4 * 27).reshape(4, 3, 3, 3) % 2).astype(np.uint8),
    np.array([[1, 0.5, 2], [0, 1.0, 4], [1, 0.5, 2], [0, 1.0, 8]]),
    ("côté", "x", "id"),
    continuous_factors=("x",),
    cyclic_factors=("côté",),
    factor_blocks=((0, 1), (2,)),
    splits={"train": np.array([2, 0]), "oos": np.array([3])},
)


@pytest.fixture(autouse=True)
def own_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DBENCH_DATA", str(tmp_path / "data"))


def assert_is_original(dataset):
    np.testing.assert_array_equal(dataset.images(range(4)), ORIGINAL.pixels)
    np.testing.assert_array_equal(dataset.factors, ORIGINAL.factors)
    for field in ("factor_names", "continuous_factors", "cyclic_factors", "factor_blocks"):
        assert getattr(dataset, field) == getattr(ORIGINAL, field)
    assert {name: rows.tolist() for name, rows in dataset.splits.items()} == {"train": [2, 0], "oos": [3]}


def test_importing_an_export_gives_the_same_dataset(tmp_path):
    export_dataset(ORIGINAL, tmp_path / "one.h5")
    first = import_dataset(tmp_path / "one.h5")
    assert_is_original(first)
    export_dataset(first, tmp_path / "two.h5")
    assert load_dataset(tmp_path / "two.h5").fingerprint == first.fingerprint


def test_a_built_ins_categories_stay_unordered(tmp_path):
    copies = []
    for categories in ({"id": ("cube", "ball")}, {}):
        export_dataset(replace(ORIGINAL, categories=categories), tmp_path / "a.h5")
        copies.append(copy := load_dataset(tmp_path / "a.h5"))
        assert (copy.categories, copy.unordered_factors) == (categories, tuple(categories))
    assert copies[0].fingerprint != copies[1].fingerprint  # as they give other splits


def test_a_dataset_without_factors(tmp_path):
    export_dataset(Dataset(ORIGINAL.pixels, np.empty((4, 0), int), ()), tmp_path / "a.h5")
    assert load_dataset(tmp_path / "a.h5").factors.shape == (4, 0)


def test_version_1_opens_and_keeps_its_fingerprint(tmp_path):
    (tmp_path / "data" / "imported").mkdir(parents=True)
    shutil.copy(VERSION_1, tmp_path / "data" / "imported" / "old.h5")
    assert_is_original(load_dataset("old"))
    assert load_dataset("old").fingerprint == load_dataset(VERSION_1).fingerprint


def test_a_later_version_asks_for_an_upgrade(tmp_path):
    export_dataset(ORIGINAL, tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(InputError, match="Upgrade dbench"):
        load_dataset(tmp_path / "a.h5")


def test_a_truncated_import_is_refused(tmp_path):
    import_dataset(VERSION_1, "cut")
    (tmp_path / "data" / "imported" / "cut.h5").write_bytes(VERSION_1.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"damaged.*--replace"):
        load_dataset("cut")


def test_zeroed_pixels_are_detected(tmp_path):
    np.save(tmp_path / "a.npy", np.full((60, 64, 64), 9, np.uint8))
    import_dataset(tmp_path / "a.npy")
    load_dataset(tmp_path / "a.npy")
    for path in (tmp_path / "data").glob("*/*.h5"):
        path.write_bytes(path.read_bytes().replace(b"\x09" * 150_000, bytes(150_000)))
    with pytest.raises(InputError, match=r"damaged.*fingerprint.*--replace"):
        load_dataset("a")
    assert (load_dataset(tmp_path / "a.npy").pixels == 9).all()


FULL_DISK = """
import resource, sys
from dbench.cli.main import main
for room in (100, 5_000, 100_000, 240_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    assert main(["data", "export", "mine", "out/a.h5"]) == main(["data", "import", "a.npy"]) == 2
"""


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files as Unix does")
def test_a_disk_that_fills(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).integers(256, size=(60, 64, 64), dtype=np.uint8))
    import_dataset(tmp_path / "a.npy", "mine")
    done = subprocess.run([sys.executable, "-c", FULL_DISK], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count("Cannot write") == 8, done.stderr
    assert [path.name for path in tmp_path.rglob("*.h5")] == ["mine.h5"]
