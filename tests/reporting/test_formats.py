import csv
import json
import random
import re
import shlex
import shutil
import subprocess
from ast import literal_eval
from html.parser import HTMLParser

import numpy as np
import pytest
from markdown_it import MarkdownIt

from dbench.reporting.formats import escape_markdown
from dbench.reporting.pages import reproduce_command
from dbench.reporting.pictures import boxplot_figure, cost_figure
from dbench.reporting.tables import build_tables
from dbench.results.wording import printable
from tests.reporting.records import MARKUP, record, seeds

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Parsed(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.targets, self.text = [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.targets += [value for name, value in attributes if name in ("href", "src") and value != "data:,"]

    def handle_data(self, data):
        self.text += data


def pages(out):
    return {path: Parsed(path.read_text()) for path in out.rglob("*.html")} | {
        path: Parsed(GITHUB.render(path.read_text())) for path in out.rglob("*.md")
    }


def command_of(records):
    return reproduce_command(build_tables(records)[0].rows[0])


def test_every_format_gives_the_same_independently_computed_numbers(study):
    runs = [
        json.loads(path.read_text()) for path in study.parent.glob("records/xy/quick/vae-*/*/result.json")
    ]
    values = [run["scores"]["dcimig"] for run in runs if run["status"] == "ok"]
    mean, se = np.mean(values), np.std(values, ddof=1) / np.sqrt(7)
    for suffix, sign in (("md", "±"), ("html", "±"), ("tex", r"$\pm$")):
        text = (study / "tables" / f"xy-quick.{suffix}").read_text()
        assert f"{mean:.3f} {sign} {se:.3f}" in text and "7 of 8" in text and "exact codes" in text
    lines = csv.DictReader((study / "leaderboard.csv").read_text().splitlines())
    (line,) = (
        one for one in lines if (one["dataset"], one["label"], one["score"]) == ("xy", "vae", "dcimig")
    )
    score = json.loads((study / "leaderboard.json").read_text())["tables"][0]["rows"][-1]["scores"]["dcimig"]
    for found in (line, score):
        assert [float(found[key]) for key in ("n", "mean", "se")] == pytest.approx([7, mean, se])
    assert line["failed"] == "1"


def test_runs_csv_has_a_line_for_each_seed_with_its_scores_and_settings(study):
    lines = {one["id"]: one for one in csv.DictReader((study / "runs.csv").read_text().splitlines())}
    runs = [json.loads(path.read_text()) for path in study.parent.glob("records/**/result.json")]
    assert len(lines) == len(runs) == 64
    for run in runs:
        line = lines[run["id"]]
        assert (line["seed"], line["status"]) == (str(run["seed"]), run["status"])
        assert line["dcimig"] == str(run["scores"].get("dcimig", ""))
        assert line[f"{line['model']}.euler"] == str(run["model"]["settings"]["euler"])
        assert json.loads(line["training.betas"]) == run["training"]["betas"]


def test_the_front_page_names_each_tables_leaders(study):
    front = (study / "README.md").read_text()
    after = front.partition("## xycs")[2].partition("## Score against cost")[0]
    assert re.findall(r"^\| (.+?) \|", after, re.M) == ["model", "dae", "dae (euler=False)", "beta_vae"]
    assert "–" not in front


def test_each_row_stands_at_its_cost_and_mean():
    (table,) = build_tables(
        one
        for model, values, seconds in (("vae", [0.1, 0.3], 5), ("dae", [0.6, 0.8], 50))
        for one in seeds(model, values, timings__training_seconds=seconds)
    )
    (axes,) = cost_figure([table]).axes
    np.testing.assert_allclose(
        [bar.lines[0].get_xydata()[0] for bar in axes.containers], [[50, 0.7], [5, 0.2]]
    )
    assert [text.get_text() for text in axes.texts] == ["dae"]


@pytest.mark.parametrize("board", ["study", "markup"])
def test_every_link_and_picture_is_a_file_of_the_folder(board, request):
    out = request.getfixturevalue(board)
    targets = {
        (path.parent / target).resolve() for path, page in pages(out).items() for target in page.targets
    }
    assert all(target.is_file() and target.is_relative_to(out) for target in targets)
    assert set(out.rglob("*.png")) <= targets


def test_text_stays_text_in_html_and_markdown(markup):
    for path, page in pages(markup).items():
        assert page.tags.count("script") == (path.suffix == ".html")
        assert page.tags.count("h1") == 1 and "b" not in page.tags
        assert (printable(MARKUP) if path.parent.name == "tables" else "<b>[x](y) $_") in page.text


def test_markdown_escaping_round_trips_any_text():
    generator = random.Random(0)
    for _ in range(1000):
        text = "".join(generator.choices("\\`*_{}[]()<>#+-=.!|~$&:;@ a1", k=generator.randint(1, 8))).strip()
        page = Parsed(GITHUB.render(escape_markdown(text)))
        assert (page.text.strip(), page.tags) == (text, ["p"] if text else [])


def test_no_csv_cell_is_a_formula_and_no_file_holds_control_characters(markup):
    for name in ("leaderboard.csv", "runs.csv"):
        cells = [cell for line in csv.reader((markup / name).read_text().splitlines()) for cell in line]
        assert f"'{printable(MARKUP)}" in cells and not any(
            cell.startswith(("=", "+", "@")) for cell in cells
        )
    assert {path.name for path in markup.parent.iterdir()} == {"records", "out"}
    for path in markup.rglob("*.*"):
        assert re.fullmatch(r"[\w-]+\.[a-z]+", path.name, re.ASCII)
        assert path.suffix == ".png" or path.read_text().replace("\n", "").isprintable()


def test_a_command_quotes_its_values():
    words = shlex.split(command_of([record(model__overrides={"dae.note": MARKUP}, model__source_digest="a")]))
    key, _, value = words[words.index("--bind") + 1].partition("=")
    assert (key, literal_eval(value), words[-2:]) == ("dae.note", MARKUP, ["--plugin", "dae.py"])


@pytest.mark.parametrize(
    "change", [{"model": "--help"}, {"dataset": "a,b"}, {"model__overrides": {"import json\ndae.alpha": 1}}]
)
def test_no_command_is_shown_for_names_that_would_be_read_as_code(change):
    assert command_of([record(**change)]) is None


@pytest.mark.parametrize(
    ("numbers", "flag"), [([0, 1, 2], "3"), ([3], "3-3"), ([5, 6], "5-6"), ([0, 7], "0,7")]
)
def test_a_command_names_exactly_the_rows_seeds(numbers, flag):
    assert f" --seeds {flag} " in command_of([record(seed=seed) for seed in numbers])


def test_each_seed_is_a_dot():
    (table,) = build_tables(
        [*seeds("dae", [0.1, 0.5, 0.5]), *seeds("vae", [0.3]), record("wae", failed=True)]
    )
    (axes,) = boxplot_figure(table).axes
    dots = [(x, round(y)) for collection in axes.collections for x, y in collection.get_offsets()]
    assert dots == [(0.1, 0), (0.5, 0), (0.5, 0), (0.3, 1)]
    assert [label.get_text() for label in axes.get_yticklabels()] == [
        "dae, n = 3",
        "vae, n = 1",
        "wae, n = 0 of 1",
    ]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("board", ["study", "markup"])
def test_latex_compiles(board, request, tmp_path):
    command = [
        "pdflatex",
        "-halt-on-error",
        "-no-shell-escape",
        f"-output-directory={tmp_path}",
        "leaderboard.tex",
    ]
    done = subprocess.run(
        command, cwd=request.getfixturevalue(board), input="", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:]
    assert "too large" not in done.stdout and (board == "markup" or "Overfull" not in done.stdout)
