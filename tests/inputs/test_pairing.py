"""Rows are paired by identity: the right score, or a refusal that names the column and whose remedy works."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dbench
from dbench.cli.main import main

RNG = np.random.default_rng(0)
FACTORS = np.indices((5, 10, 10)).reshape(3, -1).T
CODES = FACTORS + RNG.normal(scale=0.05, size=FACTORS.shape)
ROWS = np.arange(500)
SHUFFLED = RNG.permutation(500)
RIGHT = dbench.score(FACTORS, CODES, "mig")["mig"]


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("DBENCH_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)


def write(name, labels, order=ROWS, last=False):
    """codes.csv or factors.csv. `labels` maps each further column's name to its value for each sample."""
    values = dict(zip("abc", CODES.T, strict=True) if name == "codes" else zip("uvw", FACTORS.T, strict=True))
    columns = values | labels if last else labels | values
    with Path(f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *([one[row] for one in columns.values()] for row in order)])


def as_written(labels, order=SHUFFLED):
    """Labels that stand in this sequence once the rows are in `order`."""
    return np.asarray(labels)[np.argsort(order)]


@pytest.fixture
def score(capsys):
    def score(*words, codes="codes.csv", status=0):
        files = "--codes", codes, "--factors", "factors.csv"
        assert main(["score", *files, "--metrics", "mig", "--json", *words]) == status
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out) | {"stderr": output.err}

    return score


def is_right(result):
    return (result["scores"]["mig"], result["codes"], result["notices"]) == (RIGHT, 3, []) and RIGHT > 0.97


@pytest.mark.parametrize("name", ["index", "Sample ID"])
@pytest.mark.parametrize("table", ["codes", "factors"])
def test_an_index_that_restarts(score, name, table):
    write("codes", {}), write("factors", {})
    write(table, {name: ROWS % 250})
    assert f"line 252: column {name!r} repeats the label '0' of line 2" in score(status=2)
    assert is_right(score("--ignore-columns", name))
    assert is_right(score("--match-rows", "order"))


@pytest.mark.parametrize("name", ["id", "frame"])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("spoilt", ["8", ""], ids=["repeated", "blank"])
def test_shuffled_codes_with_a_spoilt_id(score, name, last, spoilt):
    write("codes", {name: [spoilt if row == 7 else row for row in ROWS]}, SHUFFLED, last)
    write("factors", {name: ROWS}, last=last)
    for remedy in ([], ["--ignore-columns", name], ["--id-column", name]):
        assert f"column {name!r}" in score(*remedy, status=2)


@pytest.mark.parametrize("index", [{"": ROWS}, {}], ids=["index", "nothing"])
@pytest.mark.parametrize("ids", [ROWS + 1, 10 * ROWS, [f"img_{row:04}.png" for row in ROWS]])
def test_shuffled_ids_with_no_partner(score, index, ids):
    write("codes", {"sample_id": ids}, SHUFFLED), write("factors", index)
    assert "out of order by column 'sample_id'" in score(status=2)
    write("factors", index | ({"": as_written(ROWS)} if index else {}), SHUFFLED)
    assert is_right(score("--match-rows", "order"))
    write("codes", {"sample_id": ids}), write("factors", index)
    assert is_right(score())


def test_fresh_indices_do_not_vouch_for_shuffled_ids(score):
    write("codes", {"": as_written(ROWS), "sample_id": ROWS + 1}, SHUFFLED), write("factors", {"": ROWS})
    assert "out of order by column 'sample_id'" in score(status=2)
    write("factors", {"": ROWS, "id": ROWS + 1})
    assert is_right(score())


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("order", [ROWS, SHUFFLED], ids=["in order", "shuffled"])
def test_ids_under_any_name(score, last, order):
    write("codes", {"frame": ROWS}, order, last), write("factors", {"frame": ROWS}, last=last)
    assert "--id-column frame" in score(status=2)
    assert is_right(score("--id-column", "frame"))
    if order is SHUFFLED:
        assert "--id-column frame" in score("--ignore-columns", "frame", status=2)


def test_ids_under_two_names_and_in_two_columns(score):
    write("codes", {"frame": ROWS}, SHUFFLED), write("factors", {"shot": ROWS})
    assert "--id-column frame,shot" in score("--ignore-columns", "frame,shot", status=2)
    assert is_right(score("--id-column", "frame,shot"))
    ids = {"video": [f"v{row // 50}" for row in ROWS], "frame": ROWS % 50}
    write("codes", ids, SHUFFLED), write("factors", dict(reversed(ids.items())))
    assert "repeats the label" in score("--id-column", "frame", "--ignore-columns", "video", status=2)
    assert is_right(score("--id-column", "video,frame"))


