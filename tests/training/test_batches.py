from itertools import islice

import numpy as np
import pytest
import torch

from dbench.datasets.dataset import Dataset
from dbench.datasets.torch_rows import to_unit_range
from dbench.training import batches
from tests.support import training_images

NUMBERED = Dataset(
    np.arange(100, dtype=np.uint8).reshape(-1, 1, 1, 1),
    np.zeros((100, 0)),
    (),
    splits={"train": np.arange(30, 100)},
)


def numbers(stream, count):
    return [(batch.flatten() * 255).round().int().tolist() for batch in islice(stream, count)]


def test_an_epoch_draws_training_rows_once_each_and_the_next_differs():
    drawn = numbers(training_images(NUMBERED).shuffled(16, seed=0), 8)
    first, second = np.ravel(drawn[:4]), np.ravel(drawn[4:])
    assert len(set(first)) == len(set(second)) == 64
    assert min(*first, *second) >= 30
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("step", [1, 4, 7])
def test_the_order_follows_from_the_seed_and_the_step(step):
    images = training_images(NUMBERED)
    assert numbers(images.shuffled(16, 3, step), 5) == numbers(images.shuffled(16, 3), step + 5)[step:]
    assert numbers(images.shuffled(16, 3), 1) != numbers(images.shuffled(16, 4), 1)


def test_resident_images_give_the_same_batches(monkeypatch):
    streamed = numbers(training_images(NUMBERED).shuffled(16, 0), 9)
    monkeypatch.setattr(batches, "has_room_for", lambda device, size: True)
    monkeypatch.setattr(batches, "_UPLOAD_BYTES", 9)
    resident = training_images(NUMBERED)
    assert numbers(resident.shuffled(16, 0), 1) == streamed[:1]
    monkeypatch.delattr(Dataset, "images")  # they are not read again
    assert numbers(resident.shuffled(16, 0), 9) == streamed


def test_batches_for_mps_are_contiguous():
    class OnMPS(torch.Tensor):
        device = torch.device("mps")

    pixels = torch.randint(256, (2, 4, 5, 3), dtype=torch.uint8)
    usual, for_mps = to_unit_range(pixels), to_unit_range(pixels.as_subclass(OnMPS))
    assert (usual.is_contiguous(), for_mps.is_contiguous()) == (False, True)
    assert for_mps.tolist() == usual.tolist()
