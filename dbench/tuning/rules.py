"""The rules of a search: which settings its trials take, and whether a score or UDR judges them."""

import json
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import qmc

from dbench.config.layers import Layer, Scopes, built_in_layer
from dbench.config.protocol import FIXED_TRAINING
from dbench.config.spec import RunSpec, Training
from dbench.datasets.dataset import Dataset
from dbench.datasets.few_labels import unseen
from dbench.errors import InputError, suggest
from dbench.evaluation.references import informative_codes, udr
from dbench.evaluation.representations import NonFiniteOutput, represent_model, scored_rows
from dbench.evaluation.trained import load_weights
from dbench.execution.jobs import Job
from dbench.files import write_text
from dbench.hashing import digest, plain
from dbench.metrics.scoring import describe_metric, score_representation
from dbench.metrics.validation import MIN_ROWS
from dbench.plugins import blaming_plugin
from dbench.registry import METRICS, MODELS
from dbench.results.row import UDR
from dbench.settings import check_setting, declared_settings

log = logging.getLogger(__name__)

MAX_TRIALS = 1000
_POINTS = 4096
_RATE = "training.learning_rate"
_EXAMPLE = f"{{'my_setting': ('log', 0.1, 100), '{_RATE}': ('log', 1e-4, 1e-2)}}"

# gin name -> ("log", low, high), ("linear", low, high) or ("choice", value, value, ...)
Space = dict[str, tuple[Any, ...]]


def space_of(spec: RunSpec, user_layers: Sequence[Layer]) -> Space:
    """From gin, else from the model's class. A setting that the user has bound stays as bound."""
    model = spec.model["name"]
    scopes = Scopes(model, spec.dataset["name"], spec.protocol["name"])
    in_gin = scopes.values([built_in_layer("models", model), *user_layers])["search"]
    declared = in_gin.get("space", getattr(MODELS.get(model).target, "search_space", None))
    if not declared and not spec.steps:
        raise InputError(
            f"{model} takes no steps, and has no search space. Leave it out here, and give it its row with "
            f"`dbench run`. To search its own settings, bind them to {model}/search.space in a --gin-file."
        )
    if not declared or not isinstance(declared, Mapping):
        raise InputError(
            f"{model} has no search space. Give its class the attribute search_space = {_EXAMPLE}, or bind that "
            f"dictionary to {model}/search.space in a --gin-file."
        )
    named = {key if "." in str(key) else f"{model}.{key}": axis for key, axis in declared.items()}
    space = {key: _checked(model, key, axis) for key, axis in named.items()}
    bound = {binding.key for layer in user_layers for binding in layer if scopes.admit(binding)}
    if fixed := sorted(bound & space.keys()):
        log.warning("%s: %s is bound, and so is not searched.", model, " and ".join(fixed))
    if spec.steps and _RATE not in space.keys() | bound:
        log.warning("The search space of %s lacks %s, which the built-in models search.", model, _RATE)
    return {key: space[key] for key in sorted(space.keys() - bound)}


def draws(model: str, space: Space) -> Iterator[dict[str, Any]]:
    """Points of a scrambled Sobol sequence. It is always the same, so a longer search extends a shorter one."""
    for point in qmc.Sobol(len(space), seed=0).random(_POINTS) if space else ():
        yield {
            key: _at(model, key, space[key], float(share)) for key, share in zip(space, point, strict=True)
        }


def _at(model: str, key: str, axis: tuple[Any, ...], share: float) -> Any:
    kind, *values = axis
    if kind == "choice":
        return values[int(share * len(values))]
    low, high = values
    whole = _takes_whole_numbers(model, key, low, high)
    top = high + 1 if whole else high
    value = low * (top / low) ** share if kind == "log" else low + (top - low) * share
    # Short enough to type, and to be the same on any machine.
    digits = 2 - math.floor(math.log10(min(high - low, value) if kind == "log" else high - low))
    return math.floor(value) if whole else min(max(round(value, digits), low), high)


def _takes_whole_numbers(model: str, key: str, low: float, high: float) -> bool:
    try:
        _value(model, key, low + min(0.5, (high - low) / 2))
    except InputError:
        return True
    return False


def _checked(model: str, key: str, axis: Any) -> tuple[Any, ...]:
    try:
        kind, *values = axis if isinstance(axis, tuple | list) and axis else (None,)
        if kind == "choice" and values:
            return (kind, *(_value(model, key, value) for value in values))
        numbers = len(values) == 2 and all(type(value) in (int, float) for value in values)
        if not (
            kind in ("log", "linear")
            and numbers
            and values[0] < values[1]
            and (kind != "log" or values[0] > 0)
        ):
            raise InputError(
                f"{key} is {axis!r}. Write ('log', low, high) with 0 < low < high, ('linear', low, high), or "
                "('choice', one, another, ...)."
            )
        return (kind, *(_value(model, key, value) for value in values))
    except InputError as error:
        raise InputError(f"In the search space of {model}: {error}") from None


