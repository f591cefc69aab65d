import json
import subprocess
import sys

import numpy as np
import pytest

import dbench
from dbench.cli.main import main

NAMES = np.array(["ball", "café", "cube"])
RNG = np.random.default_rng(0)
FACTORS = np.column_stack([RNG.integers(3, size=400), RNG.integers(12, size=400)])
CODES = FACTORS + RNG.normal(scale=0.3, size=(400, 2))
SOME = ["mig", "dcimig", "sap"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("both.npz", codes=CODES, factors=FACTORS)
    np.save("codes.npy", CODES)


@pytest.fixture
def score(capsys):
    def score(*words, status=0, metrics="mig,dcimig,sap"):
        assert main(["score", *words, "--json", *(["--metrics", metrics] if metrics else [])]) == status
        output = capsys.readouterr()
        return output.err if status == 2 else json.loads(output.out)

    return score


def write(path, header, rows, separator=",", encoding="utf-8"):
    lines = [header, *(separator.join(map(str, row)) for row in rows)]
    with open(path, "w", encoding=encoding) as file:  # noqa: PTH123
        file.write("\n".join(lines))


def labelled(labels, table):
    return [[label, *row] for label, row in zip(labels, table.tolist(), strict=True)]


def test_same_numbers_as_in_python(score):
    result = score("both.npz", "--seed", "3", metrics="mig,z_min_var")
    assert result["scores"] == dbench.score(FACTORS, CODES, ["mig", "z_min_var"], seed=3)
    assert result["versions"].keys() == result["settings"].keys() == {"mig", "z_min_var"}


def test_spreadsheet_files_give_the_same_numbers(score):
    commas = [[str(value).replace(".", ",") for value in row] for row in labelled(range(400), CODES)]
    write("codes.csv", "Codes\n\n;z1;z2", commas, ";", "utf-16")
    write("factors.tsv", "forme\tcôté", zip(NAMES[FACTORS[:, 0]], FACTORS[:, 1], strict=True), "\t", "cp1252")
    result = score("--codes", "codes.csv", "--factors", "factors.tsv")
    assert result["scores"] == dbench.score(FACTORS, CODES, SOME)
    assert result["factor_names"] == ["forme", "côté"]


def test_the_other_file_settles_a_numbered_header(score):
    write("factors.csv", "0,1", FACTORS)
    np.save("factors.npy", FACTORS)
    assert score("--codes", "codes.npy", "--factors", "factors.csv")["scores"] == score("both.npz")["scores"]
    assert score("--codes", "factors.csv", "--factors", "factors.npy")["samples"] == 400


def test_rows_are_matched_by_identifier(score):
    names = [f"img{n}.png" for n in range(400)]
    write("codes.csv", "file,a,b", labelled(names, CODES)[::-1])
    write("factors.csv", "file,a,b", labelled(names, FACTORS))
    assert score("--codes", "codes.csv", "--factors", "factors.csv")["scores"] == score("both.npz")["scores"]
    write("codes.csv", "file,a,b", labelled(["other.png", *names[1:]], CODES))
    assert "line 2 has the label 'other.png'" in score(
        "--codes", "codes.csv", "--factors", "factors.csv", status=2
    )


def test_indices_in_different_orders_need_a_choice(score):
    write("codes.csv", ",a,b", labelled(range(400), CODES)[::-1])
    write("factors.csv", ",a,b", labelled(range(400), FACTORS))
    pair = "--codes", "codes.csv", "--factors", "factors.csv"
    assert "--match-rows" in score(*pair, status=2)
    assert score(*pair, "--match-rows", "label")["scores"] == dbench.score(FACTORS, CODES, SOME)
    assert score(*pair, "--match-rows", "order")["scores"] == dbench.score(FACTORS, CODES[::-1], SOME)


def test_without_factors_only_label_free_metrics_run(score):
    result = score("--codes", "codes.npy", metrics=None)
    assert result["scores"]["active_latents"] == 2
    assert "factors" in result["skipped"]["dcimig"]


def test_settings_and_kinds(score):
    result = score("both.npz", "--bind", "dcimig.bins=20", "--continuous", "2")
    expected = dbench.score(
        FACTORS, CODES, SOME, settings={"dcimig": {"bins": 20}}, continuous_factors=["factor_1"]
    )
    assert result["scores"] == expected != score("both.npz")["scores"]
    assert result["settings"]["dcimig"]["bins"] == 20


def test_references_and_details(score, capsys):
    result = score("both.npz", "--references", "--details")
    assert result["references"]["exact"]["dcimig"] > 0.95 > 0.1 > result["references"]["random"]["dcimig"]
    assert np.shape(result["details"]["mig"]["matrix"]) == (2, 2)
    assert main(["score", "both.npz", "--metrics", "mig,active_latents", "--references", "--details"]) == 0
    text = capsys.readouterr().out
    assert f"{result['scores']['mig']:.4f}" in text and "random codes" in text and "mig: matrix" in text


def test_a_crashed_metric_spares_the_others(score, tmp_path):
    (tmp_path / "broken.py").write_text(
        "import dbench\n@dbench.register_metric('broken', higher_is_better=True, range=(0, 1))\n"
        "def broken(representation, rng):\n    return 1 / 0\n"
    )
    result = score("both.npz", "--plugin", "broken.py", metrics="broken,mig", status=1)
    assert "ZeroDivisionError" in result["failed"]["broken"]
    assert list(result["scores"]) == ["mig"]


@pytest.mark.parametrize(
    ("codes", "message"), [(CODES[1:], "399 rows"), (CODES.T, "(2, 400)"), (CODES * np.nan, "NaN")]
)
def test_bad_arrays(score, codes, message):
    np.savez("bad.npz", codes=codes, factors=FACTORS)
    assert message in score("bad.npz", status=2)


@pytest.mark.parametrize("words", [[], ["both.npz", "--codes", "codes.npy"], ["--factors", "both.npz"]])
def test_unclear_arguments(score, words):
    assert "Give either" in score(*words, status=2)


def test_torch_is_never_imported():
    program = (
        "import sys; from dbench.cli.main import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", program, "score", "both.npz", "--bind", "dcimig.bins=5"], check=True
    )


