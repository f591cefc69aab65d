"""Scores from the mutual information between factors and binned codes, by plain counts, in nats."""

from dataclasses import dataclass, replace

import numpy as np

from dbench.metrics.columns import Floats, Indices, divide, entropy, gap, relabel
from dbench.metrics.contract import Score, register_metric
from dbench.metrics.representation import Binning, Bins, FactorMode, Representation

_ROUNDING = 1e-12


@dataclass(frozen=True)
class Entropies:
    factors: Floats  # K x 1
    codes: Floats  # L, or K x L where the bins of codes depend on the factor
    joint: Floats  # K x L

    @classmethod
    def count(cls, factor_labels: Indices, code_labels: Indices) -> "Entropies":
        width = code_labels.max() + 1
        return cls(
            np.array([[entropy(factor)] for factor in factor_labels]),
            np.array([entropy(code) for code in code_labels]),
            np.array([[entropy(factor * width + code) for code in code_labels] for factor in factor_labels]),
        )

    @property
    def mutual(self) -> Floats:
        information = self.factors + self.codes - self.joint
        return np.where(information > _ROUNDING, information, 0)

    def less_chance(self, chance: Floats) -> "Entropies":
        """With the information rescaled so that `chance` becomes 0, and a factor's whole entropy stays."""
        beyond = self.factors * divide(np.maximum(self.mutual - chance, 0), self.factors - chance)
        return replace(self, joint=self.factors + self.codes - np.minimum(beyond, self.mutual))


def _code_bins(representation: Representation, bins: int) -> Indices:
    """For each factor: fewer bins than it has categories could not tell them apart."""
    return np.array(
        [max(bins, representation.category_counts.get(name, 0)) for name in representation.factor_names]
    )


def _entropies(representation: Representation, mode: FactorMode, bins: int, binning: Binning) -> Entropies:
    def count() -> Entropies:
        factors = representation.factor_labels(mode, bins, binning)
        usual = Entropies.count(factors, representation.code_labels(bins, binning))
        codes, joint = np.tile(usual.codes, (len(factors), 1)), usual.joint.copy()
        for row, needed in enumerate(_code_bins(representation, bins).tolist()):
            if needed > bins:
                labels = representation.code_labels(needed, binning).copy()
                for column, values in enumerate(map(relabel, representation.codes.T)):
                    if values.max() < needed:  # however unevenly they are spaced
                        labels[column] = values
                # So many cells hold few rows each, and would find information in noise.
                chance = Entropies.count(
                    np.random.default_rng(0).permutation(factors[row])[None], labels
                ).mutual
                finer = Entropies.count(factors[row, None], labels).less_chance(chance)
                codes[row], joint[row] = finer.codes, finer.joint[0]
        return Entropies(usual.factors, codes, joint)

    return representation.shared(("entropies", mode, bins, binning), count)


def _score(representation: Representation, bins: int, value: float, details: dict[str, Floats]) -> Score:
    notices = [
        f"cuts codes into {count:,} bins for the {count:,} categories of {name!r}, with chance at 0."
        for name, count in representation.category_counts.items()
        if count > bins
    ]
    return Score(value, details, notices=notices)


@register_metric("jemmig", version=2)
def jemmig(
    representation: Representation,
    rng: np.random.Generator,
    *,
    factor_mode: FactorMode = "binned",
    bins: Bins = 10,
    binning: Binning = "equal_width",
) -> Score:
    """Whether one code holds all of a factor and nothing else, and no second code holds it (Do and Tran, 2020).

    Joint entropy minus mutual information gap, normalised.
    mean_k 1 - (H(y_k, z_j) - gap_j I[k, j]) / (H(y_k) + log bins), j being the code that tells most about k.
    """
    entropies = _entropies(representation, factor_mode, bins, binning)
    mutual = entropies.mutual
    # Among equally informative codes take the one of least joint entropy, so column order cannot matter.
    is_best = mutual >= mutual.max(axis=1, keepdims=True) - _ROUNDING
    joint = np.where(is_best, entropies.joint, np.inf).min(axis=1)
    per_factor = 1 - (joint - gap(mutual, axis=1)) / (
        entropies.factors[:, 0] + np.log(_code_bins(representation, bins))
    )
    return _score(representation, bins, per_factor.mean(), {"matrix": mutual, "per_factor": per_factor})


