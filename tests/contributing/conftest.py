import shutil

import pytest

import dbench
from dbench.config import layers
from dbench.contributing.probing import probe_dataset
from dbench.models.vae import VAE
from tests.contributing.parts import in_scratch_folder  # noqa: F401
from tests.isolation import forgetting_plugins


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Three seeds under a `quick` protocol as small as `smoke`. Code that has no file trains in this process."""
    folder = tmp_path_factory.mktemp("trained")
    built_in = shutil.copytree(layers.BUILT_IN, folder / "gin")
    shutil.copy(built_in / "protocols/smoke.gin", built_in / "protocols/quick.gin")
    with pytest.MonkeyPatch.context() as patch, forgetting_plugins():
        patch.setattr(layers, "BUILT_IN", built_in)
        layers.built_in_layer.cache_clear()

        @dbench.register_dataset("patches")
        def patches():
            return probe_dataset(16, 16, 3)

        @dbench.register_model("mine")
        class Mine(VAE):
            def __init__(self, context, *, weight: float = 1.0, note: str = ""):
                super().__init__(context)
                self.weight = weight

            def regulariser(self, posterior, step):
                return self.weight * posterior.kl()

        dbench.run("mine", "patches", 3, protocol="quick", metrics="mig,mse", out=folder / "results")
        yield folder / "results"
    layers.built_in_layer.cache_clear()


@pytest.fixture
def results(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "results")
