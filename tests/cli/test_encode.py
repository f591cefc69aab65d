"""From a run's folder alone to codes for new files."""

import csv
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

import dbench
from dbench.cli.main import main
from dbench.evaluation.exporting import ABOUT_NAME
from tests.contributing.parts import in_scratch_folder  # noqa: F401
from tests.isolation import forgetting_plugins

pytestmark = pytest.mark.filterwarnings("ignore::dbench.ScoreWarning")

SHORT = {"steps": 3, "metrics": "mse", "jobs": 1, "device": "cpu"}
PLACES = np.indices((9, 9)).reshape(2, -1).T
BYTES = np.zeros((81, 16, 16), np.uint8)
for image, (y, x) in zip(BYTES, PLACES, strict=True):
    image[y : y + 7, x : x + 7] = 200
NAMES = [f"{number}.tif" for number in range(75)] + [
    "# 75.tif",
    'a,"b";c.tif',
    "é/-1.tif",
    "é/2.tif",
    "é/10.tif",
    "=ü().tif",
]
PLUGIN = """
import dbench
from {helpers} import GAIN

@dbench.register_model("mine")
class Mine(dbench.Model):
    def __init__(self, context):
        super().__init__(context)
        self.encoder = context.networks.encoder(2)

    def encode(self, images):
        return GAIN * self.encoder(images)

    def loss(self, batch, step):
        return dbench.Losses(self.encode(batch).square().mean())
"""


def save_tiffs(folder):
    for name, image in zip(NAMES, BYTES, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / name, image.astype(np.uint16) * 4 + 100)


@pytest.fixture(scope="module")
def row(tmp_path_factory):
    """Two seeds under `components`, whose data and cache are gone."""
    top = tmp_path_factory.mktemp("encode")
    save_tiffs(top / "cells")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DBENCH_DATA", str(top / "data"))
        assert (
            main(["data", "import", str(top / "cells"), "--pixel-range", "100", "1120", "--no-factors"]) == 0
        )
        dbench.run(
            "vae",
            "cells",
            2,
            protocol="components",
            out=top / "results",
            bindings="training.batch_size=8",
            **SHORT,
        )
    shutil.rmtree(top / "data")
    shutil.rmtree(top / "cells")
    return next((top / "results").glob("*/*/*"))


def expected_codes(run):
    with torch.no_grad():
        return dbench.load_model(run).encode(torch.tensor(BYTES[:, None]) / 255).numpy()


def test_codes_are_keyed_by_file_and_the_same_in_every_format(row):
    save_tiffs(Path("new"))
    for out in ("codes.csv", "codes.npz"):
        assert main(["encode", str(row / "seed-1"), "--images", "new", "--out", out]) == 0
    with Path("codes.csv").open(encoding="utf-8", newline="") as stream:
        header, *lines = csv.reader(stream)
    assert header == ["file", *(f"z{number}" for number in range(10))]
    names, codes = [line[0] for line in lines], np.float32([line[1:] for line in lines])
    names[names.index("./=ü().tif")] = "=ü().tif"  # which a spreadsheet would have run
    assert sorted(names) == sorted(NAMES)
    np.testing.assert_allclose(
        codes, expected_codes(row / "seed-1")[list(map(NAMES.index, names))], atol=1e-5
    )
    with np.load("codes.npz") as arrays:
        assert (arrays["file"].tolist(), arrays["codes"].tolist()) == (names, codes.tolist())


@pytest.mark.parametrize("out", ["codes.csv", "codes.npz"])
def test_score_takes_the_output_and_pairs_it_with_labels_by_name(row, out, capsys):
    save_tiffs(Path("new"))
    with Path("labels.csv").open("w", encoding="utf-8", newline="") as stream:
        lines = [(name, *map(int, place)) for name, place in zip(NAMES, PLACES, strict=True)]
        csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC).writerows(
            [("file", "y", "x"), *lines[40:], *lines[:40]]
        )
    dbench.encode(row / "seed-0", "new", out)
    assert (
        main(["score", "--codes", out, "--factors", "labels.csv", "--metrics", "lms_pearson", "--json"]) == 0
    )
    expected = dbench.score(PLACES, expected_codes(row / "seed-0"), "lms_pearson")
    assert json.loads(capsys.readouterr().out)["scores"] == pytest.approx(expected, rel=1e-4)


def test_a_rows_seed_is_chosen_by_the_named_rule(row, capsys):
    np.save("new.npy", BYTES.astype(np.uint16) * 4 + 100)
    errors = [json.loads((row / f"seed-{seed}/result.json").read_text())["scores"]["mse"] for seed in (0, 1)]
    assert main(["encode", str(row), "--by", "mse", "--images", "new.npy", "--out", "codes.csv"]) == 0
    assert f"Seed {np.argmin(errors)} is the best of 2 by mse" in capsys.readouterr().err
    table = np.genfromtxt("codes.csv", delimiter=",", names=True)
    assert table["row"].tolist() == list(range(81))
    np.testing.assert_allclose(
        table["z3"], expected_codes(row / f"seed-{np.argmin(errors)}")[:, 3], atol=1e-5
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--images new --out kept.csv", "odd.tif is 8 x 8"),
        ("--images nowhere --out kept.csv", "no file, folder or dataset"),
        ("--images kept.csv --out kept.csv", "is the file to encode"),
        ("--images new --out codes.txt", "ends in .csv or .npz"),
        ("--images new --out kept.csv/codes.csv", "Cannot write"),
        ("--images new --out kept.csv --by udr", "has no UDR"),
        ("--images new --out kept.csv --pixel-range 9 1", "the higher value"),
    ],
)
def test_bad_input_writes_nothing(row, words, cause, capsys):
    save_tiffs(Path("new"))
    tifffile.imwrite("new/odd.tif", np.zeros((8, 8), np.uint16))
    Path("kept.csv").write_text("earlier")
    assert main(["encode", str(row), *words.split(), "--replace"]) == 2
    assert cause in capsys.readouterr().err
    assert (sorted(map(str, Path().iterdir())), Path("kept.csv").read_text()) == (
        ["kept.csv", "new"],
        "earlier",
    )


