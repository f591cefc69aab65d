"""Files written by format version 1 must open in every later release. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import dbench

STORED = Path(__file__).parent / "version-1"
RECORD = json.loads((STORED / "result.json").read_text())
RUN = {"model": "dae", "dataset": "xy", "protocol": "smoke", "metrics": "mse", "jobs": 1}
ROW = "xy/smoke/dae-79178d3c"


def test_stored_weights_give_the_stored_score():
    dataset = dbench.load_dataset("xy")
    again = dbench.score_encoder(dbench.load_model(STORED), dataset, "lms_pearson", rows=500)
    assert again["lms_pearson"] == pytest.approx(RECORD["scores"]["lms_pearson"], rel=1e-3)


def test_a_stored_checkpoint_resumes_under_its_old_id(tmp_path):
    folder = tmp_path / ROW / "seed-0"
    folder.mkdir(parents=True)
    shutil.copy(STORED / "checkpoint.pt", folder)
    (record,) = dbench.run(**RUN, out=tmp_path)
    assert record["id"] == RECORD["id"]
    assert record["timings"]["training_seconds"] > 1000  # which the checkpoint claims to have spent
    resumed, stored = (dbench.load_model(run).state_dict() for run in (folder, STORED))
    torch.testing.assert_close(resumed, stored, atol=1e-2, rtol=1e-2)
