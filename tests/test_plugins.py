import hashlib
import json
import os
import py_compile
import subprocess
import sys
import types
from pathlib import Path

import pytest

import dbench
from dbench.cli.main import main
from dbench.errors import InputError
from dbench.registry import METRICS, MODELS
from tests.contributing.parts import in_scratch_folder  # noqa: F401
from tests.isolation import forget_entry_points

METRIC = (
    "import dbench\n{imports}\n@dbench.register_metric('mine')\ndef mine(given, rng):\n    return {value}\n"
)
NETWORKS = """
import math, dbench
from torch import nn

@dbench.register_networks("flat")
class Flat(dbench.Networks):
    def encoder(self, outputs):
        return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(self.image_shape), outputs))

    def decoder(self, inputs, channels=None):
        return nn.Sequential(nn.Linear(inputs, math.prod(self.image_shape)), nn.Unflatten(1, self.image_shape))
"""
PROJECT = """
[project]
name = "lab-plugins"
version = "1"
[tool.setuptools]
packages = ["lab"]
[project.entry-points."dbench.models"]
idea = "lab.idea"
broken = "lab.broken"
absent = "lab.idea"
[project.entry-points."dbench.datasets"]
squares = "lab.squares"
[project.entry-points."dbench.metrics"]
closeness = "lab.closeness:closeness"
[project.entry-points."dbench.networks"]
flat = "lab.flat"
"""
RUN = {"protocol": "smoke", "metrics": "closeness", "bindings": ["networks.family='flat'", "idea.strength=3"]}
FILES = ("idea.py", "squares.py", "closeness.py", "flat.py")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def loaded(path="plugin.py"):
    dbench.load_plugin(path)
    entry = METRICS.get("mine")
    return entry.source_digest, entry.target(None, None)


def write_all_kinds():
    for kind, name in (("model", "idea"), ("dataset", "squares"), ("metric", "closeness")):
        assert main(["new", kind, name]) == 0
    write({"flat.py": NETWORKS})


def test_an_edit_changes_the_digest_but_a_move_or_line_ends_do_not():
    source = METRIC.format(imports="", value=1)
    write({"plugin.py": source, "far/away.py": source.replace("\n", "\r\n")})
    first = loaded()
    assert loaded("far/away.py") == first
    write({"plugin.py": METRIC.format(imports="", value=2)})
    assert loaded()[0] != first[0]


