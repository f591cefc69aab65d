"""Import, encode and score read one file alike: its ids, splits, orientation, units and depth."""

import csv
import json
import os
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
import torch
from PIL import Image

import dbench
from dbench.cli.main import main
from dbench.datasets import importing
from dbench.datasets.cache import cache_path
from tests.isolation import forgetting_plugins

pytestmark = pytest.mark.filterwarnings("ignore::dbench.ScoreWarning")

RNG = np.random.default_rng(0)
FACTORS = RNG.integers(0, 5, (120, 2))
VALUES = np.c_[FACTORS + RNG.normal(0, 0.05, FACTORS.shape), RNG.normal(size=120)].round(4)
COLUMNS, LABELS = dict(zip("abc", VALUES.T, strict=True)), dict(zip("uv", FACTORS.T, strict=True))
ROWS, SHUFFLED = np.arange(120), RNG.permutation(120)
IDS = [f"s{row}" for row in ROWS]
SPLITS = np.where(ROWS < 90, "train", "test")
RIGHT = dbench.score(FACTORS, VALUES[:, :2].astype(np.float32), "mig")["mig"]
AXIS = np.linspace(900.5, 1700.5, 30).round(2)
SCANS = RNG.random((12, 30)).round(4)  # samples x wavelengths


def register():
    @dbench.register_model("first_two")
    class FirstTwo(dbench.Model):
        takes_steps = False

        def encode(self, images):
            return images.flatten(1)[:, :2]

    @dbench.register_model("vectors")
    class Vectors(dbench.Model):
        takes_steps = False

        def encode(self, images):
            return torch.stack([codes := images.flatten(1)[:, :2], -2 * codes], 2)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    top = tmp_path_factory.mktemp("runs")
    with forgetting_plugins():
        register()
        table = write(top / "train.csv", COLUMNS)
        for name in ("first_two", "vectors"):
            dbench.run(name, table, protocol="components", metrics="none", out=top, device="cpu")
    return {path.parent.name.partition("-")[0]: str(path) for path in top.rglob("seed-0")}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch, plugins_forgotten):
    monkeypatch.setenv("DBENCH_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    register()


@pytest.fixture
def refusal(capsys):
    def refusal(*words):
        capsys.readouterr()
        assert main(list(words)) == 2 and not list(Path().glob("data/imported/*.h5"))
        return capsys.readouterr().err.splitlines()[-1]

    return refusal


@pytest.fixture
def score(capsys):
    def score(codes, factors, *words):
        capsys.readouterr()
        assert (
            main(["score", "--codes", codes, "--factors", factors, "--metrics", "mig", "--json", *words]) == 0
        )
        return json.loads(capsys.readouterr().out)

    return score


def write(name, columns, order=None):
    rows = list(zip(*columns.values(), strict=True))
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([columns, *(rows if order is None else (rows[row] for row in order))])
    return str(name)


def imported(*words):
    assert main(["data", "import", *words, "--name", "mine", "--replace"]) == 0
    return dbench.load_dataset("mine")


def require_values(dataset, expected):
    np.testing.assert_array_equal(dataset.pixels[:, 0, :, 0], np.float32(expected))


@pytest.mark.parametrize("out", ["codes.csv", "codes.npz"])
@pytest.mark.parametrize(
    ("name", "ids", "flags"),
    [
        ("", ROWS, ["--match-rows", "label"]),
        ("", IDS, []),
        ("id", ROWS, []),
        ("frame", ROWS, ["--id-column", "frame,id"]),
    ],
)
def test_the_ids_of_a_shuffled_table_pass_through_encode(runs, score, refusal, name, ids, flags, out):
    dbench.encode(runs["first_two"], write("new.csv", {name: ids} | COLUMNS, SHUFFLED), out)
    labels = write("labels.csv", {name: ids} | LABELS)
    if flags:
        assert flags[0] in refusal("score", "--codes", out, "--factors", labels)
    assert score(out, labels, *flags)["scores"]["mig"] == pytest.approx(RIGHT) and RIGHT > 0.8


def test_a_data_frame_keeps_its_index_and_its_columns_go_by_name(runs):
    frame = pytest.importorskip("pandas").DataFrame(COLUMNS).iloc[SHUFFLED, ::-1]
    found = dbench.encode(runs["first_two"], frame)
    assert list(map(int, found.names)) == SHUFFLED.tolist()
    np.testing.assert_array_equal(found.codes, np.float32(VALUES[SHUFFLED, :2]))


def test_vector_latents_score_alike_through_csv_and_npz(runs, score):
    for out in ("codes.csv", "codes.npz"):
        dbench.encode(runs["vectors"], VALUES, out)
        result = score(out, write("labels.csv", LABELS))
        assert (result["reduction"]["from"], result["scores"]["mig"]) == ([2, 2], pytest.approx(RIGHT))


@pytest.mark.parametrize(
    "column",
    [
        VALUES[:, 1] * 1000,
        VALUES[:, 1] / 1000,
        VALUES[:, 1] + 273.15,
        np.where(ROWS == 7, -9999, VALUES[:, 1]),
    ],
)
def test_a_column_in_other_units_is_refused(runs, refusal, column):
    words = [
        "encode",
        runs["first_two"],
        "--images",
        write("new.csv", COLUMNS | {"b": column}),
        "--out",
        "z.npz",
    ]
    assert "column 'b' has values from" in refusal(*words) and not Path("z.npz").exists()
    assert main([*words, "--extrapolate"]) == 0
    np.testing.assert_allclose(np.load("z.npz")["codes"][:, 1], column, rtol=1e-6)


def test_values_a_little_beyond_training_are_encoded(runs):
    for values in (2 * VALUES, VALUES[:1], VALUES * 0):
        np.testing.assert_allclose(dbench.encode(runs["first_two"], values).codes, values[:, :2], rtol=1e-6)


def pictures():
    Path("photos").mkdir()
    for name in IDS:
        Image.new("L", (5, 5), 200).save(f"photos/{name}.png")
    write("photos/metadata.csv", {"file": IDS, "split": SPLITS, "label": ROWS % 2})
    return "photos"


def arrays(**more):
    np.savez("a.npz", data=VALUES, ids=IDS, **more)
    return "a.npz"


@pytest.mark.parametrize("flags", [[], ["--no-factors"], ["--factors", "labels.csv"]])
@pytest.mark.parametrize(
    "source",
    [
        lambda: write("a.csv", {"id": IDS} | COLUMNS | {"split": SPLITS}),
        lambda: arrays(split=SPLITS),
        lambda: arrays(factors=np.rec.fromarrays([SPLITS, ROWS % 2], names="split,odd")),
        pictures,
    ],
    ids=["table", "array", "records", "folder"],
)
def test_a_split_holds_whatever_gives_the_factors(source, flags):
    write("labels.csv", {"id": IDS} | LABELS, SHUFFLED)
    dataset = imported(source(), *flags)
    assert (dataset.training_rows.tolist(), len(dataset.splits["test"])) == (list(range(90)), 30)
    assert "split" not in dataset.factor_names
    if "--factors" in flags:
        np.testing.assert_array_equal(dataset.factors, FACTORS)


def in_columns(heading, names):
    return write("scans.csv", heading | dict(zip(names, SCANS, strict=True)))


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ({"": range(30), "Wavelength (nm)": AXIS}, range(12)),
        ({"x": AXIS}, [f"Sample {n}" for n in range(12)]),
        ({"": range(400, 460, 2)}, range(12)),
        ({"gene": [f"G{n}X" for n in range(30)]}, list("abcdefghijkl")),
    ],
)
def test_a_table_that_may_have_its_samples_in_columns_is_refused(refusal, heading, names):
    assert "--samples columns" in refusal("data", "import", in_columns(heading, names))
    dataset = imported("scans.csv", "--samples", "columns")
    require_values(dataset, SCANS)
    assert dataset.row_names == tuple(map(str, names))
    assert dataset.column_names == tuple(map(str, [*heading.values()][-1]))
    assert len(imported("scans.csv", "--samples", "rows")) == 30


