import csv
import json
import random
import re
import shlex
import shutil
import subprocess
from ast import literal_eval
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

from dbench.cli.main import main
from dbench.registry import METRICS, MODELS
from dbench.reporting.collection import collect
from dbench.reporting.formats import escape_markdown, markdown_files, site_files
from dbench.reporting.pages import lay_out, reproduce_command
from dbench.reporting.pictures import cost_figure, table_boxplots
from dbench.reporting.tables import build_tables
from dbench.results.wording import printable
from tests.reporting.records import MARKUP, card, record, seeds, store, store_row
from tests.reporting.test_collection import search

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
    after = front.partition("## xycs")[2].partition("## Mean rank")[0]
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


@pytest.mark.parametrize("board", ["study", "markup", "splits"])
def test_every_link_and_picture_is_a_file_of_the_folder(board, request):
    out = request.getfixturevalue(board)
    targets = {
        (path.parent / target.partition("#")[0] if target[0] != "#" else path).resolve()
        for path, page in pages(out).items()
        for target in page.targets
    }
    assert all(target.is_file() and target.is_relative_to(out) for target in targets)
    assert {path for path in out.rglob("*.*") if path.suffix in (".png", ".csv", ".tex")} <= targets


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


@pytest.mark.parametrize(
    ("score", "values"),
    [("dcimig", [0.1, 0.5, 0.6, 0.93]), ("dcimig", [-14, 0, 0, 1]), ("mse", [1e-5, 1e-3, 1e-3, 0.5])],
)
def test_each_seed_is_a_dot_where_the_ticks_say(score, values):
    (table,) = build_tables(
        [*seeds("dae", values[1:], score), *seeds("vae", values[:1], score), record("wae", failed=True)]
    )
    plots = table_boxplots(table)
    (panel,) = plots.panels
    scale = np.log10 if score == "mse" else np.asarray
    read = np.poly1d(
        np.polyfit([place for place, _ in panel.ticks], scale([float(text) for _, text in panel.ticks]), 1)
    )
    strips = dict(zip(plots.labels, panel.strips, strict=True))
    places = [place for label in ("vae", "dae", "wae") for place, _ in strips[label].dots]
    assert min(places) > 0 and max(places) < 1
    np.testing.assert_allclose(read(places), scale(values), atol=1e-9)
    np.testing.assert_allclose(
        read(strips["dae"].quartiles), scale(np.percentile(values[1:], (25, 50, 75))), atol=1e-9
    )


@pytest.mark.parametrize("value", [0, 1, -3e-200, 1e300])
def test_equal_values_have_an_axis(value):
    (panel,) = table_boxplots(*build_tables(seeds("dae", [value] * 2))).panels
    assert panel.ticks and [place for place, _ in panel.strips[0].dots] == pytest.approx([0.5, 0.5])


def test_pages_say_what_they_show_and_what_to_read_first(tmp_path):
    results, dataset = tmp_path / "results", "3dshapes-rendered"
    for model in ("dae", "vae"):
        tuned = seeds(model, [0.5, 0.6], dataset=dataset, protocol="components")
        store_row(results, tuned, search=search(), card=card(settings_tried=1))
    said = {"summaries": {"model mine": "My <b>idea</b>."}, "model__source_digest": "a"}
    store(results, seeds("mine", [0.9, 0.9], dataset=dataset, protocol="components", **said))
    store(
        results,
        [
            *seeds("dae", [0.1] * 9, dataset=dataset),
            *seeds("ica", [0.1], dataset="xycs", model__takes_steps=False),
        ],
    )
    board = lay_out(collect([results]))
    for files in (markdown_files(board), site_files(board)):
        texts = {
            name.rpartition(".")[0]: Parsed(GITHUB.render(text) if name.endswith(".md") else text).text
            for name, text in files.items()
        }
        front, page = texts.get("index") or texts["README"], texts[f"tables/{dataset}-components"]
        assert f"Start with {dataset}, components" in front and "xycs is dbench's reconstruction" in front
        for meaning in (
            METRICS.summary("dcimig"),
            MODELS.summary("vae"),
            "My <b>idea</b>.",
            "principal components",
            "not results on the real 3dshapes",
        ):
            assert meaning in front and meaning in page
        assert "on other seeds than these: dae, vae." in page
        assert "steps=" not in texts["tables/xycs-quick"].partition("Shared by all rows")[0]


def compiles(folder, name, is_tidy=True):
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", name]
    done = subprocess.run(command, cwd=folder, input="", capture_output=True, text=True)
    assert done.returncode == 0 and (folder / name).with_suffix(".pdf").exists(), done.stdout[-2000:]
    assert "too large" not in done.stdout and not (is_tidy and "Overfull" in done.stdout), name


needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


@pytest.fixture
def committed(tmp_path):
    records = Path(__file__).parents[2] / "leaderboards" / "records"
    assert main(["leaderboard", str(records), "--out", str(tmp_path / "site"), "--format", "latex"]) == 0
    return tmp_path / "site"


@pytest.mark.slow
@needs_latex
@pytest.mark.parametrize("board", ["committed", "splits", "markup"])
def test_every_latex_file_compiles_alone_in_an_empty_folder(board, request, tmp_path):
    paths = sorted(request.getfixturevalue(board).rglob("*.tex"))
    assert len(paths) > 2
    for path in paths:
        (folder := tmp_path / path.stem).mkdir()
        shutil.copy(path, folder)
        compiles(folder, path.name, board != "markup")


@pytest.mark.slow
@needs_latex
def test_a_paper_can_input_a_table_and_a_chosen_one(splits, tmp_path, capsys):
    shutil.copy(splits / "tables/xyc-quick.tex", tmp_path)
    words = [
        "--table",
        "xyc-quick-splits",
        "--row",
        r"vae:$\beta$-VAE",
        "--row",
        "dae",
        "--row",
        r"supervised:\textsc{Top}",
    ]
    assert (
        main(["leaderboard", str(splits.parent / "records"), *words, "--caption", "$R^2$", "--latex-names"])
        == 0
    )
    (tmp_path / "chosen.tex").write_text(capsys.readouterr().out)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs, graphicx}\begin{document}"
        r"\input{xyc-quick}\input{chosen}\end{document}"
    )
    compiles(tmp_path, "paper.tex")
    assert "tab:xyc-quick-splits" in (tmp_path / "paper.aux").read_text()
