import dataclasses
import hashlib
import io
import os
import socket

import numpy as np
import pytest

from dbench.datasets import sources as downloads_module
from dbench.datasets.catalogue import load_dataset
from dbench.datasets.sources import SourceFile, fetch
from dbench.errors import InputError
from tests.datasets.official_files import write_shapes3d

CONTENT = b"pixels" * 30_000
# The mirror replaces this address, which no client could use.
FILE = SourceFile("file.bin", "publisher:file.bin", "md5:" + hashlib.md5(CONTENT).hexdigest())


def test_a_file_is_downloaded_once_with_a_progress_bar(mirror, downloads, capsys):
    (mirror.folder / FILE.name).write_bytes(CONTENT)
    assert fetch(FILE) == fetch(FILE) == downloads / FILE.name
    assert fetch(FILE).read_bytes() == CONTENT
    assert mirror.requests == ["/file.bin"]
    printed = capsys.readouterr()
    assert "100%" in printed.err
    assert printed.out == ""


def test_without_a_mirror_the_address_is_the_publishers(monkeypatch):
    monkeypatch.delenv("DBENCH_MIRROR")
    assert FILE.address == FILE.url


@pytest.mark.parametrize("folder", ["downloads", "."])
def test_a_hand_placed_file_is_used(folder, mirror, data_home, downloads):
    (data_home / folder / FILE.name).write_bytes(CONTENT)
    assert fetch(FILE) == data_home / folder / FILE.name
    assert mirror.requests == []


def test_a_wrong_hand_placed_file_is_refused_and_left_alone(mirror, downloads):
    (mirror.folder / FILE.name).write_bytes(CONTENT)
    (downloads / FILE.name).write_bytes(b"mine")
    with pytest.raises(InputError, match=r"checksum is md5:.*dataset\.verify_checksum=False"):
        fetch(FILE)
    assert fetch(FILE, verify_checksum=False).read_bytes() == b"mine"
    assert mirror.requests == []


def test_a_wrong_download_is_not_kept(mirror, downloads):
    (mirror.folder / FILE.name).write_bytes(CONTENT[:-1])
    with pytest.raises(InputError, match=r"The download from http://127.0.0.1.* checksum"):
        fetch(FILE)
    assert list(downloads.iterdir()) == []


def test_a_failure_says_what_to_get_and_where_to_put_it(mirror, downloads, refusal):
    message = refusal("3dshapes")
    assert "404" in message
    assert "Get 3dshapes.h5 from https://storage.googleapis.com/3d-shapes/3dshapes.h5" in message
    assert f"put it in {downloads}" in message
    assert "--dataset 3dshapes-rendered" in message
    assert "rendered" not in refusal("bloodmnist")
    assert mirror.requests == ["/3dshapes.h5", "/bloodmnist.npz"]


def test_the_dead_mirror_of_the_tests_uses_no_network(refusal, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **_: attempts.append(arguments))
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: attempts.append(arguments))
    assert "check DBENCH_MIRROR" in refusal("3dshapes")
    assert attempts == []


@pytest.mark.parametrize("name", ["arrow", "airplane", "teapots", "faces", "sprites"])
def test_some_datasets_are_never_downloaded(name, mirror, downloads, refusal):
    message = refusal(name)
    assert "does not download it" in message
    assert "https://" in message
    assert f"put it in {downloads}" in message
    assert mirror.requests == []


def test_plain_http_is_only_trusted_with_the_checksum(mirror, downloads, monkeypatch):
    file = dataclasses.replace(FILE, url=FILE.address)  # the loopback server plays the publisher
    (mirror.folder / FILE.name).write_bytes(CONTENT)
    monkeypatch.delenv("DBENCH_MIRROR")
    with pytest.raises(InputError, match="plain HTTP"):
        fetch(file, verify_checksum=False)
    assert mirror.requests == []
    assert fetch(file).read_bytes() == CONTENT


@pytest.fixture
def large_file(mirror, downloads):
    (mirror.folder / FILE.name).write_bytes(CONTENT)
    return dataclasses.replace(FILE, download_bytes=2 * 10**9)


def test_a_large_download_without_a_terminal_must_be_agreed_in_advance(large_file, mirror, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("yes\n"))
    for value in ("", "no", "0"):
        monkeypatch.setenv("DBENCH_LARGE_DOWNLOADS", value)
        with pytest.raises(InputError, match=r"2\.0 GB.*DBENCH_LARGE_DOWNLOADS=yes.*Get file\.bin"):
            fetch(large_file)
    assert mirror.requests == list(large_file.destination.parent.iterdir()) == []
    monkeypatch.setenv("DBENCH_LARGE_DOWNLOADS", "yes")
    assert fetch(large_file).read_bytes() == CONTENT


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_large_download_is_asked_about_on_a_terminal(large_file, mirror, monkeypatch):
    user, terminal = os.openpty()
    with (
        os.fdopen(terminal) as keys,
        os.fdopen(os.dup(terminal), "w") as screen,
        monkeypatch.context() as patch,
    ):
        patch.setattr("sys.stdin", keys)
        patch.setattr("sys.stderr", screen)
        for answer in (b"\n", b"no\n"):
            os.write(user, answer)
            with pytest.raises(InputError, match="was not downloaded"):
                fetch(large_file)
        assert mirror.requests == []
        os.write(user, b"Y\n")
        assert fetch(large_file).read_bytes() == CONTENT
        assert b"up to 2.0 GB from http://127.0.0.1" in os.read(user, 4096)
    os.close(user)


def test_a_file_that_only_the_server_knows_to_be_large_needs_agreement_too(mirror, downloads, monkeypatch):
    (mirror.folder / FILE.name).write_bytes(CONTENT)
    monkeypatch.setattr("sys.stdin", io.StringIO())
    monkeypatch.setattr(downloads_module, "LARGE_BYTES", len(CONTENT) - 1)
    with pytest.raises(InputError, match="DBENCH_LARGE_DOWNLOADS"):
        fetch(FILE)
    assert list(downloads.iterdir()) == []
    monkeypatch.setenv("DBENCH_LARGE_DOWNLOADS", "yes")
    assert fetch(FILE).read_bytes() == CONTENT


def test_a_dataset_comes_from_a_mirror(mirror, refusal):
    images, _ = write_shapes3d(mirror.folder / "3dshapes.h5")
    assert "checksum" in refusal("3dshapes", verify_checksum=True)
    np.testing.assert_array_equal(load_dataset("3dshapes", verify_checksum=False).pixels, images)
