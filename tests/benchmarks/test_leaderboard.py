"""The whole site, pictures included, from copies of the committed records. Its time should be linear in them."""

import json
import random
import shutil
import time
from pathlib import Path

import pytest

from dbench.cli.main import main
from dbench.config.spec import RunSpec

pytestmark = pytest.mark.slow
RECORDS = Path(__file__).parents[2] / "leaderboards" / "records"


def copy_records(out, count, grown):
    """Each further copy is another dataset, or other seeds. Its scores are jittered, so that no cache gains."""
    generator, paths = random.Random(0), sorted(RECORDS.rglob("result.json"))
    for index in range(count):
        copy, path = index // len(paths), paths[index % len(paths)]
        record = json.loads(path.read_bytes())
        record["scores"] = {name: one * generator.uniform(0.99, 1) for name, one in record["scores"].items()}
        for factor in record["metrics"].get("recovery", {}).get("factors", {}).get("test", ()):
            factor["alone"] *= generator.uniform(0.99, 1)
        if grown == "tables":
            record["dataset"]["name"] += f"-{copy}"
        else:
            record["seed"] += 100 * copy
        spec = RunSpec.from_record(record)
        folder = out / spec.configuration_id / f"seed-{record['seed']}"
        folder.mkdir(parents=True)
        (folder / "result.json").write_text(json.dumps(record | {"id": spec.id}))
        if record["seed"] == 0:
            row = json.loads((path.parents[1] / "row.json").read_bytes())
            (folder.parent / "row.json").write_text(
                json.dumps(row | {"configuration_id": spec.configuration_id})
            )
            for picture in path.parents[1].glob("traversal.png"):
                shutil.copy(picture, folder.parent)


@pytest.mark.benchmark(group="leaderboard", timer=time.process_time)
@pytest.mark.parametrize(("count", "grown"), [(650, "tables"), (6500, "tables"), (6500, "seeds")])
def test_the_whole_site(benchmark, tmp_path, count, grown):
    copy_records(tmp_path, count, grown)
    assert benchmark.pedantic(main, [["leaderboard", str(tmp_path)]], rounds=1) == 0
    tables = json.loads((tmp_path / "leaderboard/leaderboard.json").read_text())["tables"]
    assert sum(len(row["seeds"]) for table in tables for row in table["rows"]) == count
