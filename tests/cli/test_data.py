import json
from pathlib import Path

import numpy as np
import pytest

import dbench
from dbench.cli.main import main

PLUGIN = """
import numpy as np, dbench
@dbench.register_dataset("ramp")
def ramp(*, size: int = 4):
    values = np.arange(size)
    return dbench.Dataset(np.ones((size, 8, 8, 1), np.uint8) * values.astype(np.uint8)[:, None, None, None],
                          values[:, None], ("level",))
"""


@pytest.fixture
def data(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DBENCH_DATA", str(tmp_path / "data"))

    def data(*words, status=0):
        assert main(["data", *words]) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return data


def test_import_then_info_then_list(data, capsys):
    np.save("pics.npy", np.arange(6 * 64, dtype=np.float32).reshape(6, 8, 8) % 128)
    Path("table.csv").write_text("forme;fixe\n" + "carré;1\nrond;1\n" * 3, encoding="cp1252")
    assert "Imported pics: 6 images of 4 x 6 x 1" in data(
        "import", "pics.npy", "--factors", "table.csv", "--resize", "4x6"
    )
    text = " ".join(data("info", "pics").split())
    assert "Constant factors fixe" in text and "carré, rond" in text and "Duplicate images 4" in text
    assert Path(json.loads(data("info", "pics", "--json"))["contact_sheet"]).is_file()
    assert main(["list", "datasets", "--json"]) == 0
    assert "pics" in [item["name"] for item in json.loads(capsys.readouterr().out)]


def test_a_contact_sheet_replaces_a_file_only_when_told(data):
    np.save("pics.npy", np.zeros((6, 8, 8), np.uint8))
    Path("photo.png").write_text("mine")
    assert "--replace" in data("info", "pics.npy", "--contact-sheet", "photo.png", status=2)
    assert Path("photo.png").read_text() == "mine"
    data("info", "pics.npy", "--contact-sheet", "photo.png", "--replace")
    assert Path("photo.png").read_bytes().startswith(b"\x89PNG")


def test_info_on_an_absent_dataset_fetches_nothing(data):
    text = data("info", "3dshapes")
    assert "dbench data fetch 3dshapes" in text and "Apache" in text
    assert not Path("data").exists()


def test_plugins_and_settings_reach_fetch_and_export(data):
    Path("ramp.py").write_text(PLUGIN)
    options = "--plugin", "ramp.py", "--bind", "dataset.size=9"
    assert "ramp is ready: 9 images" in data("fetch", "ramp", *options)
    data("export", "ramp", "out.h5", *options)
    assert dbench.load_dataset("out.h5").images(range(9))[:, 0, 0, 0].tolist() == list(range(9))
    assert "--replace" in data("export", "ramp", "out.h5", *options, status=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["info", "xycc"], "Did you mean"),
        (["import", "absent.npz"], "does not exist"),
        (["import", "."], "holds no images"),
        (["import", "a.npy", "--resize", "big"], "48x80"),
        (["export", "xy", "a.npz"], ".h5"),
        ([], "ACTION"),
    ],
)
def test_bad_requests(data, words, message):
    assert message in data(*words, status=2)


def test_correlated_training_rows_are_not_exported(tmp_path, capsys):
    binding = "dataset.correlate={'x': {'y': 0.2}}"
    assert main(["data", "export", "xy", str(tmp_path / "xy.h5"), "--bind", binding]) == 2
    assert "bind that when you train" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
