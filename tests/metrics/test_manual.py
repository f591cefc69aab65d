"""What the manual says of metrics is what the code does."""

import re
from pathlib import Path

import pytest

from dbench.cli.main import main
from dbench.plugins import load_plugin
from dbench.registry import METRICS
from dbench.settings import declared_settings
from tests.metrics.examples import BUILT_IN, grid, value

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "metrics.md").read_text(encoding="utf-8")


def test_each_metric_is_listed_and_the_shown_command_prints_its_defaults(capsys):
    (command,) = re.findall(r"^dbench (run .*--metrics all --dry-run)$", MANUAL, re.MULTILINE)
    assert main(command.split()) == 0
    printed = capsys.readouterr().out.splitlines()
    for name in BUILT_IN:
        assert f"`{name}`" in MANUAL
        for setting, parameter in declared_settings(METRICS.get(name).target).items():
            is_printed = f"{name}.{setting} = {parameter.default!r}" in printed
            assert is_printed or f"`{setting}={parameter.default!r}`" in MANUAL


def test_the_example_plugin_works(tmp_path):
    examples = re.findall(r"```python(.*?)```", (DOCS / "plugins.md").read_text(encoding="utf-8"), re.DOTALL)
    (example,) = (code for code in examples if "register_metric" in code)
    (tmp_path / "my_metrics.py").write_text(example)
    load_plugin(tmp_path / "my_metrics.py")
    assert value(grid(20, 20), -grid(20, 20), "best_correlation") == pytest.approx(1)
