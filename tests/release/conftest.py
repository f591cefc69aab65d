import shutil
from pathlib import Path

import pytest


@pytest.fixture
def stored(request, tmp_path, monkeypatch):
    """Work in a copy of what a user of the release had on disk."""
    released = getattr(request, "param", Path(__file__).parent / "stored")
    folder = shutil.copytree(released, tmp_path / "stored")
    monkeypatch.setenv("DBENCH_DATA", str(folder / "data"))
    monkeypatch.chdir(folder)
    return folder
