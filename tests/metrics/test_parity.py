import hashlib

import numpy as np
import pytest

from tests.metrics import parity, plain
from tests.metrics.examples import grid, noisy, scores, value


def test_the_cases_are_whole():
    assert len(parity.ENTRIES) == 373
    for case in parity.CASES.values():
        assert hashlib.sha256((parity.FOLDER / case["file"]).read_bytes()).hexdigest() == case["sha256"]


def family_of(key):
    return parity.metric_of(key) if key.startswith(("dci_gbt", "dci_rf/")) else "others"


# Each takes seconds, so the fast tier has only these cases of them.
QUICK = {"dci_gbt": ["grid_noisy"], "dci_rf": ["grid_noisy", "grid_dead_duplicate", "cont_blocks"]}
PAIRS = [
    pytest.param(case, family, marks=() if case in QUICK.get(family, [case]) else pytest.mark.slow)
    for case, about in parity.CASES.items()
    for family in sorted(set(map(family_of, about["metrics"])))
]


@pytest.mark.parametrize(("case", "family"), PAIRS)
def test_values_match_the_public_implementations(case, family):
    # One test per case, not per entry, so that parallel workers do not repeat a fit for each of its parts.
    for key, entry in parity.CASES[case]["metrics"].items():
        if family_of(key) == family:
            assert abs(parity.measure(case, key) - entry["expected"]) <= entry["tolerance"], key


@pytest.mark.parametrize("name", ["jemmig", "dcimig", "gf_score"])
@pytest.mark.parametrize("seed", range(3))
def test_exact_metrics_equal_their_plain_definitions(name, seed):
    rng = np.random.default_rng(seed)
    factors = grid(*rng.integers(3, 14, size=3))
    codes = noisy(factors, seed=seed) @ rng.normal(size=(3, 4))
    assert value(factors, codes, name) == pytest.approx(getattr(plain, name)(factors, codes, rng), abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["grid_noisy", "grid_rotated", "cont_blocks"])
def test_the_ten_fold_search_gives_the_published_values_too(case):
    for key, result in scores(*parity.load(case), {"dci_rf": {"search": "ten_fold"}}).items():
        entry = parity.expected(case, key)
        assert abs(result - entry["expected"]) <= entry["tolerance"], key
