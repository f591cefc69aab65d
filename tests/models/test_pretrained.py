import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn

import dbench
from dbench.cli.main import main
from dbench.contributing.conformance import check_models
from dbench.datasets.cache import cache_folder
from dbench.errors import InputError
from dbench.networks import hugging_face
from dbench.networks.hugging_face import VisionModel
from dbench.reporting.collection import collect
from dbench.training import checkpoints
from tests.models.tiny_vision import PATCHES, SMALL, save, save_dinov2
from tests.support import grid_dataset, model_for, random_images, trained

RUN = ["run", "--dataset", "small", "--protocol", "components", "--metrics", "mig", "--seeds", "2"]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DBENCH_DATA", str(tmp_path / "data"))
    dbench.register_dataset("small")(lambda: grid_dataset(sizes=(8, 5)))


@pytest.fixture
def folder(tmp_path):
    save_dinov2(tmp_path / "models" / "tiny")
    return tmp_path / "models" / "tiny"


def run_on(folder):
    return main([*RUN, "--model", "pretrained", "--bind", f"pretrained.source={str(folder)!r}"])


def square(**more):
    return transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}, **more)


def clip(kind="CLIPModel"):
    text = {**SMALL, "vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1}
    config = transformers.CLIPConfig(text_config=text, vision_config=SMALL | PATCHES, projection_dim=6)
    return getattr(transformers, kind)(config)


def clip_processor():
    return transformers.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)


# how to make the model and its processor, and what its features are
KINDS = {
    "dinov2": (
        lambda: transformers.Dinov2Model(transformers.Dinov2Config(**SMALL, **PATCHES)),
        lambda: transformers.BitImageProcessorPil(size={"shortest_edge": 37}, crop_size=32),
        lambda model, pixels: model(pixels).pooler_output,
    ),
    "classifier without a pooler": (
        lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL, **PATCHES)),
        square,
        lambda model, pixels: model.vit(pixels).last_hidden_state[:, 0],
    ),
    "resnet": (
        lambda: transformers.ResNetForImageClassification(
            transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
        ),
        lambda: transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}, crop_pct=0.875),
        lambda model, pixels: model.resnet(pixels).pooler_output.flatten(1),
    ),
    "clip": (clip, clip_processor, lambda model, pixels: model.get_image_features(pixels).pooler_output),
    "clip's image tower": (
        lambda: transformers.CLIPVisionModelWithProjection(transformers.CLIPVisionConfig(**SMALL, **PATCHES)),
        clip_processor,
        lambda model, pixels: model(pixels).image_embeds,
    ),
    "clip as a classifier": (
        lambda: clip("CLIPForImageClassification"),
        clip_processor,
        lambda model, pixels: model.vision_model(pixels).pooler_output,
    ),
}


