import itertools
import json
import random
import re
from unittest import mock

import pytest

from dbench import api, sweep
from dbench.cli.main import main
from dbench.config.layers import built_in_files
from dbench.execution import plan
from tests.isolation import in_this_process

TOY = "study.models = ['dae', 'beta_vae', 'vae']\nstudy.datasets = ['xy', 'xyc']\nstudy.protocol = 'smoke'\n"


@pytest.fixture
def write(tmp_path):
    def write(text):
        (path := tmp_path / "study.gin").write_text(text)
        return str(path)

    return write


def study_rows(study, model=None, dataset=None, **flags):
    """What a sweep would train, found without reading any data."""
    with (
        mock.patch.object(api, "_carry_out", lambda orders, *_, **__: api.Outcome(orders)),
        mock.patch.object(api, "conduct", lambda searches, *_: api.Outcome(one.order for one in searches)),
        mock.patch.object(api, "_logged", lambda outcome: outcome),
    ):
        return sweep(study, model=model, dataset=dataset, **{"dry_run": True} | flags)


def outline(rows):
    return [
        (row.spec.model["name"], row.dataset_source, dict(row.spec.model["overrides"]), len(row.seeds))
        for row in rows
    ]


# Rows of the papers' tables. Table 13 has 47 settings on XYCS, and three more on each of eight other datasets.
PUBLISHED = {
    "dae_table_1": (16, 20),
    "dae_table_2": (10, 20),
    **{f"dae_table_{number}": (11, 20) for number in range(4, 11)},
    "dae_table_11": (27, 20),
    "dae_table_13": (47 + 8 * 50, 20),
    "additive_table_1": (6, 10),
    "additive_disconnected": (1, 10),
}


@pytest.mark.parametrize("name", sorted({*built_in_files("studies"), *PUBLISHED}))
def test_every_study_resolves_without_data(name, monkeypatch):
    monkeypatch.delattr(plan, "load_dataset")
    rows = study_rows(name)
    assert rows
    assert built_in_files("studies")[name].endswith(".")
    if name in PUBLISHED:
        assert {(len(rows), len(row.seeds)) for row in rows} == {PUBLISHED[name]}
        assert not any(row.spec.protocol["custom"] or "rendered" in row.dataset_source for row in rows)


def test_look_alikes_are_swapped_in_only_on_request():
    rows = study_rows("DAE-table-2", look_alikes=True)
    rendered = {f"{name}-rendered" for name in ("arrow", "airplane", "teapots", "3dshapes")}
    assert {row.dataset_source for row in rows} == {*rendered, "faces"}
    (row,) = study_rows("dae_table_2", "dae", "arrow", look_alikes=True)
    assert (row.dataset_source, row.spec.model["settings"]["alpha"]) == ("arrow-rendered", 0.5)