@pytest.mark.parametrize(
    "ids",
    [
        [2**60 + int(row) for row in ROWS],
        [f"{row // 100}.{row % 100}" for row in ROWS],  # 1.1 and 1.10
        [f"{row // 2:0{3 + row % 2}}" for row in ROWS],  # 007 and 0007
        [f"{row:03x}" for row in ROWS],  # 1e2 and 100
        ["NA", "null", *ROWS[2:]],
    ],
    ids=["long", "decimal", "zeros", "hexadecimal", "missing"],
)
def test_ids_are_text(score, ids):
    write("codes", {"id": ids}, SHUFFLED), write("factors", {"id": ids})
    assert is_right(score()) and is_right(score("--id-column", "id"))


def test_ids_that_a_program_has_respelt(score):
    write("codes", {"id": ROWS / 1}, SHUFFLED), write("factors", {"id": [f"{row:04}" for row in ROWS]})
    assert is_right(score())


def test_unsorted_ids_that_may_have_no_order_get_a_notice(score):
    write("codes", {}), write("factors", {"id": RNG.choice(10**6, 500, replace=False)})
    result = score()
    assert result["scores"]["mig"] == RIGHT and "out of order by column 'id'" in result["notices"][0]
    assert "has no such labels" in score("--id-column", "id", status=2)


@pytest.mark.parametrize("ids", [2**60 + ROWS, np.array([f"{row}.png" for row in ROWS])])
def test_ids_as_an_array_beside_the_codes(score, ids):
    write("factors", {"id": ids})
    np.savez("codes.npz", codes=CODES[SHUFFLED], ids=ids[SHUFFLED], names=np.array(["ant", "bee"] * 250))
    assert is_right(score(codes="codes.npz"))
    np.savez("codes.npz", codes=CODES[SHUFFLED], frame=ids[SHUFFLED])
    assert is_right(score("--id-column", "frame,id", codes="codes.npz"))


def test_factors_that_are_named_like_ids_stay_factors(score):
    write("codes", {})
    write("factors", {"object_id": FACTORS[:, 0], "refractive_index": 1 + RNG.random(500)})
    result = score()
    assert result["factor_names"][:2] == ["object_id", "refractive_index"]
    assert "'object_id' is taken as data" in result["stderr"]


def test_a_position_that_counts_in_both_tables_is_announced(score):
    write("codes", {"": ROWS % 250}), write("factors", {})
    assert "and also column 'u' of factors.csv" in score("--ignore-columns", "1")["stderr"]


def test_options_that_cannot_apply(score):
    write("codes", {"id": ROWS}), write("factors", {"id": ROWS})
    assert "no column 'idd'" in score("--id-column", "idd", status=2)
    assert "Choose one" in score("--id-column", "id", "--keep-columns", "id", status=2)


def test_imports_pair_rows_alike(capsys):
    write("codes", {"frame": ROWS}), write("factors", {"frame": ROWS}, SHUFFLED)
    images = np.broadcast_to((ROWS % 256).astype(np.uint8)[:, None, None], (500, 8, 8))
    np.savez("images.npz", images=images, frame=ROWS)
    for source in ("codes.csv", "images.npz"):
        command = ["data", "import", source, "--factors", "factors.csv", "--name", "mine", "--replace"]
        assert main(command) == 2 and "--id-column frame" in capsys.readouterr().err
        assert main([*command, "--id-column", "frame"]) == 0
        np.testing.assert_array_equal(dbench.load_dataset("mine").factors, FACTORS)
    command[2] = "codes.csv"
    assert main([*command, "--ignore-columns", "frame"]) == 2


@pytest.mark.parametrize("files", [{}, {"file": [f"{row}.png" for row in ROWS]}], ids=["alone", "with files"])
def test_an_id_column_beside_a_folder_of_images(files):
    Path("photos").mkdir()
    for row in range(30):
        Image.new("L", (8, 8), 8 * row).save(f"photos/{row}.png")
    write("factors", {"frame": ROWS + 100 * bool(files)} | files, SHUFFLED[SHUFFLED < 30])
    assert main(["data", "import", "photos", "--factors", "factors.csv", "--id-column", "frame"]) == 0
    np.testing.assert_array_equal(dbench.load_dataset("photos").factors, FACTORS[:30])


@pytest.mark.filterwarnings("ignore::dbench.ScoreWarning")
def test_in_python_an_index_among_the_codes_or_in_another_order_gets_a_notice():
    class Frame(np.ndarray):
        index = ROWS

    with_index = np.column_stack([CODES, SHUFFLED])
    assert (
        "Code 3 (counting from 0) numbers the rows"
        in dbench.score_report(FACTORS, with_index, "mig").notices[0]
    )
    factors, codes = FACTORS.view(Frame), CODES[SHUFFLED].view(Frame)
    assert dbench.score_report(factors, codes, "mig").notices == []
    codes.index = SHUFFLED
    assert "same index in different orders" in dbench.score_report(factors, codes, "mig").notices[0]
