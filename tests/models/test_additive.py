import numpy as np
import pytest
import torch
from scipy import ndimage

from dbench.errors import InputError
from dbench.models.non_additive import blurred_mean_square
from tests.support import model_for, random_images

UNEQUAL = [[0, 2], [1]]


def interaction(model):
    """f(a, b) + f(a', b') − f(a, b') − f(a', b), which is zero exactly when f is additive."""
    codes = torch.tensor([[2.0, 3, -1], [-3, -2, 2], [2, -2, -1], [-3, 3, 2]])
    images = model.eval().double().decode(codes.double())
    return (images[0] + images[1] - images[2] - images[3]).abs().max().item()


def test_only_the_additive_decoder_is_additive():
    assert interaction(model_for("additive", f"additive.blocks={UNEQUAL}")) < 1e-12
    assert interaction(model_for("masked", f"masked.blocks={UNEQUAL}")) > 1e-6
    assert interaction(model_for("non_additive")) > 1e-6


@pytest.mark.parametrize("name", ["additive", "masked"])
def test_block_images_sum_to_the_image(name):
    model = model_for(
        name, f"{name}.blocks={UNEQUAL}", f"{name}.background=1", f"{name}.pixel_scale=255"
    ).eval()
    codes = model.encode(random_images())
    assert model.latent_blocks == ((0, 2), (1,))
    assert model.block_images(codes).shape == (8, 2, 3, 16, 16)
    torch.testing.assert_close(1 + model.block_images(codes).sum(1), model.decode(codes))


def test_masks_let_one_block_hide_another():
    model = model_for("masked", f"masked.blocks={UNEQUAL}").eval()
    front, _ = model.decoder.networks
    front[-1].bias.data[-1] = 100
    codes = model.encode(random_images())
    torch.testing.assert_close(model.decode(codes), front(codes[:, [0, 2]])[:, :3])


@pytest.mark.parametrize("blocks", [[[0, 1]], [[0, 1], [1, 2]], [[0, 1, 2], []], [[0], [1], [3]]])
def test_blocks_must_be_a_partition(blocks):
    with pytest.raises(InputError, match="each of the latents 0 to 2 once"):
        model_for("additive", f"additive.blocks={blocks}")


def test_the_loss_is_the_mse_in_pixel_units_once_the_blur_has_faded():
    model = model_for(
        "additive", "additive.pixel_scale=255", "additive.blur=4", "additive.background=1"
    ).eval()
    images = random_images()
    expected = (255 * (model.decode(model.encode(images)) - images)).square().mean()
    torch.testing.assert_close(model.loss(images, torch.tensor(10)).objectives[0], expected)
    assert model.loss(images, torch.tensor(9)).objectives[0] < 0.99 * expected


def test_the_blurred_loss_equals_scipys_and_has_the_right_gradient():
    images = random_images(2, (3, 20, 30))

    def smooth(array):
        return ndimage.gaussian_filter(array, (0, 0, 2.5, 2.5), mode="constant", truncate=12)

    expected = smooth(images.numpy()) / smooth(np.ones(images.shape))
    sd = torch.tensor(2.5)
    assert blurred_mean_square(images, sd).item() == pytest.approx(np.mean(expected**2), rel=1e-5)
    small = images[:, :2, :4, :5].double().requires_grad_()
    assert torch.autograd.gradcheck(lambda images: blurred_mean_square(images, sd.double()), small)
