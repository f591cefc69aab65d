import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import dbench
from dbench.cli.main import main
from tests.support import grid_dataset

pytestmark = pytest.mark.filterwarnings("ignore::dbench.ScoreWarning")
HOLDOUT = {"a": (0.5, 1), "b": (0.5, 1)}
QUICKLY = {"protocol": "smoke", "metrics": "mig"}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dbench.register_dataset("grid")(lambda: grid_dataset())
    return dbench.load_dataset("grid", holdout=HOLDOUT)


def encoders(*seeds):
    with torch.random.fork_rng(devices=[]):
        return [
            (torch.manual_seed(seed), nn.Sequential(nn.Flatten(), nn.Linear(768, 3)))[1] for seed in seeds
        ]


def stored():
    return {path: path.read_bytes() for path in Path("results").rglob("result.json")}


def test_a_loader_gets_the_rows_of_its_split_and_no_others(data):
    for split in ("train", "oos"):
        images, factors = next(iter(DataLoader(data.torch(split, labels=True), batch_size=200)))
        rows = (
            data.label_rows(81) if split == "train" else data.splits[split]
        )  # a quarter is kept to score on
        assert images.is_contiguous() and factors.tolist() == data.factors[rows].tolist()
        assert ((factors[:, :2] >= 3).all(1) == (split == "oos")).all()
        np.testing.assert_allclose(images, data.pixels[rows].transpose(0, 3, 1, 2) / 255, atol=1e-7)
    assert data.torch()[0].shape == (3, 16, 16) and len(data.torch()) == 108
    assert data.torch(labels=20).rows.tolist() == data.label_rows(20).tolist()
    for split, labels in (("test", False), ("train", 99), ("train", 0), ("oos", 5)):
        with pytest.raises(dbench.InputError):
            data.torch(split, labels=labels)


def test_a_pickled_split_opens_its_data_again(data):
    np.savez("cells.npz", images=data.pixels, factors=data.factors)
    rows = dbench.load_dataset("cells.npz").torch()
    assert len(sent := pickle.dumps(rows)) < data.pixels.nbytes / 10
    assert torch.equal(pickle.loads(sent)[7], rows[7])
    assert torch.equal(pickle.loads(pickle.dumps(data.torch()))[7], data.torch()[7])  # a plugin's goes along


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_give_the_same_batches(start):
    rows = dbench.load_dataset("xyc", split="interpolation").torch()
    first, second = (
        next(iter(DataLoader(rows, 8, **options)))
        for options in ({}, {"num_workers": 1, "multiprocessing_context": start})
    )
    assert torch.equal(first, second)


@pytest.mark.slow
def test_a_row_scores_as_a_run_does_and_stands_beside_it(data, capsys):
    runs = dbench.run(
        "pca", "grid", 2, bindings=f"dataset.holdout={HOLDOUT}", protocol="smoke", metrics="mig,readout"
    )
    model = dbench.load_model(next(Path("results").glob("*/*/pca-*/seed-0")))
    own, other = dbench.add_row("mine", [model, *encoders(1)], data, protocol="smoke", metrics="mig,readout")
    assert own["scores"] == pytest.approx(runs[0]["scores"], abs=1e-6) and "oos/readout" in own["scores"]
    assert other["seed"] == 1 and "parameters" not in own and "training_seconds" not in own["timings"]
    for command in (["leaderboard", "results"], ["compare", "mine", "pca", "results"]):
        assert main(command) == 0
        assert "trained elsewhere" in capsys.readouterr().out
    assert main(["status", "results"]) == main(["verify", "results"]) == 0


def test_a_name_is_never_overwritten_or_mixed_unasked(data):
    dbench.add_row("mine", encoders(0, 1), data, **QUICKLY)
    before = stored()
    for others in (encoders(0, 2), encoders(0), {2: encoders(2)[0]}):
        with pytest.raises(dbench.InputError, match="replace=True"):
            dbench.add_row("mine", others, data, **QUICKLY)
    assert stored() == before
    again = dbench.add_row("mine", encoders(0, 1), data, protocol="smoke", metrics="sap")
    assert stored().keys() == before.keys() and {"mig", "sap"} <= again[0]["scores"].keys()
    dbench.add_row("mine", encoders(0), "grid", **QUICKLY)  # another table
    dbench.add_row("mine", encoders(2)[0], data, replace=True, **QUICKLY)
    assert len(stored()) == 2 and not stored().keys() & before.keys()


def test_a_reduction_is_a_row_of_its_own(data):
    dbench.add_row("mine", encoders(0), data, **QUICKLY)
    dbench.add_row("mine", encoders(0), data, bindings="evaluation.reduction='pca'", replace=True, **QUICKLY)
    assert len(stored()) == 2


@pytest.mark.parametrize(("labels", "count", "kind"), [(40, 40, "few_labels"), (True, 81, "all_labels")])
def test_a_row_that_saw_labels_is_not_scored_on_them(data, labels, count, kind):
    (record,) = dbench.add_row("mine", encoders(0), data, labels=labels, **QUICKLY)
    assert (record["model"]["labels"], record["model"]["supervision"]) == (count, kind)
    assert record["metrics"]["mig"]["rows"]["test"] == 108 - count == 108 - len(data.torch(labels=labels))
    assert record == json.loads(*stored().values())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "beta-VAE"}, "another name"),
        ({"name": "../up"}, "needs a name"),
        ({"encoders": []}, "no encoder"),
        ({"encoders": ["weights.pt"]}, "has a str"),
        ({"encoders": encoders(0, 0)}, "same codes"),
        ({"encoders": [*encoders(0), lambda images: images[:, 0, 0] * np.nan]}, "seed 1"),
        ({"encoders": [*encoders(0), nn.Sequential(nn.Flatten(), nn.Linear(768, 4))]}, "3 and 4 latents"),
        ({"metrics": "mse"}, "no score"),
        ({"dataset": grid_dataset().torch()}, "not a TorchRows"),
        ({"dataset": replace(grid_dataset(), name="grid")}, "by hand"),
        ({"bindings": "dataset.holdout={}"}, "own settings"),
        ({"labels": 108}, "98 or less"),
        ({"supervision": "some"}, "weakly_supervised"),
    ],
)
def test_bad_input_writes_nothing(data, change, message):
    with pytest.raises(dbench.InputError, match=message):
        dbench.add_row(**{"name": "mine", "encoders": encoders(0), "dataset": data, **QUICKLY} | change)
    assert not stored()


def test_what_needs_weights_says_why_there_are_none(data, capsys):
    dbench.add_row("mine", encoders(0, 1), data, protocol="components", metrics="mig")
    before = stored()
    for command in (
        "evaluate results --metrics sap",
        "evaluate results --udr",
        "verify results --rescore",
        "verify results --retrain 0",
        "submit results --to board",
        "plot results --figures traversals",
        f"export {next(iter(before)).parent} mine.pt2",
    ):
        assert main(command.split()) == 2, command
        assert "trained elsewhere" in capsys.readouterr().err, command
    assert stored() == before
    for command in ("status", "verify"):
        assert main([command, "results"]) == 0 and "trained elsewhere" in capsys.readouterr().out
