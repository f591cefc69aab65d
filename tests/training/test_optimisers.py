"""Schedules, clipping and the hook after an update, each through a stop and a resume."""

import copy

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

import dbench
from dbench.contributing.conformance import check_models
from dbench.models.ae import Autoencoder
from dbench.training import checkpoints
from dbench.training.building import describe_parameters
from dbench.training.optimisers import CannotResume
from tests.support import CPU, Trainer, grid_dataset, model_for, models_with_steps, training_images

WARM_UP = [1e-3 * min(1, (step + 1) / 15) for step in range(20)]


class Noting(Autoencoder):
    def optimizers(self):
        (self.adam,), self.rates = super().optimizers(), []
        self.adam.register_step_pre_hook(lambda adam, *_: self.rates.append(adam.param_groups[0]["lr"]))
        self.schedule()
        return [self.adam]

    def schedule(self):
        pass


class ByShare(Noting):
    def learning_rate_share(self, step):
        return min(1, (step + 1) / 15)


class ByHand(Noting):
    def after_update(self, step):
        self.adam.param_groups[0]["lr"] *= 0.5


class Idle(Noting):
    def schedule(self):
        self.scheduler = lr_scheduler.LambdaLR(self.adam, lambda step: min(1, (step + 1) / 15))


class ByScheduler(Idle):
    def after_update(self, step):
        self.scheduler.step()


class Chained(ByScheduler):
    def schedule(self):
        self.scheduler = lr_scheduler.StepLR(self.adam, 7, 0.1)


class InAClosure(Noting):
    def schedule(self):
        scheduler = lr_scheduler.LambdaLR(self.adam, lambda step: min(1, (step + 1) / 15))
        self.advance = lambda: scheduler.step()

    def after_update(self, step):
        self.advance()


class Averaged(Autoencoder):
    def __init__(self, context):
        super().__init__(context)
        self.average = copy.deepcopy(self.encoder).requires_grad_(False)

    def after_update(self, step):
        for mean, weight in zip(self.average.parameters(), self.encoder.parameters(), strict=True):
            mean.lerp_(weight, 1 / (step + 1))


def trainer_of(kind, *bindings):
    return Trainer(kind(model_for("ae", *bindings).context), 0, CPU)


def advanced(trainer, until=None):
    for step in trainer.steps(training_images(grid_dataset())):
        if step == until:
            break
    return trainer


def through_a_file(state, folder):
    checkpoints.save(folder / "checkpoint.pt", state)
    return checkpoints.load(folder / "checkpoint.pt")


@pytest.mark.parametrize(
    ("kind", "rates"),
    [
        (ByShare, WARM_UP),
        (ByScheduler, WARM_UP),
        (Chained, [1e-3 * 0.1 ** (step // 7) for step in range(20)]),
        (ByHand, [1e-3 * 0.5**step for step in range(20)]),
    ],
)
def test_a_models_own_schedule_replaces_the_protocols_and_resumes_exactly(tmp_path, kind, rates):
    bindings = ("training.schedule='cosine'", "training.clip_norm=1")
    whole = advanced(trainer_of(kind, *bindings))
    assert whole.model.rates == pytest.approx(rates)
    state = through_a_file(advanced(trainer_of(kind, *bindings), until=10).state(), tmp_path)
    resumed = trainer_of(kind, *bindings)
    resumed.restore(state)
    torch.testing.assert_close(advanced(resumed).model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_a_scheduler_out_of_sight_is_honoured_but_never_resumed_wrongly():
    stopped = advanced(trainer_of(InAClosure), until=10)
    assert stopped.model.rates == pytest.approx(WARM_UP[:10])
    with pytest.raises(CannotResume):
        trainer_of(InAClosure).restore(stopped.state())


@pytest.mark.parametrize(
    ("kind", "told"),
    [(ByScheduler, ""), (Averaged, ""), (Idle, "never takes a step"), (InAClosure, "as an attribute")],
)
def test_check_covers_them(kind, told):
    dbench.register_model("idea")(kind)
    faults = [finding.message for finding in check_models("idea") if finding.outcome == "FAILED"]
    assert [told in fault for fault in faults] == [True] * bool(told)


def test_the_hook_follows_each_update():
    trainer = trainer_of(Averaged)
    seen = [trainer.model.encoder[0].weight.clone() for _ in trainer.steps(training_images(grid_dataset()))]
    torch.testing.assert_close(trainer.model.average[0].weight, torch.stack(seen).mean(0))


def test_clipping_bounds_the_whole_gradient():
    model = advanced(trainer_of(Autoencoder, "training.clip_norm=0.25"), until=1).model
    assert torch.cat([one.grad.flatten() for one in model.parameters()]).norm().item() == pytest.approx(
        0.25, rel=1e-4
    )


def test_moments_that_were_saved_in_a_gpus_memory_order_give_the_same_updates(tmp_path):
    whole = advanced(trainer_of(Autoencoder))
    state = through_a_file(advanced(trainer_of(Autoencoder), until=10).state(), tmp_path)
    for moments in state["optimizers"][0].values():
        moments |= {
            name: one.to(memory_format=torch.channels_last) for name, one in moments.items() if one.ndim == 4
        }
    resumed = trainer_of(Autoencoder)
    resumed.restore(state)
    torch.testing.assert_close(advanced(resumed).model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", models_with_steps())
def test_no_built_in_brings_its_own_networks(name):
    model = model_for(name)
    expected = {"count": sum(one.numel() for one in model.parameters()), "own_networks": False}
    assert describe_parameters(model, grid_dataset()) == expected


@pytest.mark.parametrize("change", ["frozen encoder", "decoder", "longer encoder"])
def test_a_models_own_networks_are_noticed(change):
    model = model_for("ae")
    if change == "frozen encoder":
        model.encoder = nn.Sequential(nn.Flatten(), nn.Linear(768, 3)).requires_grad_(False)
    elif change == "decoder":
        model.decoder = nn.Sequential(nn.Linear(3, 768), nn.Unflatten(1, (3, 16, 16)))
    else:
        model.encoder.extend([nn.Linear(3, 256), nn.Linear(256, 3)])
    assert describe_parameters(model, grid_dataset())["own_networks"]
