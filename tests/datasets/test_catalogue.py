import dataclasses
import hashlib
import subprocess
import sys

import h5py
import numpy as np
import pytest

from dbench.config.resolve import dataset_settings
from dbench.datasets.cache import cache_key, cached_images
from dbench.datasets.catalogue import (
    dataset_status,
    declared_dataset_settings,
    load_dataset,
    register_dataset,
    resolve_dataset_settings,
)
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.errors import InputError
from dbench.settings import PositiveInt
from tests.datasets.official_files import noise, write_bloodmnist, write_hdf5, write_shapes3d

pytestmark = pytest.mark.usefixtures("data_home")

GOOD = Dataset(noise(6, 8, 8, 3), grid_factors((2, 3)), ("a", "b"))


def load_plugin(**changes):
    register_dataset("mine")(lambda: dataclasses.replace(GOOD, **changes))
    return load_dataset("mine")


def test_a_built_in_is_identified_by_its_recipe():
    dataset = load_dataset("XYC")
    assert dataset.name == "xyc"
    assert dataset.fingerprint == hashlib.sha256(b'["xyc",1,{}]').hexdigest()


def test_a_plugin_is_identified_by_its_content():
    one_pixel_off = GOOD.pixels.copy()
    one_pixel_off[-1, -1, -1, -1] ^= 1
    variants = [
        {},
        {"pixels": one_pixel_off},
        {"pixels": GOOD.pixels.reshape(6, 4, 16, 3)},
        {"factors": GOOD.factors[::-1]},
        {"factor_names": ("b", "a")},
        {"continuous_factors": ("a",)},
        {"cyclic_factors": ("a",)},
        {"factor_blocks": ((0,), (1,))},
        {"splits": {"train": [0, 1]}},
    ]
    assert len({load_plugin(**variant).fingerprint for variant in variants}) == len(variants)
    same = load_plugin(pixels=np.asfortranarray(GOOD.pixels), factors=(GOOD.factors * 1.0).tolist())
    assert same.fingerprint == load_plugin().fingerprint
    assert same.factors.dtype == np.int64
    assert load_plugin(fingerprint="my own").fingerprint == "my own"
    assert "/" not in load_plugin(fingerprint="/home/me/data.npy 12:00").fingerprint


def test_a_plugin_does_not_keep_the_fingerprint_of_a_dataset_that_it_changes():
    def darkened(level):
        @register_dataset("mine")
        def mine(*, more: int = 0):
            return dataclasses.replace(
                load_dataset("xy"), pixels=np.full((2809, 2, 2, 1), level + more, np.uint8)
            )

        return load_dataset("mine"), load_dataset("mine", more=1)

    original, variants = load_dataset("xy").fingerprint, [*darkened(3), *darkened(5)]
    assert len({original, *(one.fingerprint for one in variants)}) == 5
    assert (variants[0].earlier_fingerprint, darkened(3)[0].fingerprint) == (
        original,
        variants[0].fingerprint,
    )
    register_dataset("mine")(lambda: load_dataset("xy"))
    assert load_dataset("mine").fingerprint == original


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pixels": GOOD.pixels / 255}, "uint8 from 0 to 255, not float64"),
        ({"pixels": list(GOOD.pixels)}, "not list"),
        ({"pixels": GOOD.pixels[..., 0]}, "For grey images"),
        ({"pixels": GOOD.pixels[:0]}, "images x height"),
        ({"pixels": GOOD.pixels.transpose(0, 3, 1, 2)}, "channels first"),
        ({"factors": GOOD.factors.T}, r"\(6, 2\), not \(2, 6\)"),
        ({"factors": GOOD.factors[:5]}, "a row per image"),
        ({"factors": [[0, 1], [2]]}, "equal length"),
        ({"factors": GOOD.factors.astype(str)}, "must be numbers"),
        ({"factors": np.where(GOOD.factors == 2, np.nan, 0)}, "b is nan in row 2"),
        ({"factors": GOOD.factors / 2}, "continuous_factors"),
        ({"factors": GOOD.factors - 1}, "from 0"),
        ({"factor_names": "ab"}, "tuple of names"),
        ({"factor_names": ("a", "a")}, "twice"),
        ({"cyclic_factors": ("c",)}, "not in factor_names"),
        ({"factor_blocks": ((0,), (2,))}, "columns from 0 to 1"),
        ({"factor_blocks": ((0, 1), (1,))}, "no column twice"),
        ({"splits": {"train": [0, 6]}}, "rows 0 to 5"),
        ({"splits": {"train": [-1]}}, "rows 0 to 5"),
        ({"splits": {"train": np.ones(6, bool)}}, "not a mask"),
        ({"splits": {"train": [0], "valid": [1]}}, "Did you mean validation"),
        ({"splits": {"test": [0]}}, 'none called "train"'),
        ({"splits": {"train": [0, 1], "test": [1]}}, "row 1 is in its splits more than once"),
        ({"fingerprint": 3}, "must be text"),
    ],
)
def test_a_faulty_plugin_is_refused(changes, message):
    with pytest.raises(InputError, match=f"dataset mine cannot be used.*{message}"):
        load_plugin(**changes)


def test_pixels_of_0_and_1_get_a_notice(caplog):
    load_plugin()
    assert caplog.text == ""
    load_plugin(pixels=GOOD.pixels % 2)
    assert "Multiply them by 255" in caplog.text


