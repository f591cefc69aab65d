"""A model's latents, each as one number: its values, its effect on the decoder, and its meaning in words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.stats import spearmanr

from dbench.datasets.few_labels import unseen
from dbench.datasets.torch_rows import to_unit_range
from dbench.errors import InputError
from dbench.evaluation.representations import batch_size_for, in_batches, represent, scored_rows
from dbench.figures._run import Encoded, ShownFactor, central_ranges, factors_of
from dbench.metrics.columns import Floats, Indices, is_live
from dbench.metrics.reduction import fit_map
from dbench.metrics.scoring import Report, score_representation
from dbench.metrics.verdicts import OWN, SHARED, SPREAD, FactorValues, Verdict, verdicts
from dbench.paths import without_paths

_PROBES = 128  # samples on which an effect is measured
_LEAST_EFFECT = 1e-3
_TELLING, _MOSTLY = 0.2, 0.7  # R^2
_STEADY = 0.8  # rank correlation
_RING_WIDTH = 0.05  # sd of the radius, over its mean
_NEARLY_A_TURN = 0.8


@dataclass(frozen=True)
class _Line:
    """A latent's place along a direction. For a vector that is its first principal component, as in the scores."""

    origin: Floats
    direction: Floats
    remark: str = ""

    def place(self, vectors: Floats) -> Floats:
        return (vectors - self.origin) @ self.direction

    def moved(self, vectors: Floats, places: Floats) -> Floats:
        return vectors + (places - self.place(vectors))[:, None] * self.direction


@dataclass(frozen=True)
class _Ring:
    """A vector that keeps to a circle, which any direction would fold. Its place is its angle in turns."""

    radius: float
    cut: float = 0.0
    remark = "It is a point on a circle, shown by its angle in turns."

    def place(self, vectors: Floats) -> Floats:
        return (np.arctan2(vectors[:, 1], vectors[:, 0]) / (2 * np.pi) - self.cut) % 1

    def moved(self, vectors: Floats, places: Floats) -> Floats:
        angles = 2 * np.pi * (places + self.cut)
        return self.radius * np.column_stack([np.cos(angles), np.sin(angles)])


def _course_of(vectors: Floats) -> _Line | _Ring:
    width, radii = vectors.shape[1], np.linalg.norm(vectors, axis=1)
    if width == 1:
        return _Line(np.zeros(1), np.ones(1))
    if width == 2 and radii.std() < _RING_WIDTH * radii.mean() and is_live(vectors).any():
        turns = np.sort(_Ring(1).place(vectors))
        gaps = np.diff(turns, append=turns[0] + 1)
        return _Ring(float(radii.mean()), float(turns[gaps.argmax()] + gaps.max() / 2))
    fitted = fit_map(vectors, "pca", 1)
    remark = (
        f"It is a vector of {width:,} numbers, shown along the direction that holds "
        f"{fitted.variance_kept:.0%} of its variance."
    )
    return _Line(fitted.mean, fitted.matrix[:, 0], remark)


@dataclass(frozen=True)
class Meaning:
    title: str = ""
    text: str = ""
    factor: str = ""  # whose labels go with its samples
    explained: float = 0.0  # that factor's R^2 from this latent, if the title names it


