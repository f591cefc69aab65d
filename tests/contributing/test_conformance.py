import textwrap
from pathlib import Path

import pytest

import dbench
from dbench.cli.main import main
from dbench.config.layers import Overrides
from dbench.contributing.conformance import check_models
from dbench.registry import MODELS

SOUND = """\
import numpy as np
import torch
from torch import nn

import dbench


class Sound(dbench.Model):
    def __init__(self, context):
        super().__init__(context)
        pixels = int(np.prod(context.image_shape))
        self.encoder = nn.Linear(pixels, context.latent_size)
        self.decoder = nn.Linear(context.latent_size, pixels)
        self.extend()

    def extend(self):
        pass

    def encode(self, images):
        return self.adjust(self.encoder(images.flatten(1)))

    def adjust(self, codes):
        return codes

    def loss(self, batch, step):
        codes = self.encode(batch)
        return dbench.Losses((self.decoder(codes) - batch.flatten(1)).square().mean() + self.penalty(codes, step))

    def penalty(self, codes, step):
        return 0


@dbench.register_model("suspect")
class Suspect(Sound):
"""


def write_suspect(body):
    Path("suspect.py").write_text(SOUND + textwrap.indent(body, "    ") + "\n")


def failures(body):
    write_suspect(body)
    dbench.load_plugin("suspect.py")
    findings = check_models("suspect", overrides=Overrides((), ["training.steps=6"]))
    return {one.check: one.message for one in findings if one.outcome == "FAILED"}


# Close relatives of models that the fast tier checks.
RELATIVES = (
    *("beta_vae", "beta_tcvae", "cci_vae", "dip_vae_i", "dip_vae_ii", "hessian_vae", "hfs", "info_vae"),
    *("ada_mlvae", "ica", "lsbd_vae_paths", "masked", "non_additive", "tripod", "wae"),
)


@pytest.mark.parametrize(
    "model",
    [pytest.param(name, marks=pytest.mark.slow if name in RELATIVES else ()) for name in MODELS.names()],
)
def test_every_built_in_conforms(model):
    findings = list(check_models(model))
    assert len(findings) == 8
    assert [one for one in findings if one.outcome != "ok"] == []


PENALTY, ADJUST, EXTEND = (
    "def penalty(self, codes, step): ",
    "def adjust(self, codes): ",
    "def extend(self): ",
)
FAULTS = {
    "nan": (PENALTY + "return (codes.sum() * 0 - 1).log()", "finite loss", "at step 1. Clamp"),
    "vector loss": (PENALTY + "return codes.sum(1)", "finite loss", "use .mean()"),
    "bare loss": ("def loss(self, batch, step): return batch.sum()", "finite loss", "Return dbench.Losses"),
    "crash": (PENALTY + "return 1 / 0", "finite loss", "suspect.py, line 35: ZeroDivisionError"),
    "fixed pixels": (
        EXTEND + "self.encoder = nn.Linear(12288, self.context.latent_size)",
        "shapes",
        "28x28x1",
    ),
    "fixed latents": (PENALTY + "return codes[:, 2].mean()", "shapes", "with 2 latents"),
    "too few codes": (ADJUST + "return codes if self.training else codes[:, :1]", "shapes", "here (24, 3)"),
    "flat decoding": ("def decode(self, codes): return self.decoder(codes)", "shapes", "decode() gave shape"),
    "tensor facts": ("def facts(self): return {'a': torch.ones(1)}", "shapes", "facts() is not JSON"),
    "detached": (ADJUST + "return codes.detach()", "gradients", "encoder.weight, encoder.bias"),
    "zeroed": (ADJUST + "return codes * 0 + 1", "gradients", "reached encoder.weight."),
    "no optimiser": (
        "def optimizers(self): return [self.context.adam(self.encoder.parameters())]",
        "gradients",
        "decoder.weight",
    ),
    "sampling": (ADJUST + "return codes + torch.randn_like(codes)", "deterministic encoding", "the mean"),
    "batch statistics": (
        ADJUST + "return codes - 0.1 * codes.mean(0)",
        "deterministic encoding",
        "its batch",
    ),
    "numpy noise": (PENALTY + "return codes.mean() * np.random.rand()", "reproducible seeds", "torch alone"),
    "fixed seed": (EXTEND + "torch.manual_seed(0)", "reproducible seeds", "Remove torch.manual_seed"),
    "python counter": (
        "count = 0\n" + PENALTY + "self.count += 1; return self.count * codes.mean()",
        "save and resume",
        "register_buffer",
    ),
    "unsaved calibration": (
        "shift = 0\ndef calibrate(self, images): self.shift = 1\n" + ADJUST + "return codes + self.shift",
        "save and resume",
        "opened from the saved weights",
    ),
    "item": (PENALTY + "return codes.mean() * codes.std().item()", "device safety", "line 35: A step waits"),
    "branch": (PENALTY + "return codes.mean() if step > 2 else 0", "device safety", "torch.where"),
    "mask": (PENALTY + "return codes[codes > 0].sum()", "device safety", "A step waits"),
    "to cpu": (PENALTY + "return codes.cpu().mean()", "device safety", "A step waits"),
    "cpu constant": (
        PENALTY + "return (codes @ torch.ones(codes.shape[1])).mean()",
        "device safety",
        "mixes",
    ),
    "cpu noise": (
        PENALTY + "return (codes * torch.randn(codes.shape).to(codes.device)).mean()",
        "device safety",
        "random numbers on the CPU",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_fails_its_own_check_alone(fault):
    body, check, remedy = FAULTS[fault]
    found = failures(body)
    assert list(found) == [check]
    assert remedy in found[check]


@pytest.mark.parametrize(
    "body",
    [
        EXTEND + "nn.init.zeros_(self.decoder.weight)",  # the encoder's gradient starts at the second step
        EXTEND + "self.encoder.requires_grad_(False)",
        PENALTY + "return torch.where(step > 2, codes[:, [0, 1]].mean(), 0) * torch.tensor(2.0)",
        PENALTY + "return nn.functional.one_hot(codes.argmax(1), codes.shape[1]).float().mean()",
    ],
)
def test_sound_habits_pass(body):
    assert failures(body) == {}


def test_the_command_reports_refusals_failures_and_bad_input(capsys):
    command = ["check", "--plugin", "suspect.py", "--model", "suspect", "--bind", "training.steps=4"]
    write_suspect(
        "def extend(self):\n    if self.context.latent_size > 6: raise dbench.InputError('Too many.')"
    )
    assert main(command) == 0
    assert "It refuses 16x16x5 images with 10 latents." in capsys.readouterr().out
    write_suspect(ADJUST + "return codes if self.training else codes.repeat(1, 2)")
    assert main(command) == 0
    assert "It gives 6 codes for a latent size of 3." in capsys.readouterr().out
    write_suspect(FAULTS["nan"][0])
    assert main(command) == 1
    assert "not run shapes" in capsys.readouterr().out
    assert main([*command, "--bind", "suspect.missing=1"]) == 2


def test_a_named_dataset_brings_its_published_settings(capsys):
    assert main(["check", "--model", "dae", "--dataset", "xy", "--bind", "training.steps=4"]) == 0
    assert "It refuses 24x40x3 images with 6 latents" in capsys.readouterr().out
