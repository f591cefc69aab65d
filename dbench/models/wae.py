import torch
from torch import Tensor

from dbench.models.ae import Autoencoder
from dbench.models.contract import Context, Losses
from dbench.models.penalties import Kernel, mmd
from dbench.registry import register_model
from dbench.settings import NonNegativeFloat


@register_model("wae", version=1)
class WAE(Autoencoder):
    """WAE-MMD: an autoencoder whose codes are matched to a Gaussian (Tolstikhin et al. 2018).

    Loss = R + λ·MMD(codes, draws from the prior). The original's λ goes with squared error, and does not carry over.
    """

    replayable = True

    def __init__(
        self, context: Context, *, mmd_weight: NonNegativeFloat = 10.0, kernel: Kernel = "imq"
    ) -> None:
        super().__init__(context)
        self.mmd_weight, self.kernel = mmd_weight, kernel

    def loss(self, batch: Tensor, step: Tensor) -> Losses:
        codes = self.encode(batch)
        reconstruction = self.context.reconstruction(self.decoder(codes), batch, step)
        discrepancy = mmd(codes, torch.randn_like(codes), self.kernel)
        return Losses(
            reconstruction + self.mmd_weight * discrepancy, reconstruction=reconstruction, mmd=discrepancy
        )
