import argparse

import numpy as np
import pytest
import torch

from dbench.datasets.catalogue import load_dataset
from tests.datasets.official_files import write_faces

PTH, NPY = "basel_face_renders.pth", "basel_face_renders.npy"


@pytest.mark.parametrize(("name", "legacy"), [(PTH, True), (PTH, False), (NPY, False)])
def test_images_follow_their_factors(name, legacy, downloads):
    images = write_faces(downloads / name, identities=2, legacy=legacy)
    dataset = load_dataset("faces", verify_checksum=False)
    assert dataset.factor_names == ("identity", "azimuth", "elevation", "lighting")
    assert dataset.pixels.shape == (2 * 21 * 11 * 11, 64, 64, 1)
    np.testing.assert_array_equal(dataset.pixels[..., 0], images[tuple(dataset.factors.T)])


def test_a_flat_float_tensor_gives_the_same_images(downloads):
    images = write_faces(downloads / PTH).reshape(-1, 64, 64, 1)
    torch.save(torch.from_numpy(images).float().view(-1, 1, 64, 64), downloads / PTH)
    np.testing.assert_array_equal(load_dataset("faces", verify_checksum=False).pixels, images)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda: argparse.Namespace(images=1), "never unpickles"),
        (lambda: {"images": torch.zeros(3)}, "holds a dict"),
        (lambda: torch.zeros(100, 64, 64, dtype=torch.uint8), "not a view of"),
        (lambda: torch.zeros(11, 21, 11, 64, 64, dtype=torch.uint8), "not a view of"),
        (lambda: torch.full((2541, 64, 64), 0.5, dtype=torch.float32), "none is above 1"),
    ],
)
def test_anything_but_the_tensor_is_refused(saved, message, downloads, refusal):
    torch.save(saved(), downloads / PTH)
    message_given = refusal("faces")
    assert message in message_given
    assert "weights_only" not in message_given  # PyTorch's own advice is to turn the protection off


@pytest.mark.parametrize("legacy", [True, False])
def test_a_truncated_tensor_is_refused(legacy, downloads, refusal):
    write_faces(downloads / PTH, legacy=legacy)
    (downloads / PTH).write_bytes((downloads / PTH).read_bytes()[:5_000_000])
    assert "damaged" in refusal("faces")


def test_a_flipped_byte_is_refused(downloads, refusal):
    write_faces(downloads / PTH)
    content = bytearray((downloads / PTH).read_bytes())
    content[5_000_000] ^= 1
    (downloads / PTH).write_bytes(content)
    assert "damaged" in refusal("faces")
