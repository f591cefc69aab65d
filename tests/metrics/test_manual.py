"""What the manual says of metrics is what the code does."""

import re
from pathlib import Path

import pytest

from dbench.plugins import load_plugin
from dbench.registry import METRICS
from dbench.settings import declared_settings
from tests.metrics.examples import BUILT_IN, grid, value

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "metrics.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_metric_is_listed_with_its_defaults(name):
    assert f"`{name}`" in MANUAL
    lines = "".join(line for line in MANUAL.splitlines() if f"`{name}`" in line).replace('"', "")
    for setting, parameter in declared_settings(METRICS.get(name).target).items():
        assert f"`{setting}={parameter.default}`" in lines


def test_the_example_plugin_works(tmp_path):
    examples = re.findall(r"```python(.*?)```", (DOCS / "plugins.md").read_text(encoding="utf-8"), re.DOTALL)
    (example,) = (code for code in examples if "register_metric" in code)
    (tmp_path / "my_metrics.py").write_text(example)
    load_plugin(tmp_path / "my_metrics.py")
    assert value(grid(20, 20), -grid(20, 20), "best_correlation") == pytest.approx(1)
