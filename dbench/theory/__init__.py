"""Checks of a decoder against the theory of additive decoders (Lachapelle et al., 2023). See docs/theory.md."""

from dbench.theory.hessian import Additivity, additivity
from dbench.theory.jacobian import LocalDisentanglement, local_disentanglement
from dbench.theory.volume import Nonlinearity, nonlinearity

__all__ = [
    "Additivity",
    "LocalDisentanglement",
    "Nonlinearity",
    "additivity",
    "local_disentanglement",
    "nonlinearity",
]
