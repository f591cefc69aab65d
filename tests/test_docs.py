"""The manual's links lead somewhere, and its commands work."""

import re
import shlex
from pathlib import Path

import pytest

from dbench.cli.main import main
from dbench.registry import DATASETS, MODELS, NETWORKS
from tests.isolation import in_this_process

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def commands(page):
    """Those in code blocks, fenced or indented, without the program's name. A synopsis is left out."""
    text = text_of(page).replace("\\\n", " ")
    blocks = [
        *re.findall(r"```\w*\n(.*?)```", text, re.DOTALL),
        *re.findall(r"^ {4}(.*)", text, re.MULTILINE),
    ]
    lines = re.findall(r"^(?:\$ |tools/)?dbench (.*)", "\n".join(blocks), re.MULTILINE)
    return [shlex.split(line.partition(" > ")[0], comments=True) for line in lines if "[--" not in line]


def documented(*names):
    """Every use of these commands, but for those that need the reader's own plugin or photos."""
    found = [words for page in PAGES for words in commands(page) if words[0] in names]
    assert {words[0] for words in found} == set(names)
    return [words for words in found if "--plugin" not in words and "photos" not in words]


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


@pytest.mark.slow
def test_the_readmes_plugin_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = {words[0]: words for words in commands("README.md") if "my_idea" in words}
    assert main(example["new"]) == 0
    assert main(example["check"]) == 0
    assert main([*example["run"], "--protocol", "smoke", "--seeds", "1"]) == 0
