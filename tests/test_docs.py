"""The manual's links lead somewhere, its commands work, and its walk-throughs can be followed."""

import csv
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from dbench.cli.main import main
from dbench.registry import DATASETS, MODELS, NETWORKS
from dbench.results.store import find_runs
from tests.installing import ROOT, call, copy_of_checkout, git_url, install, wheel_from_sdist
from tests.isolation import in_this_process

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
WALK_THROUGHS = ("new-model.md", "named-latents.md", "checking-a-row.md")


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def fenced(text):
    """Each block's language and code."""
    return re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL)


def commands(page):
    """Those in code blocks, fenced or indented, without the program's name. A synopsis is left out."""
    text = text_of(page).replace("\\\n", " ")
    blocks = [*(code for _, code in fenced(text)), *re.findall(r"^ {4}(.*)", text, re.MULTILINE)]
    lines = re.findall(r"^(?:\$ |tools/)?dbench (.*)", "\n".join(blocks), re.MULTILINE)
    return [shlex.split(line.partition(" > ")[0], comments=True) for line in lines if "[--" not in line]


def documented(*names):
    """Every use of these commands outside the walk-throughs, unless it needs the reader's own plugin."""
    pages = [page for page in PAGES if page.name not in WALK_THROUGHS]
    found = [words for page in pages for words in commands(page) if words[0] in names]
    assert {words[0] for words in found} == set(names)
    return [words for words in found if "--plugin" not in words]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", text_of(page)):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(linked), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], (
                target
            )


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if page.name not in text_of("README.md")] == []


def test_the_manual_stays_short():
    assert sum(len(text_of(page).split()) for page in PAGES if page.name != "CONTRIBUTING.md") < 25_000


def test_the_readmes_table_has_the_leaderboards_figures():
    results = text_of("README.md").partition("## Results")[2].partition("\n## ")[0]
    (_, *datasets), *rows = (line[2:-2].split(" | ") for line in re.findall(r"^\| .*", results, re.MULTILINE))
    assert rows and datasets
    for place, dataset in enumerate(datasets, 1):
        tables = (ROOT / "leaderboards" / "tables").glob(f"{dataset.strip('`')}-components*.md")
        published = re.sub(r"[*†]", "", "\n".join(map(text_of, tables)))
        for row in rows:
            model = row[0].split("`")[1]
            assert re.search(rf"^\| {model}\b[^|]*\| \d+ \| {row[place]} ", published, re.MULTILINE), row


@pytest.mark.parametrize(
    ("registry", "page"),
    [(MODELS, "models"), (NETWORKS, "models"), (DATASETS, "datasets")],
    ids=["models", "networks", "datasets"],
)
def test_every_built_in_is_documented(registry, page):
    names = filter(registry.is_installed, registry.names())
    assert [name for name in names if f"`{name}`" not in text_of(f"docs/{page}.md")] == []


@pytest.mark.parametrize("words", documented("run", "sweep", "tune"), ids=" ".join)
def test_training_commands_are_accepted(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main([*(word for word in words if word != "--estimate"), "--dry-run"]) == 0


@in_this_process()
def test_commands_that_read_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.gin").write_text(
        "study.models = ['dae', 'beta_vae']\nstudy.datasets = ['xyc']\n"
        "study.variants = [{}, {'dae.euler': False}]"
    )
    assert main(["sweep", "study.gin", "--protocol", "smoke", "--metrics", "dcimig,mse", "--jobs", "1"]) == 0
    for words in documented("list", "status", "leaderboard", "compare", "evaluate", "plot"):
        words = [re.sub(r"(?<=[/-])quick\b", "smoke", word) for word in words]
        words = [str(next(Path().glob(word))) if "*" in word else word for word in words]
        # The figures have tests of their own, and drawing them all takes long.
        assert main([*words, "--figures", "losses"] if words[0] == "plot" else words) == 0, words


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The address of a repository, and the PATH of a user who has installed its wheel."""
    folder = tmp_path_factory.mktemp("installed")
    checkout = copy_of_checkout(folder / "checkout", "docs", "leaderboards")
    git_url(checkout)
    return checkout.as_uri(), install(wheel_from_sdist(checkout), folder / "venv")[1]


@pytest.fixture
def follow(installed, tmp_path, monkeypatch):
    """Types a page's blocks into one shell, and gives what they print. Scaling up is only planned."""
    address, path = installed
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DBENCH_DATA", str(tmp_path / "data"))

    def follow(page):
        steps, more = map(fenced, text_of(f"docs/{page}").split("## Scaling up"))
        script = [f"python -c {shlex.quote(code)}" if kind == "python" else code for kind, code in steps]
        script += [f"{code.rstrip()} --dry-run" for _, code in more]
        typed = "\n".join(script).replace(" URL ", f" {address} ")
        return call("bash", "-ec", typed, env=os.environ | {"PATH": path}, input="")

    return follow


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_from_a_new_model_to_a_table(follow):
    follow("new-model.md")
    table = Path("table.tex").read_text()
    published = next(ROOT.glob("leaderboards/records/arrow-rendered/components/torus_vae-*"))
    for name, folder in ("Ours", "results"), ("Torus VAE", published):
        scores = [run.read()["scores"]["dcimig"] for run in find_runs([folder])]
        assert re.search(rf"^{name} & {len(scores)} & [^&]*{np.mean(scores):.3f} ", table, re.MULTILINE)
    assert "look" in table and "not tuned alike" in table and Path("preview.pdf").exists()


@pytest.mark.slow
def test_from_images_to_named_latents(follow, page):
    printed = follow("named-latents.md")
    assert printed.count("own latent") == 3
    codes, answers = (
        {row["file"]: row for row in csv.DictReader(Path(name).read_text().splitlines())}
        for name in ("codes.csv", "answers.csv")
    )
    assert len(codes) == 20
    radii = [(float(codes[file]["z1 (radius)"]), float(answers[file]["radius"])) for file in codes]
    assert np.corrcoef(np.transpose(radii))[0, 1] > 0.95
    for file, code in codes.items():
        assert ("disc", "square", "triangle")[int(3 * float(code["z0 (shape)"]))] == answers[file]["shape"]
        assert abs((360 * float(code["z2 (hue)"]) - float(answers[file]["hue"]) + 180) % 360 - 180) < 15
    page.goto(Path("photos.html").absolute().as_uri())
    assert "triangle" in page.inner_text("body")


@pytest.mark.slow
def test_checking_a_published_row(follow):
    printed = follow("checking-a-row.md")
    assert "is up to date" in printed and "1 retrained" in printed
    claim = re.search(r"([\d.]+) ± \d\.\d+", text_of("docs/checking-a-row.md"))
    assert claim[0] in text_of("leaderboards/tables/arrow-rendered-components.md") and claim[1] in printed
