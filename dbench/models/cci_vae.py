from torch import Tensor

from dbench.models.contract import Context
from dbench.models.vae import VAE, Posterior
from dbench.registry import register_model
from dbench.settings import NonNegativeFloat, PositiveFloat


@register_model("cci_vae", version=1)
class CCIVAE(VAE):
    """CCI-VAE, or AnnealedVAE: a VAE whose capacity rises during training (Burgess et al. 2018).

    Loss = R + γ·|KL − C|, with KL averaged over the batch first. C rises linearly from 0 to `max_capacity`
    nats over the first `ramp` share of the steps.
    """

    replayable = True

    def __init__(
        self,
        context: Context,
        *,
        gamma: NonNegativeFloat = 1000.0,
        max_capacity: NonNegativeFloat = 25.0,
        ramp: PositiveFloat = 1 / 3,
    ) -> None:
        super().__init__(context)
        self.gamma, self.max_capacity = gamma, max_capacity
        self.ramp_steps = ramp * context.training.steps

    def regulariser(self, posterior: Posterior, step: Tensor) -> Tensor:
        capacity = self.max_capacity * (step / self.ramp_steps).clamp(max=1)
        return self.gamma * (posterior.kl() - capacity).abs()