def test_pixels_that_cannot_give_a_shuffled_batch_are_refused_at_once(tmp_path):
    write_hdf5(tmp_path / "own.h5", images=GOOD.pixels)
    with h5py.File(tmp_path / "own.h5") as file, pytest.raises(InputError, match="increasing order"):
        load_plugin(pixels=file["images"])


def test_a_plugin_that_fails_or_returns_something_else_is_blamed():
    register_dataset("mine")(lambda: 1 / 0)
    with pytest.raises(InputError, match="mine raised ZeroDivisionError"):
        load_dataset("mine")
    register_dataset("mine")(lambda: (GOOD.pixels, GOOD.factors))
    with pytest.raises(InputError, match="not tuple"):
        load_dataset("mine")


def test_settings_are_resolved_without_loading_and_reach_the_function():
    calls = []

    @register_dataset("mine")
    def mine(*, name: str = "n", count: PositiveInt = 2):
        calls.append((name, count))
        return GOOD

    assert list(declared_dataset_settings("mine")) == ["name", "count", "holdout", "split", "correlate"]
    resolved = resolve_dataset_settings("mine", {"count": 3.0, "holdout": {"a": [0, 0]}})
    assert resolved == {"name": "n", "count": 3, "holdout": {"a": (0.0, 0.0)}}
    with pytest.raises(InputError, match=r"dataset\.count must be a whole number of at least 1"):
        load_dataset("mine", count=0)
    with pytest.raises(InputError, match="Did you mean holdout"):
        load_dataset("mine", hold_out={})
    assert calls == []
    load_dataset("mine", **resolved)
    assert calls == [("n", 3)]


def test_a_plugin_cannot_shadow_a_general_setting():
    register_dataset("mine")(lambda *, holdout=1: GOOD)
    with pytest.raises(InputError, match="Rename"):
        load_dataset("mine")


def test_an_unknown_name_gets_suggestions():
    with pytest.raises(InputError, match=r"Unknown dataset '3dshape'\. Did you mean 3dshapes"):
        load_dataset("3dshape")


@pytest.mark.parametrize(
    ("name", "message"),
    [("teapot-rendered", "Unknown dataset 'teapot-rendered'"), ("own.npz", "no file or folder")],
)
def test_an_unknown_name_is_reported_before_its_settings(name, message):
    with pytest.raises(InputError, match=message):
        load_dataset(name, size=10)
    with pytest.raises(InputError, match=message):
        dataset_settings(name, bindings=["dataset.size=10"])


def test_a_missing_path_is_called_one(tmp_path):
    with pytest.raises(InputError, match=r"no file or folder .*own\.npz"):
        load_dataset(str(tmp_path / "own.npz"))


def test_a_users_file_takes_the_general_settings(tmp_path):
    path = tmp_path / "own.npz"
    assert resolve_dataset_settings(str(path), {}) == {"holdout": {}}
    np.savez(path, images=GOOD.pixels, factors=GOOD.factors)
    first = load_dataset(path).factor_names[0]
    assert load_dataset(str(path), holdout={first: (1, 1)}).splits["oos"].tolist() == [3, 4, 5]


def test_status_follows_the_files_and_fetches_nothing(downloads, mirror):
    status = dataset_status("3DShapes")
    assert (status["name"], status["present"], status["bytes"]) == ("3dshapes", False, 0)
    assert (status["obtained"], status["licence"]) == ("downloaded", "Apache-2.0")
    cached_images(cache_key("3dshapes-rendered", 1), (1, 2, 2, 1), lambda: [noise(1, 2, 2, 1)])
    assert dataset_status("3dshapes") == status

    source = downloads / "3dshapes.h5"
    write_shapes3d(source)
    assert dataset_status("3dshapes") == {**status, "present": True, "bytes": source.stat().st_size}
    load_dataset("3dshapes", verify_checksum=False)
    source.unlink()
    assert dataset_status("3dshapes", {"verify_checksum": False})["present"]
    assert not dataset_status("3dshapes")["present"]
    assert dataset_status("3dshapes")["bytes"] > 24 * 64 * 64 * 3
    assert [dataset_status(name)["obtained"] for name in ("xy", "faces")] == ["generated", "by hand"]
    assert mirror.requests == []


def test_status_follows_the_file_that_the_settings_choose(downloads, mirror):
    def present(**settings):
        return dataset_status("bloodmnist", {"verify_checksum": False, **settings})["present"]

    write_bloodmnist(downloads / "bloodmnist.npz")
    load_dataset("bloodmnist", verify_checksum=False)
    assert (present(), present(image_size=64)) == (True, False)
    assert "bloodmnist_64.npz" in dataset_status("bloodmnist", {"image_size": 64})["instructions"]
    write_bloodmnist(downloads / "bloodmnist_64.npz", side=64)
    assert present(image_size=64)
    assert mirror.requests == []


def test_status_and_settings_import_nothing_heavy():
    script = (
        "import sys; from dbench.datasets.catalogue import *\n"
        "for name in DATASETS.names(): dataset_status(name), resolve_dataset_settings(name, {})\n"
        "print(sorted({'torch', 'h5py', 'requests', 'scipy', 'PIL', 'sklearn'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
