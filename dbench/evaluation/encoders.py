"""`dbench.score_encoder`: scores for an encoder that was trained elsewhere."""

import logging
import random
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

from dbench.datasets.catalogue import load_dataset
from dbench.datasets.dataset import Dataset
from dbench.datasets.few_labels import scoring_notice
from dbench.errors import InputError
from dbench.evaluation.representations import in_batches, represent
from dbench.evaluation.scores import SPLIT_PREFIXES, new_notices, scored_splits
from dbench.hashing import stream_seed
from dbench.metrics.api import MetricFailure, log_omissions, with_settings
from dbench.metrics.contract import DEFAULT_METRICS, HELD_OUT_METRIC, REFITTED, is_refitted
from dbench.metrics.notices import warn
from dbench.metrics.reduction import Reduction, check_reduction, reduced
from dbench.metrics.scoring import Report, score_representation, select_metrics
from dbench.models.contract import Model
from dbench.training.batches import read_images
from dbench.training.devices import full_float32, keeping_random_state, set_random_state

Inputs = Literal["torch", "numpy", "uint8"]


class OwnCodes(NamedTuple):
    """What a user's encoder gave, by split."""

    codes: dict[str, np.ndarray]
    raw_codes: dict[str, np.ndarray | None]
    blocks: tuple[tuple[int, ...], ...] | None
    notices: list[str]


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
    reduction: Reduction | None = None,
    reduced_size: int | None = None,
) -> dict[str, float]:
    """Encode the rows that `dbench run` would score, and score the codes as `dbench.score` does.

    `encoder` maps a batch of images to B x L codes, or B x K x D. `inputs` says how it takes them:

    - "torch": a float tensor in [0, 1], B x C x H x W, on the module's device. The default for an `nn.Module`
      or one of its methods.
    - "numpy": a float32 array in [0, 1], B x H x W x C, as in disentanglement_lib. The default otherwise.
    - "uint8": the stored pixels, B x H x W x C.

    Modules run in evaluation mode, even inside a function. Real values are passed as they are stored.
    A held-out region gives `oos/` scores too.
    An encoder that samples gets a `ScoreWarning`; `seed` fixes its draws, and the caller's generators are kept.
    Nothing is decoded: for `mse`, use `dbench.evaluate`.
    """
    if rows < 1:
        raise InputError(f"rows must be at least 1, not {rows}.")
    check_reduction(reduction, reduced_size)
    data = dataset if isinstance(dataset, Dataset) else load_dataset(dataset)
    usual = (*DEFAULT_METRICS, HELD_OUT_METRIC) if "oos" in data.splits else DEFAULT_METRICS
    chosen_metrics = with_settings(select_metrics(usual if metrics is None else metrics), settings or {})
    splits = scored_splits(data, rows, method := _method_on(data, encoder))
    own = encode_with(encoder, data, splits, seed, inputs, batch_size)
    notices, blocks = [*filter(None, [scoring_notice(data, method)]), *own.notices], own.blocks
    encoded = {split: (splits[split], own.codes[split]) for split in splits}
    reduce = partial(
        reduced, blocks=blocks, method=reduction, size=reduced_size, usual_size=len(data.factor_names)
    )
    whole = Report()
    for split, prefix in SPLIT_PREFIXES.items():
        if split in encoded:
            training = encoded.get("train", encoded["test"]) if prefix else None
            given = represent(data, *encoded[split], reduce, training, raw_codes=own.raw_codes.get(split))
            report = score_representation(given, chosen_metrics, seed)
            for field in ("scores", "skipped", "failed"):
                getattr(whole, field).update({prefix + k: v for k, v in getattr(report, field).items()})
            notices += new_notices(report, prefix, notices)
    if refitted := [name for name in whole.scores if is_refitted(name)]:
        logging.getLogger(__name__).warning("%s: %s", ", ".join(refitted), REFITTED)
    log_omissions(whole)
    warn(notices)
    if whole.failed:
        raise MetricFailure(whole)
    return whole.scores


def _method_on(dataset: Dataset, encoder: Callable[..., Any]) -> Mapping[str, Any]:
    """The "model" section of a loaded run that can have seen this data's labels, and is not to be scored on them."""
    model = getattr(encoder, "__self__", encoder)
    if (
        not isinstance(model, Model)
        or tuple(one.name for one in model.context.factors) != dataset.factor_names
    ):
        return {}
    fits = model.context.training_size == len(dataset.training_rows)
    return model.context.method if fits else {}


