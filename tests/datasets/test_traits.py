"""Data that is described otherwise makes other runs, though its stored values are the same."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import dbench
from dbench.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::dbench.ScoreWarning")

RNG = np.random.default_rng(0)
THINGS, SIZES = RNG.integers(0, 8, 400), RNG.integers(0, 4, 400)
VALUES = np.c_[RNG.permutation(8)[THINGS], SIZES] + RNG.normal(0, 0.01, (400, 2))


@pytest.fixture(autouse=True)
def workplace(data_home, monkeypatch):
    monkeypatch.chdir(data_home.parent)

    @dbench.register_model("as_it_is")
    class AsItIs(dbench.Model):
        takes_steps = False

        def encode(self, images):
            return images.flatten(1)[:, :2]


def table(header="a,b", prefix=""):
    lines = (
        f"{a},{b},{prefix}{thing},{size}\n" for (a, b), thing, size in zip(VALUES, THINGS, SIZES, strict=True)
    )
    Path("things.csv").write_text(f"{header},label,group\n{''.join(lines)}")
    return "things.csv"


def run(dataset, out="results"):
    return dbench.run("as_it_is", dataset, protocol="components", metrics="sap", out=out)[0]


def imported(*flags, source="things.csv"):
    return main(["data", "import", source, *flags])


def as_released(data_home):
    """The files in the data folder lose what dbench 0.1 did not write."""
    for path in data_home.rglob("*.h5"):
        with h5py.File(path, "r+") as file:
            file.attrs.pop("fingerprint_with_traits", None)


@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_other_kinds_of_factor_renew_the_score(data_home, is_older, order):
    table()
    before, after = [[], ["--categorical", "label"]][::order]
    assert imported(*before) == 0
    if is_older:
        as_released(data_home)
    first = run("things")
    assert (imported(*before), imported(*before, "--replace"), run("things")) == (0, 0, first)
    assert (imported(*after), imported(*after, "--replace")) == (2, 0)
    second = run("things")
    assert second["scores"] == run("things", "fresh")["scores"] != first["scores"]


def test_words_in_place_of_numbers_renew_the_score():
    numbered, named = run(table()), run(table(prefix="thing"))
    assert named["scores"]["sap"] > 0.5 and named["scores"] != numbered["scores"]


def test_renamed_columns_are_encoded_by_their_new_names():
    first, second = run(table("a,b")), run(table("b,a"))
    folder = next(
        path.parent for path in Path("results").rglob("result.json") if second["id"] in path.read_text()
    )
    assert first["id"] != second["id"]
    np.testing.assert_allclose(dbench.encode(folder, "things.csv").codes, VALUES, rtol=1e-6)


def test_another_preparation_of_the_same_pixels_is_another_dataset():
    np.save("pics.npy", pixels := RNG.integers(0, 256, (12, 6, 6)))
    assert imported(source="pics.npy") == 0
    assert imported("--resize", "6", source="pics.npy") == 2
    np.save("pics.npy", 16 * pixels)
    assert imported("--pixel-range", "0", "4080", source="pics.npy") == 2


def test_an_older_run_by_path_keeps_its_id_and_opens_even_once_the_cache_is_gone(data_home):
    dbench.load_dataset(path := table(prefix="thing"))
    as_released(data_home)
    older = run(path)
    assert dbench.load_dataset(path).fingerprint == older["dataset"]["fingerprint"]
    for conversion in data_home.glob("cache/user-*"):
        conversion.unlink()
    (scored,) = dbench.evaluate("results", "mig", dataset=path)
    assert scored["id"] == older["id"] and "mig" in scored["scores"]


def test_scores_under_other_kinds_are_not_added_to_a_run(data_home):
    table()
    assert imported() == 0
    as_released(data_home)
    run("things")
    assert imported("--categorical", "label", "--replace") == 0
    with pytest.raises(dbench.InputError, match="not the data"):
        dbench.evaluate("results", "mig")