def test_an_axis_or_notes_after_the_samples_are_no_samples(refusal):
    table = write("a.csv", dict(zip(IDS, SCANS, strict=False)) | {"nm": AXIS, "notes": ["ok"] * 30})
    assert "--samples columns" in refusal("data", "import", table)
    dataset = imported(table, "--samples", "columns")
    require_values(dataset, SCANS)
    assert dataset.column_names == tuple(map(str, AXIS))


def test_a_sorted_factor_beside_spectra_is_no_axis():
    dataset = imported(write("a.csv", {"dose": ROWS[:12] / 4} | dict(zip(AXIS, SCANS.T, strict=True))))
    assert (len(dataset), dataset.factor_names) == (12, ("dose",))


@pytest.mark.parametrize("has_ids", [False, True])
def test_the_factors_settle_where_a_tables_samples_are(has_ids):
    order = np.arange(11, 1, -1) if has_ids else ROWS[:12]
    labels = write("labels.csv", ({"name": IDS[:12]} if has_ids else {}) | {"kind": ROWS[:12] % 3}, order)
    dataset = imported(in_columns({"": [f"G{n}X" for n in range(30)]}, IDS[:12]), "--factors", labels)
    require_values(dataset, SCANS)
    np.testing.assert_array_equal(dataset.factors[order, 0], order % 3)


