"""The metrics' CPU time: beside their plain definitions, together, and at ten times the rows.

Run with: pytest --slow tests/benchmarks/test_metrics.py
"""

import time
import tracemalloc

import numpy as np
import pytest

from dbench.metrics.contract import DEFAULT_METRICS
from dbench.metrics.representation import Representation
from dbench.metrics.scoring import describe_metric, score_representation
from tests.metrics import plain
from tests.metrics.examples import BUILT_IN, grid, noisy

pytestmark = [pytest.mark.slow, pytest.mark.benchmark(timer=time.process_time)]

SIZES = (53, 53, 5)  # the 14,045 images of xys
# These take minutes, and never read more than 15,000 rows.
CAPPED = ("dci_gbt", "downstream")


def inputs(repeats=1, sd=0.05):
    factors = np.random.default_rng(0).permutation(np.repeat(grid(*SIZES), repeats, axis=0))
    return factors, noisy(factors, sd)


def run(factors, codes, names):
    report = score_representation(Representation(codes, factors), {name: {} for name in names}, 0)
    assert sorted(report.rows) == sorted(names)
    return report


@pytest.fixture(scope="module", autouse=True)
def imported():
    for name in BUILT_IN:
        describe_metric(name)


@pytest.mark.parametrize("sd", [0, 0.05, 100], ids=["exact", "noisy", "noise"])
def test_defaults_together(benchmark, sd):
    benchmark.group = "the default metrics"
    benchmark.pedantic(run, (*inputs(sd=sd), DEFAULT_METRICS))


@pytest.mark.parametrize("version", ["dbench", "plain"])
@pytest.mark.parametrize("name", [name for name in DEFAULT_METRICS if name != "recovery"])
def test_beside_the_definition(benchmark, name, version):
    benchmark.group = name
    if version == "plain":
        value = benchmark.pedantic(getattr(plain, name), (*inputs(), np.random.default_rng(0)))
        assert value == pytest.approx(next(iter(run(*inputs(), [name]).scores.values())), abs=0.02)
    else:
        benchmark.pedantic(run, (*inputs(), [name]), rounds=3)


@pytest.mark.parametrize(
    ("name", "repeats"),
    [
        (name, repeats)
        for name in BUILT_IN
        for repeats in ((1,) if name in CAPPED else (1, 10))
        if name not in ("mse", "rmse", "d_lsbd")  # these need more than codes and factors
    ],
)
def test_growth(benchmark, name, repeats):
    benchmark.group = f"{name} by rows"
    given = inputs(repeats)
    benchmark.extra_info["rows_used"] = benchmark.pedantic(run, (*given, [name])).rows[name]
    if name not in CAPPED:
        tracemalloc.start()  # sees NumPy's arrays, not the nodes of scikit-learn's trees
        run(*given, [name])
        benchmark.extra_info["peak_megabytes"] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()


@pytest.mark.parametrize("rows", [15_000, 60_000])
@pytest.mark.parametrize("kind", ["matched", "mixed", "noise"])
def test_recovery_of_twelve_codes(benchmark, kind, rows):
    """The factors of 3D Shapes. `max_rows` is lifted, to show the growth that it would hide."""
    benchmark.group = "recovery"
    rng = np.random.default_rng(0)
    factors, noise = rng.integers([10, 10, 10, 8, 4, 15], size=(rows, 6)), rng.normal(size=(rows, 12))
    weights = {"matched": np.eye(6, 12), "mixed": rng.normal(size=(6, 12)), "noise": np.zeros((6, 12))}[kind]
    codes, hues = factors @ weights + 0.1 * noise, ("factor_0", "factor_1", "factor_2")

    def score():
        given = Representation(codes, factors, cyclic_factors=hues)
        return score_representation(given, {"recovery": {"max_rows": rows}}, 0)

    assert benchmark.pedantic(score).rows == {"recovery": rows}