def test_it_ends_with_what_became_of_each_factor(score, capsys):
    factors = np.indices((20, 20, 5)).reshape(3, -1).T
    write("named.csv", "x,y,size", factors.tolist())
    np.save("packed.npy", np.column_stack([factors[:, 2], 20 * factors[:, 0] + factors[:, 1]]))
    words = ["--codes", "packed.npy", "--factors", "named.csv"]
    assert main(["score", *words, "--metrics", "mig,recovery"]) == 0
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[-5:-2]] == [
        "x z1 1.00 1.00 shares one with y",
        "y – 0.00 1.00 shares one with x",
        "size z0 1.00 1.00 own latent",
    ]
    last = score(*words, metrics="recovery")["factors"][2]
    assert last == {
        "name": "size",
        "latent": 0,
        "alone": 1,
        "together": 1,
        "others": {},
        "verdict": "own latent",
    }


def test_exact_codes_of_a_circle_are_cut_at_a_typical_place(score):
    factors = np.indices((64, 64)).reshape(2, -1).T
    np.savez("circles.npz", codes=np.add(factors, [20, 41]) % 64, factors=factors)
    names = score("circles.npz", metrics="mig")["factor_names"]
    result = score(
        "circles.npz", "--references", "--cyclic", ",".join(names), metrics="dcimig,lms_pearson,recovery"
    )
    exact = result["references"]["exact"]
    zeros = np.random.default_rng(0).integers(64, size=(41, 2))
    typical = np.median([dbench.score(factors, (factors + zero) % 64, "dcimig")["dcimig"] for zero in zeros])
    assert exact["dcimig"] == pytest.approx(typical, abs=0.02)
    # Cut at s of a turn, the correlation is 1 - 6 s (1 - s).
    cuts = np.random.default_rng(0).uniform(size=(10_000, 2))
    assert exact["lms_pearson"] == pytest.approx(
        100 * np.median(abs(1 - 6 * cuts * (1 - cuts)).mean(1)), abs=5
    )
    assert min(exact["recovery"], result["scores"]["recovery"]) > 0.98
    assert "unknown factor 'hue'" in score("circles.npz", "--cyclic", "hue", status=2)
