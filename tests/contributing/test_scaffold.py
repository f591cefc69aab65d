import ast
import shlex
from pathlib import Path

import numpy as np
import pytest

import dbench
from dbench.cli.main import main


def test_a_new_model_passes_the_command_that_is_printed(capsys):
    assert main(["new", "model", "My-Idea"]) == 0
    command = shlex.split(capsys.readouterr().out.splitlines()[1])
    assert command == ["dbench", "check", "--plugin", "my_idea.py", "--model", "my_idea"]
    assert main(command[1:]) == 0


@pytest.mark.parametrize("kind", ["model", "dataset", "metric"])
def test_a_template_uses_public_names_alone(kind):
    main(["new", kind, "mine"])
    nodes = list(ast.walk(ast.parse(Path("mine.py").read_text())))
    used = {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "dbench"
    }
    assert f"register_{kind}" in used
    assert used <= set(dbench.__all__)
    assert not any(isinstance(node, ast.ImportFrom) for node in nodes)


def test_the_new_metric_gives_the_new_datasets_factors_full_marks():
    for kind, name in (("dataset", "my-squares"), ("metric", "float")):
        assert main(["new", kind, name]) == 0
    dbench.load_plugin("my_squares.py")
    dbench.load_plugin("float.py")
    data = dbench.load_dataset("my_squares")
    assert len(np.unique(data.pixels, axis=0)) == len(data) == 1024
    assert dbench.score(data.factors, -data.factors, ["float"]) == {"float": pytest.approx(1)}


@pytest.mark.parametrize(
    "name", ["taken", "dae", "mig", "../up", "2fast", "class", "random", "torch", "all", ""]
)
def test_nothing_is_written_under_a_name_that_cannot_work(name):
    Path("taken.py").write_text("precious")
    assert main(["new", "model", name]) == 2
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"taken.py": "precious"}
