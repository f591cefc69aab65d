"""Checks of a decoder against the theory of additive decoders (Lachapelle et al., 2023). See docs/theory.md."""

import itertools
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from dbench.errors import InputError
from dbench.metrics.columns import Floats, Indices, divide
from dbench.metrics.validation import Blocks
from dbench.models.contract import Model
from dbench.theory.functions import (
    NOISE_MARGIN,
    SECOND_NOISE_GAIN,
    Function,
    as_decoder,
    as_function,
    checked_partition,
    checked_points,
    declared_blocks,
    first_differences,
    rounding_noise,
    second_differences,
    steps_for,
)

log = logging.getLogger(__name__)

# Without curvature, a decoder is called linear only if a bend this small beside its slope would have shown.
_LINEAR_RESOLUTION = 1e-3


@dataclass(frozen=True)
class Additivity:
    off_block_share: float  # 0 for an additive decoder, at most 1
    noise_floor: float  # a share up to this may be rounding alone
    matrix: Floats  # L x L: each pair of latents' share of the squared Hessian
    steps: Floats  # of the differences, in each latent's units


def additivity(decoder: Any, codes: Any, blocks: Any = None, *, step: float = 0.1) -> Additivity:
    """The share of the Hessian that lies outside the blocks (Lachapelle et al., 2023, Proposition 7).

    Σ ‖D²_ij f‖² over i and j in different blocks, divided by the sum over all i and j; both sums also run over
    `codes` (N x L). Latents are measured in standard deviations of `codes`, and differences span `step` of them.
    `blocks` defaults to a model's own, else to one for each latent.
    """
    points = checked_points("codes", codes)
    size = points.shape[1]
    partition = checked_partition("blocks", declared_blocks(decoder) if blocks is None else blocks, size)
    steps = steps_for(points, step)
    function = as_decoder("decoder", decoder, points)
    pairs = list(itertools.combinations_with_replacement(range(size), 2))
    upper = np.triu_indices(size)
    squares = np.zeros((size, size))
    for point in points:
        squares[upper] += (second_differences(function, point, steps, pairs) ** 2).sum(axis=1) / len(points)
    squares = np.maximum(squares, squares.T)
    noise = SECOND_NOISE_GAIN * np.linalg.norm(rounding_noise(function, points, steps))
    if squares.max() <= (NOISE_MARGIN * noise) ** 2:
        slope = max(np.linalg.norm(first_differences(function, point, steps)) for point in points)
        if noise >= _LINEAR_RESOLUTION * slope:
            raise InputError(
                f"Over a step of {step} standard deviations the decoder is constant, or rounding hides its "
                "curvature. Raise `step`, or compute the decoder in float64."
            )
        log.warning("Within %s standard deviations of these codes the decoder is linear, so additive.", step)
        return Additivity(0.0, 0.0, np.zeros((size, size)), steps)
    outside = np.ones((size, size), dtype=bool)
    for block in partition:
        outside[np.ix_(block, block)] = False
    matrix = squares / squares.sum()
    floor = min(1.0, outside.sum() * noise**2 / squares.sum())
    return Additivity(float(matrix[outside].sum()), float(floor), matrix, steps)


@dataclass(frozen=True)
class LocalDisentanglement:
    off_block_share: float  # the mean of `shares`: 0 if disentangled, at most 1
    agreement: float  # the share of points with the commonest permutation: below 1, it is local only
    shares: Floats  # at each point
    permutations: Indices  # points x factor blocks: the code block that follows each
    volumes: Floats  # at each point, |det| of the Jacobian with unit rows: 0 where v is not invertible
    steps: Floats  # of the differences, in each factor's units


