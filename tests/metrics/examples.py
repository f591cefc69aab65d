"""Small inputs and shortcuts for the metric tests."""

import itertools

import numpy as np

from dbench.metrics.representation import Representation
from dbench.metrics.scoring import score_representation
from dbench.registry import METRICS

BUILT_IN = [name for name in METRICS.names() if METRICS.get(name).source_digest is None]

_FEWER_EXAMPLES = {"train_size": 400, "test_size": 400, "batch_size": 32}
QUICK = {
    "z_diff": _FEWER_EXAMPLES,
    "z_min_var": _FEWER_EXAMPLES,
    "beta_vae_score": _FEWER_EXAMPLES,
    "factor_vae_score": _FEWER_EXAMPLES,
    "dci_gbt": {"stages": 5},
    "unfairness": {"stages": 1},
    "readout": {"steps": 20},
    "downstream": {"max_labels": 10},
}


def grid(*sizes):
    return np.array(list(itertools.product(*map(range, sizes))))


def noisy(factors, sd=0.1, seed=0):
    """One code per factor, spanning about 1."""
    return factors / np.ptp(factors, axis=0) + sd * np.random.default_rng(seed).normal(size=factors.shape)


def report(factors, codes, names, seed=0, **layout):
    """`names` is a list, scored with small samples, or a mapping to settings."""
    metrics = names if isinstance(names, dict) else {name: QUICK.get(name, {}) for name in names}
    result = score_representation(Representation(codes, factors, **layout), metrics, seed)
    assert result.failed == {}
    return result


def scores(factors, codes, names, seed=0, **layout):
    return report(factors, codes, names, seed, **layout).scores


def value(factors, codes, name, seed=0, **settings):
    return scores(factors, codes, {name: settings}, seed)[name]