class Latents:
    """The latents of the `shown` rows. Factors are looked for on the rows that the run's own scores rest on."""

    def __init__(self, encoded: Encoded, shown: Indices, scored: int = 15_000, seed: int = 0) -> None:
        self._encoded, self._seed, dataset = encoded, seed, encoded.dataset
        labelled = scored_rows(dataset, scored if dataset.factor_names else 0)
        self._scored = unseen(dataset, labelled, encoded.model.context.method)
        rows = np.union1d(shown, self._scored)
        batches = in_batches(rows, batch_size_for(dataset))
        codes = np.concatenate([encoded.encode_any(dataset.images(batch)) for batch in batches])
        self._shape = codes.shape[1:]
        # As in the scores, a lone vector counts as that many latents.
        vectors = codes.reshape(len(codes), next((size for size in self._shape if size > 1), 1), -1)
        self._courses = [_course_of(one) for one in vectors.swapaxes(0, 1)]
        places = np.column_stack([one.place(vectors[:, index]) for index, one in enumerate(self._courses)])
        self._shown, among = shown, np.searchsorted(rows, shown)
        self._vectors, self.values = vectors[among], places[among]
        self._scored_values = places[np.searchsorted(rows, self._scored)]
        self.ranges, self.varies = central_ranges(places), is_live(places)

    def __len__(self) -> int:
        return len(self._courses)

    def sweep(self, latent: int, sample: int, places: Floats) -> Floats:
        """A shown sample, decoded with one latent at each of `places`."""
        return self._decode(np.full(len(places), sample), latent, places)

    def _decode(self, samples: Indices, latent: int, places: Floats) -> Floats:
        vectors = self._vectors[samples]
        vectors[:, latent] = self._courses[latent].moved(vectors[:, latent], places)
        return self._encoded.decode(vectors.reshape(-1, *self._shape))

    @cached_property
    def effects(self) -> Floats | None:
        """E|g(z) − g(z with z_j from another sample)|² / E|g(z) − g(z′)|², the total index of Sobol'.

        Unlike a code's sd, it tells a collapsed latent from one that works on a tiny scale.
        """
        if not self._encoded.model.can_decode:
            return None
        order = np.random.default_rng(0).permutation(len(self.values))
        samples = order[: max(8, min(_PROBES, batch_size_for(self._encoded.dataset)))]
        plain = self._decode(samples, 0, self.values[samples, 0])
        changes = np.zeros(len(self))
        for latent in np.flatnonzero(self.varies).tolist():
            moved = self._decode(samples, latent, np.roll(self.values[samples, latent], 1))
            changes[latent] = np.square(moved - plain).mean()
        return changes / (np.square(plain - np.roll(plain, 1, axis=0)).mean() or 1)

    @cached_property
    def dead(self) -> dict[int, str]:
        """Each with its reason. One that holds a factor is never among them, whatever the decoder makes of it."""
        return {
            latent: "varies, but the model all but ignores it when it redraws a sample"
            if self.varies[latent]
            else "has the same value for every sample"
            for latent in range(len(self))
            if not self.varies[latent] or (self._is_ignored(latent) and not self._holds_a_factor(latent))
        }

    @property
    def most_telling_first(self) -> list[int]:
        effects = np.zeros(len(self)) if self.effects is None else self.effects
        return sorted(
            range(len(self)), key=lambda one: (-round(self.meanings[one].explained, 2), -effects[one])
        )

    def _is_ignored(self, latent: int) -> bool:
        return self.effects is not None and self.effects[latent] < _LEAST_EFFECT

    def _holds_a_factor(self, latent: int) -> bool:
        own = self.own_factor(latent)
        return own is not None and self.verdicts[own["name"]].kind in (OWN, SHARED)

    def remarks(self, latent: int) -> Iterator[str]:
        for name in self._encoded.model.latent_names[latent : latent + 1]:
            yield f"It was trained with labels to hold “{name}”."
        if remark := self._courses[latent].remark:
            yield remark
        if self._is_angle[latent] and _NEARLY_A_TURN <= np.ptp(self.ranges[latent]) <= 1:
            yield "The latent goes round a circle, so its two ends are neighbours."
        if self._is_ignored(latent):
            yield "The model all but ignores it when it redraws a sample."

    @cached_property
    def _is_angle(self) -> list[bool]:
        """A model shows this by raw codes that go once round a circle as the code grows by 1."""
        rings, probes = [isinstance(one, _Ring) for one in self._courses], slice(32)
        with torch.no_grad():
            pixels = torch.tensor(self._encoded.dataset.images(self._shown[probes]))
            raw = self._encoded.model.raw_codes(to_unit_range(pixels))
        if raw is None or raw.shape[1:] != (2 * len(self),):
            return rings
        points = raw.double().numpy()
        offsets = np.arctan2(points[:, 1::2], points[:, ::2]) - 2 * np.pi * self.values[probes]
        return list((np.abs(np.exp(1j * offsets).mean(axis=0)) > 0.999) | rings)

    @cached_property
    def recovery(self) -> Report:
        """Computed anew, as a record lacks the matrix. The rows and the seed are the record's, and so the numbers."""
        if not self._encoded.dataset.factor_names:
            return Report()
        try:
            representation = represent(self._encoded.dataset, self._scored, self._scored_values)
        except InputError as error:  # as with too few labels
            return Report(skipped={"recovery": str(error)})
        return score_representation(representation, {"recovery": {}}, self._seed)

    @property
    def why_unmatched(self) -> str:
        """Empty unless there are labels that `recovery` could not use."""
        return without_paths((self.recovery.skipped | self.recovery.failed).get("recovery", ""))

    @property
    def factors(self) -> list[FactorValues]:
        return self.recovery.factors.get("recovery", [])

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        return verdicts(self.factors)

    @cached_property
    def _labels(self) -> Mapping[str, ShownFactor]:
        return factors_of(self._encoded.dataset, self._scored)

    def own_factor(self, latent: int) -> FactorValues | None:
        """The factor that it is matched to, unless it was only left over."""
        matched = (one for one in self.factors if one["latent"] == latent and one["alone"] >= _TELLING)
        return next(matched, None)

    @cached_property
    def meanings(self) -> list[Meaning]:
        return [self._meaning(latent) for latent in range(len(self))]

    def _meaning(self, latent: int) -> Meaning:
        """It speaks of the factor that the latent is matched to, or else of the one that it explains best."""
        if not self.factors:
            return Meaning()
        column = [line[latent] for line in self.recovery.details["recovery"]["matrix"]]
        shares = dict(sorted(zip(self.recovery.factor_names, column, strict=True), key=lambda one: -one[1]))
        name = own["name"] if (own := self.own_factor(latent)) else next(iter(shares))
        if (share := shares.pop(name)) < _TELLING:
            text = f"By itself it explains under {_TELLING:.0%} of any factor."
            return Meaning(
                "no single factor", f"{text} It may hold a mixture, or something unlabelled.", name
            )
        qualifier, standing = self._standing(name, share, is_matched=own is not None)
        others = [f"{part:.0%} of “{other}”" for other, part in shares.items() if part >= _TELLING][:2]
        sentences = [
            f"By itself it explains {share:.0%} of the variation in “{name}”{self._trend(latent, name)}.",
            standing,
            *([f"It also explains {' and '.join(others)}."] if others else []),
        ]
        return Meaning(name + qualifier, " ".join(sentences), name, share)

    def _standing(self, name: str, share: float, is_matched: bool) -> tuple[str, str]:
        """The factor's verdict as seen from one latent: what follows its name in a title, and a sentence."""
        verdict, whole = self.verdicts[name], next(one for one in self.factors if one["name"] == name)
        together = f"All the latents together explain {whole['together']:.0%}"
        if is_matched and verdict.kind == OWN:
            return "", "The other latents add little."
        if is_matched and verdict.kind == SHARED:
            return " (shared)", f"That factor shares a latent with “{'” and “'.join(verdict.partners)}”."
        if verdict.kind == SPREAD:
            return " (partly)", f"{together}, so that factor is spread over several."
        if share >= _MOSTLY:
            return " (again)", f"That factor is matched to another latent. {together}."
        return " (partly)", f"{together}."

    def _trend(self, latent: int, name: str) -> str:
        if (factor := self._labels[name]).categories or factor.is_cyclic:
            return ""
        slope = spearmanr(self._scored_values[:, latent], factor.values).statistic
        return (
            f", which {'rises' if slope > 0 else 'falls'} as z{latent} rises" if abs(slope) >= _STEADY else ""
        )
