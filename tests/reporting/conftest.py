import pytest

from dbench.reporting.collection import collect
from dbench.reporting.outputs import write_leaderboard
from dbench.reporting.pages import lay_out
from tests.reporting.records import store_markup, store_splits, store_study


def built(tmp_path_factory, fill):
    folder = tmp_path_factory.mktemp("board")
    fill(folder / "records")
    write_leaderboard(lay_out(collect([folder / "records"])), folder / "out")
    return folder / "out"


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    return built(tmp_path_factory, store_study)


@pytest.fixture(scope="session")
def markup(tmp_path_factory):
    return built(tmp_path_factory, store_markup)


@pytest.fixture(scope="session")
def splits(tmp_path_factory):
    return built(tmp_path_factory, store_splits)
