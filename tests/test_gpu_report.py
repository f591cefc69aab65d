import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parent.parent / "tools" / "gpu-report"


def report(device, folder):
    """The exit status, and each part's outcome and finding."""
    status = subprocess.run([sys.executable, SCRIPT, "--device", device], cwd=folder).returncode
    rows = [line.strip("| ").split(" | ") for line in (folder / "gpu-report.md").read_text().splitlines()[4:]]
    return status, {title: " ".join(rest) for title, *rest in rows}


def test_a_rehearsal_on_the_cpu(tmp_path):
    status, parts = report("cpu", tmp_path)
    assert status == 0, parts
    assert "the CPU" in parts["Machine"]
    assert re.match(r"ok \d+ (skipped|passed)", parts["GPU tests"])
    timed = [
        text
        for text in parts.values()
        if re.fullmatch(r"ok [\d.]+ ms a step.*20 seeds would train in .*", text)
    ]
    assert len(timed) == 3
    assert re.match(r"ok [\d.]+ ms a step, warm-up included", parts["A whole command"])


def test_every_part_is_tried_after_a_failure(tmp_path):
    status, parts = report("cuda:99", tmp_path)
    assert status == 1
    assert parts.pop("GPU tests").startswith("ok")
    assert [text.startswith("FAILED There is no device 'cuda:99'") for text in parts.values()] == [True] * 6
