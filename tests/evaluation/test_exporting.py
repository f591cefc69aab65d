from pathlib import Path

import pytest
import torch

import dbench
from dbench.config.layers import Overrides
from dbench.config.resolve import resolve, with_data
from dbench.datasets.storage import outline_of
from dbench.errors import InputError
from dbench.evaluation.exporting import export_encoder
from dbench.evaluation.trained import OpenRun
from dbench.registry import MODELS, NETWORKS
from dbench.results.store import RunFolder
from tests.contributing.parts import in_scratch_folder  # noqa: F401
from tests.support import CPU, Trainer, build_model, grid_dataset, random_images, training_images

SHORT = ("training.steps=3", "training.batch_size=16", "factor_vae.discriminator_width=16")
QUICK = {("dae", "smoke"), ("ica", "smoke"), ("torus_vae", "components")}
CASES = [
    pytest.param(name, protocol, marks=[] if (name, protocol) in QUICK else [pytest.mark.slow])
    for name in filter(MODELS.is_installed, MODELS.names())
    for protocol in ("smoke", "components")
]


def trained_run(name, protocol, *bindings, shape=(16, 16, 3)):
    dataset = grid_dataset(shape)
    spec = with_data(
        resolve(name, dataset.name, protocol, Overrides((), (*SHORT, *bindings)).layers), dataset
    )
    trainer = Trainer(build_model(spec, dataset), 0, CPU)
    list(trainer.steps(training_images(dataset)))
    return OpenRun(RunFolder(Path()), spec, trainer.model.eval(), outline_of(dataset))


def exported(run):
    """The saved program, once it has given the model's codes for batches of several sizes."""
    export_encoder(run, Path("encoder.pt2"))
    program = torch.export.load("encoder.pt2")
    encoder = program.module()
    for size in (1, 2, 70):
        images = random_images(size, run.model.context.image_shape, seed=size)
        for batch in (images, images.contiguous(memory_format=torch.channels_last)):
            torch.testing.assert_close(encoder(batch), run.model.encode(images), atol=1e-4, rtol=1e-4)
    operators = {getattr(node.target, "namespace", "aten") for node in program.graph.nodes}
    assert operators <= {"aten", "higher_order"}  # torch's own, and so there without dbench
    assert str(Path(dbench.__file__).parent).encode() not in Path("encoder.pt2").read_bytes()
    return program


@pytest.mark.parametrize(("name", "protocol"), CASES)
def test_every_built_in_model(name, protocol):
    exported(trained_run(name, protocol))


@pytest.mark.slow
@pytest.mark.parametrize("family", list(filter(NETWORKS.is_installed, NETWORKS.names())))
def test_every_built_in_family_on_odd_grey_images_in_half_precision(family):
    bindings = (f"networks.family='{family}'", "training.precision='bfloat16'", "training.steps=1")
    exported(trained_run("ae", "smoke", *bindings, shape=(20, 28, 1)))


def test_the_program_holds_no_decoder_and_refuses_wrong_pixels():
    run = trained_run("ae", "components")
    program = exported(run)
    used = [*run.model.encoder.state_dict().values(), *run.model.context.observation.buffers()]
    stored = [*program.constants.values(), *program.state_dict.values()]
    assert sum(one.numel() for one in stored) <= sum(one.numel() for one in used)
    images, encoder = random_images(), program.module()
    for wrong, cause in [
        (255 * images, "Divide them"),
        (images.byte(), "dtype"),
        (images.permute(0, 2, 3, 1), "size"),
    ]:
        with pytest.raises((RuntimeError, AssertionError), match=cause):
            encoder(wrong)


@pytest.mark.parametrize(
    "encode",
    [
        lambda images: images[:, 0, 0] * (2 if images.max() > 0.5 else 1),
        lambda images: images[:, 0, 0] * len(images),
    ],
    ids=["branches on values", "fixes the batch size"],
)
def test_an_encoder_that_cannot_be_traced_is_refused(encode):
    run = trained_run("ae", "smoke")
    run.model.encode = encode
    with pytest.raises(InputError, match="ae cannot be exported"):
        export_encoder(run, Path("encoder.pt2"))
    assert not list(Path().iterdir())
