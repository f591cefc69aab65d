"""A path in a plugin's setting reaches the plugin, and no record."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import dbench
from dbench.paths import hidden, revealed
from tests.contributing.parts import in_scratch_folder  # noqa: F401
from tests.support import grid_dataset

pytestmark = pytest.mark.filterwarnings("ignore::dbench.ScoreWarning")


@pytest.fixture
def gain(tmp_path, monkeypatch):
    monkeypatch.setenv("DBENCH_DATA", str(tmp_path / "data"))
    (path := tmp_path / "secret" / "gain.txt").parent.mkdir()
    path.write_text("2")

    @dbench.register_dataset("shelf")
    def shelf(*, root: str = str(path.parent)):
        assert Path(root).is_dir()
        return grid_dataset()

    @dbench.register_model("scaled")
    class Scaled(dbench.Model):
        takes_steps = False

        def __init__(self, context, *, files: tuple[str, ...] = ()):
            super().__init__(context)
            self.gain = float(Path(files[0]).read_text())

        def encode(self, images):
            return self.gain + images.flatten(1)[:, :2] / 1000

    @dbench.register_metric("level", range=(None, None))
    def level(representation, rng, *, offset: str = ""):
        return round(representation.codes.mean()) + 100 * float(Path(offset).read_text())

    return path


def run(path):
    bindings = [f"scaled.files=[{str(path)!r}]", f"level.offset={str(path)!r}"]
    return dbench.run("scaled", "shelf", protocol="smoke", metrics="level", bindings=bindings)[0]


def test_the_record_holds_a_name_and_an_edited_file_makes_a_new_run(gain):
    first = run(gain)
    assert first["scores"] == {"level": 202} and run(gain) == first
    assert "gain.txt" in json.dumps(first) and str(gain.parents[1]) not in json.dumps(first)
    gain.write_text("3")
    assert run(gain)["scores"] == {"level": 303}


def test_a_run_opens_only_with_the_file_that_it_used(gain):
    run(gain)
    folder, images = next(Path("results").rglob("seed-0")), np.zeros((1, 16, 16, 3), np.uint8)
    assert dbench.encode(folder, images).codes.tolist() == [[2, 2]]
    gain.write_text("3")
    with pytest.raises(dbench.InputError, match=r"moved or changed.*\./gain\.txt"):
        dbench.load_model(folder)
    shutil.rmtree("data")  # as on another machine
    Path("gain.txt").write_text("2")
    assert dbench.encode(folder, images).codes.tolist() == [[2, 2]]


@pytest.mark.parametrize(
    "text",
    [
        "/home/me/w.pt",
        "~/me/w.pt",
        r"C:\me\w.pt",
        r"\\me\share\w.pt",
        "../me/w.pt",
        "file:///me/w.pt",
        "lora:/me/w.pt",
        "$HOME/me/w.pt",
        "${SCRATCH}/me/w.pt",
        r"%APPDATA%\me\w.pt",
    ],
)
def test_a_path_is_known_by_its_spelling(text):
    value = {"deep": (text, 1), text: None}
    assert "me" not in json.dumps(hidden(value)) and revealed(hidden(value)) == value
    assert hidden(hidden(value)) == hidden(value) and hidden(text) != hidden(text.replace("me", "you"))


def test_a_file_below_a_variable_counts_by_its_content(gain, monkeypatch):
    monkeypatch.setenv("SHELF", str(gain.parent))
    before = hidden("$SHELF/gain.txt")
    gain.write_text("3")
    assert hidden("$SHELF/gain.txt") != before


def test_other_text_stays_as_it_is_whatever_lies_here(gain):
    texts = [
        "secret",
        "",
        "/",
        ".",
        "facebook/dinov2-small",
        "https://host/a/b.pt",
        r"\beta",
        "a / b",
        "1.5",
        "x\0.",
    ]
    assert hidden(texts) == texts
    assert hidden("secret/gain.txt").startswith("gain.txt#")
