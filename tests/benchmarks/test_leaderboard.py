import json
import time

import pytest

from dbench.cli.main import main
from tests.reporting.records import noisy

pytestmark = pytest.mark.slow


@pytest.mark.benchmark(group="leaderboard", timer=time.process_time)
def test_12600_records_to_every_text_format(benchmark, tmp_path):
    """The size of Locatello et al.'s study: 7 datasets, 36 settings, 50 seeds."""
    for dataset in range(7):
        for model in range(36):
            for record in noisy(f"model_{model}", 50, model / 40, dataset=f"data-{dataset}"):
                folder = tmp_path / "results" / f"{dataset}-{model}" / f"seed-{record['seed']}"
                folder.mkdir(parents=True)
                (folder / "result.json").write_text(json.dumps(record, indent=1))
    command = ["leaderboard", str(tmp_path / "results"), "--format", "markdown,html,latex,csv,json"]
    assert benchmark.pedantic(main, [command], rounds=1) == 0
    tables = json.loads((tmp_path / "results/leaderboard/leaderboard.json").read_text())["tables"]
    assert sum(len(row["seeds"]) for table in tables for row in table["rows"]) == 12_600
