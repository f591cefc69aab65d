import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from dbench.datasets import cache
from dbench.datasets.cache import cache_folder, cache_key, cached_array, cached_images
from dbench.errors import InputError
from dbench.files import data_folder
from tests.datasets.official_files import noise

pytestmark = pytest.mark.usefixtures("data_home")

IMAGES = noise(10, 4, 5, 3)

# Says when it is half-way through building, then waits for a line on its standard input.
BUILDER = """
import numpy as np
from dbench.datasets.cache import cached_images

def slabs():
    yield np.full((1, 2, 2, 1), 7, np.uint8)
    print("building", flush=True)
    input()
    yield np.full((1, 2, 2, 1), 7, np.uint8)

print(cached_images("shared", (2, 2, 2, 1), slabs).sum())
"""


def start_builder():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", BUILDER], text=True, **pipes)


def build(key="key"):
    return cached_images(key, IMAGES.shape, lambda: np.split(IMAGES, [3, 3, 9]))


def never():
    pytest.fail("The cache was not used.")


def cached_files():
    return sorted(cache_folder().glob("*"))


def test_images_are_built_once_and_mapped_read_only():
    build()
    images = cached_images("key", IMAGES.shape, never)
    assert isinstance(images, np.memmap)
    assert not images.flags.writeable
    np.testing.assert_array_equal(images, IMAGES)
    np.testing.assert_array_equal(np.load(*cached_files()), IMAGES)


def test_slabs_need_not_be_contiguous():
    np.testing.assert_array_equal(
        cached_images("key", IMAGES.shape, lambda: [np.asfortranarray(IMAGES)]), IMAGES
    )


def test_pixels_are_read_again_only_after_the_file_was_touched(monkeypatch):
    build()
    os.utime(*cached_files())
    cached_images("key", IMAGES.shape, never)
    monkeypatch.setattr(cache, "_checksum", lambda *_: pytest.fail("The pixels were read."))
    np.testing.assert_array_equal(cached_images("key", IMAGES.shape, never), IMAGES)


def test_keys_stay_apart_and_inside_the_cache():
    keys = ["a/b", "a-b", "A-B", "../a", "x" * 300, "x" * 301]
    keys += [cache_key("a", 1), cache_key("a", 2), cache_key("a", 1, size=3), cache_key("a", 1, size=4)]
    for key in keys:
        build(key)
    assert len({path.name.lower() for path in cached_files()}) == len(keys)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-40],
        lambda content: content.replace(b"NUMPY", b"numpy"),
        lambda content: content[:400] + bytes([content[400] ^ 1]) + content[401:],
    ],
)
@pytest.mark.parametrize("load", [build, lambda: cached_array("key", lambda: IMAGES)])
def test_a_damaged_file_is_rebuilt(load, damage, caplog):
    load()
    (path,) = cached_files()
    path.write_bytes(damage(path.read_bytes()))
    np.testing.assert_array_equal(load(), IMAGES)
    assert "damaged" in caplog.text


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_interrupted_build_leaves_nothing(error):
    def slabs():
        yield IMAGES[:5]
        raise error

    with pytest.raises(error):
        cached_images("key", IMAGES.shape, slabs)
    assert cached_files() == []
    np.testing.assert_array_equal(build(), IMAGES)


@pytest.mark.parametrize("slabs", [[IMAGES[:9]], [IMAGES, IMAGES], [IMAGES / 255], [IMAGES[..., :1]]])
def test_wrong_slabs_are_refused(slabs):
    with pytest.raises(InputError, match=r"expected|uint8 slabs"):
        cached_images("key", IMAGES.shape, lambda: slabs)
    assert cached_files() == []


def test_two_processes_build_once():
    with start_builder() as first:
        assert first.stdout.readline() == "building\n"
        with start_builder() as second:
            assert "Waiting for another process" in second.stderr.readline()
            build("another")  # must leave the live partial file alone
            assert first.communicate("\n")[0] == "56\n"
            assert second.communicate()[0] == "56\n"


@pytest.mark.parametrize("next_key", ["shared", "another"])
def test_what_a_killed_process_left_is_cleared(next_key):
    with start_builder() as process:
        assert process.stdout.readline() == "building\n"
        process.kill()
    assert [path.name.startswith(".partial") for path in cached_files()] == [True]
    build(next_key)
    assert [path.name.startswith(next_key) for path in cached_files()] == [True]


def test_space_is_checked_first(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2_000_000_000))
    with pytest.raises(InputError, match=r"needs 5,898 MB .* 2,000 MB free.*DBENCH_DATA"):
        cached_images("key", (480_000, 64, 64, 3), never)


@pytest.mark.parametrize("load", [build, lambda: cached_array("key", never)])
def test_an_unwritable_cache_is_explained(load, data_home):
    data_home.rmdir()
    data_home.write_text("a file, not a folder")
    with pytest.raises(InputError, match=r"Cannot write .* Set DBENCH_DATA"):
        load()


def test_small_arrays_keep_their_type_and_shape():
    array = np.asfortranarray(np.random.default_rng(0).random((3, 2), dtype=np.float32))
    cached_array("key", lambda: array)
    np.testing.assert_array_equal(cached_array("key", never), array, strict=True)


def test_the_data_folder_is_absolute_and_has_a_default(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DBENCH_DATA", "relative")
    assert data_folder() == tmp_path / "relative"
    monkeypatch.setenv("DBENCH_DATA", "")
    assert "dbench" in data_folder().parts
    assert not data_folder().is_relative_to(tmp_path)
