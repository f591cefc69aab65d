"""Downloads from a loopback server that misbehaves."""

import dataclasses
import gzip
import hashlib
import random
import socket
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from dbench import __version__
from dbench.datasets import transfer
from dbench.datasets.sources import SourceFile, fetch
from dbench.errors import InputError
from tests.execution.stage import wait_until

CHUNK = 1 << 16
CONTENT, OTHER = (random.Random(seed).randbytes(12 * CHUNK + 5) for seed in (0, 1))
UNCHECKED = SourceFile("file.bin", "publisher:file.bin")
CHECKED = dataclasses.replace(UNCHECKED, checksum="md5:" + hashlib.md5(CONTENT).hexdigest())
BACK_OFF = [0, 2, 4, 8, 16, 32]


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(transfer, "sleep", taken.append)
    return taken


@pytest.fixture
def server(mirror, downloads, pauses, monkeypatch):
    """Give it one answer for each request; the last is repeated. It notes their `headers` and `starts`."""
    state = SimpleNamespace(answers=[], headers=[], starts=[])

    def respond(handler):
        start = int(handler.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        state.headers.append(handler.headers)
        state.starts.append(start)
        (state.answers.pop(0) if len(state.answers) > 1 else state.answers[0])(handler, start)

    mirror.respond = respond
    monkeypatch.delenv("DBENCH_CONTACT", raising=False)
    return state


def reply(status, headers=(), body=b""):
    def answer(handler, start):
        handler.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body)

    return answer


def send(content=CONTENT, *, most=None, ranges=True, validator="ETag", shift=0):
    """The file or the range asked for, breaking off after `most` bytes."""

    def answer(handler, start):
        start = start + shift if ranges else 0
        if start >= len(content):
            return reply(416, {"Content-Range": f"bytes */{len(content)}"})(handler, start)
        headers = {"Content-Length": len(content) - start}
        if validator:
            headers[validator] = formatdate(content[0], usegmt=True)
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return reply(206 if start else 200, headers, content[start:][:most])(handler, start)

    return answer


def hang_up(handler, start):
    pass


def stored(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("file", "validator"), [(UNCHECKED, "ETag"), (UNCHECKED, "Last-Modified"), (CHECKED, None)]
)
def test_a_dropped_download_goes_on_for_as_long_as_it_gains(file, validator, server, downloads, pauses):
    server.answers = [send(most=CHUNK, validator=validator)]
    fetch(file)
    assert stored(downloads) == {"file.bin": CONTENT}
    assert server.starts == [step * (CHUNK - 1) for step in range(13)]
    assert pauses == [0] * 12


@pytest.mark.parametrize(
    ("first", "then", "expected"),
    [
        ({}, send(ranges=False), CONTENT),
        ({}, send(OTHER), OTHER),
        ({}, send(OTHER[:100]), OTHER[:100]),
        ({}, send(CONTENT[:1] + OTHER), CONTENT[:1] + OTHER),
        ({"validator": None}, send(OTHER, validator=None), OTHER),
    ],
    ids=["range ignored", "changed", "shrunk", "only the size tells", "nothing tells"],
)
def test_a_download_that_cannot_be_resumed_starts_afresh(first, then, expected, server, downloads):
    server.answers = [send(most=2 * CHUNK, **first), then]
    fetch(UNCHECKED)
    assert stored(downloads) == {"file.bin": expected}


def test_a_change_that_only_the_checksum_shows_starts_afresh(server, downloads):
    server.answers = [send(OTHER, most=2 * CHUNK, validator=None), send(validator=None)]
    fetch(CHECKED)
    assert stored(downloads) == {"file.bin": CONTENT}
    assert server.starts == [0, 2 * CHUNK - 1, 0]


def test_a_wrong_file_is_not_fetched_for_ever(server, downloads):
    server.answers = [send(OTHER, most=8 * CHUNK)]
    with pytest.raises(InputError, match="is damaged or is another file"):
        fetch(CHECKED)
    assert (len(server.starts), stored(downloads)) == (4, {})


