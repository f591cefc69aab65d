import ast
import configparser
import subprocess
import sys
from pathlib import Path

import pytest

import dbench
from dbench.registry import DATASETS, METRICS, MODELS

ROOT = Path(__file__).parent.parent


def modules_loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stderr.split()
    )


def test_metrics_results_and_reporting_never_import_torch():
    files = [
        file for name in ("metrics", "results", "reporting") for file in (ROOT / "dbench" / name).glob("*.py")
    ]
    imports = "\n".join(f"import dbench.{file.parent.name}.{file.stem}" for file in files)
    assert "torch" not in modules_loaded_by(imports)


def test_listing_names_loads_nothing_heavy():
    kinds = ("models", "datasets", "metrics", "networks", "protocols", "studies")
    code = f"from dbench.cli.main import main\nassert not any(main(['list', kind]) for kind in {kinds})\nmain([])"
    assert not {"torch", "sklearn", "matplotlib", "h5py"} & modules_loaded_by(code)


@pytest.mark.parametrize("package", ["execution", "training", "evaluation", "results"])
def test_the_runner_names_no_model_dataset_or_metric(package):
    names = {name for registry in (MODELS, DATASETS, METRICS) for name in registry.names()}
    for file in (ROOT / "dbench" / package).glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            assert not (isinstance(node, ast.Constant) and node.value in names), f"{file}:{node.lineno}"
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dbench.models."):
                assert node.module == "dbench.models.contract", f"{file}:{node.lineno}"


def test_the_package_list_is_complete():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(file.parent.relative_to(ROOT).parts) for file in (ROOT / "dbench").rglob("__init__.py")}
    assert set(setup["options"]["packages"].split()) == {*found, "dbench.gin_configs"}


def test_every_public_name_resolves():
    assert all(callable(getattr(dbench, name)) for name in dbench.__all__)
