import dataclasses
import hashlib
import io
import itertools

import h5py
import numpy as np
import pytest

from dbench.config.layers import dataset_scopes
from dbench.datasets.catalogue import load_dataset
from dbench.datasets.loaders import mpi3d
from dbench.registry import DATASETS
from tests.datasets.official_files import MPI3D_FIRST_GRID, MPI3D_GRID, write_mpi3d


def rows_of(grid):
    return list(itertools.product(*map(range, grid)))


@pytest.mark.parametrize(("count", "objects"), [(1_036_800, 6), (460_800, 4)])
def test_the_real_row_counts_give_the_real_grids(count, objects, tmp_path):
    with h5py.File(tmp_path / "blank.h5", "w") as file:  # which takes no room until it is filled
        file.create_dataset("images", (count, 64, 64, 3), "u1")
    factors = mpi3d._read(tmp_path / "blank.h5", (mpi3d._GRID, mpi3d._FIRST_GRID)).factors
    assert (factors[-1] + 1).tolist() == [objects, objects, 2, 3, 3, 40, 40]


@pytest.mark.usefixtures("small_mpi3d")
def test_an_unknown_release_of_the_right_shape_gets_a_notice_and_its_own_fingerprint(downloads, caplog):
    images = write_mpi3d(downloads / "mpi3d_real.npz")
    first = load_dataset("mpi3d-real")
    np.testing.assert_equal([first.pixels, first.factors], [images, rows_of(MPI3D_GRID)])
    assert "not the md5:0f33f609" in caplog.text
    np.savez(downloads / "mpi3d_real.npz", images=images[::-1])
    assert load_dataset("mpi3d-real").fingerprint != first.fingerprint


@pytest.mark.usefixtures("small_mpi3d")
def test_the_known_release_gets_no_notice(downloads, caplog, monkeypatch):
    write_mpi3d(downloads / "mpi3d_toy.npz")
    checksum = "md5:" + hashlib.md5((downloads / "mpi3d_toy.npz").read_bytes()).hexdigest()
    file = dataclasses.replace(mpi3d._FILES["toy"], earlier_checksum=checksum)
    monkeypatch.setitem(DATASETS.get("mpi3d-toy").declared, "files", (file,))
    load_dataset("mpi3d-toy")
    (downloads / "mpi3d_toy.npz").touch()
    load_dataset("mpi3d-toy")
    assert caplog.text == ""


@pytest.mark.usefixtures("small_mpi3d")
def test_the_first_release_is_unofficial_and_never_the_real_set(downloads, refusal):
    for kind in ("toy", "real"):
        write_mpi3d(downloads / f"mpi3d_{kind}.npz", count=8)
    assert "8 images, and with no labels only 24 can be placed" in refusal("mpi3d-real")
    assert "dataset.verify_checksum=False" in refusal("mpi3d-toy", verify_checksum=True)
    factors = load_dataset("mpi3d-toy", verify_checksum=False).factors
    np.testing.assert_array_equal(factors, rows_of(MPI3D_FIRST_GRID))


@pytest.mark.parametrize("name", ["mpi3d-toy", "mpi3d-realistic", "mpi3d-real"])
def test_nothing_is_requested_without_agreement(name, mirror, refusal, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    assert "up to 12.7 GB" in refusal(name)
    assert mirror.requests == []


@pytest.mark.parametrize("kind", ["toy", "realistic", "real"])
def test_the_family_shares_a_scope(kind):
    assert dataset_scopes(f"mpi3d-{kind}") == ("mpi3d", f"mpi3d_{kind}")