@pytest.mark.parametrize("seed", range(10))
def test_no_mix_of_faults_joins_two_editions(seed, server, downloads):
    draw = random.Random(seed)
    for _ in range(3):
        faulty = {
            "most": draw.randrange(4 * CHUNK),
            "ranges": draw.random() < 0.7,
            "shift": draw.choice([0, 0, 9]),
        }
        server.answers += [send(draw.choice([CONTENT, OTHER]), **faulty), *draw.choice([[], [hang_up]])]
    server.answers[5:] = []
    server.answers.append(send())
    fetch(UNCHECKED)
    assert stored(downloads) == {"file.bin": CONTENT}


def test_pauses_double_and_what_arrived_is_kept_for_the_next_command(server, downloads, pauses):
    server.answers = [send(most=11 * CHUNK), reply(503)]
    with pytest.raises(InputError, match=r"503 .* 7 times in a row\. Repeat .* 0\.7 MB .*Get file\.bin"):
        fetch(CHECKED)
    assert pauses == BACK_OFF
    assert CHECKED.find() is None
    server.answers = [send()]
    assert fetch(CHECKED).read_bytes() == CONTENT
    assert server.starts[-1] == 11 * CHUNK - 1


@pytest.mark.parametrize("validator", ["ETag", None])
def test_a_server_that_always_drops_at_the_same_place_is_given_up_on(validator, server, pauses):
    server.answers = [send(most=2 * CHUNK, ranges=False, validator=validator)]
    with pytest.raises(InputError, match="Cannot download"):
        fetch(UNCHECKED)
    assert pauses == BACK_OFF
    assert UNCHECKED.find() is None


@pytest.mark.parametrize(
    ("asked", "pause"),
    [
        ({"Retry-After": "45"}, 45),
        ({"Retry-After": formatdate(1090, usegmt=True)}, 90),
        ({"Retry-After": "soon"}, 0),
        ({"Retry-After": "-3"}, 0),
        ({"RateLimit": '"resolvers";r=0;t=55'}, 55),
        ({"RateLimit": '"day"; r=900; t=80000, "minute"; r=0; t=20', "Retry-After": "5"}, 20),
    ],
)
def test_a_wait_that_the_server_asks_for_is_obeyed(asked, pause, server, pauses, monkeypatch):
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(time=lambda: 1000))
    server.answers = [reply(429, asked), send()]
    assert fetch(CHECKED).read_bytes() == CONTENT
    assert pauses == [pause]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (reply(429, {"Retry-After": 7200}), "wait 120 minutes"),
        (reply(403), "403 Forbidden .*DBENCH_CONTACT"),
        (reply(302, {"Location": "/file.bin"}), "redirects"),
    ],
)
def test_some_answers_are_final(answer, cause, server, downloads, pauses):
    server.answers = [answer]
    with pytest.raises(InputError, match=cause):
        fetch(CHECKED)
    assert (pauses, stored(downloads)) == ([], {})


@pytest.mark.parametrize("file", [CHECKED, UNCHECKED])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (reply(200, body=b"\n<!DOCTYPE html>\n<HTML>Sign in</HTML>"), "a web page"),
        (reply(200, {"Content-Type": "text/html; charset=utf-8"}, b"<p>Quota exceeded</p>"), "a web page"),
        (reply(200), "is empty"),
    ],
)
def test_a_page_or_nothing_is_not_the_file_and_costs_no_bytes(answer, cause, file, server):
    server.answers = [send(most=2 * CHUNK), answer]
    with pytest.raises(InputError, match=cause):
        fetch(file)
    assert file.find() is None
    server.answers = [send()]
    assert fetch(file).read_bytes() == CONTENT
    assert server.starts[-1] == 2 * CHUNK - 1


def test_a_file_that_is_only_labelled_as_a_page_is_taken(server):
    server.answers = [reply(200, {"Content-Type": "text/html"}, CONTENT)]
    assert fetch(CHECKED).read_bytes() == CONTENT


def test_a_range_follows_a_redirection(server):
    moved = reply(302, {"Location": "/elsewhere"})
    server.answers = [moved, send(most=2 * CHUNK), moved, send()]
    assert fetch(UNCHECKED).read_bytes() == CONTENT
    assert server.starts[-1] == 2 * CHUNK - 1


