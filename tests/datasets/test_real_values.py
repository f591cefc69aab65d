import json
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import openpyxl
import pytest
import torch

from dbench.cli.main import main
from dbench.datasets.catalogue import load_dataset, register_dataset
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.representations import represent_model

VALUES = np.random.default_rng(0).normal(300, 50, (30, 10)).round(3)
DOSE = np.arange(30) % 5
KIND = np.array(["oak", "ash"] * 15)
IDS = [f"s{n:02}" for n in range(30)]
SERIES = {f"f{n}": column for n, column in enumerate(VALUES.T)}
WAVELENGTHS = {str(900 + 2.5 * n): column for n, column in enumerate(VALUES.T)}
WORDS = dict(zip("abcdefghij", VALUES.T, strict=True))


@pytest.fixture(autouse=True)
def own_folders(data_home, monkeypatch):
    monkeypatch.chdir(data_home.parent)


def write(columns, name="t.csv", order=range(30)):
    rows = [list(columns), *([str(column[row]) for column in columns.values()] for row in order)]
    Path(name).write_text("\n".join(map(",".join, rows)))
    return name


def imported(*words):
    assert main(["data", "import", *words, "--name", "mine", "--replace"]) == 0
    return load_dataset("mine")


def assert_values(dataset, *factor_names):
    assert not dataset.holds_images and dataset.factor_names == factor_names
    np.testing.assert_array_equal(dataset.pixels, VALUES.astype(np.float32)[:, None, :, None], strict=True)


def test_factors_with_the_names_that_pandas_gives_take_no_values_away():
    factors = write({"": range(30), "0": DOSE, "1": KIND}, "y.csv")
    values = write({"": range(30)} | {str(n): column for n, column in enumerate(VALUES.T)})
    assert_values(imported(values, "--factors", factors), "0", "1")


def test_an_array_of_splits_shows_that_the_samples_are_in_columns():
    np.savez("a.npz", data=VALUES.T, split=["train"] * 20 + ["test"] * 10)
    assert_values(dataset := load_dataset("a.npz"))
    assert dataset.training_rows.tolist() == list(range(20))


def test_every_kind_of_file_gives_the_same_dataset():
    np.savez("a.npz", intensities=VALUES, labels=DOSE, factor_names=["dose"])
    with h5py.File("a.h5", "w") as file:
        file["X"], file["y"], file["factor_names"] = VALUES, DOSE, ["dose"]
    book = openpyxl.Workbook()
    for row in [["dose", *SERIES], *np.column_stack([DOSE, VALUES]).tolist()]:
        book.active.append(row)
    book.save("a.xlsx")
    np.save("a.npy", np.asfortranarray(VALUES))
    datasets = [load_dataset(name) for name in ("a.npz", "a.h5", "a.xlsx", write(SERIES | {"dose": DOSE}))]
    datasets.append(imported("a.npy", "--factors", write({"dose": DOSE})))
    assert_values(datasets[0], "dose")
    # Tables also name their columns.
    assert len({dataset.earlier_fingerprint or dataset.fingerprint for dataset in datasets}) == 1
    assert datasets[2].fingerprint == datasets[3].fingerprint


@pytest.mark.parametrize(
    ("columns", "factors"),
    [
        (WAVELENGTHS, ()),
        ({"sample": IDS} | WAVELENGTHS, ()),
        ({"": range(30), "dose": DOSE, "wood": KIND} | WAVELENGTHS, ("dose", "wood")),
        ({"id": range(100, 130)} | SERIES | {"dose": DOSE}, ("dose",)),
        (WORDS | {"wood": KIND, "Label": DOSE, "name": IDS}, ("wood", "Label")),
    ],
)
def test_only_measurements_become_values(columns, factors):
    assert_values(load_dataset(write(columns)), *factors)


def test_a_table_without_names_keeps_its_first_row():
    np.savetxt("t.txt", VALUES)
    assert_values(load_dataset("t.txt"))


