import json
import subprocess
import sys

import pytest

from dbench.cli.main import main
from dbench.execution.status import holding
from dbench.results.store import RunFolder


@pytest.fixture
def mixed(stage):
    stage.cue("seed-1-step-3", "crash")
    stage.cue("seed-2-step-2", "interrupt")
    assert stage.serially("--seeds", 4) == 130
    return stage


def test_every_state_is_told_without_torch_or_the_plugin(mixed):
    script = (
        "import sys; from dbench.cli.main import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    with holding(RunFolder(mixed.run(2))):
        text = subprocess.check_output([sys.executable, "-c", script, "status", mixed.out], text=True)
    row = "puppet (puppet.weight=3.0) on specks, protocol smoke"
    assert text.splitlines()[2].split(maxsplit=5) == ["1", "1", "0", "1", "1", row]
    assert f"{row}, seed 1: failed at step 3 of 20: RuntimeError" in text
    assert f"{row}, seed 2: running at step 1 of 20" in text
    assert text.endswith("4 runs: 1 finished, 1 running, 1 planned, 1 failed.\n")


def test_json_lists_each_run_once(mixed, capsys):
    capsys.readouterr()
    assert main(["status", str(mixed.out), str(mixed.run(0)), "--json"]) == 0
    runs = [(run["seed"], run["state"], run["step"]) for run in json.loads(capsys.readouterr().out)]
    assert runs == [(0, "finished", 20), (1, "failed", 3), (2, "stopped", 1), (3, "planned", 0)]


@pytest.mark.parametrize("content", ["", "[]", '{"step": "x", "row": 1}', "\x00"])
def test_damaged_notes_and_plans_hide_no_record(mixed, content):
    for path in mixed.out.rglob(".p*.json"):
        path.write_text(content)
    assert mixed.states() == ["finished", "failed", "planned"]
    mixed.clear("seed-2-step-2")
    assert mixed.serially("--seeds", "2-3") == 0


def test_a_folder_without_runs_is_refused(tmp_path, capsys):
    assert main(["status", str(tmp_path / "typo")]) == 2
    assert "There are no runs under" in capsys.readouterr().err
