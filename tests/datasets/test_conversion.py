import hashlib
import os
import pickle

import numpy as np
import pytest

from dbench.datasets import sources as downloads_module
from dbench.datasets.cache import cache_folder
from dbench.datasets.catalogue import load_dataset, register_dataset
from dbench.datasets.conversion import Contents, converted_dataset
from dbench.datasets.dataset import grid_factors
from dbench.datasets.sources import SourceFile
from dbench.errors import InputError
from dbench.registry import DATASETS
from tests.datasets.official_files import STAND_INS, write_shapes3d

pytestmark = pytest.mark.usefixtures("small_mpi3d")


def load_shapes():
    return load_dataset("3dshapes", verify_checksum=False)


def test_every_loader_has_a_stand_in():
    declared = {name: DATASETS.get(name).declared for name in DATASETS.names()}
    assert {name for name, one in declared.items() if one["files"] and not one["base"]} == set(STAND_INS)


@pytest.mark.parametrize("name", STAND_INS)
def test_once_converted_the_source_is_neither_hashed_nor_needed(name, downloads, monkeypatch):
    file_name, write = STAND_INS[name]
    write(downloads / file_name)
    first = load_dataset(name, verify_checksum=False)
    monkeypatch.setattr(downloads_module, "file_digest", lambda *_: pytest.fail("The source was hashed."))
    assert load_dataset(name, verify_checksum=False).fingerprint == first.fingerprint
    (downloads / file_name).unlink()
    second = load_dataset(name, verify_checksum=False)
    assert isinstance(second.pixels, np.memmap)
    np.testing.assert_equal(vars(second) | {"reload": None}, vars(first) | {"reload": None})


# MPI3D's checksums are not enforced, and its stand-in has the shape that the fixture makes official.
@pytest.mark.parametrize("name", [name for name in STAND_INS if not name.startswith("mpi3d")])
def test_a_stand_in_never_passes_for_the_official_file(name, downloads):
    file_name, write = STAND_INS[name]
    write(downloads / file_name)
    load_dataset(name, verify_checksum=False)
    with pytest.raises(InputError, match=r"dataset\.verify_checksum=False"):
        load_dataset(name)


@pytest.mark.parametrize("name", STAND_INS)
def test_damaged_and_foreign_files_are_refused_and_left_alone(name, downloads, refusal):
    file_name, write = STAND_INS[name]
    path = downloads / file_name
    write(path)
    whole = path.read_bytes()
    for content in (b"", whole[: len(whole) // 2], b"<html>Please sign in</html>", pickle.dumps([1, 2])):
        path.write_bytes(content)
        assert f"Cannot read {path} as {name}" in refusal(name)
        assert path.read_bytes() == content


@pytest.mark.parametrize(
    "name",
    [
        "3dshapes",
        "arrow",
        "teapots",
        "bloodmnist",
        "sprites",
        "dsprites",
        "mpi3d-real",
        "cars3d",
        "smallnorb",
    ],
)
def test_a_flipped_byte_is_caught_where_the_format_has_checksums(name, downloads, refusal):
    file_name, write = STAND_INS[name]
    write(downloads / file_name)
    content = bytearray((downloads / file_name).read_bytes())
    content[len(content) * 3 // 5] ^= 0x10
    (downloads / file_name).write_bytes(content)
    assert "Cannot read" in refusal(name)


def test_a_replaced_source_is_converted_again(downloads, caplog):
    write_shapes3d(downloads / "3dshapes.h5", seed=0)
    first = load_shapes().fingerprint
    os.utime(downloads / "3dshapes.h5", (0, 0))
    assert load_shapes().fingerprint == first
    assert "Converting it again" not in caplog.text

    images, classes = write_shapes3d(downloads / "3dshapes.h5", seed=1)
    os.utime(downloads / "3dshapes.h5", (0, 0))
    second = load_shapes()
    np.testing.assert_equal([second.pixels, second.factors], [images, classes])
    assert second.fingerprint != first
    assert len(list(cache_folder().glob("*.npy"))) == 1


@pytest.mark.parametrize("pattern", ["*.npy", "*.npz"])
def test_a_damaged_cache_is_rebuilt_or_reported(pattern, downloads, caplog):
    images, classes = write_shapes3d(downloads / "3dshapes.h5")
    load_shapes()
    (path,) = cache_folder().glob(pattern)
    os.truncate(path, 500)
    rebuilt = load_shapes()
    np.testing.assert_equal([rebuilt.pixels, rebuilt.factors], [images, classes])

    os.truncate(path, 500)
    (downloads / "3dshapes.h5").unlink()
    caplog.clear()
    with pytest.raises(InputError, match=r"Get 3dshapes\.h5"):
        load_shapes()
    assert "cached 3dshapes is damaged" in caplog.text


def test_the_fingerprint_follows_checksum_version_and_verification(mirror, data_home):
    def load(content, version=1, verify_checksum=True):
        file = SourceFile("tiny.bin", "publisher:tiny.bin", "sha256:" + hashlib.sha256(content).hexdigest())
        (mirror.folder / file.name).write_bytes(content)
        file.destination.unlink(missing_ok=True)

        def read(path):
            slab = np.frombuffer(path.read_bytes(), np.uint8).reshape(2, 1, 1, 1) + np.uint8(version)
            return Contents((1, 1, 1), [slab], grid_factors((2,)))

        @register_dataset("tiny", version=version, files=(file,))
        def tiny():
            return converted_dataset("tiny", read, verify_checksum=verify_checksum, factor_names=("a",))

        return load_dataset("tiny")

    datasets = [load(b"\0\1"), load(b"\0\2"), load(b"\0\1", version=2), load(b"\0\1", verify_checksum=False)]
    assert [dataset.pixels.ravel().tolist() for dataset in datasets] == [[1, 2], [1, 3], [2, 3], [1, 2]]
    assert len({dataset.fingerprint for dataset in datasets}) == 4
    assert load(b"\0\1").fingerprint == datasets[0].fingerprint
    assert len(mirror.requests) == 4