@pytest.mark.parametrize(
    "save", [lambda arrays: np.savez("a.mat.npz", **arrays), lambda arrays: scipy.io.savemat("a.mat", arrays)]
)
def test_the_factors_settle_it_for_every_array_of_a_file(save):
    save({"X": VALUES.T, "Y": FACTORS.T})
    dataset = imported(str(*Path().glob("a.mat*")))
    require_values(dataset, VALUES)
    np.testing.assert_array_equal(dataset.factors, FACTORS)


def test_encode_finds_samples_in_columns_by_the_training_names(runs, refusal):
    table = write("new.csv", {"": list("cab")} | dict(zip(IDS, VALUES[:, [2, 0, 1]], strict=True)))
    found = dbench.encode(runs["first_two"], table)
    assert (list(found.names), found.codes.tolist()) == (IDS, np.float32(VALUES[:, :2]).tolist())
    np.save("new.npy", VALUES.T)
    words = ["encode", runs["first_two"], "--images", "new.npy", "--out", "z.npz"]
    assert "--samples columns" in refusal(*words) and main([*words, "--samples", "columns"]) == 0
    np.testing.assert_array_equal(np.load("z.npz")["codes"], found.codes)


def deep_tiffs(values):
    Path("cells").mkdir()
    for number, image in enumerate(values):
        tifffile.imwrite(f"cells/{number}.tif", image.astype(np.uint16))
    return "cells"


@pytest.mark.parametrize(("black", "white"), [(0, 1023), (0, 4095), (0, 16383), (32768, 33791)])
def test_a_cameras_range_fills_the_grey_levels(black, white):
    values = np.linspace(black, white, 4 * 16 * 16).round().reshape(4, 16, 16)
    dataset = imported(deep_tiffs(values))
    assert np.abs(dataset.pixels[..., 0] - (values - black) / (white - black) * 255).max() <= 0.5001
    assert dataset.preparation["pixel_range"] == ([black, white],)


def test_counts_are_no_ids(capsys):
    counts = RNG.permutation(9000)[: 40 * 30].reshape(40, 30)
    require_values(
        imported(write("a.csv", dict(zip(AXIS, counts.T, strict=True))), "--header", "yes"), counts
    )
    assert "numbers the rows" not in capsys.readouterr().err


def test_names_that_hardly_repeat_are_no_factor():
    dataset = imported(write("a.csv", {"mixture": [*IDS[1:], "s1"]} | COLUMNS))
    assert (dataset.factor_names, dataset.row_names) == ((), (*IDS[1:], "s1"))


