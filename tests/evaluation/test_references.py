from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import dbench
from dbench.evaluation.references import References
from dbench.evaluation.representations import scored_rows
from dbench.evaluation.scores import add_scores
from dbench.results.record import new_record
from dbench.results.row import Row
from dbench.results.store import RunFolder
from tests.contributing.parts import in_scratch_folder  # noqa: F401
from tests.support import grid_dataset, model_for, spec_for


def row_of(model, dataset, metrics, *bindings):
    record = new_record(spec_for(model, dataset, *bindings))
    add_scores(record, model_for(model, *bindings, dataset=dataset), dataset, metrics)
    return Row([record], {record["id"]: RunFolder(Path("row/seed-0"))})


def test_exact_codes_reach_the_ceiling_and_random_ones_the_floor():
    dataset = grid_dataset(sizes=(10, 10, 5))
    section = References().of(row_of("ae", dataset, {"mig": {}, "mse": {}}), dataset)
    assert section["metrics"].keys() == {"mig", "mse"}
    assert section["exact"] == {"mig": pytest.approx(1)}
    assert section["random"]["mig"] < 0.05


def test_a_table_is_scored_once_on_the_runs_own_rows():
    seen = []

    @dbench.register_metric("total", range=(0, None))
    def total(representation, rng):
        seen.append(len(representation))
        return representation.factors.sum()

    order = np.random.default_rng(0).permutation(144)
    dataset = grid_dataset(splits={"train": order[:40], "test": order[40:100], "oos": order[100:]})
    rows = [row_of(model, dataset, {"total": {}}, "evaluation.rows=50") for model in ("ae", "vae")]
    seen.clear()
    references = References()
    first, second = (references.of(row, dataset) for row in rows)
    assert first == second
    assert seen == [50, 50, 44, 44]
    assert first["exact"] == first["random"] == rows[0].records[0]["scores"]
    assert first["exact"]["total"] == dataset.factors[scored_rows(dataset, 50)].sum()


def test_data_without_factors_has_no_references():
    dataset = replace(grid_dataset(), factors=np.empty((144, 0)), factor_names=())
    assert References().of(row_of("ae", dataset, {"mse": {}}), dataset)["exact"] == {}
