"""What the first release's manual showed keeps working. Additions pass; removals and changes fail.

The files in pins/ were written by importing commit e1a2a54 and recording what `surface.py`, `dbench list`,
`--dry-run` and the declared settings gave there. They are never regenerated: mend the code instead.
"""

import argparse
import json
import re
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

import dbench
from dbench.cli.main import main
from tests.isolation import forget_entry_points
from tests.release import surface


def pinned(name):
    return json.loads((Path(__file__).parent / "pins" / f"{name}.json").read_text())


COMMANDS, NAMES = pinned("commands"), pinned("names")
# A model whose version was raised to correct its results has new ids, and is named here.
CORRECTED_MODELS = ()
TRAIN = ["run", "--model", "ae", "--protocol", "smoke", "--dry-run"]


@pytest.fixture(scope="module")
def parsers():
    return surface.parsers()


def listed(kind, capsys):
    assert main(["list", kind, "--json"]) == 0
    return {item["name"] for item in json.loads(capsys.readouterr().out)}


def uses(name, about):
    """The ways to give one argument."""
    flag = [name] if name.startswith("-") else []
    counts = {None: [1], "?": [1], "*": [1, 2], "+": [1, 2]}.get(about.get("values"), [about.get("values")])
    return [[*flag, *[value] * count] for value in about.get("choices", ["1"]) for count in counts]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_accepts_what_it_did(command, parsers):
    released, parser = COMMANDS[command], parsers[command]
    if command in ("dbench", "dbench data"):  # these only lead to others
        assert set(released) <= set(surface.arguments(parser))
        return
    least = {name: uses(name, about)[0] for name, about in released.items() if about.get("required")}
    positionals = [name for name in released if not name.startswith("-")]
    for name, about in released.items():
        for use in ([], *uses(name, about)):
            given = least | {name: use} if use else least
            order = [*positionals, *(flag for flag in released if flag not in positionals)]
            words = [word for key in order for word in given.get(key, ())]
            assert isinstance(parser.parse_args(words), argparse.Namespace)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_arguments_mean_what_they_did(command, parsers):
    released, now = COMMANDS[command], surface.arguments(parsers[command])
    before, after = ([name for name in one if not name.startswith("-")] for one in (released, now))
    # Users never type a positional's name, so it may change. Its place may not.
    renamed = dict(zip(before, after, strict=False))
    assert [name for name in before if name in after and renamed[name] != name] == []
    for name, about in released.items():
        current = now[renamed.get(name, name)]
        assert current.get("default") == about.get("default"), name
        assert current.get("repeats") or not about.get("repeats"), name


@pytest.mark.parametrize("kind", ["models", "datasets", "metrics", "networks", "protocols", "studies"])
def test_names_are_listed(kind, capsys):
    assert set(NAMES[kind]) <= listed(kind, capsys)


def test_figures_and_formats_keep_their_names(stored, capsys):
    for command, flag, kind in (("plot", "--figures", "figures"), ("leaderboard", "--format", "formats")):
        # Only a name that is unknown is refused before the folder is.
        for name in [*NAMES[kind], "unheard_of"]:
            assert main([command, "nowhere", flag, name]) == 2
            assert ("nowhere" in capsys.readouterr().err) == (name in NAMES[kind]), name


def test_packaged_files_stay_where_they_were():
    paths = [files("dbench.gin_configs") / name for name in NAMES["gin files"]]
    paths += [files("dbench") / "results/result.schema.json", files("dbench") / "reporting/published.csv"]
    assert [path for path in paths if not path.is_file()] == []


def require_known(bindings, dataset, tmp_path, capsys):
    """A file is refused at its first fault. One at its end stops the command before any data is needed."""
    (tmp_path / "all.gin").write_text("\n".join([*bindings, "training.unheard_of = 1"]))
    assert main([*TRAIN, "--dataset", dataset, "--gin-file", str(tmp_path / "all.gin")]) == 2
    assert "unheard_of" in capsys.readouterr().err


