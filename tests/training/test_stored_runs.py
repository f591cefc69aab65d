"""Files written by format version 1 must open in every later release. Never regenerate them."""

import shutil
from pathlib import Path

import pytest
import torch

import dbench
from dbench.results.store import RunFolder
from dbench.training import checkpoints

STORED = Path(__file__).parent / "version-1"
RUN = {"model": "dae", "dataset": "xy", "protocol": "smoke", "metrics": "mse", "jobs": 1}
ROW = "xy/smoke/dae-79178d3c"


def test_stored_weights_give_the_stored_score():
    record, dataset = RunFolder(STORED).read(), dbench.load_dataset("xy")
    again = dbench.score_encoder(dbench.load_model(STORED), dataset, "lms_pearson", rows=500)
    assert again["lms_pearson"] == pytest.approx(record["scores"]["lms_pearson"], rel=1e-3)


def test_a_stored_checkpoint_resumes_under_its_old_id(tmp_path):
    folder = RunFolder(tmp_path / ROW / "seed-0")
    folder.path.mkdir(parents=True)
    shutil.copy(STORED / "checkpoint.pt", folder.checkpoint)
    (record,) = dbench.run(**RUN, out=tmp_path)
    assert record["id"] == RunFolder(STORED).read()["id"]
    assert record["timings"]["training_seconds"] > 1000  # which the checkpoint claims to have spent
    resumed, stored = (checkpoints.load(path)["model"] for path in (folder.weights, STORED / "weights.pt"))
    torch.testing.assert_close(resumed, stored, atol=1e-2, rtol=1e-2)