def encode_with(
    encoder: Callable[..., Any],
    dataset: Dataset,
    splits: Mapping[str, np.ndarray],
    seed: int,
    inputs: Inputs | None,
    batch_size: int,
) -> OwnCodes:
    if inputs not in (None, "torch", "numpy", "uint8"):
        raise InputError(f"inputs must be 'torch', 'numpy' or 'uint8', not {inputs!r}.")
    if batch_size < 1:
        raise InputError(f"batch_size must be at least 1, not {batch_size}.")
    owner = getattr(encoder, "__self__", encoder)
    module = owner if isinstance(owner, nn.Module) else nn.Module()
    inputs = inputs or ("torch" if module is owner else "numpy")
    function = encoder.encode if isinstance(encoder, Model) else encoder
    device = next(module.parameters(), torch.empty(0)).device
    batches = {split: list(in_batches(chosen, batch_size)) for split, chosen in splits.items()}
    encode, first = partial(_encode, function, dataset, inputs=inputs, device=device), batches["test"][0]
    half = first[: (len(first) + 1) // 2]
    with torch.no_grad(), evaluating(module), full_float32(), _seeded(seed, device), ExitStack() as modes:
        with _evaluating_whatever_is_called(modes) if module is not owner else nullcontext():
            # In other company, but in a batch of the same size, which is rounded alike.
            again = encode(np.resize(half, len(first)))[: len(half)]
        parts = {split: list(map(encode, own)) for split, own in batches.items()}
        raw_codes = {}
        if isinstance(module, Model) and function == module.encode:
            raw_codes = {split: _raw_codes(module, dataset, own, device) for split, own in batches.items()}
    notices = []
    if _differ(parts["test"][0][: len(half)], again):
        notices.append(
            "The encoder gives other codes for the same images, so it samples or depends on its batch, which lowers "
            "the scores. Return the means, in evaluation mode. `seed` fixes the draws of the global generators only."
        )
    codes = {split: np.concatenate(own) for split, own in parts.items()}
    return OwnCodes(codes, raw_codes, module.latent_blocks if isinstance(module, Model) else None, notices)


def _raw_codes(model: Model, dataset: Dataset, batches: list[np.ndarray], device: torch.device) -> Any:
    if type(model).raw_codes is Model.raw_codes:
        return None
    parts = [model.raw_codes(read_images(dataset, rows, device)) for rows in batches]
    found = [part for part in parts if part is not None]
    return torch.cat(found).cpu().double().numpy() if found else None


def _differ(codes: np.ndarray, again: np.ndarray) -> bool:
    """By more than the rounding of a GPU, which need not add in the same order twice."""
    codes, again = codes.astype(np.float64), again.astype(np.float64)
    allowance = 1e-3 * codes.std(axis=0) + 1e-5 * np.abs(codes).max(initial=0)
    return bool((np.abs(codes - again) > allowance).any())


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds the global generators that an encoder may draw from, and then puts them back."""
    stream = stream_seed(seed, "encoder")
    numpy_state, python_state = np.random.get_state(), random.getstate()
    # A plain function does not show which device it uses.
    devices = {device, torch.device("cpu")}
    if torch.cuda.is_initialized():
        devices.add(torch.device("cuda", torch.cuda.current_device()))
    with ExitStack() as stack:
        stack.callback(np.random.set_state, numpy_state)
        stack.callback(random.setstate, python_state)
        for one in devices:
            stack.enter_context(keeping_random_state(one))
            set_random_state(one, torch.Generator(one).manual_seed(stream).get_state())
        np.random.seed(stream % 2**32)
        random.seed(stream)
        yield


def _encode(
    function: Callable[..., Any], dataset: Dataset, rows: np.ndarray, inputs: Inputs, device: torch.device
) -> np.ndarray:
    images: Any
    if inputs == "torch":
        images = read_images(dataset, rows, device).contiguous()  # users' code may call view()
    elif inputs == "numpy" and dataset.holds_images:
        images = dataset.images(rows).astype(np.float32) / 255
    else:
        images = dataset.images(rows)
    try:
        codes = function(images)
    except Exception as error:
        error.add_note(
            f"dbench gave the encoder {inputs} images of shape {tuple(images.shape)}: see `inputs`."
        )
        raise
    if isinstance(codes, torch.Tensor):
        codes = codes.detach().cpu().double().numpy()
    if not hasattr(codes, "shape") or len(codes.shape) not in (2, 3) or len(codes) != len(rows):
        got = f"shape {tuple(codes.shape)}" if hasattr(codes, "shape") else f"a {type(codes).__name__}"
        raise InputError(
            f"The encoder gave {got} for {len(rows)} images. Wrap it so that it returns one array of "
            "images x latents (for a VAE, the means), or of images x latents x their width."
        )
    return np.array(codes)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, with each part put back as it was. An exported or frozen module has no mode to set."""
    modes = {part: part.training for part in module.modules() if hasattr(part, "training")}
    with suppress(NotImplementedError):
        module.eval()
    try:
        yield
    finally:
        for part, training in modes.items():
            part.training = training


def _evaluating_whatever_is_called(modes: ExitStack) -> AbstractContextManager[Any]:
    """A function hides its modules. Left in training, a batch norm would spoil the codes, and learn held-out images."""
    thread = threading.get_ident()

    def switch(called: nn.Module, _: Any) -> None:
        if threading.get_ident() == thread:
            modes.enter_context(evaluating(called))

    return register_module_forward_pre_hook(switch)
