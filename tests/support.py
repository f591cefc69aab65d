"""Small parts for tests of models and training."""

import numpy as np
import torch

from dbench.config.layers import Overrides
from dbench.config.resolve import resolve, with_data
from dbench.datasets.dataset import Dataset
from dbench.registry import MODELS
from dbench.training.batches import DeviceImages
from dbench.training.building import build_model
from dbench.training.loop import Trainer

CPU = torch.device("cpu")


def grid_dataset(shape=(16, 16, 3), sizes=(6, 6, 4), **fields):
    """Random images over a full grid of factors."""
    factors = np.indices(sizes).reshape(len(sizes), -1).T
    pixels = np.random.default_rng(0).integers(0, 256, (len(factors), *shape), dtype=np.uint8)
    names = tuple("abcdef"[: len(sizes)])
    return Dataset(pixels, factors, names, f"grid-{shape}-{sizes}", "grid", **fields)


def spec_for(model, dataset, *bindings):
    return with_data(resolve(model, dataset.name, "smoke", Overrides((), bindings).layers), dataset)


def model_for(name, *bindings, dataset=None):
    dataset = dataset or grid_dataset()
    return build_model(spec_for(name, dataset, *bindings), dataset)


def training_images(dataset, device=CPU):
    return DeviceImages(dataset, dataset.training_rows, device)


def trained(name, *bindings, dataset=None, seed=0, device=CPU, **options):
    dataset = dataset or grid_dataset()
    trainer = Trainer(model_for(name, *bindings, dataset=dataset), seed, device, **options)
    validation = DeviceImages(dataset, dataset.splits["validation"], device) if dataset.splits else None
    for _ in trainer.steps(training_images(dataset, device), validation):
        pass
    return trainer


def random_images(count=8, shape=(3, 16, 16), seed=0):
    return torch.rand((count, *shape), generator=torch.Generator().manual_seed(seed))


def models_with_steps():
    built_in = filter(MODELS.is_installed, MODELS.names())
    return [name for name in built_in if MODELS.get(name).target.takes_steps]