@register_metric("dcimig", version=2, needs=("factors", "two_factors"))
def dcimig(
    representation: Representation,
    rng: np.random.Generator,
    *,
    factor_mode: FactorMode = "binned",
    bins: Bins = 10,
    binning: Binning = "equal_width",
) -> Score:
    """The share of the factors' information held by codes that tell of one factor only (Sepliarskaia et al., 2019).

    Each code credits gap_k I[k, j] to its best factor, which keeps its largest credit. The score is the
    sum of the kept credits over the sum of H(y_k).
    """
    entropies = _entropies(representation, factor_mode, bins, binning)
    mutual = entropies.mutual
    credits = np.zeros(representation.n_factors)
    np.maximum.at(credits, mutual.argmax(axis=0), gap(mutual, axis=0))
    details = {"matrix": mutual, "per_factor": credits / entropies.factors[:, 0]}
    return _score(representation, bins, credits.sum() / entropies.factors.sum(), details)


@register_metric("mig", version=2)
def mig(
    representation: Representation,
    rng: np.random.Generator,
    *,
    bins: Bins = 20,
    binning: Binning = "equal_width",
) -> Score:
    """Mutual information gap (Chen et al., 2018), as in disentanglement_lib.

    mean_k gap_j I[k, j] / H(y_k).
    """
    entropies = _entropies(representation, "discrete", bins, binning)
    per_factor = gap(entropies.mutual / entropies.factors, axis=1)
    return _score(
        representation, bins, per_factor.mean(), {"matrix": entropies.mutual, "per_factor": per_factor}
    )


@register_metric("mig_code_norm", version=2)
def mig_code_norm(
    representation: Representation,
    rng: np.random.Generator,
    *,
    factor_mode: FactorMode = "binned",
    bins: Bins = 10,
    binning: Binning = "equal_width",
) -> Score:
    """The gap divided by code entropy, which Ubisoft's metrics call MIG (Carbonneau et al., 2022).

    mean_k gap_j I[k, j] / H(z_j), over live codes.
    """
    shares = _shares_of_codes(representation, factor_mode, bins, binning)
    per_factor = gap(shares, axis=1)
    return _score(representation, bins, per_factor.mean(), {"matrix": shares, "per_factor": per_factor})


@register_metric("mig_sup", version=2, needs=("factors", "two_factors"))
def mig_sup(
    representation: Representation,
    rng: np.random.Generator,
    *,
    factor_mode: FactorMode = "binned",
    bins: Bins = 10,
    binning: Binning = "equal_width",
) -> Score:
    """The gap between each code's two best factors (Li et al., 2020).

    The mean over live codes of gap_k I[k, j] / H(z_j).
    """
    shares = _shares_of_codes(representation, factor_mode, bins, binning)
    per_code = gap(shares, axis=0)
    return _score(
        representation,
        bins,
        per_code.sum() / max(representation.live.sum(), 1),
        {"matrix": shares, "per_code": per_code},
    )


@register_metric("modularity", version=2, needs=("factors", "two_factors"))
def modularity(
    representation: Representation,
    rng: np.random.Generator,
    *,
    bins: Bins = 20,
    binning: Binning = "equal_width",
) -> Score:
    """Whether each code informs on one factor only (Ridgeway and Mozer, 2018).

    With t = max_k I[k, j]^2, the mean over all codes of 1 - (sum_k I[k, j]^2 - t) / (t (K - 1)).
    A code with t = 0 counts 0.
    """
    mutual = _entropies(representation, "discrete", bins, binning).mutual
    top = (mutual**2).max(axis=0)
    per_code = 1 - divide((mutual**2).sum(axis=0) - top, top * (representation.n_factors - 1), otherwise=1)
    return _score(representation, bins, per_code.mean(), {"matrix": mutual, "per_code": per_code})


def _shares_of_codes(representation: Representation, mode: FactorMode, bins: int, binning: Binning) -> Floats:
    entropies = _entropies(representation, mode, bins, binning)
    return divide(entropies.mutual, entropies.codes) * representation.live
