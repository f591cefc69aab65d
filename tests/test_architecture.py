import ast
import graphlib
import subprocess
import sys
from pathlib import Path

from dbench.registry import DATASETS, METRICS, MODELS

ROOT = Path(__file__).parent.parent


def sources(*names):
    """The files of these modules and packages, sub-packages included."""
    files = sorted((ROOT / "dbench").rglob("*.py"))
    return [file for file in files if file.relative_to(ROOT).with_suffix("").parts[1] in names]


def module_of(file):
    return ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imported_by(node):
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def modules_loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stderr.split()
    )


def test_metrics_results_and_reporting_never_import_torch():
    imports = "\n".join(f"import {module_of(file)}" for file in sources("metrics", "results", "reporting"))
    assert "torch" not in modules_loaded_by(imports)


def test_inputs_know_nothing_of_datasets():
    for file in sources("inputs"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            assert not any(name.startswith("dbench.datasets") for name in imported_by(node)), file


def test_listing_names_loads_nothing_heavy():
    kinds = ("models", "datasets", "metrics", "networks", "protocols", "studies")
    code = f"from dbench.cli.main import main\nassert not any(main(['list', kind]) for kind in {kinds})\nmain([])"
    assert not {"torch", "sklearn", "matplotlib", "h5py"} & modules_loaded_by(code)


def test_the_runner_names_no_model_dataset_or_metric():
    names = {name for registry in (MODELS, DATASETS, METRICS) for name in registry.names()}
    for file in sources("api", "execution", "training", "evaluation", "results"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            assert not (isinstance(node, ast.Constant) and node.value in names), f"{file}:{node.lineno}"
            for name in imported_by(node):
                if name.startswith("dbench.models."):
                    assert name.split(".")[2] == "contract", f"{file}:{node.lineno}"


def test_public_names_load_their_libraries_on_first_use():
    assert not {"torch", "sklearn"} & modules_loaded_by("import dbench")
    assert "torch" in modules_loaded_by("from dbench import *")


def test_execution_has_no_circle():
    files = {module_of(file): ast.parse(file.read_text(encoding="utf-8")) for file in sources("execution")}
    imports = {
        module: {
            one
            for node in ast.walk(tree)
            for name in imported_by(node)
            for one in (name, name.rpartition(".")[0])
        }
        for module, tree in files.items()
    }
    order = list(graphlib.TopologicalSorter(imports).static_order())  # raises if there is one
    assert order.index("dbench.execution.dispatch") < order.index("dbench.execution.slurm")
