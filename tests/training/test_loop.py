import math

import numpy as np
import pytest
import torch

from dbench.config.spec import Training
from dbench.models.ae import Autoencoder
from dbench.models.contract import Losses
from dbench.training.history import Diverged
from tests.support import CPU, Trainer, grid_dataset, model_for, random_images, trained, training_images


class Scripted(Autoencoder):
    """Its one weight counts the steps, and its losses are read from a script."""

    def __init__(self, context, training=None, validation=None):
        super().__init__(context)
        self.register_buffer("count", torch.tensor(0))
        self.scripts = {True: training or {}, False: validation or {}}

    def loss(self, batch, step):
        self.count += self.training
        real = super().loss(batch, step).objectives[0]
        return Losses(real * 0 + self.scripts[self.training].get(int(self.count), float(self.count)))


def test_the_history_holds_interval_means():
    trainer = Trainer(Scripted(model_for("ae", "training.steps=25").context), 0, CPU)
    assert list(trainer.steps(training_images(grid_dataset()))) == list(range(1, 26))
    assert trainer.history.rows == [
        {"step": 10, "loss": 5.5},
        {"step": 20, "loss": 15.5},
        {"step": 25, "loss": 23},
    ]


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_divergence_names_the_first_bad_step(value):
    trainer = Trainer(Scripted(model_for("ae").context, training={13: value, 15: value}), 0, CPU)
    with pytest.raises(Diverged, match=f"loss is {value}") as caught:
        list(trainer.steps(training_images(grid_dataset())))
    assert caught.value.step == 13


def test_the_weights_with_the_lowest_validation_loss_are_kept():
    dataset = grid_dataset(splits={"train": np.arange(96), "validation": np.arange(96, 144)})
    context = model_for("ae", "training.validate_every=4", dataset=dataset).context
    trainer = Trainer(Scripted(context, validation={12: 0.5, 16: math.nan}), 0, CPU)
    images = training_images(dataset)
    list(trainer.steps(images, images))
    assert trainer.kept_step == trainer.model.count == 12
    assert [row["validation_loss"] for row in trainer.history.rows if row["step"] in (8, 12)] == [8, 0.5]


@pytest.mark.parametrize("step", [0, 100, 299, 600, 999])
def test_one_cycle_follows_torchs(step):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, total_steps=1000, cycle_momentum=False)
    for _ in range(step):
        optimizer.step()
        scheduler.step()
    share = Training(steps=1000, schedule="one_cycle").rate_share(step)
    assert share == pytest.approx(scheduler.get_last_lr()[0], abs=0.003)


@pytest.mark.parametrize(
    "binding",
    [
        "learning_rate=0.01",
        "betas=(0.5, 0.9)",
        "weight_decay=10",
        "schedule='cosine'",
        "batch_size=8",
        "clip_norm=1e-9",
    ],
)
def test_each_training_setting_changes_the_weights(binding):
    plain, changed = (
        trained("ae", "training.steps=3", *extra).model for extra in ([], [f"training.{binding}"])
    )
    assert not torch.equal(plain.decoder[0].weight, changed.decoder[0].weight)


def test_bfloat16_runs_the_networks_in_half_precision_and_keeps_small_latents():
    bindings = ("dae.singular_ratios=[1, 1, 0.5]", "dae.alpha=0.01", "training.steps=3")
    model = trained("dae", "training.precision='bfloat16'", *bindings).model.train()
    seen = []
    model.encoder.network[0].register_forward_hook(lambda layer, inputs, output: seen.append(output.dtype))
    codes = model.encode(random_images(32))
    assert seen == [torch.bfloat16]
    assert codes.dtype == torch.float32
    assert len(codes[:, 2].unique()) > 24


@pytest.fixture
def eager_noise():
    from torch._inductor import config

    with config.patch(fallback_random=True):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dae", "additive", "factor_vae"])
@pytest.mark.usefixtures("eager_noise")
def test_compiled_training_follows_eager(name):
    bindings = ("training.steps=10", "additive.blur=2", "factor_vae.discriminator_width=16")
    eager, compiled = (trained(name, *bindings, compiled=flag).history.rows for flag in (False, True))
    assert compiled[0]["loss"] == pytest.approx(eager[0]["loss"], rel=1e-3)
