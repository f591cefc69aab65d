"""`dbench.score_encoder`: scores for an encoder that was trained elsewhere."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.representations import in_batches, scored_rows
from dbench.metrics.api import score
from dbench.models.contract import Model
from dbench.training.batches import read_images
from dbench.training.devices import full_float32

log = logging.getLogger(__name__)

Inputs = Literal["torch", "numpy", "uint8"]


def score_encoder(
    encoder: Callable[..., Any],
    dataset: str | Path | Dataset,
    metrics: str | Sequence[str] | None = None,
    seed: int = 0,
    *,
    inputs: Inputs | None = None,
    rows: int = 15_000,
    batch_size: int = 256,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
) -> dict[str, float]:
    """Encode the rows that `dbench run` would score, and score the codes as `dbench.score` does.

    `encoder` maps a batch of images to B x L codes. `inputs` says how it takes them:

    - "torch": a float tensor in [0, 1], B x C x H x W, on the module's device. The default for an `nn.Module`
      or one of its methods, which runs in evaluation mode.
    - "numpy": a float32 array in [0, 1], B x H x W x C, as in disentanglement_lib. The default otherwise.
    - "uint8": the stored pixels, B x H x W x C.

    Only the codes are scored. For `mse`, or `d_lsbd` on a model's `raw_codes`, use `dbench.evaluate`.
    """
    if inputs not in (None, "torch", "numpy", "uint8"):
        raise InputError(f"inputs must be 'torch', 'numpy' or 'uint8', not {inputs!r}.")
    if min(rows, batch_size) < 1:
        raise InputError(f"rows and batch_size must be at least 1, not {rows} and {batch_size}.")
    data = dataset if isinstance(dataset, Dataset) else load_dataset(dataset)
    owner = getattr(encoder, "__self__", encoder)
    module = owner if isinstance(owner, nn.Module) else nn.Module()
    inputs = inputs or ("torch" if module is owner else "numpy")
    function = encoder.encode if isinstance(encoder, Model) else encoder
    device = next(module.parameters(), torch.empty(0)).device
    chosen = scored_rows(data, rows)
    if isinstance(module, Model) and type(module).raw_codes is not Model.raw_codes:
        log.warning(
            "This model has raw_codes, which are not scored here. Take d_lsbd from `dbench evaluate`."
        )
    with torch.no_grad(), evaluating(module), full_float32():
        codes = [_encode(function, data, batch, inputs, device) for batch in in_batches(chosen, batch_size)]
    return score(
        data.factors[chosen],
        np.concatenate(codes),
        metrics,
        seed,
        settings=settings,
        factor_names=data.factor_names,
        continuous_factors=data.continuous_factors,
        cyclic_factors=data.cyclic_factors,
        factor_blocks=data.factor_blocks,
        code_blocks=module.latent_blocks if isinstance(module, Model) else None,
    )


def _encode(
    function: Callable[..., Any], dataset: Dataset, rows: np.ndarray, inputs: Inputs, device: torch.device
) -> np.ndarray:
    images: Any
    if inputs == "torch":
        images = read_images(dataset, rows, device).contiguous()  # users' code may call view()
    else:
        images = dataset.images(rows) if inputs == "uint8" else dataset.images(rows).astype(np.float32) / 255
    try:
        codes = function(images)
    except Exception as error:
        error.add_note(
            f"dbench gave the encoder {inputs} images of shape {tuple(images.shape)}: see `inputs`."
        )
        raise
    if isinstance(codes, torch.Tensor):
        codes = codes.detach().cpu().double().numpy()
    if not hasattr(codes, "shape") or len(codes.shape) != 2 or len(codes) != len(rows):
        got = f"shape {tuple(codes.shape)}" if hasattr(codes, "shape") else f"a {type(codes).__name__}"
        raise InputError(
            f"The encoder gave {got} for {len(rows)} images. Wrap it so that it returns one array of "
            "images x latents (for a VAE, the means)."
        )
    return np.array(codes)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, with each part put back as it was."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, training in modes.items():
            part.training = training
