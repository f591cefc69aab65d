from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import dbench
from dbench.cli.main import main
from dbench.datasets.catalogue import load_dataset
from dbench.datasets.groupings import Grid
from dbench.errors import InputError
from dbench.evaluation.representations import represent_model, scored_rows
from tests.support import model_for

IMAGES = np.random.default_rng(0).integers(256, size=(48, 8, 8, 3), dtype=np.uint8)
FACTORS = np.column_stack([np.arange(48) // 3 % 2, np.arange(48) // 6 % 4]).astype(float)
LABELLED = np.arange(0, 48, 3)


@pytest.fixture(autouse=True)
def own_folders(data_home, monkeypatch):
    monkeypatch.chdir(data_home.parent)


def photos(gap=None):
    """Only every third picture has a row; or, with a `gap`, the others have it for a size."""
    Path("photos").mkdir()
    lines = ["file,shape,size"]
    for number, (image, (shape, size)) in enumerate(zip(IMAGES, FACTORS, strict=True)):
        Image.fromarray(image).save(f"photos/{number}.png")
        if number in LABELLED:
            lines.append(f"{number}.png,{['ball', 'cube'][int(shape)]},{10 + 5 * size}")
        elif gap is not None:
            lines.append(f"{number}.png,cone,{gap}")
    Path("photos/labels.csv").write_text("\n".join(lines))
    return load_dataset("photos")


def assert_partly_labelled(dataset):
    assert dataset.training_rows.tolist() == list(range(48))
    np.testing.assert_array_equal(scored_rows(dataset, 100), LABELLED)
    np.testing.assert_array_equal(dataset.factors[LABELLED], FACTORS[LABELLED])
    assert np.isnan(np.delete(dataset.factors, LABELLED, axis=0)).all() and not dataset.continuous_factors


@pytest.mark.parametrize("gap", [None, "", "NaN", "n/a", "?"])
def test_missing_rows_and_blank_cells(gap, caplog):
    assert_partly_labelled(photos(gap))
    assert "Only 16 of the 48 samples of photos are labelled" in caplog.text


@pytest.mark.parametrize("fault", ["inf", "#DIV/0!", "1O"])
def test_a_faulty_cell_is_no_gap(fault):
    with pytest.raises(InputError, match="line 3"):
        photos(fault)


def test_nan_in_an_array_of_factors():
    np.savez("a.npz", images=IMAGES, factors=np.where(np.arange(48)[:, None] % 3, np.nan, FACTORS))
    assert_partly_labelled(load_dataset("a.npz"))
    np.savez("a.npz", images=IMAGES, factors=FACTORS * np.nan)
    with pytest.raises(InputError, match="no row with a value in every column"):
        load_dataset("a.npz")


def test_factors_for_some_ids_of_a_table():
    Path("t.csv").write_text("id,a,b\n" + "".join(f"s{n},{n / 7},{n % 5 / 3}\n" for n in range(48)))
    rows = [f"s{n},{FACTORS[n, 0]},{FACTORS[n, 1]}" for n in LABELLED[::-1]]
    Path("f.csv").write_text("\n".join(["id,shape,size", *rows]))
    assert main(["data", "import", "t.csv", "--factors", "f.csv"]) == 0
    assert_partly_labelled(load_dataset("t"))


def test_scores_rest_on_the_labelled_rows_and_say_so():
    dataset = photos()
    representation = represent_model(model_for("ae", dataset=dataset), dataset, scored_rows(dataset, 100))
    np.testing.assert_array_equal(representation.factors[:, 1], FACTORS[LABELLED, 1])
    # Categories are numbered in the order of the codes.
    assert len(set(representation.factors[:, 0] == FACTORS[LABELLED, 0])) == 1
    assert "rest on the 16 labelled training samples" in dataset.labelling_notice


def test_the_notice_reaches_the_record_the_terminal_and_python(capsys):
    dataset, words = photos(), "rest on the 16 labelled training samples"
    with pytest.warns(dbench.ScoreWarning) as caught:
        (record,) = dbench.run("ae", "photos", protocol="smoke", steps=1, metrics="mig", jobs=1)
        dbench.score_encoder(lambda images: images[:, 0, 0], dataset, "mig")
    assert sum(words in str(one.message) and one.filename == __file__ for one in caught) == 2
    assert words in record["notices"][0]
    assert main(["evaluate", "results", "--metrics", "mig"]) == 0
    assert capsys.readouterr().err.count(f"seed 0: {record['notices'][0]}") == 1


def test_what_needs_every_label_is_refused():
    dataset = photos()
    with pytest.raises(InputError, match="partly labelled"):
        Grid(dataset, dataset.training_rows)
    for setting in ({"holdout": {"size": (0, 0.5)}}, {"correlate": {"size": {"shape": 0.2}}}):
        with pytest.raises(InputError, match="partly labelled"):
            load_dataset("photos", **setting)


def test_info_and_export(capsys):
    dataset = photos()
    assert main(["data", "info", "photos"]) == main(["data", "export", "photos", "out.h5"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "Labelled 16 of 48" in shown and "8 of 8 combinations" in shown and "nan" not in shown
    assert load_dataset("out.h5").fingerprint == dataset.fingerprint
    with h5py.File("out.h5") as file:
        assert file.attrs["format_version"] == 2