def bindings_of(owner, settings):
    """Each setting is pinned with its default, then any other choices."""
    return [f"{owner}.{name} = {value!r}" for name, values in settings.items() for value in values]


def test_gin_settings_and_scopes(tmp_path, capsys):
    bindings = [line for item in pinned("settings").items() for line in bindings_of(*item)]
    bindings += [f"{scope}/training.steps = 1" for scope in NAMES["scopes"]]
    require_known(bindings, "xy", tmp_path, capsys)


def test_each_datasets_gin_settings(tmp_path, capsys):
    for dataset, settings in pinned("dataset_settings").items():
        require_known(bindings_of("dataset", settings), dataset, tmp_path, capsys)


def test_a_studys_gin_settings(stored, capsys):
    Path("study.gin").write_text(
        "study.models = ['beta_vae']\nstudy.datasets = ['squares']\nstudy.protocol = 'smoke'\nstudy.seeds = 5\n"
        "study.grid = {'beta_vae.beta': [2, 3]}\nstudy.variants = [{}, {'training.weight_decay': 0.1}]\n"
        "study.parts = [{}, {'seeds': '5-6'}]"
    )
    assert main(["sweep", "study.gin", "--dry-run"]) == 0
    assert "28 of 28 runs" in capsys.readouterr().out


@pytest.mark.parametrize(("where", "folders"), pinned("run_folders").items(), ids=list(pinned("run_folders")))
def test_run_ids(where, folders, stored, capsys):
    dataset, protocol = where.split("/")
    expected = {
        one.partition("-")[0]: one for one in folders if one.partition("-")[0] not in CORRECTED_MODELS
    }
    words = ["--model", ",".join(expected), "--dataset", dataset, "--protocol", protocol, "--dry-run"]
    assert main(["run", *words]) == 0
    assert set(re.findall(rf"{where}/([\w-]+)", capsys.readouterr().out)) == set(expected.values())


def test_entry_point_groups(tmp_path, monkeypatch, capsys):
    kinds = ("datasets", "metrics", "models", "networks")
    (about := tmp_path / "theirs-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("".join(f"[dbench.{one}]\nmy{one} = theirs\n" for one in kinds))
    monkeypatch.syspath_prepend(tmp_path)
    forget_entry_points()
    try:
        assert [kind for kind in kinds if f"my{kind}" not in listed(kind, capsys)] == []
    finally:
        forget_entry_points()


def broken_calls(released, now):
    """Why a call that suited the `released` parameters would fail, or mean something else, `now`."""

    def named(words):
        return dict(word.partition("=")[::2] for word in words if not word.startswith("*"))

    def positional(words):
        return list(named(words[: next((at for at, word in enumerate(words) if word[0] == "*"), None)]))

    def catch_alls(words):
        return {word.count("*") for word in words if word.startswith("*") and word != "*"}

    before, after = named(released), named(now)
    if positional(now)[: len(positional(released))] != positional(released):
        yield "the positional parameters changed"
    if 1 in catch_alls(released) and positional(now) != positional(released):
        yield "a new parameter takes the first of *args"
    if catch_alls(released) - catch_alls(now):
        yield "*args or **keywords is gone"
    for name, default in before.items():
        if name not in after or default not in ("", after[name]):
            yield f"{name} is gone, or has another default"
    yield from (f"{name} is new and required" for name in after.keys() - before if not after[name])


@pytest.mark.parametrize(("path", "released"), pinned("python").items(), ids=list(pinned("python")))
def test_python_names_take_the_same_calls(path, released):
    now = surface.describe(path)
    if released is None:
        assert now is None
    else:
        assert list(broken_calls(released, now)) == []


def test_star_import_gives_every_released_name():
    released = {path.split(".")[1] for path in pinned("python") if path.count(".") == 1}
    assert released - {"__version__"} <= set(dbench.__all__)


def test_what_a_report_holds():
    factors = np.arange(200).reshape(100, 2) % 7
    report = dbench.score_report(factors, factors, "lms_pearson")
    assert [name for name in NAMES["report"] if not hasattr(report, name)] == []
