"""The values are those of the authors' code or of the formula."""

import math

import pytest
import torch

from dbench.models.ada_vae import pair_divergences
from dbench.models.hfs import hausdorff
from dbench.models.lsbd_vae_labelled import aligned
from dbench.models.penalties import directional_variances, random_signs
from dbench.models.tripod import kernel_multiinformation
from tests.models.test_baselines import FIRST_STEP, KL, POSTERIOR, close, table
from tests.support import CPU, Trainer, grid_dataset, model_for, random_images


def test_hausdorff():
    model = model_for("hfs", "networks.latent_size=2", "hfs.beta=2", "hfs.gamma=10")
    assert model.regulariser(POSTERIOR, FIRST_STEP).item() == close(2 * KL + 10 * 1.25)


def test_hausdorff_and_its_gradient_equal_the_plain_formula():
    codes = torch.randn(9, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    pairs = torch.combinations(torch.arange(3))
    squared = (codes[:, None] - codes[None]).square()
    plain = sum((squared[:, None, :, j] + squared[None, :, :, k]).amin(2).amax() for j, k in pairs)
    ours = hausdorff(codes, pairs)
    torch.testing.assert_close(
        (ours, torch.autograd.grad(ours, codes)), (plain, torch.autograd.grad(plain, codes))
    )


def test_kernel_multiinformation():
    codes = POSTERIOR.sample
    assert kernel_multiinformation(codes, codes.std(0, correction=0) + 1e-6).item() == close(0.465177)


def test_tripods_levels_and_straight_through_gradient():
    bounded = table([0.5, -1, 1.5]).tanh().requires_grad_()
    codes = model_for("tripod").quantise(bounded)
    assert codes.tolist() == close([5 / 11, -9 / 11, 9 / 11])
    assert torch.autograd.grad(codes.sum(), bounded)[0].tolist() == [1, 1, 1]


def test_qlae_takes_each_latents_nearest_value():
    model = model_for("qlae", "networks.latent_size=1", "qlae.levels=3")
    model.values.data[1] = torch.tensor([1.0, 2, 4])
    assert model.quantise(torch.tensor([[0.3, 2.9], [-9, 3.1], [0.2, 0]])).tolist() == [
        [0.5, 2],
        [-0.5, 4],
        [0, 1],
    ]


def test_qlae_decays_its_matrices_alone_and_clips_gradients():
    model = model_for("qlae", "training.learning_rate=0.5")
    (optimizer,) = model.optimizers()
    before = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    for name, parameter in model.named_parameters():
        kept = 0.95 if parameter.ndim > 1 and name != "values" else 1
        torch.testing.assert_close(parameter.detach(), kept * before[name])
    model.values.grad.fill_(7)
    optimizer.step()
    assert model.values.grad.max() == 1


@pytest.mark.parametrize(
    ("name", "merged"), [("ada_gvae", [-0.5, 0.487205]), ("ada_mlvae", [-0.622459, 0.457980])]
)
def test_ada_merges_only_the_shared_latent(name, merged):
    pair = POSTERIOR.mean[None, :2], POSTERIOR.log_variance[None, :2]
    assert pair_divergences(*pair)[0].tolist() == close([1.718282, 0.877626])
    mean, log_variance = model_for(name).adapt(*pair)
    assert (mean[0, :, 0].tolist(), log_variance[0, :, 0].tolist()) == ([0.5, -0.5], [0, -1])
    for member in (0, 1):
        assert [mean[0, member, 1].item(), log_variance[0, member, 1].exp().item()] == close(merged)


def test_the_hessian_penalty_sees_interactions_alone():
    torch.manual_seed(0)
    codes = torch.randn(20_000, 2, dtype=torch.float64)
    product, separable = directional_variances(
        lambda z: [z[:, :1] * z[:, 1:], z[:, :1] ** 2 + z[:, 1:] ** 3], codes, random_signs(codes, 2)[None]
    )
    assert product.mean().item() == pytest.approx(4, abs=0.12)  # four standard errors
    assert separable.max() < 1e-12


@pytest.mark.parametrize("family", ["conv", "dense", "conv_dense", "locatello", "adain", "adain_residual"])
def test_hidden_activations_do_not_mix_images(family):
    model = model_for(
        "hessian_vae",
        f"networks.family='{family}'",
        "adain.channels=[4, 8]",
        "adain_residual.channels=[4, 8]",
    )
    codes = torch.randn(6, 3, generator=torch.Generator().manual_seed(0))
    together, alone = (
        model.context.networks.hidden_activations(model.decoder, part) for part in (codes, codes[:2])
    )
    assert len(together) >= 2
    torch.testing.assert_close([layer[:2] for layer in together], alone, atol=1e-4, rtol=1e-4)
    assert all(layer.training for layer in model.modules())


def test_aligned_codes_are_the_nearest_that_obey_the_offsets():
    def on_circles(angles):
        return torch.stack([angles.cos(), angles.sin()], dim=3)

    offsets = table([[[0, 0], [1, 2]]])
    # The first circle obeys its offset. The second is 0.4 too far, which the two members share.
    points = on_circles(table([[[0.5, 3], [1.5, 5.4]]]))
    torch.testing.assert_close(aligned(points, offsets), on_circles(table([[[0.5, 3.2], [1.5, 5.2]]])))
    assert aligned(on_circles(table([[[0], [math.pi]]])).round(), table([[[0], [0]]])).isfinite().all()


@pytest.mark.parametrize("family", ["adain", "adain_residual"])
def test_the_larger_networks_take_a_step_at_their_published_size(family):
    model = model_for("qlae", f"networks.family='{family}'")
    Trainer(model, 0, CPU).take_step(random_images(2))
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_disentanglement_libs_networks():
    from_dlib = model_for(
        "vae", "networks.family='locatello'", "networks.latent_size=10", dataset=grid_dataset((64, 64, 1))
    )
    layers = [(1 * 16, 32), (32 * 16, 32), (32 * 4, 64), (64 * 4, 64), (1024, 256), (256, 20)]
    layers += [(10, 256), (256, 1024), (64 * 16, 64), (64 * 16, 32), (32 * 16, 32), (32 * 16, 1)]
    assert sum(map(torch.numel, from_dlib.parameters())) == sum(
        (inputs + 1) * outputs for inputs, outputs in layers
    )
    dense = from_dlib.decoder[2]
    assert dense.weight.abs().max().item() == pytest.approx(math.sqrt(6 / (256 + 1024)), rel=1e-3)
    assert not dense.bias.any()


@pytest.mark.parametrize(
    ("activation", "share"),
    [
        (lambda z: z[:, :1] * z[:, 1:], 1),
        (lambda z: z.square().sum(1, keepdim=True), 0),
        (lambda z: z.sum(1, keepdim=True).square(), 0.5),  # four equal entries, two of them off the diagonal
    ],
)
def test_tripods_penalty_is_the_off_diagonal_share(activation, share, monkeypatch):
    model = model_for("tripod")
    monkeypatch.setattr(model.context.networks, "hidden_activations", lambda _, codes: [activation(codes)])
    torch.manual_seed(0)
    found = model.normalised_hessian(torch.randn(50_000, 2).double(), torch.ones(2))
    assert found.item() == pytest.approx(share, abs=0.03)


def test_tripods_penalty_stays_a_share_when_probes_cross_no_kink(monkeypatch):
    model = model_for("tripod")
    kink = lambda _, codes: [codes.sum(1, keepdim=True).relu()]  # noqa: E731
    monkeypatch.setattr(model.context.networks, "hidden_activations", kink)
    torch.manual_seed(0)
    assert 0 < model.normalised_hessian(torch.randn(50_000, 2).double(), torch.ones(2)) < 2
