import copy
import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import dbench
from dbench.cli.main import main
from dbench.config.layers import Overrides
from dbench.config.resolve import resolve, with_data
from dbench.config.spec import Training
from dbench.datasets.cache import cache_folder
from dbench.datasets.dataset import Dataset
from dbench.networks.observation import Components
from dbench.training import batches
from dbench.training.batches import read_images
from dbench.training.building import build_model, build_observation
from dbench.training.loop import Trainer
from dbench.training.rehearsal import rehearse
from tests.isolation import in_this_process
from tests.support import CPU, grid_dataset, model_for, models_with_steps, random_images, training_images

BUILT_IN = models_with_steps()
SMALL = ("training.steps=6", "training.batch_size=16", "factor_vae.discriminator_width=16")
RUN = ["run", "--protocol", "components", "--steps", "12", "--bind", "training.batch_size=16", "--jobs", "1"]

RELEASED_PLUGIN = """\
import torch
import dbench

@dbench.register_model("old")
class Old(dbench.Model):
    def __init__(self, context):
        super().__init__(context)
        self.encoder = context.networks.encoder(context.latent_size)
        self.decoder = context.networks.decoder(context.latent_size)
    def encode(self, images):
        return self.encoder(images)
    def decode(self, codes):
        return {decode}
    def loss(self, batch, step):
        outputs = self.decoder(self.encode(batch))
        return dbench.Losses({loss})
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DBENCH_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)


def low_rank(count=200, shape=(6, 5, 3), seed=0, **fields):
    """Images along twelve directions of falling variance."""
    rng = np.random.default_rng(seed)
    mixed = rng.normal(size=(count, 12)) * 0.7 ** np.arange(12) @ rng.normal(size=(12, np.prod(shape)))
    pixels = (128 + 20 * mixed).clip(0, 255).astype(np.uint8).reshape(count, *shape)
    return Dataset(pixels, np.zeros((count, 0)), (), f"low-rank-{count}-{shape}-{seed}", "low-rank", **fields)


def fitted(dataset, count=8):
    components = build_observation(Training(components=count, reconstruction="squared_error"), dataset)
    batches.fit_components(components, dataset)
    return components


def trainer_for(name, dataset, *bindings):
    layers = Overrides((), (*SMALL, *bindings)).layers
    return Trainer(
        build_model(with_data(resolve(name, dataset.name, "components", layers), dataset), dataset), 0, CPU
    )


def trained_on_components(name, dataset, *bindings):
    trainer = trainer_for(name, dataset, *bindings)
    list(trainer.steps(training_images(dataset)))
    return trainer.model


def test_the_projection_is_that_of_an_exact_decomposition():
    dataset = low_rank()
    flat = dataset.pixels.reshape(len(dataset), -1) / 255
    left, values, right = np.linalg.svd(flat - flat.mean(0), full_matrices=False)
    components = fitted(dataset)
    observed = torch.tensor(batches.project(components, dataset))
    restored = components.restore(observed).permute(0, 2, 3, 1).flatten(1)
    assert restored.numpy() == pytest.approx(flat.mean(0) + left[:, :8] * values[:8] @ right[:8], abs=1e-4)
    shares = values[:8] ** 2 / (values**2).sum()
    assert observed[:, 0].var(0, correction=0).numpy() == pytest.approx(1000 * shares, rel=1e-3)


def test_held_out_images_and_factors_have_no_say():
    first = low_rank(splits={"train": np.arange(150), "test": np.arange(150, 200)})
    pixels = np.concatenate([first.pixels[:150], low_rank(seed=1).pixels[150:]])
    second = replace(first, pixels=pixels, factors=None, fingerprint="other")
    assert torch.equal(fitted(first).axes, fitted(second).axes)
    assert not torch.equal(fitted(first).axes, fitted(replace(first, splits={})).axes)


def test_the_loss_weights_details_more_as_training_goes_on():
    components = Components((1, 1, 2), 2, steps=100)
    components.adopt(torch.zeros(2), torch.eye(2), torch.tensor(1.0), torch.tensor([999.0, 1.0]))
    errors = torch.tensor([[[1.0, 2.0]], [[3.0, 0.0]]])
    found = [components.reconstruction(errors, 0 * errors, torch.tensor(step)) for step in (0, 30, 60, 99)]
    # The second has a tenth of the share below which a component is a detail.
    assert found == pytest.approx([5 + 2 * 10**exponent for exponent in (0, 0.15, 0.3, 0.3)])


def test_the_trapezoid():
    settings = Training(steps=1000, schedule="trapezoid")
    shares = [settings.rate_share(step) for step in (0, 49, 99, 700, 850, 999)]
    assert shares == pytest.approx([0.01, 0.5, 1, 1, 0.5, 1 / 300])


@pytest.mark.parametrize(
    ("count", "shape", "kept"), [(20, (8, 8, 3), 19), (200, (2, 3, 1), 6), (40, (1, 1, 1), 1)]
)
def test_fewer_images_or_pixels_than_components_lose_nothing(count, shape, kept):
    dataset = low_rank(count, shape)
    observation = trained_on_components("torus_vae", dataset).context.observation
    images = read_images(dataset, np.arange(count), CPU)
    assert observation.count == kept
    torch.testing.assert_close(observation.restore(observation.observe(images)), images, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e20, 0), (1, 1000)])
def test_real_values_of_any_size_are_observed_alike(scale, offset):
    values = low_rank(shape=(1, 30, 1)).pixels.astype(np.float32)
    plain, scaled = (
        Dataset(one, np.zeros((200, 0)), (), str(one.max()), "values")
        for one in (values, values * scale + offset)
    )
    expected = batches.project(fitted(plain), plain)
    assert batches.project(fitted(scaled), scaled) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_model_trains_on_components_and_then_takes_and_gives_images(name):
    dataset = grid_dataset()
    rehearse(trainer_for(name, dataset).model, dataset)
    model = trained_on_components(name, dataset)
    images = read_images(dataset, np.arange(5), CPU)
    codes = model.encode(images)
    assert torch.equal(codes, model.encode(model.context.observation.observe(images)))
    if name != "supervised":
        assert model.decode(codes).shape == images.shape
        assert model.decode(codes).isfinite().all()
    linear = model_for(name, *SMALL, "training.reconstruction='squared_error'")
    rehearse(linear, dataset)


def test_squared_error_on_pixels_has_a_linear_output():
    model, images = model_for("ae", "training.reconstruction='squared_error'").eval(), random_images()
    outputs = model.decoder(model.encode(images))
    assert torch.equal(model.decode(model.encode(images)), outputs)
    expected = nn.functional.mse_loss(outputs, images) * images[0].numel()
    torch.testing.assert_close(model.loss(images, torch.tensor(0)).objectives[0], expected)


def test_additive_blocks_are_images_that_sum_to_the_decoded_one():
    model = trained_on_components("additive", low_rank(), "additive.blur=1")
    codes = torch.randn(4, 10, generator=torch.Generator().manual_seed(0))
    rest = model.decode(codes) - model.block_images(codes).sum(1)
    torch.testing.assert_close(rest, rest[:1].expand_as(rest))


def test_copies_find_the_right_projection():
    dataset = low_rank()
    trainer = trainer_for("ae", dataset)
    average = copy.deepcopy(trainer.model.encoder)  # before the projection is fitted
    list(trainer.steps(training_images(dataset)))
    average.load_state_dict(trainer.model.encoder.state_dict())
    images, twin = read_images(dataset, np.arange(5), CPU), copy.deepcopy(trainer.model)
    codes = trainer.model.encode(images)
    assert torch.equal(average(images), codes)
    trainer.model.context.observation.axes.zero_()
    assert torch.equal(twin.encode(images), codes)


def test_a_resumed_run_keeps_its_projection_where_a_new_fit_would_differ(monkeypatch):
    dataset = low_rank()
    whole, stopped, resumed = (trainer_for("torus_vae", dataset) for _ in range(3))
    list(whole.steps(training_images(dataset)))
    next(step for step in stopped.steps(training_images(dataset)) if step == 3)
    state = copy.deepcopy(stopped.state())
    shutil.rmtree(cache_folder())
    monkeypatch.setattr(batches, "_FITTED_IMAGES", 100)
    resumed.restore(state)
    list(resumed.steps(training_images(dataset)))
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


def test_a_stored_run_needs_no_cache_and_its_error_is_on_true_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (300, 16, 16, 1), dtype=np.uint8)
    np.save("noise.npy", pixels)
    assert main([*RUN, "--model", "torus_vae", "--dataset", "noise.npy", "--metrics", "mse"]) == 0
    (record,) = tmp_path.rglob("result.json")
    shutil.rmtree(cache_folder())
    model, images = (
        dbench.load_model(record.parent, "noise.npy"),
        torch.tensor(pixels).permute(0, 3, 1, 2) / 255,
    )
    error = (model.decode(model.encode(images)).clamp(0, 1) - images).square().mean().item()
    assert json.loads(record.read_text())["scores"]["mse"] == pytest.approx(error, rel=1e-4)
    assert not list(cache_folder().glob("*-axes-*"))


@pytest.mark.parametrize(
    ("loss", "decode", "told"),
    [
        ("dbench.cross_entropy(outputs, batch)", "self.decoder(codes).sigmoid()", "old.py, line 16: "),
        (
            "torch.nn.BCELoss()(outputs.sigmoid(), batch)",
            "self.decoder(codes).sigmoid()",
            "old.py, line 16: ",
        ),
        (
            "self.context.reconstruction(outputs, batch, step)",
            "torch.sigmoid(self.decoder(codes))",
            "old.py, line 13: ",
        ),
        ("(outputs - batch).square().mean()", "self.decoder(codes)", "which is no image's"),
    ],
)
def test_a_plugin_for_pixels_is_told_what_to_change(tmp_path, capsys, loss, decode, told):
    (tmp_path / "old.py").write_text(RELEASED_PLUGIN.format(loss=loss, decode=decode))
    np.save("images.npy", low_rank().pixels)
    request = ["--plugin", "old.py", "--model", "old", "--dataset", "images.npy"]
    assert main([*RUN, *request]) == 2
    message = capsys.readouterr().err.splitlines()[-1]
    assert told in message
    assert "self.context.to_images(outputs)" in message
    assert not list(tmp_path.rglob("result.json"))
    assert main(["run", "--protocol", "smoke", *request, "--dry-run"]) == 0


@pytest.mark.parametrize(
    ("use", "declared", "told"),
    [
        ("batch", True, "It needs pixels"),
        ("batch.flip(-1)", False, "Set needs_pixels = True"),
        ("torch.roll(batch, 2, dims=-1)", False, "Set needs_pixels = True"),
        ("batch.flip(0).roll(1, 0)", False, None),
    ],
)
def test_a_model_that_treats_its_batch_as_pictures_is_refused(capsys, use, declared, told):
    assert main(["new", "model", "mine"]) == 0
    code = Path("mine.py").read_text().replace("self.encode(batch)", f"self.encode({use})")
    Path("mine.py").write_text(code.replace("    replayable = True", f"    needs_pixels = {declared}"))
    np.save("images.npy", low_rank().pixels)
    request = [*RUN, "--plugin", "mine.py", "--model", "mine", "--dataset", "images.npy", "--dry-run"]
    assert main(request) == (2 if told else 0)
    assert not told or told in capsys.readouterr().err
    assert main([*request, "--protocol", "smoke"]) == 0


@in_this_process()
def test_the_scaffold_runs_on_components_and_on_real_values(capsys):
    np.save("spectra.npy", 1e4 * np.random.default_rng(0).normal(size=(100, 30)))
    assert main(["new", "model", "idea"]) == 0
    request = ["--plugin", "idea.py", "--model", "idea", "--dataset", "spectra.npy"]
    assert main(["run", *request, "--protocol", "smoke"]) == 2
    assert "--protocol components" in capsys.readouterr().err
    assert main(["check", *request]) == 0
    assert main([*RUN, *request, "--metrics", "mse"]) == 0


@pytest.mark.parametrize(
    ("pixels", "binding", "told"),
    [
        (np.full((40, 4, 4), 7, np.uint8), "training.components=128", "all the same"),
        (low_rank().pixels, "training.reconstruction='cross_entropy'", "squared_error"),
        (low_rank().pixels, "training.components=0", "at least 1"),
    ],
)
def test_bad_input(capsys, pixels, binding, told):
    np.save("images.npy", pixels)
    assert main([*RUN, "--model", "ae", "--dataset", "images.npy", "--bind", binding]) == 2
    assert told in capsys.readouterr().err.splitlines()[-1]


def test_images_beyond_the_limit_are_refused_unread():
    huge = Dataset(np.broadcast_to(np.uint8(0), (500, 2048, 2048, 3)), np.zeros((500, 0)), ())
    with pytest.raises(dbench.InputError, match="--resize"):
        batches.component_count(huge, 128)


@pytest.mark.parametrize("binding", ["training.components=64", "training.components=None"])
def test_another_observation_makes_a_run_custom(binding):
    spec = resolve("ae", "xy", "components", Overrides((), [binding]).layers)
    assert list(spec.protocol["overrides"]) == ["training.components"]


def test_a_later_setting_bound_to_its_default_labels_the_row():
    spec = resolve("dae", "xyc", "quick", Overrides((), ["dae.warm_up=0"]).layers)
    assert spec.model["overrides"] == {"dae.warm_up": 0}


KILLED = """
import os, signal
from dbench.training import batches as projection
from tests.training.test_components import fitted, low_rank

dataset = low_rank()
components, batches = fitted(dataset), projection._batches
def dying(*arguments):
    yield next(batches(*arguments))
    os.kill(os.getpid(), signal.SIGKILL)
projection._BATCH_VALUES, projection._batches = 1, dying
projection.project(components, dataset)
"""


def test_a_killed_projection_leaves_no_partial_cache(request):
    killed = subprocess.run([sys.executable, "-c", KILLED], cwd=request.config.rootpath)
    assert killed.returncode == -signal.SIGKILL
    assert not list(cache_folder().glob("low-rank-components-*"))
    dataset = low_rank()
    components = fitted(dataset)
    expected = components.observe(read_images(dataset, np.arange(200), CPU))
    assert batches.project(components, dataset) == pytest.approx(expected.numpy(), abs=1e-4)
    assert not list(cache_folder().glob(".partial-*"))
