import os

import pytest

from tests.installing import ROOT, call, copy_of_checkout, git_url, install, wheel_from_sdist


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}


@pytest.mark.parametrize("source", [wheel_from_sdist, pytest.param(git_url, marks=pytest.mark.slow)])
def test_an_installed_copy_is_whole_and_works_outside_the_checkout(tmp_path, source):
    package, path = install(source(copy_of_checkout(tmp_path / "checkout")), tmp_path / "venv")
    expected = files_under(ROOT / "dbench") | {
        "gin_configs" / path for path in files_under(ROOT / "gin_configs")
    }
    assert files_under(package) == expected

    outside = {"cwd": tmp_path, "env": os.environ | {"PATH": path}}
    run = ["run", "--model", "dae", "--dataset", "xy", "--protocol", "smoke", "--metrics", "dcimig"]
    assert "dcimig" in call("dbench", *run, **outside)
    call("dbench", "leaderboard", "results", **outside)
    assert (tmp_path / "results" / "leaderboard" / "README.md").exists()
