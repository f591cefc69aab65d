import json
import logging
from dataclasses import FrozenInstanceError, replace

import pytest

from dbench.config.gin_reader import BUILT_IN, read_file
from dbench.config.layers import Overrides, built_in_files
from dbench.config.resolve import affects, resolve
from dbench.config.spec import RunSpec
from dbench.errors import InputError
from dbench.registry import DATASETS, MODELS

BUILT_IN_MODELS = [name for name in MODELS.names() if MODELS.is_installed(name)]
BUILT_IN_DATASETS = [name for name in DATASETS.names() if DATASETS.is_installed(name)]


def spec(*bindings, model="dae", dataset="xyc", protocol="paper", files=(), metrics=None):
    return resolve(model, dataset, protocol, Overrides(files, bindings).layers, metrics)


def test_layers_win_in_order(tmp_path):
    file = tmp_path / "mine.gin"
    file.write_text("dae.alpha = 0.3\n")
    alphas = [
        spec(dataset="my-own-data").model["settings"]["alpha"],
        spec().model["settings"]["alpha"],
        spec(protocol="quick").model["settings"]["alpha"],
        spec(protocol="quick", files=[file]).model["settings"]["alpha"],
        spec("dae.alpha=0.4", "dae.alpha=0.5", protocol="quick", files=[file]).model["settings"]["alpha"],
    ]
    assert alphas == [0.01, 0.001, 0.1, 0.3, 0.5]


def test_the_more_specific_scope_wins_within_a_file(tmp_path):
    file = tmp_path / "mine.gin"
    file.write_text("xyc/dae.alpha = 0.3\ntoy/dae.alpha = 0.2\ndae.alpha = 0.1\nvae/training.steps = 7\n")
    found = [
        spec(dataset=name, files=[file]).model["settings"]["alpha"] for name in ("xyc", "xy", "3dshapes")
    ]
    assert found == [0.3, 0.2, 0.1]
    assert [spec(model=name, files=[file]).training["steps"] for name in ("vae", "dae")] == [7, 22_000]


@pytest.mark.parametrize(
    ("model", "dataset", "setting", "value"),
    [
        ("dae", "3dshapes", "alpha", 0.01),
        ("dae", "arrow-rendered", "alpha", 0.5),
        ("dae", "3dshapes-rendered", "singular_ratios", (1, 1, 1, 1, 0.5, 0.5)),
        ("beta_vae", "xys", "beta", 64),
        ("beta_tcvae", "xyc", "beta", 128),
        ("cci_vae", "xy", "gamma", 500),
        ("cci_vae", "faces", "max_capacity", 50),
        ("factor_vae", "3dshapes", "gamma", 5),
        ("info_vae", "faces", "mmd_weight", 2000),
        ("dip_vae_i", "airplane", "weight", 100),
        ("wae", "teapots", "mmd_weight", 10),
    ],
)
def test_published_settings(model, dataset, setting, value):
    assert spec(model=model, dataset=dataset).model["settings"][setting] == value


def test_an_override_leaves_no_trace_in_the_next_run():
    before = spec()
    assert spec("dae.alpha=0.7", "training.steps=3") != before
    assert spec() == before


def test_a_spec_is_frozen_and_survives_json():
    one = spec()
    with pytest.raises(FrozenInstanceError):
        one.seed = 1
    with pytest.raises(TypeError):
        one.model["settings"]["alpha"] = 1
    assert RunSpec.from_record(json.loads(json.dumps({**one.sections(), "seed": 0}))).id == one.id


@pytest.mark.parametrize(
    ("binding", "custom"),
    [
        ("training.steps=9", True),
        ("training.batch_size=9", True),
        ("conv.hidden=9", True),
        ("networks.latent_size=9", True),
        ("networks.family='dense'", True),
        ("evaluation.rows=900", True),
        ("dcimig.bins=9", True),
        ("dae.alpha=0.9", False),
        ("training.learning_rate=0.9", False),
        ("dataset.holdout={'x': (0.5, 1)}", False),
    ],
)
def test_what_changes_the_id_and_what_makes_a_run_custom(binding, custom):
    assert spec(binding).id != spec().id
    assert spec(binding).protocol["custom"] is custom


def test_what_leaves_the_id_alone():
    same = [
        spec("dae.alpha=1e-3", "training.steps=22000.0", "dcimig.bins=10"),
        spec(metrics="mig"),
        spec("evaluation.metrics=['mse']"),
        spec(model="DAE", dataset="XYC"),
    ]
    assert {(one.id, one.protocol["custom"], len(one.model["overrides"])) for one in same} == {
        (spec().id, False, 0)
    }
    assert replace(spec(), seed=1).id != spec().id
    assert replace(spec(), seed=1).configuration_id == spec().configuration_id


def test_an_ablation_is_named_by_its_override():
    assert spec("dae.euler=False").model["overrides"] == {"dae.euler": False}


def test_a_binding_with_no_effect(tmp_path, caplog):
    def has_effect(binding):
        return affects(binding, spec())

    for idle in ("beta_vae.beta=2", "xy/dae.alpha=1", "dense.channels=[1]", "mig.bins=3"):
        with pytest.raises(InputError, match="applies to nothing"):
            Overrides((), [idle]).require_effect(has_effect)
    (tmp_path / "all.gin").write_text("beta_vae.beta = 2\n")
    with caplog.at_level(logging.WARNING):
        Overrides([tmp_path / "all.gin"]).require_effect(has_effect)
    assert "beta_vae.beta applies to nothing" in caplog.text


@pytest.mark.parametrize("protocol", built_in_files("protocols"))
def test_a_protocol_is_the_same_for_every_model(protocol):
    for dataset in BUILT_IN_DATASETS:
        specs = [resolve(model, dataset, protocol, metrics="none") for model in BUILT_IN_MODELS]
        assert not any(one.protocol["custom"] or one.model["overrides"] for one in specs)
        assert all(one.networks == specs[0].networks for one in specs)


@pytest.mark.parametrize("folder", ["datasets", "models", "networks", "protocols"])
def test_built_in_files_pass_the_checks_that_users_files_do(folder):
    for name in built_in_files(folder):
        assert name in {"datasets": DATASETS.names(), "models": MODELS.names()}.get(folder, [name])
        overrides = Overrides()
        overrides.layers = [
            [one for one in read_file(BUILT_IN / folder / f"{name}.gin") if one.owner != "scopes"]
        ]
        overrides.check(BUILT_IN_DATASETS)
