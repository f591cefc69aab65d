import getpass
import json
import platform
import statistics

import pytest

import dbench
from dbench.cli.main import main
from tests.isolation import in_this_process

SMOKE = ["run", "--model", "dae", "--dataset", "xy", "--protocol", "smoke"]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def records(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.rglob("result.json"))]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    assert main([*SMOKE, "--seeds", "2", "--jobs", "1", "--out", str(folder)]) == 0
    return folder


def test_each_seed_leaves_a_record_weights_and_history(results):
    for seed, record in enumerate(records(results)):
        assert (record["schema_version"], record["status"], record["seed"]) == (1, "ok", seed)
        assert [record[part]["name"] for part in ("model", "dataset", "protocol")] == ["dae", "xy", "smoke"]
        assert {"z_diff", "z_min_var", "dci_rf/disentanglement", "jemmig", "dcimig", "gf_score", "mse"} < set(
            record["scores"]
        )
        words = json.dumps(record).replace('"', " ").split()
        assert not {getpass.getuser(), platform.node()} & set(words)
        assert str(results) not in json.dumps(record)
    for folder in results.rglob("seed-*"):
        assert {path.name for path in folder.glob("[!.]*")} == {"result.json", "weights.pt", "history.csv"}


def test_repeating_the_command_prints_the_table_and_touches_nothing(results, capsys):
    before = snapshot(results)
    assert main([*SMOKE, "--seeds", "2", "--out", str(results)]) == 0
    assert snapshot(results) == before
    values = [record["scores"]["jemmig"] for record in records(results)]
    printed = capsys.readouterr().out
    assert f"{statistics.mean(values):.3f} ± {statistics.stdev(values) / 2**0.5:.3f}" in printed
    assert str(results) in printed
    kept = [record["metrics"]["recovery"]["factors"]["test"] for record in records(results)]
    last = printed.splitlines()[-3].split()
    assert last[:2] == ["y", f"{statistics.mean(factors[1]['alone'] for factors in kept):.2f}"]


def test_stored_weights_give_the_stored_scores(results):
    model, stored = dbench.load_model(next(results.rglob("seed-1"))), records(results)[1]["scores"]
    again = dbench.score_encoder(model, "xy", "dcimig,z_diff,dci_rf", seed=1, rows=500)
    assert again == pytest.approx({name: stored[name] for name in again})


def test_a_dry_run_shows_settings_that_can_be_read_back(results, tmp_path, capsys):
    command = [*SMOKE, "--seeds", "3", "--out", str(results), "--dry-run"]
    before = snapshot(results)
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert "finished: 0-1; to train: 2" in printed
    assert "dae.alpha = 1.0" in printed
    (tmp_path / "all.gin").write_text(printed)
    assert main([*command, "--gin-file", str(tmp_path / "all.gin")]) == 0
    assert capsys.readouterr().out == printed
    assert snapshot(results) == before


def test_a_dry_run_downloads_nothing(tmp_path, capsys):
    assert (
        main(["run", "--model", "dae", "--dataset", "3dshapes", "--out", str(tmp_path / "out"), "--dry-run"])
        == 0
    )
    assert "is not here yet" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--model", "dea"], "Did you mean dae"),
        (["--dataset", "xcy"], "Unknown dataset"),
        (["--protocol", "quik"], "Did you mean quick"),
        (["--metrics", "dcimg"], "Did you mean dcimig"),
        (["--dataset", "xy,3dshapes"], "3dshapes-rendered"),
        (["--seeds", "0"], "Cannot read the seeds"),
        (["--seeds", "9-5"], "Cannot read the seeds"),
        (["--steps", "0"], "at least 1"),
        (["--steps", "many"], "invalid int value"),
        (["--jobs", "0"], "at least 1"),
        (["--device", "tpu"], "no device 'tpu'"),
        (["--bind", "dae.alpha='x'"], "must be a number"),
        (["--bind", "beta_vae.beta=2"], "applies to nothing"),
        (["--bind", "training.batch_size=5000"], "fewer than one batch"),
        (["--bind", "training.validate_every=5"], "no validation split"),
        (["--bind", "networks.latent_size=5"], "dae cannot run on xy"),
        (["--bind", "networks.family='cnv'"], "Did you mean conv"),
        (["--gin-file", "absent.gin"], "absent.gin"),
        (["--plugin", "absent.py"], "absent.py"),
        (["--out", __file__], "Cannot write"),
        (["--seed", "1"], "Unrecognized arguments"),
    ],
)
def test_bad_input_gets_one_message_before_any_training(results, capsys, flags, cause):
    before = snapshot(results)
    assert main([*SMOKE, "--seeds", "3", "--out", str(results), *flags]) == 2
    printed = capsys.readouterr()
    assert cause in printed.err
    assert printed.err.count("dbench: ") == 1
    assert printed.out == ""
    assert snapshot(results) == before


def test_debug_shows_the_traceback():
    with pytest.raises(dbench.InputError):
        main([*SMOKE, "--seeds", "0", "--debug"])


@in_this_process()
def test_out_of_support_scores(tmp_path):
    holdout = "xy/dataset.holdout={'x': (0.5, 1), 'y': (0.5, 1)}"
    runs = dbench.run(
        "vae", "xy,balls-scalar", protocol="smoke", metrics="mse,rmse", bindings=holdout, out=tmp_path, jobs=1
    )
    for record in runs:
        scores = record["scores"]
        assert set(scores) == {"mse", "rmse", "oos/mse", "oos/rmse"}
        assert scores["oos/mse"] != scores["mse"]
        assert scores["oos/rmse"] ** 2 == pytest.approx(scores["oos/mse"])


@pytest.mark.parametrize("kind", ["models", "datasets", "metrics", "networks", "protocols"])
def test_list(kind, capsys):
    assert main(["list", kind, "--json"]) == 0
    items = {item["name"]: item for item in json.loads(capsys.readouterr().out)}
    assert {"beta_vae", "3dshapes-rendered", "dci_rf", "conv", "quick"} & set(items)
    assert main(["list", kind]) == 0
    assert list(items)[-1] in capsys.readouterr().out