@pytest.mark.parametrize(
    "words",
    [
        "encode --images new.npy --out labels.csv",
        "encode --images new.npy --out labels.npz",
        pytest.param("export other.pt2", marks=pytest.mark.slow),
    ],
)
def test_a_file_is_replaced_only_when_told(row, words, capsys):
    np.save("new.npy", BYTES.astype(np.uint16) * 4 + 100)
    command, *rest = words.split()
    (target := Path(rest[-1])).write_text("mine")
    assert main([command, str(row / "seed-0"), *rest]) == 2
    assert "--replace" in capsys.readouterr().err and target.read_text() == "mine"
    assert main([command, str(row / "seed-0"), *rest, "--replace"]) == 0
    assert target.read_bytes() != b"mine"


def test_python_replaces_no_file_either(row):
    Path("other.pt2").write_text("mine")
    Path("link.csv").symlink_to("not-mounted/labels.csv")
    with pytest.raises(dbench.InputError, match="already exists"):
        dbench.export(row / "seed-0", "other.pt2")
    with pytest.raises(dbench.InputError, match="already exists"):
        dbench.encode(row / "seed-0", BYTES, "link.csv")


def test_real_values_are_encoded_and_exported():
    values = np.random.default_rng(0).normal(50, 20, (70, 6)).astype(np.float32)
    np.save("values.npy", values)
    dbench.run("ae", "values.npy", protocol="components", bindings="training.batch_size=8", **SHORT)
    Path("values.npy").unlink()
    run = next(Path("results").rglob("seed-0"))
    model = dbench.load_model(run)
    expected = model.encode(torch.tensor(values)[:, None, None]).detach()
    torch.testing.assert_close(model.encode(values), expected)
    np.testing.assert_allclose(dbench.encode(run, values).codes, expected, atol=1e-5)
    assert dbench.export(run, "encoder.pt2") == ((6,), (10,))
    torch.testing.assert_close(torch.export.load("encoder.pt2").module()(torch.tensor(values)), expected)


def test_an_export_runs_where_dbench_cannot_be_imported(row):
    assert main(["export", str(row / "seed-0"), "encoder.pt2"]) == 0
    np.save("images.npy", BYTES[:, None] / np.float32(255))
    script = (
        "import sys; sys.modules['dbench'] = None\n"
        "import numpy, torch\n"
        f"about = {{'{ABOUT_NAME}': ''}}\n"
        "encoder = torch.export.load('encoder.pt2', extra_files=about).module()\n"
        "numpy.save('codes.npy', encoder(torch.tensor(numpy.load('images.npy'))).numpy())\n"
        "print(*about.values())"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    np.testing.assert_allclose(np.load("codes.npy"), expected_codes(row / "seed-0"), atol=1e-5)
    assert json.loads(done.stdout)["preparation"]["pixel_range"] == [[100, 1120]]


@pytest.mark.parametrize(
    "files",
    [
        {"mine.py": PLUGIN.format(helpers="gains"), "gains.py": "GAIN = 2"},
        {
            "mine.py": "import kit.net",
            "kit/net.py": PLUGIN.format(helpers=".gains"),
            "kit/gains.py": "GAIN = 2",
        },
    ],
    ids=["neighbour", "package"],
)
def test_an_edited_plugins_run_points_to_its_copy_and_runs_it_only_when_asked(files, capsys):
    np.save("images.npy", BYTES)
    Path("kit").mkdir()
    for name, text in files.items():
        Path(name).write_text(text + "\nprint('executed', __file__)\n")
    helper = Path(list(files)[-1])
    with forgetting_plugins():
        dbench.load_plugin("mine.py")
        dbench.run("mine", "images.npy", protocol="smoke", **SHORT | {"metrics": "none"})
        expected = expected_codes(run := next(Path("results").rglob("seed-0")))
    helper.write_text("GAIN = 30")
    words = ["encode", str(run), "--images", "images.npy", "--out", "codes.npz"]
    for given, cause in (([], "is unknown"), (["--plugin", "mine.py"], "has been edited")):
        sys.modules.pop("kit", None)
        capsys.readouterr()
        with forgetting_plugins():
            assert main(words + given) == 2
        printed, message = capsys.readouterr()
        assert cause in message and "results" not in printed
    sys.modules.pop("kit", None)
    assert main([*words, *shlex.split(message)[-2:]]) == 0
    sys.modules.pop("kit", None)
    assert str(run / "plugins") in capsys.readouterr().out
    np.testing.assert_allclose(np.load("codes.npz")["codes"], expected, atol=1e-5)
