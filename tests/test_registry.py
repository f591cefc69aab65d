import functools

import pytest

import dbench
from dbench.errors import InputError
from dbench.registry import DATASETS, METRICS, MODELS, NETWORKS
from tests.contributing.parts import in_scratch_folder  # noqa: F401


@pytest.mark.parametrize("registry", [DATASETS, METRICS, MODELS, NETWORKS], ids=lambda one: one.kind)
def test_what_is_listed_without_importing_is_what_gets_registered(registry):
    assert registry.names()
    for name in registry.names():
        entry = registry.get(name)
        assert (entry.name, entry.summary, entry.source_digest) == (name, registry.summary(name), None)


def test_names_ignore_case_and_separators_and_typos_get_suggestions():
    assert MODELS.get(" Beta-VAE").name == "beta_vae"
    assert DATASETS.get("Balls_Scalar").name == "balls-scalar"
    with pytest.raises(InputError, match="Did you mean beta_vae"):
        MODELS.get("beta_vea")


@pytest.mark.parametrize(
    "name", ["", "a b", "a/b", "a.b", "é", "3d", "x" * 65, "training", "all", "VAE", None, int]
)
def test_a_name_that_cannot_work_is_refused(name):
    with pytest.raises(InputError, match="name"):
        dbench.register_model(name)(lambda: None)


@pytest.mark.parametrize("version", ["1.0", 1.5, 0, True])
def test_a_version_that_a_record_could_not_hold_is_refused(version):
    with pytest.raises(InputError, match="whole number"):
        dbench.register_model("mine", version=version)


def test_only_classes_and_functions_are_registered():
    with pytest.raises(InputError, match="class or a function"):
        dbench.register_metric("mine")(functools.partial(print))
