from contextlib import contextmanager

import pytest

from tests.execution.stage import Stage
from tests.isolation import forgetting_plugins


@contextmanager
def staged(folder):
    with pytest.MonkeyPatch.context() as patch, forgetting_plugins():
        patch.setenv("PUPPET", str(folder))
        patch.setenv("DBENCH_DATA", str(folder / "data"))
        stage = Stage(folder)
        try:
            yield stage
        finally:
            for command in stage.commands:
                command.kill()


@pytest.fixture
def stage(tmp_path):
    with staged(tmp_path) as stage:
        yield stage


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The results of seeds 0 to 3, trained one after another in this process."""
    with staged(tmp_path_factory.mktemp("undisturbed")) as stage:
        assert stage.serially("--seeds", 4) == 0
        results = [stage.result(seed) for seed in range(4)]
    assert len({result[1]["fickle"] for result in results}) == 4
    return results