@pytest.mark.parametrize(
    ("imports", "files"),
    [
        ("from helper import VALUE", {"helper.py": "VALUE = 1"}),
        ("from outer import VALUE", {"inner.py": "VALUE = 1", "outer.py": "from inner import *"}),
        ("from kit import VALUE", {"kit/part.py": "VALUE = 1", "kit/__init__.py": "from .part import VALUE"}),
        ("import kit.part; VALUE = kit.VALUE", {"kit/__init__.py": "VALUE = 1", "kit/part.py": ""}),
        ("from bare.part import VALUE", {"bare/part.py": "VALUE = 1"}),
    ],
)
def test_an_edited_neighbour_changes_both_the_digest_and_the_code_that_runs(imports, files):
    write({"plugin.py": METRIC.format(imports=imports, value="VALUE"), **files})
    edited = Path(next(iter(files)))
    py_compile.compile(edited)
    digest, _ = loaded()
    write({"unrelated.py": "x = 1"})
    assert loaded() == (digest, 1)
    stamp = edited.stat()
    edited.write_text("VALUE = 2")
    os.utime(edited, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    new_digest, value = loaded()
    assert (new_digest != digest, value) == (True, 2)


LAB = {
    "far/lab/__init__.py": "",
    "far/listed/__init__.py": "__all__ = ['loss']",
    "far/listed/loss.py": "from farther import VALUE",
    "far/lab/loss.py": "from .parts import VALUE",
    "far/lab/parts.py": "from farther import VALUE",
    "other/farther.py": "VALUE = 1",
}


@pytest.fixture
def on_the_path(monkeypatch):
    write(LAB)
    for folder in ("far", "other"):
        monkeypatch.syspath_prepend(Path(folder).resolve())


@pytest.mark.parametrize(
    ("imports", "value"),
    [
        ("from lab.loss import VALUE", "VALUE"),
        ("import lab.loss", "lab.loss.VALUE"),
        ("from listed import *", "loss.VALUE"),
        ("import importlib", "importlib.import_module('lab.loss').VALUE"),
        ("def late():\n    from lab import loss\n    return loss.VALUE", "late()"),
    ],
)
def test_her_own_modules_count_wherever_they_lie(on_the_path, imports, value):
    write({"here/plugin.py": METRIC.format(imports=imports, value=value)})
    first = loaded("here/plugin.py")
    write({"far/lab/unused.py": "x = 1"})
    assert loaded("here/plugin.py") == first
    write({"other/farther.py": "VALUE = 2"})
    second = loaded("here/plugin.py")
    assert (first[1], second[1], first[0] != second[0]) == (1, 2, True)
    # A run's copy is whole, and is not what the plugin imports afterwards.
    write({f"copy/{name}": text.decode() for name, text in METRICS.get("mine").sources.items()})
    write({"other/farther.py": "VALUE = 1"})
    assert (loaded("copy/plugin.py"), loaded("here/plugin.py")) == (second, first)


@pytest.mark.parametrize(
    ("files", "is_hers"),
    [
        ({}, False),
        ({"direct_url.json": '{"url": "file:///lab", "dir_info": {}}', "INSTALLER": "pip"}, True),
        ({"direct_url.json": '{"url": "file:///build", "dir_info": {}}', "INSTALLER": "conda"}, False),
    ],
)
def test_an_installed_package_counts_only_if_it_came_from_a_folder(monkeypatch, files, is_hers):
    about = {
        f"site-packages/kit-1.dist-info/{name}": text
        for name, text in (files | {"RECORD": "kit.py,,"}).items()
    }
    write({**about, "site-packages/kit.py": "", "plugin.py": METRIC.format(imports="import kit", value=1)})
    monkeypatch.syspath_prepend(Path("site-packages").resolve())
    first = loaded()
    write({"site-packages/kit.py": "x = 1"})
    assert (loaded() != first) == is_hers
    del sys.modules["kit"]


def test_a_run_whose_id_left_out_her_modules_still_opens(on_the_path):
    source = METRIC.format(imports="from lab.loss import VALUE", value="VALUE")
    write({"plugin.py": source})
    own_text_alone = repr(["mine", [hashlib.sha256(source.encode()).hexdigest()], None])
    released = hashlib.sha256(own_text_alone.encode()).hexdigest()
    assert loaded()[0] != released and METRICS.get("mine").made(released)
    assert not METRICS.get("mine").made("0" * 64)


@pytest.mark.slow
def test_an_edited_loss_on_the_python_path_makes_a_new_run(monkeypatch):
    model = (
        "import dbench\nfrom lab.loss import VALUE\nfrom dbench.models.vae import VAE\n"
        "@dbench.register_model('mine')\nclass Mine(VAE):\n"
        "    def regulariser(self, posterior, step): return VALUE * posterior.kl()\n"
    )
    write({**LAB, "here/mine.py": model})
    folders = [Path("far"), Path("other"), Path(dbench.__file__).parents[1]]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(str(folder.resolve()) for folder in folders))
    run = "run --plugin here/mine.py --model mine --dataset xy --protocol smoke --metrics mse"
    for value in (1, 9):
        write({"other/farther.py": f"VALUE = {value}"})
        subprocess.run([sys.executable, "-m", "dbench", *run.split()], check=True)
    assert len({json.loads(path.read_text())["scores"]["mse"] for path in Path().rglob("result.json")}) == 2


def test_each_plugin_gets_its_own_neighbour_and_never_in_place_of_a_library():
    source = METRIC.format(
        imports="import helper, json, numpy", value="helper.VALUE + len(json.dumps(numpy.ndim(0)))"
    )
    write(
        {
            "a/plugin.py": source,
            "a/helper.py": "VALUE = 10",
            "b/plugin.py": source,
            "b/helper.py": "VALUE = 20",
        }
    )
    write({"b/json.py": "raise SystemExit", "b/numpy.py": "raise SystemExit"})
    assert [loaded(f"{folder}/plugin.py")[1] for folder in "aba"] == [11, 21, 11]


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({"plugin.py": "x = 1\ndef f(:"}, "plugin.py, line 2"),
        ({"plugin.py": "\n\nimport not_installed"}, "plugin.py, line 3: ModuleNotFoundError"),
        ({"plugin.py": "import json\njson.loads('{')"}, "plugin.py, line 2: JSONDecodeError"),
        ({"plugin.py": "raise SystemExit(0)"}, "plugin.py, line 1: SystemExit"),
        ({"plugin.py": "import helper", "helper.py": "\n1 / 0"}, "helper.py, line 2: ZeroDivisionError"),
        ({"plugin.py": "import helper", "helper.py": "\n)"}, "helper.py, line 2"),
        (
            {"plugin.py": "import dbench\n@dbench.register_model\nclass A: pass"},
            "plugin.py, line 2: A model needs",
        ),
        ({"plugin.py": "\0"}, "plugin.py"),
        ({}, "There is no plugin file"),
    ],
)
def test_a_broken_plugin_names_its_file_and_line(capsys, files, place):
    write(files)
    assert main(["list", "models", "--plugin", "plugin.py"]) == 2
    assert place in capsys.readouterr().err
    assert main(["list", "models"]) == 0


@pytest.fixture
def cell(monkeypatch):
    """Runs a notebook cell, and gives the digest of the model then registered."""
    notebook = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)

    def run(source):
        exec(source, vars(notebook))
        return MODELS.get("mine").source_digest

    return run


