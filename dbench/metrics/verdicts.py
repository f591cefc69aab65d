"""What became of each factor, in words. Records keep the numbers, so the words need no weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

OWN, SHARED, SPREAD, MISSED = "own latent", "shares one", "spread over several", "not learnt"

_LEARNT = 0.5  # R^2
_HELD_BY_ONE = 0.7  # R^2; a turn by 45 degrees leaves 0.5
_BOTH_HELD = 1.15  # the two R^2 of a linear mixture add up to 1
_LEAST_GAIN = 0.05  # R^2
_LEAST_SHARED = 0.2  # of a factor's entropy


class FactorValues(TypedDict):
    name: str
    latent: int | None  # the matched one; None if the live codes are too few
    alone: float  # R^2 from that latent
    together: float  # R^2 from all latents
    # For each other factor that this latent tells of: its R^2 from this latent `alone`, and the `information`.
    others: dict[str, dict[str, float]]


@dataclass(frozen=True)
class Verdict:
    kind: str
    partners: tuple[str, ...] = ()  # the factors that it shares a latent with

    def __str__(self) -> str:
        return f"{self.kind} with {' and '.join(self.partners)}" if self.partners else self.kind


def verdicts(factors: Sequence[FactorValues]) -> dict[str, Verdict]:
    return {factor["name"]: _verdict(factor, factors) for factor in factors}


def _verdict(factor: FactorValues, factors: Sequence[FactorValues]) -> Verdict:
    if factor["together"] < _LEARNT:
        return Verdict(MISSED)
    is_enough = _one_is_enough(factor)
    partners = tuple(
        other["name"]
        for other in factors
        if _lodges(other, factor) or (not is_enough and _lodges(factor, other))
    )
    return Verdict(SHARED, partners) if partners else Verdict(OWN if is_enough else SPREAD)


def _one_is_enough(factor: FactorValues) -> bool:
    """Whether it is learnt, and the other latents remove under a third of its own latent's error, or next to none."""
    gain = factor["together"] - factor["alone"]
    return factor["together"] >= _LEARNT and gain < max(_LEAST_GAIN, (1 - factor["alone"]) / 3)


def _lodges(guest: FactorValues, host: FactorValues) -> bool:
    """Whether the host's latent holds the guest too. A trace of a factor that is whole elsewhere does not count."""
    held = host["others"].get(guest["name"])
    if not held or held["information"] < _LEAST_SHARED:
        return False
    # Else the latent is one of several that mix the two, or was merely left over for the host.
    is_packed = (
        max(host["alone"], held["alone"]) >= _HELD_BY_ONE or host["alone"] + held["alone"] >= _BOTH_HELD
    )
    if not is_packed or host["alone"] < _LEAST_SHARED:
        return False
    return held["alone"] >= _LEARNT or not _one_is_enough(guest)
