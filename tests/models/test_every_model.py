import json
from pathlib import Path

import pytest
import torch

from dbench.registry import MODELS
from dbench.settings import declared_settings
from tests.support import grid_dataset, model_for, models_with_steps, trained

BUILT_IN = models_with_steps()
PINS = json.loads((Path(__file__).parent / "pinned_losses.json").read_text())
SHORT = ("training.steps=4", "factor_vae.discriminator_width=16")

# A value to try where doubling a number or flipping a switch does not give one.
OTHER_VALUES = {
    "singular_ratios": (1, 0.5, 0.5),
    "sampling": "stratified",
    "blocks": ((0, 1), (2,)),
    "pairs": 1,
    "labels": 20,
    "labelled_share": 0.5,
    "stride": 1,
    "discriminator_width": 8,
}


def other_value(name, default):
    if name == "kernel":
        return {"imq": "rbf", "rbf": "imq"}[default]
    return OTHER_VALUES.get(name) or (not default if isinstance(default, bool) else 2 * default or 0.5)


def outcome(name, *bindings):
    trainer = trained(name, *SHORT, "dae.singular_ratios=(1, 1, 0.5)", *bindings)
    return trainer.history.rows[-1]["loss"], [
        tensor.sum().item() for tensor in trainer.model.state_dict().values()
    ]


@pytest.mark.parametrize("name", BUILT_IN)
def test_results_change_only_with_the_version(name):
    """Stored runs are reused by version. If a change is meant, raise the model's version and pin it anew."""
    found = {"version": MODELS.get(name).version, "loss": outcome(name)[0]}
    assert found == pytest.approx(PINS.get(name), rel=1e-4)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_setting_has_an_effect(name):
    usual = outcome(name)
    for setting, parameter in declared_settings(MODELS.get(name).target).items():
        assert outcome(name, f"{name}.{setting}={other_value(setting, parameter.default)!r}") != usual, (
            setting
        )


@pytest.mark.parametrize("shape", [(28, 28, 1), (48, 80, 3), (128, 128, 5)])
@pytest.mark.parametrize("family", ["conv", "locatello"])
def test_any_image_shape_trains(shape, family):
    bindings = ("training.steps=1", "training.batch_size=2", f"networks.family='{family}'")
    model = trained("vae", *bindings, dataset=grid_dataset(shape, (2, 2))).model
    assert model.decode(torch.zeros(1, 2)).shape == (1, shape[2], *shape[:2])


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"compiled": True}], ids=["eager", "compiled"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_on_a_gpu(name, precision, options):
    binding = f"training.precision='{precision}'"
    model = trained(name, *SHORT, binding, device=torch.device("cuda"), **options).model
    images = torch.rand(8, 3, 16, 16)
    on_cpu = model_for(name, *SHORT, binding).eval()
    on_cpu.load_state_dict(model.state_dict())
    codes = model.encode(images.cuda())
    found, expected = (
        (model.decode(codes), on_cpu.decode(codes.cpu()))
        if model.can_decode
        else (codes, on_cpu.encode(images))
    )
    torch.testing.assert_close(found.cpu(), expected, atol=0.01, rtol=0.01)
