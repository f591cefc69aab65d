import json

import numpy as np
import pytest

import dbench
from dbench.cli.main import main
from dbench.config.resolve import resolve, with_data
from dbench.datasets.dataset import Dataset, grid_factors
from dbench.datasets.storage import export_dataset
from dbench.reporting.tables import build_tables

RUN = ["run", "--model", "pca", "--protocol", "components", "--jobs", "1"]


@pytest.fixture
def ramps(tmp_path):
    """Images that are linear in the factors, with a test split that is not trained on."""
    factors = grid_factors([20, 25])
    pixels = np.broadcast_to(
        (factors @ [[9, 4, 0], [0, 5, 10]]).astype(np.uint8)[:, None, None], (500, 8, 8, 3)
    )
    test, train = np.split(np.random.default_rng(0).permutation(500), [100])
    export_dataset(
        Dataset(pixels, factors, ("u", "v"), splits={"train": train, "test": test}), tmp_path / "ramps.h5"
    )
    return str(tmp_path / "ramps.h5")


@pytest.mark.slow
def test_a_named_split_is_scored_by_a_readout_that_leads_its_table(ramps, tmp_path, capsys):
    bindings = ["--bind", "dataset.split='extrapolation'", "--bind", "evaluation.metrics=['recovery', 'mse']"]
    assert main([*RUN, "--dataset", ramps, *bindings, "--out", str(tmp_path / "out")]) == 0
    (path,) = tmp_path.rglob("result.json")
    record = json.loads(path.read_text())
    assert [record["scores"][name] for name in ("readout", "oos/readout")] == pytest.approx([1, 1], abs=1e-4)
    assert [one["name"] for one in record["metrics"]["readout"]["factors"]["oos"]] == ["u", "v"]
    (table,) = build_tables([record])
    assert (table.custom, table.name) == (False, "ramps-components-extrapolation")
    assert table.main_column.score == "oos/readout"
    assert [one.score for one in table.columns if "refitted" in one.heading] == ["oos/recovery"]
    printed = capsys.readouterr().out
    assert "extrapolation split" in printed
    assert ["together", "readout", "oos/readout", "verdict"] in [
        line.split()[3:] for line in printed.splitlines()
    ]
    data = dbench.load_dataset(ramps, split="extrapolation")
    again = dbench.score_encoder(dbench.load_model(path.parent), data, "recovery,readout", rows=10_000)
    assert again == pytest.approx({name: record["scores"][name] for name in again})
    assert len(again) == 4


def test_the_readout_is_a_default_only_where_a_region_is_held_out():
    def metrics(asked=None, **settings):
        return with_data(
            resolve("ae", "xy", "smoke", metrics=asked), dbench.load_dataset("xy", **settings)
        ).metrics

    assert "readout" in metrics(split="random")
    assert "readout" not in metrics()
    assert list(metrics("mig", split="random")) == ["mig"]


@pytest.mark.parametrize(
    ("binding", "message"),
    [("split='range'", "3D Shapes"), ("holdout={'u': (0, 0), 'v': (0, 0.1)}", "3 images inside")],
)
def test_an_unfit_region_is_refused_before_training(ramps, tmp_path, capsys, binding, message):
    assert (
        main([*RUN, "--dataset", ramps, "--bind", f"dataset.{binding}", "--out", str(tmp_path / "out")]) == 2
    )
    assert message in capsys.readouterr().err
    assert not list(tmp_path.rglob("weights.pt"))
