import os
import shutil

import pytest

from tests.isolation import forgetting_plugins

# One thread per test process, and the same arithmetic as in a worker.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"


def pytest_addoption(parser):
    parser.addoption(
        "--slow", action="store_true", help="also run long tests and those needing outside programs"
    )


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="needs --slow"))
        if item.get_closest_marker("gpu"):
            import torch

            item.add_marker(pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"))


@pytest.fixture(scope="session", autouse=True)
def sealed_environment(tmp_path_factory):
    """No test touches the user's cache or a dataset's real address."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DBENCH_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setenv("DBENCH_MIRROR", "file-downloads-are-off-in-tests://")
        yield


@pytest.fixture(autouse=True)
def plugins_forgotten():
    """A fixture of wider scope that registers anything needs its own `forgetting_plugins`."""
    with forgetting_plugins():
        yield


@pytest.fixture(scope="module")
def browser():
    if not (
        chromium := next(
            filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
        )
    ):
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """An offline tab. Its test fails on any error, failed request or message in the console."""
    context = browser.new_context(offline=True)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("requestfailed", lambda request: faults.append(request.url))
    yield page
    context.close()
    assert faults == []


@pytest.fixture(scope="session")
def hub_cache(tmp_path_factory):
    """Hugging Face's cache, with a tiny model under the name that `pretrained` takes by default."""
    from tests.models.tiny_vision import save_dinov2

    cache = tmp_path_factory.mktemp("hub")
    model, commit = cache / "models--facebook--dinov2-small", "0" * 40
    save_dinov2(model / "snapshots" / commit)
    (model / "refs").mkdir()
    (model / "refs" / "main").write_text(commit)
    return cache


@pytest.fixture(autouse=True)
def tiny_default_for_pretrained(request, monkeypatch):
    """For the tests with `pretrained` in their own name, or as their case."""
    if "pretrained" in request.node.name:
        cache = str(request.getfixturevalue("hub_cache"))
        monkeypatch.setenv("HF_HUB_CACHE", cache)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", cache)
