import ast
import graphlib
import subprocess
import sys
from pathlib import Path

from dbench.registry import DATASETS, METRICS, MODELS

ROOT = Path(__file__).parent.parent
# As docs/architecture.md lists them.
ORDER = """
    errors hashing files progress paths settings code_identity plugins registry
    inputs metrics datasets config results reporting networks models training evaluation theory figures
    execution tuning contributing api cli __main__
""".split()  # noqa: SIM905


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


def imports():
    """module -> the modules of dbench that it imports, inside functions and for annotations too."""
    files = {module_of(file): file for file in (ROOT / "dbench").rglob("*.py")}
    found = {}
    for module, file in files.items():
        names = [name for node in ast.walk(ast.parse(file.read_bytes())) for name in imported_by(node)]
        # The package's own names are found on first use.
        found[module] = {one if one in files else one.rpartition(".")[0] for one in names} & files.keys() - {
            "dbench"
        }
    return found


def test_there_is_no_circle_of_imports():
    order = list(graphlib.TopologicalSorter(imports()).static_order())  # raises if there is one
    assert order.index("dbench.execution.dispatch") < order.index("dbench.execution.slurm")


def test_each_package_imports_only_those_before_it():
    def place(module):
        return ORDER.index(module.split(".")[1])

    pairs = [(module, one) for module, theirs in imports().items() if module != "dbench" for one in theirs]
    assert [(module, one) for module, one in pairs if place(one) > place(module)] == []
