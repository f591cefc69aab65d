import copy
import pickle

import numpy as np
import pytest
import torch

import dbench
from dbench.datasets.storage import preparation_of
from dbench.errors import InputError
from dbench.evaluation.trained import accept_users_batches
from tests.support import grid_dataset, model_for

DATASET = grid_dataset((16, 24, 3))
BYTES = DATASET.images(range(4))
FLOATS = torch.tensor(BYTES).permute(0, 3, 1, 2) / 255
COMPONENTS = ("training.components=8", "training.reconstruction='squared_error'", "networks.family='mlp'")


def pair(name="lsbd_vae", *bindings, dataset=DATASET):
    """A model as it is in training, and a copy as `load_model` gives it."""
    plain = model_for(name, *bindings, dataset=dataset).eval()
    accept_users_batches(loaded := copy.deepcopy(plain), preparation_of(dataset))
    return plain, loaded


@pytest.mark.parametrize(
    "images",
    [
        FLOATS,
        FLOATS.double(),
        FLOATS.numpy(),
        BYTES,
        list(BYTES),
        BYTES / 255,
        torch.tensor(BYTES),
        BYTES[::-1].copy()[::-1],
    ],
)
def test_pixels_with_one_reading_are_converted(images):
    plain, loaded = pair()
    torch.testing.assert_close(loaded.encode(images), plain.encode(FLOATS))
    torch.testing.assert_close(loaded.raw_codes(images), plain.raw_codes(FLOATS))
    torch.testing.assert_close(loaded.encode(images[1]), plain.encode(FLOATS[1:2]))


def test_grey_images_need_no_axis_of_channels():
    plain, loaded = pair(dataset=grid_dataset((16, 24, 1)))
    torch.testing.assert_close(loaded.encode(BYTES[..., 0]), plain.encode(FLOATS[:, :1]))


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (FLOATS * 255, "divide them by 255"),
        (BYTES.astype(np.float32), "divide them by 255"),
        (BYTES.astype(np.uint16), "holds uint16"),
        (BYTES.astype(np.int64), "holds int64"),
        (FLOATS.transpose(2, 3), "B x 3 x 16 x 24"),
        (FLOATS[:, :1], "B x 3 x 16 x 24"),
        ("photo.png", "use dbench.encode"),
    ],
)
def test_the_rest_are_refused(images, cause):
    with pytest.raises(InputError, match=cause):
        pair()[1].encode(images)


@pytest.mark.parametrize(("images", "cause"), [(2 * FLOATS - 1, "standardise"), (BYTES // 128, "mask")])
def test_doubtful_pixels_get_a_warning(images, cause):
    with pytest.warns(UserWarning, match=cause):
        pair()[1].encode(images)


@pytest.mark.filterwarnings("ignore::dbench.ScoreWarning")
def test_it_stays_an_ordinary_module():
    plain, loaded = pair("ae")
    for transform in (torch.func.jacrev, lambda encode: torch.vmap(lambda image: encode(image[None]))):
        with dbench.networks.dispatch.stock_layers():
            torch.testing.assert_close(transform(loaded.encode)(FLOATS), transform(plain.encode)(FLOATS))
    twin = copy.deepcopy(loaded).double()
    assert (twin.encode(BYTES).dtype, loaded.encode(BYTES).dtype) == (torch.float64, torch.float32)
    torch.testing.assert_close(pickle.loads(pickle.dumps(loaded)).encode(FLOATS), plain.encode(FLOATS))
    assert dbench.score_encoder(loaded.encode, DATASET, "mig") == dbench.score_encoder(plain, DATASET, "mig")


def test_its_loss_still_takes_coefficients():
    plain, loaded = pair("ae", *COMPONENTS)
    batch, step = 30 * torch.ones(4, 1, 8), torch.tensor(0)
    assert loaded.loss(batch, step).objectives == plain.loss(batch, step).objectives
