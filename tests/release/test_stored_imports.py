"""Imports of a table and of 16-bit images, and runs on their components, as commit c53809c stored them.

That commit wrote stored_later/, which is never regenerated. It imported spectra.csv, and 36 images as `cells` with
`--pixel-range auto --resize 8`. Then it ran `TUNE`, an `ae` on the cells, and a `vae` that was interrupted at step
12 of 20, with the clock put an hour forward. pins/later_codes.json holds the codes that its `encode` gave
new-spectra.csv, whose columns are reversed, and new-cells/; for the `vae`, those of the same run left alone.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import dbench
from dbench.cli.main import main
from tests.isolation import in_this_process

HERE = Path(__file__).parent
RELEASED = HERE / "stored_later"
CODES = json.loads((HERE / "pins" / "later_codes.json").read_text())
TUNED = "spectra/components/beta_vae-c3a77976/seed-0"
CELLS = "cells/components/ae-fd663eb6/seed-0"
UNFINISHED = "spectra/components/vae-d979abfd/seed-0"
FLAGS = "--protocol components --gin-file small.gin --metrics mse,lms_pearson --device cpu --seeds 1"
TUNE = f"tune --model beta_vae --dataset spectra --trials 2 --by lms_pearson {FLAGS}"
FINGERPRINTS = {
    "spectra": "28b942ba1213e867ca79101e79114a4b2eaff192e5963b0431f37bb5ae04aa40",
    "cells": "076885790d218dd40ae8a5e5fea37eac4283fa31405b5fa9e10c3b98610747f1",
}

pytestmark = pytest.mark.parametrize("stored", [RELEASED], indirect=True, ids=["c53809c"])


def files(folder, name):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob(name)}


def require_released_codes(run):
    found = dbench.encode(f"results/{run}", "new-cells" if run == CELLS else "new-spectra.csv")
    assert list(found.names) == list(CODES[run])
    np.testing.assert_allclose(found.codes, list(CODES[run].values()), atol=1e-4)


def test_the_table_is_whole(stored):
    header, *rows = (line.split(",") for line in Path("spectra.csv").read_text().splitlines())
    cells, dataset = np.array(rows), dbench.load_dataset("spectra")
    assert dataset.fingerprint == FINGERPRINTS["spectra"]
    np.testing.assert_array_equal(dataset.pixels[:].reshape(90, 12), cells[:, 3:].astype(np.float32))
    assert (list(dataset.row_names), list(dataset.column_names)) == (list(cells[:, 0]), header[3:])
    assert dataset.factor_names == ("label", "level")
    assert (dataset.categorical_factors, dataset.continuous_factors) == (("label",), ("level",))
    assert [dataset.class_labels["label"][f"{one:.0f}"] for one in dataset.factors[:, 0]] == list(cells[:, 1])
    np.testing.assert_allclose(dataset.factors[:, 1], cells[:, 2].astype(float))


def test_the_images_are_whole(stored):
    dataset = dbench.load_dataset("cells")
    assert (dataset.fingerprint, dataset.pixels.shape) == (FINGERPRINTS["cells"], (36, 8, 8, 1))
    assert dataset.factors.tolist() == [[x, y] for x in range(6) for y in range(6)]


def test_repeating_the_import_keeps_the_stored_dataset(stored):
    assert main(["data", "import", "spectra.csv"]) == 0
    assert dbench.load_dataset("spectra").fingerprint == FINGERPRINTS["spectra"]


@pytest.mark.parametrize("run", [TUNED, CELLS])
def test_new_files_get_the_same_codes_from_the_run_alone(run, stored, monkeypatch):
    monkeypatch.setenv("DBENCH_DATA", str(stored / "empty"))
    require_released_codes(run)


@in_this_process()
def test_repeating_the_search_and_the_run_trains_nothing_and_keeps_the_winner(stored):
    assert main(TUNE.split()) == 0
    assert main(f"run --model ae --dataset cells {FLAGS}".split()) == 0
    assert files("results", "weights.pt") == files(RELEASED / "results", "weights.pt")
    assert files("results", "result.json") == files(RELEASED / "results", "result.json")
    now, released = (
        json.loads((one / "results" / TUNED).with_name("row.json").read_text())["search"]
        for one in (stored, RELEASED)
    )
    assert all(now[key] == released[key] for key in ("rule", "space", "trials", "winner"))


@in_this_process()
def test_the_unfinished_run_opens_and_resumes(stored):
    assert dbench.encode(f"results/{UNFINISHED}", "new-spectra.csv").codes.shape == (3, 2)
    assert main(f"run --model vae --dataset spectra {FLAGS}".split()) == 0
    record = json.loads(Path("results", UNFINISHED, "result.json").read_text())
    assert record["timings"]["training_seconds"] > 3600  # so it did not start again
    require_released_codes(UNFINISHED)