@pytest.mark.parametrize("shape", [(24, 40, 3), (28, 28, 1)])
@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_features_are_those_of_transformers_own_pipeline(kind, shape, tmp_path):
    make, make_processor, features = KINDS[kind]
    model, processor = save(tmp_path, make, make_processor())
    pixels = grid_dataset(shape, (2, 2)).pixels
    prepared = processor(list(pixels.repeat(3 // shape[2], 3)), return_tensors="pt")["pixel_values"]
    ours = VisionModel(tmp_path, (shape[2], *shape[:2]))(torch.tensor(pixels).permute(0, 3, 1, 2) / 255)
    # A few pixels round to the next of the 256 levels.
    torch.testing.assert_close(ours, features(model, prepared), atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    ("kind", "older"),
    [
        ("resnet", {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "crop_pct": 0.875}),
        ("classifier without a pooler", {"size": 16}),
    ],
)
@torch.no_grad()
def test_older_descriptions_of_a_processor_and_weights_in_shards(kind, older, tmp_path):
    make, make_processor, _ = KINDS[kind]
    model, _ = save(tmp_path / "new", make, make_processor())
    model.save_pretrained(tmp_path / "old", max_shard_size="1KB")
    (tmp_path / "old" / "preprocessor_config.json").write_text(json.dumps(older))
    new, old = (VisionModel(tmp_path / name, (3, 16, 16))(random_images()) for name in ("new", "old"))
    torch.testing.assert_close(old, new)


def test_a_run_names_its_weights_and_holds_neither_them_nor_their_path(folder, tmp_path, monkeypatch):
    assert run_on(folder) == 0
    assert main([*RUN, "--model", "pca"]) == 0
    plain, apart = collect(["results"]).tables
    assert (plain.supervision, apart.supervision) == ("unsupervised", "pretrained")
    (row,) = apart.rows
    assert row.label == "pretrained (reduction=ica, source=./tiny, no steps)"
    assert len(row.model["weights_digest"]) == 64
    run = row.folder_of(row.records[0])
    assert str(tmp_path) not in run.record.read_text()
    assert all(name.startswith("reducer.") for name in checkpoints.load(run.weights)["model"])
    assert main(["submit", str(run.path.parent), "--to", "board"]) == 0
    assert main(["verify", "board/records"]) == 0
    run = run.path.resolve()
    monkeypatch.chdir(tmp_path / "data")
    assert dbench.load_model(run).encode(random_images()).shape == (8, 2)


def test_other_weights_are_never_taken_for_a_runs_own(folder, capsys):
    assert run_on(folder) == 0
    (first,) = Path("results/small/components").iterdir()
    shutil.copytree(folder, "kept")
    save_dinov2(folder, seed=1)
    assert main(["evaluate", str(first), "--metrics", "sap"]) != 0
    assert "have been moved or changed" in capsys.readouterr().err
    shutil.copytree(folder, "tiny")
    with pytest.raises(InputError, match="not those of this run"):
        dbench.load_model(first / "seed-0")
    assert run_on(folder) == 0
    one, other = collect(["results"]).tables[0].rows
    assert one.label != other.label
    assert one.values != other.values
    shutil.copytree("kept", "tiny", dirs_exist_ok=True)
    assert main(["verify", str(first), "--rescore"]) == 0


def test_runs_stored_without_clips_projection_still_open_and_are_not_taken_for_new_ones(
    tmp_path, monkeypatch
):
    save(tmp_path / "clip", clip, clip_processor())
    with monkeypatch.context() as earlier:
        earlier.setattr(hugging_face, "_projection", lambda weights: None)
        assert run_on(tmp_path / "clip") == 0
    (old,) = Path("results/small/components").iterdir()
    assert run_on(tmp_path / "clip") == 0
    (new,) = set(old.parent.iterdir()) - {old}
    widths = [dbench.load_model(row / "seed-0").backbone(random_images()).shape[1] for row in (old, new)]
    assert widths == [16, 6]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def pickled(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def thinned(folder):
    weights = {name: one.clone() for name, one in load_file(folder / "model.safetensors").items()}
    del weights["layernorm.weight"]
    save_file(weights, folder / "model.safetensors")


def text_model(folder):
    save(folder, lambda: transformers.BertModel(transformers.BertConfig(**SMALL, vocab_size=8)), square())


def naflex(folder):
    config = transformers.Siglip2VisionConfig(**SMALL, patch_size=8, num_patches=4)
    save(folder, lambda: transformers.Siglip2VisionModel(config), transformers.Siglip2ImageProcessorPil())


def dinov3(folder):
    if transformers.is_torchvision_available():
        pytest.skip("its processor is there")
    save(
        folder,
        lambda: transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(**SMALL, **PATCHES)),
        square(),
    )
    edit(folder / "preprocessor_config.json", image_processor_type="DINOv3ViTImageProcessorFast")


SPOILT = {
    "naflex": (naflex, "gives patches or tiles"),
    "dinov3": (dinov3, "only for torchvision"),
    "pickle": (pickled, "never unpickled"),
    "own code": (lambda one: edit(one / "config.json", auto_map={"AutoModel": "own.Own"}), "never run"),
    "own processor": (
        lambda one: edit(one / "preprocessor_config.json", auto_map={"AutoImageProcessor": "own.Own"}),
        "never run",
    ),
    "unknown": (lambda one: edit(one / "config.json", model_type="novel"), "model_type 'novel'"),
    "missing weights": (thinned, "such as layernorm.weight"),
    "cut short": (lambda one: (one / "model.safetensors").write_bytes(b"\x10"), "Fetch or save it again"),
    "no processor": (lambda one: (one / "preprocessor_config.json").unlink(), "its image processor"),
    "other filter": (lambda one: edit(one / "preprocessor_config.json", resample=0), "does more"),
    "text": (text_model, "takes no images"),
    "no folder": (shutil.rmtree, "There is no folder"),
}


@pytest.mark.parametrize("fault", SPOILT)
def test_a_folder_that_cannot_be_used_is_refused_before_any_run(folder, fault, capsys):
    spoil, told = SPOILT[fault]
    spoil(folder)
    assert run_on(folder) == 2
    assert told in capsys.readouterr().err.splitlines()[-1]
    assert not list(Path().rglob("seed-*"))


def test_pretrained_by_name(capsys):
    model, images = trained("pretrained").model, random_images()
    assert model.encode(images).shape == (8, 3)
    assert not model.backbone.network.use_kernels
    assert run_on("nobody/nothing") == 2
    assert "is not a folder, and could not be fetched" in capsys.readouterr().err


def test_the_extra_is_named_where_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"dbench\[pretrained\]"):
        model_for("pretrained")


@pytest.fixture
def seen():
    """Registers a frozen plugin, and counts the dataset's images that reach its backbone."""
    counted = []

    class Backbone(nn.Linear):
        def forward(self, images):
            if torch.equal((images * 255).round() / 255, images):
                counted.append(len(images))
            return super().forward(images.mean((2, 3))).unflatten(1, (2, 3))

    @dbench.register_model("mine")
    class Mine(dbench.Frozen):
        def __init__(self, context, *, reduction: str | None = "ica", power: int = 1, loaded: bool = True):
            backbone = Backbone(context.image_shape[0], 6)
            if loaded:
                backbone.weight.data = torch.arange(backbone.weight.numel()).sin().view(6, -1) ** power
                backbone.bias.data.zero_()
            super().__init__(context, backbone, reduction)

    return counted


def cached_images():
    return sum(len(np.load(path)["keys"]) for path in cache_folder().glob("features-*/*.npz"))


def test_a_frozen_plugin_computes_each_images_features_once(seen):
    assert main([*RUN, "--model", "mine"]) == 0
    assert main([*RUN, "--model", "mine", "--bind", "mine.reduction='pca'"]) == 0
    assert main(["submit", "results", "--to", "board"]) == 0
    assert main(["plot", "results", "--figures", "information"]) == 0
    assert cached_images() == 40
    assert sum(seen) == 40 + 8 * 2  # each record's parameters are counted on two images
    # A user's own images are not kept.
    run = next(Path("results").rglob("seed-0"))
    dbench.load_model(run).encode(random_images())
    assert cached_images() == 40
    smaller = min(cache_folder().glob("features-*/*.npz"), key=lambda path: path.stat().st_size)
    smaller.write_bytes(smaller.read_bytes()[:-30])
    seen.clear()
    assert main(["verify", str(run), "--rescore"]) == 0
    assert sum(seen) == 8 + 2


def test_other_settings_have_their_own_features(seen):
    first, second = (trained("mine", f"mine.power={power}").model for power in (1, 3))
    assert first.weights_digest != second.weights_digest
    assert cached_images() == 2 * 144


def test_without_a_reduction_the_features_are_the_codes(seen):
    model = trained("mine", "mine.reduction=None").model
    torch.testing.assert_close(model.encode(random_images()), model.backbone(random_images()))


def test_check_notices_a_backbone_that_was_never_loaded(seen, capsys):
    assert main(["check", "--model", "mine", "--bind", "mine.loaded=False"]) == 1
    assert "differ from seed to seed" in capsys.readouterr().out


def test_checking_all_models_fetches_nothing(monkeypatch):
    monkeypatch.setattr("dbench.registry.MODELS.names", lambda: ["pretrained"])
    assert [one.outcome for one in check_models("all")] == ["not run"]
