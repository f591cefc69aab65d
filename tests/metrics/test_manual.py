"""docs/metrics.md says what the code does."""

import re
from pathlib import Path

import pytest

from dbench.plugins import load_plugin
from dbench.registry import METRICS
from dbench.settings import resolve_settings
from tests.metrics.examples import BUILT_IN, grid, value

MANUAL = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text(encoding="utf-8")


def section(title):
    return MANUAL.split(f"\n## {title}\n")[1].split("\n## ")[0]


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_metric_is_defined_with_its_defaults(name):
    assert f"`{name}`" in section("Which to use")
    assert f"`{name}`" in section("Definitions")
    row = "".join(
        line for line in section("Settings").splitlines() if f"`{name}`" in line.partition(" | ")[0]
    )
    defaults = resolve_settings(name, METRICS.get(name).target, {})
    listed = dict(re.findall(r'`(\w+)="?([\w.]+)"?`', row))
    assert listed == {setting: str(default) for setting, default in defaults.items()}


def test_the_example_plugin_works(tmp_path):
    (tmp_path / "my_metrics.py").write_text(
        section("Writing a metric").split("```")[1].removeprefix("python")
    )
    load_plugin(tmp_path / "my_metrics.py")
    assert value(grid(20, 20), -grid(20, 20), "best_correlation") == pytest.approx(1)
