import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.resources import files

import jsonschema
import pytest

from dbench.cli.main import main
from dbench.files import replacing
from tests.reporting.records import record, seeds, store, store_row, store_study

TEXT = ["--format", "markdown,html,latex,csv,json"]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store(tmp_path / "results", [*seeds("dae", [0.8, 0.9]), *seeds("vae", [0.1, 0.2])])
    return tmp_path / "results"


def test_every_format_is_written_beside_the_results_by_default(results, capsys):
    assert main(["leaderboard"]) == 0
    assert "0.850 ± 0.050*" in capsys.readouterr().out
    suffixes = {path.suffix for path in contents(results / "leaderboard")}
    assert suffixes >= {".md", ".html", ".tex", ".csv", ".json", ".png"}
    assert "**0.850 ± 0.050**" in (results / "leaderboard/tables/xyc-quick.md").read_text()


def test_a_checkout_is_rebuilt_and_checked(results, tmp_path, capsys, monkeypatch):
    board = tmp_path / "leaderboards"
    store(board / "records", seeds("wae", [0.5, 0.6]))
    monkeypatch.chdir(results)
    assert main(["leaderboard", "--check"]) == 1
    assert [path.name for path in board.iterdir()] == ["records"]
    assert main(["leaderboard", *TEXT]) == 0
    assert main(["leaderboard", "--check"]) == 1 and "xyc-quick.png" in capsys.readouterr().out
    assert main(["leaderboard", "--format", "figures"]) == 0
    (board / "index.html").write_text("from before a pull")
    (board / "runs.csv").unlink()  # neither is committed
    assert main(["leaderboard", "--check"]) == 0
    store(board / "records", seeds("wae", [0.5, 0.6, 0.7]))
    before = contents(board)
    capsys.readouterr()
    assert main(["leaderboard", "--check"]) == 1
    assert "xyc-quick.md" in capsys.readouterr().out and contents(board) == before


def test_text_is_the_same_from_any_place_and_process_with_no_heavy_import(tmp_path):
    store_study(tmp_path / "a")
    store(tmp_path / "a", seeds("ae", [0.1], dataset="xy", training__steps=3))
    (tmp_path / "a" / "result.json").write_text("")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    script = (
        "import sys; from dbench.cli.main import main; main(sys.argv[1:]); "
        "assert not {'torch', 'sklearn', 'matplotlib'} & sys.modules.keys()"
    )
    for hash_seed, folder in enumerate([tmp_path / "a", "b"]):
        command = [sys.executable, "-c", script, "leaderboard", folder, *TEXT]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": str(hash_seed)}, check=True)
    assert contents(tmp_path / "a/leaderboard") == contents(tmp_path / "b/leaderboard") != {}


def test_a_rebuild_removes_its_own_stale_files_and_nothing_else(results):
    out = results / "leaderboard"
    store(results, seeds("dae", [0.5], dataset="xy"))
    main(["leaderboard", *TEXT])
    mine = [out / "tables/notes.md", out / "paper.tex", results / "keep.md"]
    for path in mine:
        path.write_text("mine")
    with (out / "generated.txt").open("a") as listing:
        listing.write(f"../keep.md\ntables/../../keep.md\n{mine[2]}\npaper.tex\n")
    shutil.rmtree(results / "xy")
    assert main(["leaderboard", "--check"]) == 1
    assert main(["leaderboard", "--format", "markdown"]) == 0
    assert {path.suffix for path in out.glob("tables/xy-*")} == {".html", ".tex", ".csv"}
    assert main(["leaderboard", *TEXT]) == 0
    assert not list(out.glob("tables/xy-*")) and all(path.read_text() == "mine" for path in mine)


