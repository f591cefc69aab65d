import pytest

from dbench.config.layers import Overrides
from dbench.errors import InputError

CLEAN = "# Réglages\ndae.alpha = 0.05\ntraining.betas = (0.8,\n  0.5)\n"


def read(tmp_path, content):
    path = tmp_path / "mine.gin"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    overrides = Overrides([path])
    overrides.check(["xyc"])
    return {binding.key: binding.value for binding in overrides.layers[0]}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(" = ", "\u00a0=\u00a0"),
        "A = 0.05\nDAE.alpha = %A\ntraining:\n  betas = [0.8, 0.5]\n",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == {"dae.alpha": 0.05, "training.betas": (0.8, 0.5)}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("beta = 4", "macro that nothing uses"),
        ("dae.alpha = %missing", "has no value"),
        ("dae.alhpa = 1", "Did you mean alpha"),
        ("dea.alpha = 1", "Did you mean dae"),
        ("xcy/dae.alpha = 1", "Unknown scope"),
        ("dae.alpha = 'big'", "must be a number"),
        ("dae.alpha = 0,5", "decimal point"),
        ("dae.euler = false", "capitalised"),
        ("dataset.split = random", "the value cannot be read.* text in quotes"),
        ("dae.singular_ratios = [1, 1", "never closed"),
        ("networks.family = @conv", "plain values"),
        ("import os", "may not import code"),
        ("include 'nowhere.gin'", "nowhere.gin"),
        ("dataset.colour = 1", "no setting 'colour'"),
    ],
)
def test_a_fault_names_its_file_line_and_cause(tmp_path, line, cause):
    with pytest.raises(InputError, match=rf"mine\.gin, line 3: .*{cause}"):
        read(tmp_path, f"training.steps = 5\n# a = comment\n{line}\n")


def test_a_file_that_includes_itself(tmp_path):
    (tmp_path / "other.gin").write_text("include 'mine.gin'\n")
    with pytest.raises(InputError, match="includes itself"):
        read(tmp_path, "include 'other.gin'\n")


def test_includes_are_found_beside_the_file_and_among_the_built_ins(tmp_path):
    (tmp_path / "other.gin").write_text("dae.alpha = 0.3\n")
    values = read(tmp_path, "include 'other.gin'\ninclude 'networks/toy.gin'\n")
    assert (values["dae.alpha"], values["conv.kernel_size"]) == (0.3, 10)


def test_an_empty_file_gets_a_notice(tmp_path, caplog):
    assert read(tmp_path, "# dae.alpha = 0.3\n") == {}
    assert "mine.gin sets nothing" in caplog.text
