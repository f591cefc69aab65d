"""Runs the entries of cases/expected.json: values that public implementations give on nine inputs."""

import functools
import json
from pathlib import Path

import numpy as np

from dbench.metrics.representation import Representation
from dbench.metrics.scoring import score_representation

FOLDER = Path(__file__).parent / "cases"
CASES = json.loads((FOLDER / "expected.json").read_text())["cases"]
ENTRIES = [(case, key) for case in CASES for key in CASES[case]["metrics"]]

RENAMED = {"beta_vae": "beta_vae_score", "factor_vae": "factor_vae_score"}


def load(case):
    with np.load(FOLDER / CASES[case]["file"]) as arrays:
        return arrays["factors"], arrays["codes"]


def metric_of(key):
    name = key.partition("/")[0]
    return RENAMED.get(name, name)


def expected(case, key):
    return CASES[case]["metrics"][key]


def measure(case, key, seed=0):
    """What dbench gives for one entry."""
    metric, variants, listed = metric_of(key), key.split("/")[1:], expected(case, key)["settings"]
    settings, layout = {}, {}
    if variants[:1] in (["binned"], ["discrete"], ["continuous"]):
        settings["mode" if metric == "sap" else "factor_mode"] = variants[0]
    if "batch_size" in listed:
        settings["batch_size"] = listed["batch_size"]
    if "discrete_latents" in listed:
        settings["quantised"] = listed["discrete_latents"]
    for name in ("code_order", "factor_blocks", "code_blocks"):
        if isinstance(listed.get(name), list):
            layout[name] = listed[name]
    if listed.get("rows", "").startswith("first 500"):
        layout["fit_rows"] = list(range(500))
    scores = _scores(case, metric, json.dumps([settings, layout]), seed)
    return scores[metric] if metric in scores else scores[f"{metric}/{variants[0]}"]


@functools.cache
def _scores(case, metric, options, seed):
    settings, layout = json.loads(options)
    factors, codes = load(case)
    split = {name: range(*CASES[case][name]) for name in ("fit_rows", "test_rows")}
    codes = codes[:, layout.pop("code_order", slice(None))]
    report = score_representation(Representation(codes, factors, **split | layout), {metric: settings}, seed)
    assert (report.failed, report.skipped) == ({}, {})
    return report.scores
