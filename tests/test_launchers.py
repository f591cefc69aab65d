"""The environment behind tools/dbench and tools/test. Torch is a stand-in of a few bytes."""

import os
import subprocess
import zipfile
from types import SimpleNamespace

import pytest

from tools import environment
from tools.environment import prepared_python

CU126 = "https://download.pytorch.org/whl/cu126"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DBENCH_VENV", str(tmp_path / "venv"))
    monkeypatch.delenv("DBENCH_TORCH", raising=False)
    monkeypatch.setattr(environment, "CONSTRAINTS", tmp_path / "constraints.txt")
    environment.CONSTRAINTS.write_text("torch==2.13.0\n")
    return tmp_path / "venv"


@pytest.fixture
def pip(monkeypatch):
    """Installs nothing. `launch` gives the calls that a launcher makes; one that holds `failing` fails."""

    def create(folder, **_):
        for python in (folder / "bin/python", folder / "Scripts/python.exe"):
            python.parent.mkdir(parents=True, exist_ok=True)
            python.touch()

    def call(python, *arguments):
        state.calls.append(" ".join(arguments))
        if state.failing in arguments:
            raise subprocess.CalledProcessError(1, "pip")

    def launch(choice=""):
        state.calls = []
        monkeypatch.setenv("DBENCH_TORCH", choice)
        prepared_python()
        return state.calls

    state = SimpleNamespace(launch=launch, failing=None)
    monkeypatch.setattr(environment.venv, "create", create)
    monkeypatch.setattr(environment, "_pip", call)
    return state


def test_a_build_is_installed_when_the_choice_changes_and_then_remembered(pip):
    assert ["index-url" in call for call in pip.launch()] == [False, False]
    assert pip.launch() == pip.launch("default") == []
    assert pip.launch("cu126")[0].endswith(f"--index-url {CU126} --force-reinstall torch")
    assert pip.launch() == pip.launch("cu126") == pip.launch(f"{CU126}/") == []
    environment.CONSTRAINTS.write_text("torch==2.14.0\n")
    assert pip.launch()[0].endswith(f"--index-url {CU126} torch")
    assert pip.launch("default")[0].endswith("--no-deps --force-reinstall torch")
    assert pip.launch() == []


def test_an_interrupted_change_is_finished(pip):
    pip.launch()
    pip.failing = "--extra-index-url"
    with pytest.raises(SystemExit, match="Setting up failed"):
        pip.launch("cu126")
    pip.failing = None
    assert pip.launch()[1].endswith(f"--extra-index-url {CU126} torch")


@pytest.mark.parametrize("choice", ["cuda", "12.6", "--pre"])
def test_an_unknown_build_is_refused_before_anything_is_made(pip, folder, choice, capsys):
    with pytest.raises(SystemExit, match="2"):
        pip.launch(choice)
    assert "such as cu126" in capsys.readouterr().err
    assert not folder.exists()


def publish(index, name, version, needs=None):
    """A wheel whose file in site-packages, `torch.txt` or else `cudnn.txt`, holds its version."""
    (project := index / name.replace("_", "-")).mkdir(parents=True)
    wheel, details = f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    files = {
        "torch.txt" if name == "torch" else "cudnn.txt": version,
        f"{details}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + (f"Requires-Dist: {needs}\n" if needs else ""),
        f"{details}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{details}/RECORD": "",
    }
    with zipfile.ZipFile(project / wheel, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    (project / "index.html").write_text(f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>')


@pytest.mark.slow
def test_real_pip_changes_from_one_build_to_another_and_back(tmp_path, folder, monkeypatch):
    usual, older = tmp_path / "usual", tmp_path / "cu126"
    publish(usual, "torch", "2.13.0", needs="nvidia-cudnn-cu13")
    publish(usual, "nvidia_cudnn_cu13", "13")
    publish(older, "torch", "2.13.0+cu126", needs="nvidia-cudnn-cu12")
    publish(older, "nvidia_cudnn_cu12", "12")
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", usual.as_uri())
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    real = environment._pip
    monkeypatch.setattr(environment, "_pip", lambda *words: "--editable" in words or real(*words))

    def installed(choice):
        monkeypatch.setenv("DBENCH_TORCH", choice)
        prepared_python()
        return [next(folder.rglob(name)).read_text() for name in ("torch.txt", "cudnn.txt")]

    assert installed("") == ["2.13.0", "13"]
    assert installed(older.as_uri()) == ["2.13.0+cu126", "12"]
    with pytest.raises(SystemExit, match="DBENCH_TORCH"):
        installed((tmp_path / "nowhere").as_uri())
    assert installed("") == ["2.13.0+cu126", "12"]
    assert installed("default") == ["2.13.0", "13"]