def test_a_grid_key_multiplies_only_the_rows_that_it_reaches(write):
    rows = study_rows(write(TOY + "study.grid = {'beta_vae.beta': [2, 3], 'xyc/dae.alpha': [0.2, 0.3]}"))
    assert [row[:3] for row in outline(rows)] == [
        ("dae", "xy", {}),
        ("beta_vae", "xy", {"beta_vae.beta": 2}),
        ("beta_vae", "xy", {"beta_vae.beta": 3}),
        ("vae", "xy", {}),
        ("dae", "xyc", {"dae.alpha": 0.2}),
        ("dae", "xyc", {"dae.alpha": 0.3}),
        ("beta_vae", "xyc", {"beta_vae.beta": 2}),
        ("beta_vae", "xyc", {"beta_vae.beta": 3}),
        ("vae", "xyc", {}),
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_grid_is_the_product_of_its_keys_in_any_order(write, seed):
    chance = random.Random(seed)
    keys = ["beta_vae.beta", "dae.alpha", "training.learning_rate"]
    grid = {key: chance.sample([0.1, 0.2, 0.3], chance.randint(1, 3)) for key in chance.sample(keys, 3)}
    rows = study_rows(write(f"{TOY}study.grid = {grid}"), dataset="xy")
    pairs = [
        (row.spec.model["settings"]["beta"], row.spec.training["learning_rate"])
        for row in rows
        if row.spec.model["name"] == "beta_vae"
    ]
    assert sorted(pairs) == sorted(itertools.product(grid[keys[0]], grid[keys[2]]))
    assert len(rows) == len(grid[keys[2]]) * (len(grid[keys[0]]) + len(grid[keys[1]]) + 1)


def test_parts_differ_in_models_variants_and_seeds_and_share_their_rows(write):
    study = """
study.datasets = ['xyc']
study.seeds = 5
study.parts = [
    {'models': ['dae'], 'seeds': 20},
    {'models': ['dae', 'vae'], 'variants': [{}, {'dae.euler': False}, {'dae.normalisation': False}]},
    {'models': ['ae'], 'datasets': ['xy'], 'seeds': '10-19'},
]
"""
    assert outline(study_rows(write(study))) == [
        ("dae", "xyc", {}, 20),
        ("dae", "xyc", {"dae.euler": False}, 5),
        ("dae", "xyc", {"dae.normalisation": False}, 5),
        ("vae", "xyc", {}, 5),
        ("ae", "xy", {}, 10),
    ]


def test_flags_win_over_the_grid_which_wins_over_the_studys_bindings(write, caplog):
    study = write(TOY + "beta_vae.beta = 9\ndae.alpha = 0.7\nstudy.grid = {'beta_vae.beta': [2, 3]}")

    def betas(**flags):
        return [row.spec.model["settings"]["beta"] for row in study_rows(study, "beta_vae", "xy", **flags)]

    assert betas() == [2, 3]
    assert betas(bindings="beta_vae.beta=5") == [5]
    assert betas(bindings="study.grid=None") == [9]
    (row,) = study_rows(study, "dae", "xy", seeds="3,7", protocol="quick", steps=11)
    assert (row.seeds, row.spec.protocol["name"], row.spec.training["steps"]) == ((3, 7), "quick", 11)
    assert not caplog.records


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("study.seed = 3", [], r"line 4: study has no setting 'seed'. Did you mean seeds"),
        ("study.seeds = 0", [], "Cannot read the seeds"),
        ("study.models = ['daee']", [], "line 4: Unknown model"),
        ("study.models = []", [], "needs models and datasets"),
        ("study.datasets = ['xyz']", [], "Unknown dataset"),
        ("study.grid = {'beta_vae.bta': [1]}", [], "line 4: beta_vae has no setting 'bta'"),
        ("study.grid = {'beta_vae.beta': [1, 'a']}", [], "line 4: beta_vae.beta must be a number"),
        ("study.grid = {'beta_vae.beta': 1}", [], "line 4: study.grid must be"),
        ("study.grid = {'beta_vae.beta': []}", [], "no values"),
        ("study.grid = {'beta': [1]}", [], "'beta' is not a setting"),
        ("study.grid = {'wae.mmd_weight': [1]}", [], "applies to nothing"),
        ("study.grid = {'resnet.depth': [1, 2]}", [], "applies to nothing"),
        ("study.grid = {'wae.mmd_weight': [1]}", ["--seeds", "2"], "applies to nothing"),
        ("study.variants = [{'xys/dae.euler': False}]", [], "applies to nothing"),
        ("study.parts = [{'model': ['dae']}]", [], "Did you mean models"),
        ("study.parts = {'models': ['dae']}", [], "list of dictionaries"),
        ("xy/study.seeds = 3", [], "cannot have a scope"),
        ("", ["--model", "wae"], "not among the models"),
        ("", ["--model", "dae", "--bind", "beta_vae.beta=2"], "applies to nothing"),
        ("study.datasets = ['arrow']", ["--dataset", "arrow-rendered"], "Add --look-alikes"),
    ],
)
def test_bad_studies_get_one_message(write, capsys, tmp_path, text, flags, cause):
    assert main(["sweep", write(TOY + text), *flags, "--out", str(tmp_path / "out"), "--dry-run"]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert re.search(cause, message)


def test_an_unknown_study_gets_suggestions(capsys):
    assert main(["sweep", "dae_tabel_11"]) == 2
    assert "Did you mean dae_table_11" in capsys.readouterr().err


@in_this_process()
def test_a_sweep_runs_and_a_dry_run_tells_what_remains_and_its_cost(write, capsys, tmp_path):
    study = write(TOY + "study.seeds = 2\nstudy.grid = {'beta_vae.beta': [2, 3]}")
    out = tmp_path / "out"
    records = sweep(study, model="beta_vae", dataset="xy", seeds=1, metrics="mse", out=out, jobs=1)
    assert [(one["status"], one["model"]["settings"]["beta"]) for one in records] == [("ok", 2), ("ok", 3)]
    files = sorted(out.rglob("*"))
    command = [
        "sweep",
        study,
        "--model",
        "beta_vae",
        "--dataset",
        "xy",
        "--metrics",
        "mse",
        "--out",
        str(out),
    ]

    assert main([*command, "--estimate"]) == 0
    text = capsys.readouterr().out
    assert text.count("Seeds finished: 0; to train: 1.") == 2
    assert "2 of 4 runs remain" in text
    pace, seconds = re.search(r"beta_vae on xy: ([\d.]+) ms a step, (\d+) seconds for 2 runs", text).groups()
    assert int(seconds) == pytest.approx(2 * 20 * float(pace) / 1000, abs=0.51)
    assert sorted(out.rglob("*")) == files

    assert main([*command, "--seeds", "1"]) == 0
    assert "beta=3" in capsys.readouterr().out
    assert main(["status", str(out), "--json"]) == 0
    assert [run["state"] for run in json.loads(capsys.readouterr().out)] == ["finished"] * 2


def test_an_estimate_downloads_nothing_and_says_what_it_leaves_out(capsys, tmp_path):
    assert main(["sweep", "dae_table_9", "--estimate", "--out", str(tmp_path)]) == 0
    assert "leaves out 220 runs" in capsys.readouterr().out