@pytest.mark.parametrize("spelling", ["set/{}.png", "{}.png", "{}"])
def test_codes_for_more_files_than_labels(score, refusal, spelling):
    codes = write("codes.csv", {"file": [f"set/{name}.png" for name in IDS]} | COLUMNS)
    names, some = [spelling.format(name) for name in IDS], SHUFFLED[:100]
    result = score(codes, write("labels.csv", {"file": names} | LABELS, some))
    assert result["scores"] == dbench.score(FACTORS[some], VALUES[some], "mig")
    assert "Only 100 of the 120 samples are labelled" in result["notices"][0]
    names[some[3]] = "stray.png"
    labels = write("labels.csv", {"file": names} | LABELS, some)
    assert "line 5 has the label 'stray.png'" in refusal("score", "--codes", codes, "--factors", labels)


def test_an_import_keeps_ids_and_long_values_exactly():
    dataset = imported(arrays(factors=20240117 + ROWS % 2))
    assert dataset.row_names == tuple(IDS)
    assert dataset.class_labels == {"factor_0": {"0": "20240117", "1": "20240118"}}


def as_the_last_release_left_it(path):
    dbench.load_dataset(path)
    (new,) = Path("data/cache").glob("user-*.h5")
    old = new.rename(cache_path(f"user-v4-{importing._source_digest(Path(path))}", ".h5"))
    with h5py.File(old, "r+") as file:
        del file.attrs["fingerprint_with_traits"]
        return old, file.attrs["fingerprint"]


def test_a_path_that_reads_as_before_keeps_its_fingerprint():
    old, fingerprint = as_the_last_release_left_it(path := write("a.csv", COLUMNS))
    assert dbench.load_dataset(path).fingerprint == fingerprint and not old.exists()


def test_a_path_that_was_misread_is_read_again_and_its_old_data_still_opens(monkeypatch, caplog):
    path = deep_tiffs(np.arange(1024).reshape(4, 16, 16))
    with monkeypatch.context() as patch:
        patch.setattr("dbench.inputs.preparation.usual_range", lambda *_: (0, 65535))
        patch.setattr("dbench.inputs.preparation.check_levels", lambda *_: None)
        old, fingerprint = as_the_last_release_left_it(path)
    assert dbench.load_dataset(path).pixels.max() == 255 and f"--dataset {old.resolve()}" in caplog.text
    assert dbench.load_dataset(old).fingerprint == fingerprint


@pytest.mark.slow
@pytest.mark.skipif("DBENCH_REAL" not in os.environ, reason="needs the real files in DBENCH_REAL")
@pytest.mark.parametrize(
    ("source", "flags", "shape", "factors"),
    [
        ("spectra/Raman_spectra_mixtures.csv", [], (303, 1, 1500, 1), ("Albite", "Quartz", "Orthoclase")),
        ("spectra/Honey2021.csv", [], (165, 1, 450, 1), ()),
        ("spectra/ABS_plastic.csv", ["--samples", "columns"], (500, 1, 228, 1), ()),
        ("flow.zip", [], (6874, 96, 96, 3), ("ball_size", "water_height", "flow", "hole")),
    ],
)
def test_real_files_go_from_import_through_training_to_codes(source, flags, shape, factors):
    path = Path(os.environ["DBENCH_REAL"], source)
    if path.suffix == ".zip":
        zipfile.ZipFile(path).extractall()
        path = Path(path.stem)
    dataset = imported(str(path), *flags)
    assert (dataset.pixels.shape, dataset.factor_names) == (shape, factors)
    training = (
        "--model vae --dataset mine --protocol components --steps 300 --seeds 1 --metrics mse --device cpu"
    )
    assert main(["run", *training.split()]) == 0
    (run,) = Path("results").rglob("seed-0")
    assert main(["encode", str(run), "--images", str(path), "--out", "codes.npz"]) == 0
    found = dict(np.load("codes.npz"))
    codes, (ids,) = found.pop("codes"), found.values()
    assert tuple(map(str, ids)) == dataset.row_names and codes.std(axis=0).max() > 0.1
    expected = dbench.load_model(run).encode(dataset.images(range(100))).detach()
    np.testing.assert_allclose(codes[:100], expected, atol=1e-3)
