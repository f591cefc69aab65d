import functools
import http.server
import threading
from types import SimpleNamespace

import pytest

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.loaders import mpi3d
from dbench.errors import InputError
from tests.datasets.official_files import MPI3D_FIRST_GRID, MPI3D_GRID


@pytest.fixture
def data_home(tmp_path, monkeypatch):
    """An empty DBENCH_DATA of this test's own."""
    folder = tmp_path / "data"
    folder.mkdir()
    monkeypatch.setenv("DBENCH_DATA", str(folder))
    return folder


@pytest.fixture
def downloads(data_home):
    """The folder for hand-placed files."""
    (data_home / "downloads").mkdir()
    return data_home / "downloads"


@pytest.fixture
def small_mpi3d(monkeypatch):
    monkeypatch.setattr(mpi3d, "_GRID", MPI3D_GRID)
    monkeypatch.setattr(mpi3d, "_FIRST_GRID", MPI3D_FIRST_GRID)


@pytest.fixture
def refusal(data_home):
    """Load a stand-in that must be refused, leaving nothing in the cache. Gives the message."""

    def refused(name, **settings):
        with pytest.raises(InputError) as caught:
            load_dataset(name, **{"verify_checksum": False, **settings})
        assert list((data_home / "cache").glob("*")) == []
        return str(caught.value)

    return refused


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A loopback DBENCH_MIRROR that serves `folder` and notes `requests`. `respond` replaces its answer."""
    state = SimpleNamespace(folder=tmp_path / "mirror", requests=[], respond=None)
    state.folder.mkdir()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            (state.respond or http.server.SimpleHTTPRequestHandler.do_GET)(self)

        def log_message(self, *arguments):
            pass

    handler = functools.partial(Handler, directory=state.folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("DBENCH_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.delenv("DBENCH_LARGE_DOWNLOADS", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state
        server.shutdown()