NOTEBOOK = """
import dbench, torch
from dbench.models.ae import Autoencoder
SCALE, WIDTHS, calls = 1, [1], 0
def helper(codes, power=1): return codes**power
class Base(Autoencoder):
    @property
    def shift(self): return 1
@dbench.register_model("mine")
class Mine(Base):
    @staticmethod
    def gain(): return 1
    @torch.enable_grad()
    def encode(self, images):
        global calls
        calls += 1
        return helper(super().encode(images)) * SCALE * WIDTHS[0] * self.gain() + self.shift + 0
"""


@pytest.mark.parametrize(
    "edit",
    [
        ("= 1, [1]", "= 2, [1]"),
        ("[1],", "[2],"),
        ("power=1", "power=2"),
        ("codes**power", "codes*power"),
        ("shift(self): return 1", "shift(self): return 2"),
        ("gain(): return 1", "gain(): return 2"),
        ("+ 0", "+ 1"),
    ],
)
def test_any_edit_in_a_notebook_changes_the_digest(cell, edit):
    first = cell(NOTEBOOK)
    assert cell("\n\n" + NOTEBOOK) == first
    assert cell(NOTEBOOK.replace(*edit)) != first


HOLDER = """
import argparse, dbench, functools, numpy, torch
HELD, LOG, last = {}, [], torch.zeros(1)
@dbench.register_model("mine")
class Mine(dbench.Model):
    def loss(self, batch, step):
        global last
        last = batch
        LOG.append(HELD)
    def facts(self): return last
"""


@pytest.mark.parametrize(
    "value",
    [
        "{{'beta': {}}}",
        "numpy.array([1.0, {}])",
        "[torch.tensor({}.0)]",
        "argparse.Namespace(beta={})",
        "functools.partial(pow, exp={})",
        "torch.nn.PReLU(init={})",
    ],
)
def test_a_notebooks_values_count_and_what_training_leaves_does_not(cell, value):
    one, two = value.format(1), value.format(2)
    first = cell(HOLDER.format(one))
    assert cell("Mine.loss(None, torch.ones(2), 0)") == first
    assert cell(f"HELD = {two}") != first
    assert cell(f"HELD = {one}") == first
    assert cell(HOLDER.format(two)) != first == cell(HOLDER.format(one))


def test_in_a_notebook_the_later_definition_trains_and_reuses_nothing(cell):
    def run():
        records = dbench.run("mine", "xy", 2, protocol="smoke", steps=2, metrics="mse")
        return [(record["id"], record["scores"]["mse"]) for record in records]

    cell(NOTEBOOK)
    first = run()
    assert run() == first
    cell(NOTEBOOK.replace("+ 0", "+ 5"))
    second = run()
    cell("SCALE = 9")
    assert len({value for pair in (*first, *second, *run()) for value in pair}) == 12


def test_one_factory_gives_each_product_its_own_digest():
    def register(value):
        dbench.register_metric("mine")(lambda given, rng: value)
        return METRICS.get("mine").source_digest

    assert register(1) == register(1) != register(2)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder into which pip has installed a package with plugins of every kind."""
    folder = tmp_path_factory.mktemp("package")
    (folder / "source/lab").mkdir(parents=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder / "source/lab")
        write_all_kinds()
        broken = "import dbench\n@dbench.register_model('broken')\nclass Broken: pass\n1 / 0"
        write({"__init__.py": "", "broken.py": broken, "../pyproject.toml": PROJECT})
    flags = ["--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check", "--quiet"]
    pip = [sys.executable, "-m", "pip", "install", *flags, "--target", folder / "site", folder / "source"]
    subprocess.run(pip, check=True)
    return folder / "site"


@pytest.fixture
def installed(site, monkeypatch):
    forget_entry_points()
    monkeypatch.syspath_prepend(site)
    yield site
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]
    forget_entry_points()


def test_installed_and_file_plugins_give_the_same_run_on_spawned_workers(installed):
    (by_entry_point,) = dbench.run("idea", "squares", out="installed", **RUN)
    assert by_entry_point["scores"].keys() == {"closeness"}
    assert by_entry_point["model"]["settings"] == {"strength": 3}
    write({name: (installed / "lab" / name).read_text() for name in FILES})
    (by_file,) = dbench.run("idea", "squares", plugins=FILES, out="files", **RUN)
    assert (by_file["id"], by_file["scores"]) == (by_entry_point["id"], by_entry_point["scores"])
    assert not MODELS.is_installed("idea")


def test_a_broken_installed_plugin_breaks_nothing_else(installed, capsys):
    assert main(["list", "models", "--json"]) == 0
    assert {"idea", "broken", "vae"} < {item["name"] for item in json.loads(capsys.readouterr().out)}
    assert "lab.idea" not in sys.modules
    for _ in range(2):
        with pytest.raises(InputError, match=r"broken\.py, line 4: ZeroDivisionError"):
            MODELS.get("broken")
    with pytest.raises(InputError, match="does not register it"):
        MODELS.get("absent")
    assert main(["run", "--model", "vae,idea", "--dataset", "xy", "--protocol", "smoke", "--dry-run"]) == 0
