import json

import pytest
from scipy import stats

from dbench.cli.main import main
from tests.reporting.records import record, seeds, store


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ablation = {"model__overrides": {"dae.euler": False}, "model__settings__euler": False}
    rows = {
        "dae": [*seeds("dae", [0.5, 0.7, 0.9]), record("dae", 3, failed=True)],
        "beta_vae": seeds("beta_vae", [0.1, 0.5]),
        "ablation": seeds("dae", [0.2], **ablation),
        "elsewhere": seeds("wae", [0.2, 0.3], protocol="paper"),
        "unscored": seeds("ae", [0.2], "mse"),
        "one": seeds("vae", [0.2]),
        "two": seeds("vae", [0.2], model__version=2),
    }
    return {name: str(store(tmp_path / "results", records)) for name, records in rows.items()}


def test_difference_interval_and_probability(capsys):
    assert main(["compare", "dae", "Beta-VAE", "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)
    score = found["scores"]["dcimig"]
    assert found["a"] == {"label": "dae", "n": 3, "failed": 1}
    assert (score["difference"], score["probability_a_beats_b"]) == pytest.approx((0.4, 5.5 / 6))
    welch = stats.ttest_ind([0.5, 0.7, 0.9], [0.1, 0.5], equal_var=False)
    assert (*score["interval"], score["p_value"]) == pytest.approx(
        (*welch.confidence_interval(), welch.pvalue)
    )


def test_the_table_marks_the_rows_that_compare_cannot_tell_from_the_leader(tmp_path, capsys):
    rows = {
        "dae": [0.76, 0.765, 0.76, 0.77, 0.765],
        "vae": [0.1, 0.5, 0.6, 0.7, 0.75],  # far behind, and too noisy to be sure
        "wae": [0.62, 0.66, 0.7, 0.74, 0.73],  # told apart only if there were no other rows
        "ae": [0.1, 0.11, 0.12, 0.13, 0.14],
    }
    for name, values in rows.items():
        store(tmp_path / "four", seeds(name, values))
    assert main(["leaderboard", "four", "--format", "json"]) == 0
    (table,) = json.loads((tmp_path / "four/leaderboard/leaderboard.json").read_text())["tables"]
    found = {}
    for row in table["rows"][1:]:
        capsys.readouterr()
        assert main(["compare", "dae", row["label"], "four", "--json"]) == 0
        score = json.loads(capsys.readouterr().out)[0]["scores"]["dcimig"]
        assert row["scores"]["dcimig"]["tied"] == (score["corrected_p_value"] >= 0.05)
        found[row["label"]] = score["p_value"] < 0.05, score["corrected_p_value"] < 0.05
    assert found == {"vae": (False, False), "wae": (True, False), "ae": (True, True)}


def test_folders_and_labels_name_the_same_rows(folders, capsys):
    assert main(["compare", folders["dae"], folders["ablation"]]) == 0
    shown = capsys.readouterr().out
    assert "+0.500" in shown and "3 of 4" in shown and "two seeds a side" in shown
    assert main(["compare", "dae", "dae(euler=false)", "results", "--dataset", "XYC"]) == 0
    assert capsys.readouterr().out == shown.replace(" 2 rows", " 6 rows")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["dae", "beta_vea"], "Did you mean beta_vae"),
        (["dae", "wae"], "not comparable"),
        (["dae", "dae"], "the same row"),
        (["dae", "vae"], "vae (version=1); vae (version=2)"),
        (["dae", "ae"], "no score in common"),
        (["dae", "beta_vae", "--dataset", "xys"], "Did you mean xyc"),
        (["dae", "beta_vae", "missing"], "not a results folder"),
    ],
)
def test_bad_input(capsys, words, said):
    assert main(["compare", *words]) == 2
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("spelt", "label"),
    [
        ("dae (euler=True)", "dae"),
        ("DAE(dae.euler = true, training.learning_rate=1e-3, betas=(0.9, 0.5))", "dae"),
        ("dae (warm_up=0)", "dae"),  # added later, so in no record at its default
        ("dae (schedule='constant', euler=False)", "dae (euler=False)"),
        ("dae (schedule=constant)", "dae"),
        ("dae (schedule=cosine)", None),
        ("dae (warm_up=0.5)", None),
        ("dae (eular=True)", None),
        ("dae (euler)", None),
    ],
)
def test_a_label_may_spell_out_any_true_setting(capsys, spelt, label):
    assert main(["compare", spelt, "beta_vae", "--json"]) == (0 if label else 2)
    shown = capsys.readouterr()
    assert json.loads(shown.out)[0]["a"]["label"] == label if label else "No row is called" in shown.err


def test_rows_with_two_versions_of_a_metric_are_compared_on_the_others(tmp_path, capsys):
    store(tmp_path / "mixed", [record("dae", scores={"dcimig": 0.5, "mse": 0.3})])
    store(tmp_path / "mixed", [record("vae", scores={"dcimig": 0.9, "mse": 0.1}, metrics__dcimig__version=2)])
    assert main(["compare", "dae", "vae", "mixed", "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)
    assert (list(found["scores"]), found["left_out"]) == (["mse"], ["dcimig"])
    assert found["scores"]["mse"]["difference"] == pytest.approx(0.2)