@pytest.mark.parametrize("name", ["README.md", "generated.txt", "tables"])
def test_somebody_elses_file_is_never_replaced(results, tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    assert main(["leaderboard", "--out", ".", *TEXT]) == 2
    assert f"{name} is in the way" in capsys.readouterr().err and contents(tmp_path) == before


def test_a_corrupt_record_is_named_in_the_terminal_and_on_the_page(results, capsys):
    (path,) = results.glob("*/*/vae-*/seed-1/result.json")
    path.write_text("{")
    assert main(["leaderboard", str(results), *TEXT]) == 1
    assert str(path) in capsys.readouterr().err
    assert "seed-1/result.json: left out" in (results / "leaderboard/README.md").read_text()


def test_each_selection_says_what_it_uses(results, capsys):
    records = seeds("dae", [0.8, 0.9])
    store_row(results, records, udr={records[0]["id"]: 0.7, records[1]["id"]: 0.6})
    for selection, label, value in (("best", "uses the labels", "0.900"), ("udr", "uses no labels", "0.800")):
        assert main(["leaderboard", "--format", "terminal", "--selection", selection]) == 0
        shown = capsys.readouterr().out
        assert label in shown and value in shown
    assert not (results / "leaderboard").exists()


def test_a_latex_table_has_the_chosen_rows_and_names_and_its_own_best(results, capsys):
    ablation = {"model__overrides": {"dae.note": "a:b"}, "model__settings__note": "a:b"}
    store(results, seeds("dae", [0.50, 0.52], **ablation))
    rows = ["--row", "vae:β-VAE & co", "--row", "dae (note=a:b):Ours"]
    assert main(["leaderboard", *rows, "--column", "dcimig:DCIMIG"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if " & " in line] == [
        r"model & \shortstack[r]{n} & \shortstack[r]{DCIMIG $\uparrow$} \\",
        r"$\beta${-}VAE \& co & 2 & $\dagger$0.150 $\pm$ 0.050 \\",
        r"Ours & 2 & \textbf{0.510 $\pm$ 0.010} \\",
    ]
    assert r"\label{tab:xyc-quick}" in lines and not (results / "leaderboard").exists()


def test_a_checkout_stores_each_picture_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store_study(tmp_path / "leaderboards/records")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/leaderboards.md").touch()
    assert main(["leaderboard"]) == 0
    assert "(../../docs/leaderboards.md)" in (tmp_path / "leaderboards/tables/xy-quick.md").read_text()
    drawn = {path.name for path in tmp_path.glob("leaderboards/tables/*.png")}
    assert drawn == {"xy-quick.png", "xycs-quick.png", "cost.png"}
    for page, picture in (("README.md", "examples.png"), ("tables/xy-quick.md", "traversal.png")):
        path = tmp_path / "leaderboards" / page
        assert (path.parent / re.search(rf"\(([^(]*{picture})\)", path.read_text())[1]).is_file()


def test_runs_that_all_failed_still_make_a_leaderboard(tmp_path):
    store(tmp_path, [record(failed=True)])
    assert main(["leaderboard", str(tmp_path)]) == 0
    assert "0 of 1" in (tmp_path / "leaderboard/tables/xyc-quick.md").read_text()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["missing"], "not a results folder"),
        (["--format", "htlm"], "Did you mean html"),
        (["--format", "figures", "--check"], "compares text files"),
        (["--out", "file/out"], "Cannot write"),
        (["--table", "xy"], "no table 'xy'"),
        (["--caption", "A table", "--check"], "Leave out"),
        (["--row", "dea:Ours"], "no row 'dea:Ours'"),
        (["--column", "dcimg"], "Did you mean dcimig"),
        (["--row", "dae", "--by", "udr"], "Leave out"),
    ],
)
def test_bad_input(results, tmp_path, capsys, words, said):
    (tmp_path / "file").touch()
    assert main(["leaderboard", *words]) == 2
    assert said in capsys.readouterr().err


