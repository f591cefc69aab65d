"""What a user stored with the first release opens, resumes, rescores and is reused.

Commit e1a2a54 wrote stored/, under the `smoke` protocol, and it is never regenerated. It imported `squares`,
trained the rows of STUDY and ran `evaluate --udr --references` on `ae`. The `vae` was interrupted at step 12 of
20, with the clock put an hour forward. pins/codes.json holds the codes that the release gave three images with
each run's final weights; for the `vae`, those of the same run left alone.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import dbench
from dbench.cli.main import main
from dbench.results.store import find_runs
from tests.isolation import in_this_process

HERE = Path(__file__).parent
RELEASED, PLUGIN = HERE / "stored" / "results", HERE / "my_idea.py"
CODES = json.loads((HERE / "pins" / "codes.json").read_text())
UNFINISHED = "squares/smoke/vae-5807673c/seed-0"
FINISHED = [run for run in CODES if run != UNFINISHED]
METRICS = "mse,lms_pearson,dcimig"
STUDY = """
study.protocol = 'smoke'
study.datasets = ['squares']
study.parts = [{'models': ['my_idea', 'vae']}, {'models': ['ae'], 'seeds': 2}, {'models': ['dae'], 'datasets': ['xy']}]
"""
# Every execution option of the release, which its functions take as **options.
OPTIONS = {
    "device": "cpu",
    "jobs": 1,
    "threads": 1,
    "executor": "local",
    "checkpoint_seconds": 15,
    **dict.fromkeys(["retry_failed", "compile", "deterministic"], False),
    **dict.fromkeys(["slurm_partition", "slurm_time", "slurm_gpus", "slurm_runs_per_job", "slurm_option"]),
}


def record_of(results, run):
    return json.loads(Path(results, run, "result.json").read_text())


def codes_of(run):
    pixels = dbench.load_dataset(run.partition("/")[0]).pixels[[0, 50, 100]]
    with torch.no_grad():
        return dbench.load_model(f"results/{run}").encode(torch.tensor(pixels).permute(0, 3, 1, 2) / 255)


def require_not_retrained(run, record):
    released = record_of(RELEASED, run)
    assert (record["id"], record["status"]) == (released["id"], "ok")
    assert record["timings"]["training_seconds"] == released["timings"]["training_seconds"]
    assert Path("results", run, "weights.pt").read_bytes() == (RELEASED / run / "weights.pt").read_bytes()


def comparable(record, released):
    """The metrics whose version has not been raised since."""
    metrics = released["metrics"]
    return [name for name in metrics if record["metrics"][name]["version"] == metrics[name]["version"]]


def test_the_imported_dataset_is_whole(stored):
    dataset = dbench.load_dataset("squares")
    factors = [[x, y] for x in range(12) for y in range(12)]
    pixels = np.zeros((144, 16, 16, 1), np.uint8)
    for image, (x, y) in zip(pixels, factors, strict=True):
        image[y : y + 5, x : x + 5] = 255
    assert (dataset.factor_names, dataset.factors.tolist()) == (("x", "y"), factors)
    np.testing.assert_array_equal(dataset.pixels[:], pixels, strict=True)


def test_records_are_read_whole(stored):
    read = {run.path.relative_to("results").as_posix(): run.read() for run in find_runs(["results"])}
    assert set(read) == set(FINISHED)
    for run, record in read.items():
        assert record | record_of(RELEASED, run) == record


@pytest.mark.parametrize("run", FINISHED)
def test_weights_give_the_same_codes(run, stored):
    dbench.load_plugin(PLUGIN)
    np.testing.assert_allclose(codes_of(run), CODES[run], atol=1e-4)


def test_status_finds_the_unfinished_run(stored, capsys):
    assert main(["status", "results", "--json"]) == 0
    states = [run["state"] for run in json.loads(capsys.readouterr().out)]
    assert sorted(states) == ["finished"] * len(FINISHED) + ["stopped"]


@in_this_process()
def test_repeating_the_study_resumes_one_run_and_reuses_the_rest(stored):
    Path("study.gin").write_text(STUDY)
    assert len(dbench.sweep("study.gin", metrics=METRICS, plugins=PLUGIN, **OPTIONS)) == len(CODES)
    assert {path.parent for path in Path("results").rglob("result.json")} == {
        Path("results", run) for run in CODES
    }
    for run in FINISHED:
        record, released = record_of("results", run), record_of(RELEASED, run)
        require_not_retrained(run, record)
        for name in comparable(record, released):
            assert record["scores"][name] == released["scores"][name]
    assert record_of("results", UNFINISHED)["timings"]["training_seconds"] > 3600  # so it did not start again
    np.testing.assert_allclose(codes_of(UNFINISHED), CODES[UNFINISHED], atol=1e-4)


@in_this_process()
def test_rescoring_gives_the_stored_scores(stored):
    shutil.rmtree(Path("results", UNFINISHED).parent)
    for run in FINISHED:
        unscored = record_of("results", run) | {"scores": {}, "metrics": {}}
        Path("results", run, "result.json").write_text(json.dumps(unscored))
    dbench.evaluate("results", METRICS, plugins=PLUGIN, device="cpu", jobs=1)
    for run in FINISHED:
        record, released = record_of("results", run), record_of(RELEASED, run)
        require_not_retrained(run, record)
        assert record["scores"].keys() >= released["scores"].keys()
        # DCIMIG puts codes in bins, and another processor's rounding can move one across an edge.
        for name in set(comparable(record, released)) - {"dcimig"}:
            assert record["scores"][name] == pytest.approx(released["scores"][name], rel=1e-3)


def test_a_leaderboard_shows_what_row_json_holds(stored, capsys):
    assert main(["leaderboard", "results", "--selection", "udr", "--format", "json"]) == 0
    row = json.loads(next(RELEASED.rglob("row.json")).read_text())
    assert f"{max(row['udr'].values()):.3f}" in capsys.readouterr().out
    written = Path("results/leaderboard/leaderboard.json").read_text()
    assert all(repr(score) in written for score in row["references"]["random"].values())


def test_a_rows_seed_is_chosen_only_by_values_that_can_be_compared(stored, caplog):
    row = Path("results/squares/smoke/ae-13751583")
    records = [record_of(row, f"seed-{seed}") for seed in (0, 1)]
    dbench.load_model(row, by="mse")
    assert f"Seed {np.argmin([one['scores']['mse'] for one in records])} is the best of 2" in caplog.text
    dbench.load_model(row, by="udr")

    records[1]["metrics"]["mse"]["version"] += 1
    (row / "seed-1/result.json").write_text(json.dumps(records[1]))
    with pytest.raises(dbench.InputError, match="different versions of mse"):
        dbench.load_model(row, by="mse")
    about = json.loads((row / "row.json").read_text())
    about["udr"].popitem()
    (row / "row.json").write_text(json.dumps(about))
    with pytest.raises(dbench.InputError, match="no UDR for these seeds"):
        dbench.load_model(row, by="udr")