def test_columns_can_be_given_their_roles(capsys):
    table = write(WORDS | {"dose": DOSE, "wood": KIND})
    assert_values(imported(table, "--factor-columns", "dose"), "dose")
    assert "Factors: 'dose'. Left out: 'wood'." in capsys.readouterr().err
    assert_values(imported(table, "--continuous", "dose"), "dose", "wood")
    assert_values(imported(table, "--no-factors", "--ignore-columns", "dose"))
    assert imported(write(SERIES | {"dose": DOSE}), "--keep-columns", "dose").image_shape == (1, 11, 1)


def test_a_table_of_factors_is_paired_by_id_and_never_leaks():
    order = np.random.default_rng(0).permutation(30)
    factors = write({"id": IDS, "dose": DOSE}, "f.csv", order)
    dataset = imported(write({"id": IDS, "dose": DOSE} | WORDS), "--factors", factors)
    assert_values(dataset, "dose")
    assert dataset.factors[:, 0].tolist() == DOSE.tolist()
    assert main(["data", "import", write({"id": range(30)} | WORDS), "--factors", factors]) == 2


def with_column(values):
    return np.column_stack([VALUES[:, :2] / 50, values])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (with_column(np.where(np.arange(30) == 7, np.nan, 1)), "row index 7: column 3 has NaN"),
        (
            with_column(np.where(np.arange(30) == 7, 1e39, 1)),
            "row index 7: column 3 has 1e.39, which is too large",
        ),
        (with_column(1e9 + DOSE), "column 3 has an sd of 1.41, which 32-bit floats would blur"),
        (VALUES * 1e-50, "would blur"),
        (VALUES * 0, "the same values in every row"),
        (VALUES * 1j, "complex"),
    ],
)
def test_values_that_float32_cannot_hold(values, message):
    np.save("a.npy", values)
    register_dataset("rows")(lambda: Dataset(values, DOSE[:, None], ("dose",)))
    for name in ("a.npy", "rows"):
        with pytest.raises(InputError, match=message):
            load_dataset(name)


def test_a_blank_cell_is_named():
    with pytest.raises(InputError, match="line 5: column 'f2' is empty"):
        load_dataset(write(SERIES | {"f2": ["" if n == 3 else n / 7 for n in range(30)]}))


def test_columns_of_very_different_scales_get_a_notice(caplog):
    load_dataset(write(WORDS))
    assert "scale" not in caplog.text
    load_dataset(write(WORDS | {"c": VALUES[:, 2] * 1000}))
    assert "in column 'c'. Principal components follow variance" in caplog.text


def test_a_plugin_gives_rows_of_real_values():
    register_dataset("rows")(lambda: Dataset(VALUES, DOSE[:, None], ("dose",)))
    assert_values(load_dataset("rows"), "dose")


def test_they_are_stored_and_shown_as_real_values(capsys):
    first = imported(write(SERIES | {"wood": KIND}))
    assert main(["data", "export", "mine", "out.h5"]) == main(["data", "info", "mine"]) == 0
    shown = capsys.readouterr().out
    assert "30 rows of 10 real values" in shown and "image" not in shown.lower()
    assert main(["list", "datasets", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[-1]["size"] == "30 rows of 10 real values"
    assert load_dataset("out.h5").fingerprint == first.fingerprint
    with h5py.File("out.h5") as file:
        assert file.attrs["format_version"] == 2


def test_reconstructions_are_not_clamped(monkeypatch):
    class OffByTwo(torch.nn.Linear):
        can_decode, latent_blocks, context = True, None, SimpleNamespace(latent_size=10)

        def encode(self, rows):
            return rows.flatten(1)

        def raw_codes(self, rows):
            return None

        def decode(self, codes):
            return codes[:, None, None] + 2

    monkeypatch.setattr("dbench.training.batches.to_unit_range", lambda rows: rows.permute(0, 3, 1, 2))
    representation = represent_model(OffByTwo(1, 1), load_dataset(write(SERIES)), np.arange(30))
    np.testing.assert_allclose(representation.squared_errors, 4, rtol=1e-4)