def test_the_shown_command_reproduces_a_real_run(tmp_path):
    bindings = ["dae.euler=False", "training.schedule='cosine'", "conv.channels=[2, 4]", "dcimig.bins=5"]
    run = [
        "run",
        "--model",
        "dae",
        "--dataset",
        "xy",
        "--protocol",
        "smoke",
        "--steps",
        "3",
        "--seeds",
        "2-2",
    ]
    run += ["--metrics", "dcimig,mse", *(word for one in bindings for word in ("--bind", one))]
    assert main([*run, "--jobs", "1", "--out", str(tmp_path / "first")]) == 0
    assert main(["leaderboard", str(tmp_path / "first"), "--format", "json"]) == 0
    (table,) = json.loads((tmp_path / "first/leaderboard/leaderboard.json").read_text())["tables"]
    assert table["custom"] and table["rows"][0]["label"] == "dae (euler=False, schedule=cosine)"
    assert (
        main([*shlex.split(table["rows"][0]["command"])[1:], "--jobs", "1", "--out", str(tmp_path / "again")])
        == 0
    )
    first, again = (
        json.loads(next((tmp_path / one).rglob("result.json")).read_text()) for one in ("first", "again")
    )
    assert (first["id"], first["scores"]) == (again["id"], again["scores"])
    jsonschema.validate(first, json.loads(files("dbench.results").joinpath("result.schema.json").read_text()))


def test_what_a_killed_command_left_is_stale_and_then_gone(results):
    out = results / "leaderboard"
    assert main(["leaderboard", *TEXT]) == 0
    clean = contents(results)
    for name in ("README.md", "tables/gone.png", "records/xy/quick/ae-0/seed-0/result.json"):
        with pytest.raises(KeyboardInterrupt), replacing(out / name) as partial:
            raise KeyboardInterrupt
        partial.write_text("half")  # as if it had had no time to clear up
    training = next(results.rglob("seed-1")) / ".partial-0-weights.pt"
    training.write_text("a run in progress")
    assert main(["leaderboard", "--check"]) == 1
    assert main(["leaderboard", *TEXT]) == 0
    training.unlink()
    assert contents(results) == clean


def test_parameters_and_own_networks_show_in_every_format(results, capsys):
    for model, count, own in (("mine", 1234567, True), ("wae", 89012, False)):
        store(results, seeds(model, [0.5, 0.6], parameters={"count": count, "own_networks": own}))
    assert main(["leaderboard", *TEXT]) == 0
    out = results / "leaderboard"
    for text in (capsys.readouterr().out, *(path.read_text() for path in out.glob("tables/*[!v]"))):
        assert "mine (own networks)" in text and "1,234,567" in text and "89,012" in text
        assert "wae (own" not in text and "does not keep to the protocol" in text
    expected = {"dae": (None, None), "mine": (1234567, True), "vae": (None, None), "wae": (89012, False)}
    rows = json.loads((out / "leaderboard.json").read_text())["tables"][0]["rows"]
    assert {row["model"]: (row.get("parameters"), row.get("own_networks")) for row in rows} == expected
    lines = csv.DictReader((out / "leaderboard.csv").read_text().splitlines())
    assert [(line["parameters"], line["own_networks"]) for line in lines] == [
        ("", ""),
        ("1234567", "True"),
        ("89012", "False"),
        ("", ""),
    ]
    assert (
        main(["compare", "mine", "wae"]) == main(["compare", "mine (euler=True, own networks)", "wae"]) == 0
    )


@pytest.mark.slow
def test_a_plugin_keeps_its_meaning_where_it_is_not_loaded(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import dbench\nfrom dbench.models.vae import VAE\n"
        "@dbench.register_model('mine')\nclass Mine(VAE):\n    'My idea, from /home/me/paper.pdf.'\n"
    )
    run = "run --plugin mine.py --model mine --dataset xy --protocol smoke --metrics mse --jobs 1"
    subprocess.run([sys.executable, "-m", "dbench", *run.split()], cwd=tmp_path, check=True)
    assert main(["leaderboard", str(tmp_path / "results"), "--format", "markdown"]) == 0
    assert "- mine: My idea, from paper.pdf.\n" in (tmp_path / "results/leaderboard/README.md").read_text()
