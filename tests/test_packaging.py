"""Installing as a user would. The dependencies come from this environment, so no network is needed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCES = ("dbench", "gin_configs", "setup.cfg", "pyproject.toml", "README.md")


def call(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}


@pytest.fixture
def checkout(tmp_path):
    copy = tmp_path / "checkout"
    copy.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, copy / name)
    return copy


def wheel_from_sdist(checkout):
    call(sys.executable, "-m", "build", "--no-isolation", cwd=checkout)
    return next(checkout.glob("dist/*.whl"))


def git_url(checkout):
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-m", "a"],
    ):
        call("git", *command, cwd=checkout)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("source", [wheel_from_sdist, pytest.param(git_url, marks=pytest.mark.slow)])
def test_an_installed_copy_is_whole_and_works_outside_the_checkout(checkout, tmp_path, source):
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation"]
    call(*pip, "--target", site, source(checkout))
    expected = files_under(ROOT / "dbench") | {
        "gin_configs" / path for path in files_under(ROOT / "gin_configs")
    }
    assert files_under(site / "dbench") == expected

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    script = "from importlib.resources import files; print(files('dbench.gin_configs'))"
    where = call(sys.executable, "-c", script, **outside)
    assert Path(where.strip()).is_relative_to(site)
    run = ["run", "--model", "dae", "--dataset", "xy", "--protocol", "smoke", "--metrics", "dcimig"]
    assert "dcimig" in call(site / "bin" / "dbench", *run, **outside)
    call(site / "bin" / "dbench", "leaderboard", "results", **outside)
    assert (tmp_path / "results" / "leaderboard" / "README.md").exists()
