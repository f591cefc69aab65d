"""Named categories of a user's dataset are never binned, wherever it is scored."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import dbench
from dbench.cli.main import main
from dbench.evaluation.representations import represent

pytestmark = pytest.mark.filterwarnings("ignore::dbench.ScoreWarning")

FACTORS = np.indices((40, 10)).reshape(2, -1).T
SPELLING = np.random.default_rng(0).permutation(40)
DCIMIG = 1  # as ordered numbers in ten bins, the spelling would cost most of the object's share


@pytest.fixture(autouse=True)
def files(data_home, monkeypatch):
    monkeypatch.chdir(data_home.parent)
    images = np.zeros((400, 8, 8, 1), np.uint8)
    images[:, 0, :2, 0] = FACTORS * 5
    np.save("things.npy", images)
    np.save("codes.npy", FACTORS)
    for name, prefix in {"words": "o", "numbers": ""}.items():
        rows = "".join(f"{prefix}{SPELLING[thing]},{10 + x / 2}\n" for thing, x in FACTORS)
        Path(f"{name}.csv").write_text(f"object,x\n{rows}")


@pytest.mark.parametrize("table", [["words.csv"], ["numbers.csv", "--categorical", "object"]])
def test_runs_encoders_and_the_command_agree(table, capsys):
    assert main(["score", "--codes", "codes.npy", "--metrics", "dcimig", "--json", "--factors", *table]) == 0
    assert json.loads(capsys.readouterr().out)["scores"]["dcimig"] == pytest.approx(DCIMIG)
    assert main(["data", "import", "things.npy", "--factors", *table]) == 0
    assert main(["data", "export", "things", "copy.h5"]) == 0
    for dataset in map(dbench.load_dataset, ["things", "copy.h5"]):
        assert represent(dataset, np.arange(400), FACTORS).categorical_factors == ("object",)
        scores = dbench.score_encoder(lambda x: x[:, 0, :2, 0], dataset, "dcimig,lms_pearson", inputs="uint8")
        assert scores == pytest.approx({"dcimig": DCIMIG, "lms_pearson": 100})


def test_an_older_import_shows_its_categories_by_their_words(data_home):
    assert main(["data", "import", "things.npy", "--factors", "words.csv"]) == 0
    with h5py.File(data_home / "imported" / "things.h5", "r+") as file:
        description = json.loads(file["description"][()])
        del description["categorical_factors"]
        file["description"][()] = json.dumps(description)
    assert dbench.load_dataset("things").categorical_factors == ("object",)


def test_words_that_are_declared_cyclic_keep_their_order():
    assert main(["data", "import", "things.npy", "--factors", "words.csv", "--cyclic", "object"]) == 0
    assert represent(dbench.load_dataset("things"), np.arange(400), FACTORS).categorical_factors == ()


def test_the_import_says_where_a_circle_is_taken_to_close(capsys):
    assert main(["data", "import", "things.npy", "--factors", "numbers.csv", "--cyclic", "x"]) == 0
    assert "circle: 10, 10.5, 11, ..., 14.5, and a step later 10 again" in capsys.readouterr().err