def test_an_answer_that_is_compressed_unasked_is_unpacked(server):
    server.answers = [reply(200, {"Content-Encoding": "gzip"}, gzip.compress(CONTENT))]
    assert fetch(UNCHECKED).read_bytes() == CONTENT


def test_a_killed_process_leaves_a_download_to_resume(server, downloads):
    released = threading.Event()
    server.answers = [lambda *request: (send(most=3 * CHUNK)(*request), released.wait(60)), send()]
    code = f"from dbench.datasets.sources import SourceFile, fetch; fetch({UNCHECKED!r})"
    unfinished = downloads / "file.bin.unfinished"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: unfinished.exists() and unfinished.stat().st_size == 3 * CHUNK)
        finally:
            process.kill()
    released.set()
    fetch(UNCHECKED)
    assert stored(downloads) == {"file.bin": CONTENT}
    assert server.starts == [0, 3 * CHUNK - 1]


def test_a_download_that_was_interrupted_while_whole_is_not_repeated(server, monkeypatch):
    server.answers = [send()]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(transfer.Transfer, "keep", sys.exit)
        fetch(CHECKED)
    assert fetch(CHECKED).read_bytes() == CONTENT
    assert server.starts == [0, len(CONTENT) - 1]


def test_a_server_may_take_longer_to_answer_than_to_connect(server, monkeypatch):
    monkeypatch.setattr(transfer, "_CONNECT_SECONDS", 0.5)
    server.answers = [lambda *request: (time.sleep(0.7), send()(*request))]
    assert fetch(CHECKED).read_bytes() == CONTENT


def test_a_stall_is_retried_but_not_a_server_that_has_never_spoken(server, pauses, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(transfer, "_STALL_SECONDS", 0.5)
    server.answers = [lambda *_: released.wait(30)]
    with pytest.raises(InputError, match=r"no answer within 0\.5 seconds"):
        fetch(CHECKED)
    assert pauses == []
    server.answers = [lambda *request: (send(most=CHUNK)(*request), released.wait(30)), send()]
    assert fetch(CHECKED).read_bytes() == CONTENT
    released.set()


def test_a_refused_connection_is_not_retried(server, pauses, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("DBENCH_MIRROR", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(InputError, match=r"Cannot download .*: Connection refused\. Get file\.bin"):
            fetch(CHECKED)
    assert pauses == []


def test_a_name_lookup_that_hangs_is_given_up_on(server, pauses, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: released.wait(30) and [])
    monkeypatch.setattr(transfer, "_CONNECT_SECONDS", 0.1)
    with pytest.raises(InputError, match=r"no answer within 0\.1 seconds\. Get file\.bin"):
        fetch(CHECKED)
    released.set()
    assert pauses == []


def test_a_host_that_vanishes_midway_is_waited_for(server, pauses, monkeypatch):
    look_up = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *words: [] if len(pauses) in (1, 2) else look_up(*words)
    )
    server.answers = [send(most=CHUNK), send()]
    assert fetch(CHECKED).read_bytes() == CONTENT
    assert pauses == [0, 2, 4]


def test_a_file_too_large_for_the_disk_is_refused_at_once(server, downloads, monkeypatch):
    monkeypatch.setenv("DBENCH_LARGE_DOWNLOADS", "yes")
    server.answers = [reply(200, {"Content-Length": 10**18})]
    with pytest.raises(InputError, match="Make room"):
        fetch(CHECKED)
    assert stored(downloads) == {}


def test_the_user_agent_holds_only_the_contact_that_the_user_gives(server, monkeypatch):
    server.answers = [send()]
    fetch(CHECKED).unlink()
    monkeypatch.setenv("DBENCH_CONTACT", "me@example.org")
    fetch(CHECKED).unlink()
    agents = [headers["User-Agent"] for headers in server.headers]
    assert agents == [f"dbench/{__version__}", f"dbench/{__version__} (me@example.org)"]
    monkeypatch.setenv("DBENCH_CONTACT", "two\nlines")
    with pytest.raises(InputError, match="one line of ASCII"):
        fetch(CHECKED)