def local_disentanglement(
    true_decoder: Any,
    factors: Any,
    blocks: Any = None,
    *,
    encoder: Any = None,
    decoder: Any = None,
    codes: Any = None,
    code_blocks: Any = None,
    step: float = 0.05,
) -> LocalDisentanglement:
    """How far Dv, for v = f⁻¹ ∘ f̂, is from a block permutation (Lachapelle et al., 2023, Definition 4).

    With a learnt `encoder` ĝ alone, this examines D(ĝ ∘ f), the inverse of Dv. With a learnt `decoder` f̂ it
    examines Dv = (Df)⁺ Df̂, at the `codes` that stand for `factors` or else at those that `encoder` gives.
    Each row of the Jacobian, over inputs in standard deviations, is scaled to unit length. A point's share is
    the part of its squares outside the best permutation of blocks, where a zero row counts wholly as outside.
    `blocks` (of factors) and `code_blocks` default to a model's own, else to each other, else to single columns.
    """
    if (encoder is None) == (codes is None) or (encoder is None and decoder is None):
        raise InputError(
            "Give the learnt `encoder`, or the learnt `decoder` with either `codes` or `encoder`."
        )
    points = checked_points("factors", factors)
    steps = steps_for(points, step)
    truth = _as_models_take_it(as_decoder("true decoder", true_decoder, points), points, encoder, decoder)
    if encoder is not None:
        method = encoder.encode if isinstance(encoder, Model) else encoder
        encode = as_function("encoder", method, truth(points[:8]))
        codes = np.concatenate(
            [encode(truth(part)) for part in np.array_split(points, 1 + len(points) // 128)]
        )
    codes = checked_points("codes", codes)
    if codes.shape != points.shape:
        raise InputError(
            f"The codes have shape {codes.shape} and the factors {points.shape}. Definition 4 needs one code "
            "for each point, with as many latents as factors."
        )
    if code_blocks is None:
        code_blocks = declared_blocks(decoder) or declared_blocks(encoder)
    of_factors = checked_partition("blocks", code_blocks if blocks is None else blocks, len(steps))
    of_codes = checked_partition(
        "code_blocks", of_factors if code_blocks is None else code_blocks, len(steps)
    )
    if sorted(map(len, of_factors)) != sorted(map(len, of_codes)):
        raise InputError(f"The blocks {of_factors} and code_blocks {of_codes} must have the same sizes.")
    if decoder is None:
        jacobians = _through_encoder(lambda values: encode(truth(values)), points, steps)
    else:
        learnt = as_decoder("decoder", decoder, codes)
        jacobians = _through_decoder(truth, points, steps, learnt, codes, steps_for(codes, step))
    matches = [_match(jacobian**2, of_factors, of_codes) for jacobian in jacobians]
    shares, permutations = (np.array(part) for part in zip(*matches, strict=True))
    agreement = np.unique(permutations, axis=0, return_counts=True)[1].max() / len(points)
    volumes = np.abs(np.linalg.det(jacobians))
    return LocalDisentanglement(float(shares.mean()), float(agreement), shares, permutations, volumes, steps)


def _as_models_take_it(truth: Function, points: Floats, *learnt: Any) -> Function:
    """Datasets draw H x W x C levels up to 255, whereas a Model works on C x H x W in [0, 1]."""
    owners = (getattr(one, "__self__", one) for one in learnt)
    if (model := next((owner for owner in owners if isinstance(owner, Model)), None)) is None:
        return truth
    examples = truth(points[:8])
    channels_last = examples.ndim == 4 and examples.shape[1:] != model.context.image_shape
    scale = 255 if examples.max() > 2 else 1
    return lambda values: np.moveaxis(truth(values), -1, 1 if channels_last else -1) / scale


def _through_encoder(composed: Function, points: Floats, steps: Floats) -> Floats:
    """points x factors x codes, of unit length for each code."""
    jacobians = np.array([first_differences(composed, point, steps) for point in points])
    lengths = np.linalg.norm(jacobians, axis=1, keepdims=True)
    noise = (2 * len(steps)) ** 0.5 * rounding_noise(composed, points, steps)
    real = lengths > NOISE_MARGIN * noise
    if not real.all():
        log.warning(
            "At %d of %d points a latent is constant or lost in rounding, and counts as entangled. If it is "
            "not dead, raise `step`.",
            *((~real).any(axis=(1, 2)).sum(), len(points)),
        )
    return divide(jacobians, lengths * real)


def _through_decoder(
    truth: Function, points: Floats, steps: Floats, learnt: Function, codes: Floats, code_steps: Floats
) -> Floats:
    """points x factors x codes, of unit length for each factor."""
    chosen = np.linspace(0, len(points) - 1, min(len(points), 64), dtype=int)
    wanted, given = truth(points[chosen]), learnt(codes[chosen])
    if wanted.shape != given.shape:
        raise InputError(
            f"The true decoder gives shape {wanted.shape[1:]} and the learnt one {given.shape[1:]}. Wrap one of "
            "them so that they agree."
        )
    if len(chosen) > 1 and np.mean((wanted - given) ** 2) > 0.5 * wanted.var(axis=0).mean():
        log.warning(
            "The learnt decoder explains under half of the true images' variance, so Definition 4 says little "
            "about it. Check that the codes belong to the factors and that both decoders use one scale."
        )
    jacobians = np.array(
        [
            np.linalg.lstsq(
                first_differences(truth, point, steps).T, first_differences(learnt, code, code_steps).T
            )[0]
            for point, code in zip(points, codes, strict=True)
        ]
    )
    lengths = np.linalg.norm(jacobians, axis=2, keepdims=True)
    # Both sides are in steps, so a factor that the decoder follows has a row of length near 1.
    return divide(jacobians, lengths * (lengths > 1e-4))


def _match(squares: Floats, of_factors: Blocks, of_codes: Blocks) -> tuple[float, Indices]:
    inside = np.array(
        [
            [
                squares[np.ix_(rows, columns)].sum() if len(rows) == len(columns) else -np.inf
                for columns in of_codes
            ]
            for rows in of_factors
        ]
    )
    order, partners = linear_sum_assignment(inside, maximize=True)
    return max(0.0, 1 - inside[order, partners].sum() / len(squares)), partners


_UNSETTLED = 0.25


@dataclass(frozen=True)
class Nonlinearity:
    smallest_volume: float
    sufficient: bool  # whether `independent` holds at every point
    volumes: Floats  # at each point: 0 for dependent columns, 1 for orthogonal ones
    independent: NDArray[np.bool_]  # at each point: W has full rank by more than its numerical error
    steps: Floats  # of the differences, in each latent's units


def nonlinearity(decoder: Any, codes: Any, blocks: Any = None, *, step: float = 0.005) -> Nonlinearity:
    """Sufficient nonlinearity at each of `codes` (Lachapelle et al., 2023, Assumption 2 and Example 9).

    The columns of W are the first derivatives and the second derivatives within each block, scaled to unit
    length; its volume is sqrt(det WᵀW). A column lost in rounding counts as zero, and so does the volume then.
    The arguments are those of `additivity`.
    """
    points = checked_points("codes", codes)
    size = points.shape[1]
    partition = checked_partition("blocks", declared_blocks(decoder) if blocks is None else blocks, size)
    steps = steps_for(points, step)
    function = as_decoder("decoder", decoder, points)
    pairs = [pair for block in partition for pair in itertools.combinations_with_replacement(block, 2)]
    noise = SECOND_NOISE_GAIN * np.linalg.norm(rounding_noise(function, points, steps))

    def columns(point: Floats, stretch: int) -> Floats:
        first = first_differences(function, point, stretch * steps) / stretch
        second = second_differences(function, point, stretch * steps, pairs) / stretch**2
        return np.concatenate([first, second])

    volumes, independent = np.zeros(len(points)), np.zeros(len(points), dtype=bool)
    vanishing = unsettled = 0
    for row, point in enumerate(points):
        fine = columns(point, 1)
        lengths = np.linalg.norm(fine, axis=1, keepdims=True)
        if lengths.min() <= NOISE_MARGIN * noise:
            vanishing += 1
        elif len(fine) <= fine.shape[1]:
            singular = np.linalg.svd((fine / lengths).T, compute_uv=False)
            # No singular value moves by more than the norm of the error, which a doubled step reveals.
            error = np.linalg.norm((columns(point, 2) - fine) / lengths) + np.linalg.norm(noise / lengths)
            volumes[row], independent[row] = min(singular.prod(), 1), singular[-1] > error
            unsettled += int(error > _UNSETTLED)
    if vanishing:
        log.warning(
            "At %d of %d points a derivative is zero or lost in rounding. If the decoder is not linear there, "
            "it has ReLUs or works in float32: raise `step` from %s.",
            *(vanishing, len(points), step),
        )
    if unsettled:
        log.warning(
            "At %d of %d points the derivatives depend on the step, as those of a ReLU network do. The volumes "
            "there describe the decoder smoothed over %s standard deviations.",
            *(unsettled, len(points), step),
        )
    return Nonlinearity(float(volumes.min()), bool(independent.all()), volumes, independent, steps)
