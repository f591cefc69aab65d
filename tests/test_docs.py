"""The manual's links lead somewhere, and its commands work."""

import re
import shlex
from pathlib import Path

import pytest

from dbench.cli.main import main
from dbench.registry import DATASETS, MODELS, NETWORKS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def commands(page):
    blocks = re.findall(r"```(?:bash|sh)\n(.*?)```", text_of(page), re.DOTALL)
    lines = (shlex.split(line, comments=True) for block in blocks for line in block.splitlines())
    return [words[1:] for words in lines if words and words[0] in ("dbench", "tools/dbench")]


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


@pytest.mark.parametrize(
    "page", ["README.md", "docs/configuration.md", "docs/datasets.md", "docs/disentanglement-lib.md"]
)
def test_training_commands_are_accepted(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = [words for words in commands(page) if words[0] == "run" and "--plugin" not in words]
    assert runs
    for words in runs:
        assert main([*words, "--dry-run"]) == 0, words


@pytest.mark.slow
def test_the_readmes_plugin_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    new, check, run, _ = (words for words in commands("README.md") if "my_idea" in " ".join(words))
    assert [main(new), main(check), main([*run, "--protocol", "smoke", "--seeds", "1"])] == [0, 0, 0]
