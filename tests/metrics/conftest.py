import pytest

from dbench.registry import METRICS


@pytest.fixture
def own_metrics():
    """Forgets the metrics that a test registers."""
    before = set(METRICS.names())
    yield
    for name in set(METRICS.names()) - before:
        del METRICS._entries[name]
