"""A shuffled training batch as the model takes it, beside torch's own DataLoader on the same images."""

import itertools
import time

import pytest
import torch
from torch.utils.data import DataLoader

from dbench.datasets.catalogue import load_dataset
from dbench.training.batches import DeviceImages

pytestmark = pytest.mark.slow

BATCH_SIZE = 64


class OneByOne(torch.utils.data.Dataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, row):
        return torch.from_numpy(self.dataset.images([row])[0]).permute(2, 0, 1) / 255


@pytest.mark.benchmark(timer=time.process_time, max_time=0.5)
@pytest.mark.parametrize("sampler", ["dbench", "DataLoader"])
@pytest.mark.parametrize("name", ["xyc", "3dshapes-rendered"])
def test_training_batch(benchmark, name, sampler):
    benchmark.group = f"training batch of {BATCH_SIZE}, {name}"
    dataset = load_dataset(name)
    if sampler == "dbench":
        batches = DeviceImages(dataset, dataset.training_rows, torch.device("cpu")).shuffled(BATCH_SIZE, 0)
    else:
        loader = DataLoader(OneByOne(dataset), BATCH_SIZE, shuffle=True, drop_last=True)
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
    next(batches)  # the shuffle, which comes once an epoch
    height, width, channels = dataset.image_shape
    assert benchmark(next, batches).shape == (BATCH_SIZE, channels, height, width)
