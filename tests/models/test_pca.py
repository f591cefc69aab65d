import json

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

import dbench
from dbench.cli.main import main
from dbench.config.layers import built_in_files
from dbench.datasets.dataset import Dataset
from dbench.reporting.collection import collect
from dbench.training.batches import read_images
from tests.support import CPU, grid_dataset, trained

ON_COMPONENTS = ("training.components=2", "training.reconstruction='squared_error'", "networks.family='mlp'")


def mixture(rows=1500):
    """Three independent uniform sources, each of which shades its own random picture."""
    rng = np.random.default_rng(0)
    sources = rng.uniform(-1, 1, (rows, 3))
    pixels = (128 + sources @ rng.uniform(-40, 40, (3, 8 * 8 * 3))).round().astype(np.uint8)
    return Dataset(pixels.reshape(rows, 8, 8, 3), sources, tuple("abc"), "mixture", "mixture", tuple("abc"))


def codes_of(model, dataset):
    return model.encode(read_images(dataset, np.arange(len(dataset)), CPU)).numpy()


@pytest.mark.parametrize("bindings", [(), ON_COMPONENTS], ids=["pixels", "components"])
def test_pca_is_scikit_learns_up_to_one_scale(bindings):
    data = mixture()
    codes = codes_of(trained("pca", *bindings, dataset=data).model, data)
    expected = PCA(3, svd_solver="full").fit_transform(data.pixels.reshape(len(data), -1) / 255)
    assert np.abs(codes / codes.std()) == pytest.approx(np.abs(expected / expected.std()), abs=1e-3)


def test_ica_finds_the_sources_that_pca_mixes():
    data = mixture()

    def matches(name):
        codes = codes_of(trained(name, dataset=data).model, data)
        return np.abs(np.corrcoef(codes.T, data.factors.T)[:3, 3:]).max(0)

    assert matches("ica").min() > 0.99 > 0.9 > matches("pca").min()


@pytest.mark.parametrize("name", ["pca", "ica"])
def test_spare_latents_are_dead_and_images_come_back(name):
    data = grid_dataset(sizes=(2, 2))
    model = trained(name, "networks.latent_size=6", dataset=data).model
    images = read_images(data, np.arange(4), CPU)
    assert model.encode(images).any(0).tolist() == [True] * 3 + [False] * 3
    torch.testing.assert_close(model.decode(model.encode(images)), images, atol=1e-4, rtol=0)


def test_only_training_rows_are_fitted():
    splits = {"train": np.arange(100), "validation": np.arange(100, 144)}
    data, other = grid_dataset(splits=splits), grid_dataset(splits=splits)
    other.pixels[100:] = 0
    object.__setattr__(other, "fingerprint", "other")
    first, second = (codes_of(trained("ica", dataset=one).model, data) for one in (data, other))
    assert np.array_equal(first, second)


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dbench.register_dataset("small")(lambda: grid_dataset(sizes=(6, 4)))
    return ["--dataset", "small", "--metrics", "mig,mse", "--seeds", "2"]


@pytest.mark.parametrize("protocol", built_in_files("protocols"))
def test_every_protocol_takes_it_as_it_is_with_fewer_images_than_a_batch(small, protocol, tmp_path):
    assert main(["run", "--model", "ica", "--protocol", protocol, *small]) == 0
    for path in (paths := sorted(tmp_path.rglob("result.json"))):
        record = json.loads(path.read_text())
        assert not record["protocol"]["custom"]
        assert record["scores"].keys() == {"mig", "mse"}
    assert len(paths) == 2


def test_they_share_a_table_with_trained_models_and_suit_every_command(small, tmp_path, capsys):
    run = ["--protocol", "components", *small, "--bind", "training.batch_size=8", "--steps", "2"]
    assert main(["run", "--model", "pca,ica,ae", *run, "--estimate"]) == 0
    assert "leaves out 4 runs that take no steps" in capsys.readouterr().out
    assert main(["run", "--model", "pca,ica,ae", *run, "--score-every", "1"]) == 0
    (table,) = collect(["results"]).tables
    ae, ica, pca = sorted(table.rows, key=lambda row: row.label)
    assert [ae.label, ica.label, pca.label] == ["ae", "ica (no steps)", "pca (no steps)"]
    assert pca.parameters == 3 * 768 + 2 + 4
    assert main(["compare", "pca", "ica (no steps)", "results"]) == 0
    assert main(["status", "results"]) == 0
    assert main(["verify", str(ica.folders[0]), "--rescore", "--retrain", "1"]) == 0
    assert main(["plot", str(ica.folders[0]), "--figures", "traversals"]) == 0
    assert list(tmp_path.rglob("*traversals*.png"))
    capsys.readouterr()
    assert main(["tune", "--model", "pca", "--dataset", "small", "--trials", "2"]) == 2
    assert "pca takes no steps" in capsys.readouterr().err