def _value(model: str, key: str, value: Any) -> Any:
    owner, _, name = key.partition(".")
    if owner not in (model, "training") or (owner == "training" and name in FIXED_TRAINING):
        raise InputError(
            f"{key} is no setting of the model or its optimiser. The protocol fixes the rest: remove it."
        )
    declared = declared_settings(MODELS.get(model).target if owner == model else Training)
    return check_setting(owner, declared, name, value)


DEFAULT_RULE = "dcimig"
_UDR_ROWS = 2000

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Rule:
    name: str
    metric: str | None
    higher_is_better: bool
    uses_labels: bool

    @property
    def seeds_needed(self) -> int:
        return 1 if self.metric else 2

    def check(self, dataset: Dataset) -> None:
        if self.uses_labels and not dataset.factor_names:
            raise InputError(f"{self.name} needs factors, and {dataset.name} has none. Tune with --by udr.")

    def values(
        self, jobs: Sequence[Job], dataset: Dataset, rows: Rows, settings: Any
    ) -> dict[int, float | None]:
        """seed -> value on `rows`, for the finished runs of one trial. None for a seed that failed or has no value."""
        sound = [job for job in jobs if job.state() != "failed"]
        with blaming_plugin(jobs[0].spec.model["name"]):
            if self.metric:
                found = {job.spec.seed: self._score(job, dataset, rows, settings) for job in sound}
            else:
                found = _agreements(sound, dataset, rows)
        return {seed: found.get(seed) for seed in sorted(job.spec.seed for job in jobs)}

    def _score(self, job: Job, dataset: Dataset, rows: Rows, settings: Any) -> Any:
        """Kept beside the record, whose scores are always those of the reported rows."""
        assert self.metric
        identity = digest([job.spec.id, METRICS.get(self.metric).code, plain(settings), rows.tolist()])
        path = job.folder.path / f"validation-{identity[:12]}.json"
        if not path.exists():
            model = load_weights(job.spec, job.folder, dataset)[0]
            try:
                representation = represent_model(model, dataset, rows, job.spec.reduction)
            except NonFiniteOutput:
                return None
            report = score_representation(representation, {self.metric: settings}, job.spec.seed)
            for cause in report.failed.values():
                raise InputError(
                    f"{self.metric} failed on {job.folder.path} ({cause}). Mend it, or tune by another rule."
                )
            write_text(path, json.dumps(report.scores))
        return json.loads(path.read_bytes()).get(self.name)


def _agreements(jobs: Sequence[Job], dataset: Dataset, rows: Rows) -> dict[int, float]:
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_UDR_ROWS])
    codes = [informative_codes(load_weights(job.spec, job.folder, dataset)[0], dataset, rows) for job in jobs]
    return (
        {job.spec.seed: value for job, value in zip(jobs, udr(codes), strict=True)} if len(jobs) > 1 else {}
    )


def judging_rows(dataset: Dataset, limit: int, model: Mapping[str, Any] = {}) -> tuple[str, Rows]:
    """The name of the rows that trials are judged on, and at most `limit` of them.

    They are the first labelled ones, of validation, test and training, that the winner's scores will not rest on.
    A choice among trials is itself a fit, and would flatter those scores. Nor do rows count whose labels `model` sees.
    """
    reported = unseen(dataset, scored_rows(dataset, limit), model)
    for split in ("validation", "test", "train"):
        rows = dataset.training_rows if split == "train" else dataset.splits.get(split, reported)
        spare = unseen(dataset, np.setdiff1d(dataset.labelled(rows), reported), model)
        # A few left over would choose by their noise. A validation split is the user's own choice.
        if len(spare) >= (MIN_ROWS if split == "validation" else max(MIN_ROWS, len(reported) / 10)):
            name = split if split == "validation" else f"unreported {split}"
            return name, np.sort(np.random.default_rng(0).permutation(spare)[:limit])
    return "reported", reported


def rule_named(text: str) -> Rule:
    name = text.strip().lower().replace("-", "_")
    if name == UDR:
        return Rule(UDR, None, True, False)
    metric = name.partition("/")[0]
    if metric not in METRICS:
        raise InputError(
            f"Unknown rule {text!r}: --by takes udr or a score. {suggest(name, [UDR, *METRICS.names()])}"
        )
    about = describe_metric(metric)
    if name not in about["scores"]:
        raise InputError(f"{name} is not one score. Choose from: {', '.join(about['scores'])}.")
    if (higher := about["scores"][name]["higher_is_better"]) is None:
        raise InputError(f"{name} is neither better high nor better low. Tune by another score.")
    return Rule(name, metric, higher, any("factors" in need for need in about["needs"]))
