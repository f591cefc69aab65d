"""Installing as a user would. The dependencies come from this environment, so no network is needed."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCES = ("dbench", "gin_configs", "setup.cfg", "pyproject.toml", "README.md")


def call(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_of_checkout(copy, *others):
    copy.mkdir()
    for name in (*SOURCES, *others):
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


def install(source, home):
    """Into a new virtual environment. Gives the package's folder, and the PATH that activates it."""
    venv.create(home, symlinks=True)
    (site,) = home.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    python, flags = home / "bin" / "python", ("--no-deps", "--no-index", "--no-build-isolation")
    call(python, "-m", "pip", "install", "--ignore-installed", *flags, source)
    imported = call(python, "-c", "import dbench; print(dbench.__file__)", cwd=home)
    assert Path(imported.strip()).parent == site / "dbench"
    return site / "dbench", os.pathsep.join([str(python.parent), os.environ["PATH"]])
