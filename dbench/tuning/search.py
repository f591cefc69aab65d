"""A search from start to finish: every trial on one seed, the best few on more, and the winner on the ranked seeds.

Nothing is kept between rounds but the runs themselves, so repeating the command resumes it.
"""

import itertools
import logging
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dbench.config.gin_reader import Binding
from dbench.config.layers import Layer
from dbench.config.resolve import resolve, with_data
from dbench.config.spec import RunSpec
from dbench.datasets.catalogue import load_dataset
from dbench.datasets.dataset import Dataset
from dbench.errors import InputError
from dbench.evaluation.references import store_row_scores
from dbench.execution.jobs import Job
from dbench.execution.options import Options
from dbench.execution.plan import Order, needs_fetching, plan_jobs
from dbench.execution.runner import Outcome, describe_cost, describe_plan, execute
from dbench.hashing import digest, plain
from dbench.paths import hidden
from dbench.registry import MODELS
from dbench.reporting import terminal, views
from dbench.results.record import read_record
from dbench.results.row import (
    BLANK_CARD,
    ROW_NAME,
    UDR,
    is_own_row,
    read_row,
    settings_tried,
    standing,
    subject_of,
    update_row,
)
from dbench.results.store import RECORD_NAME, trials_folder
from dbench.results.wording import counted, row_title
from dbench.settings import resolve_settings
from dbench.tuning.rules import MAX_TRIALS, Rows, Rule, draws, judging_rows, space_of

log = logging.getLogger(__name__)

FIRST_SEED = 100
_FINALISTS = 3
_FURTHER_SEEDS = 2


@dataclass
class Trial:
    spec: RunSpec
    # One entry for each round that it took part in: seed -> the rule's value.
    rounds: list[dict[int, float | None]] = field(default_factory=list)


class Search:
    """The trials of one model on one dataset. The first is the model as it comes."""

    def __init__(self, order: Order, user_layers: Sequence[Layer], count: int, rule: Rule) -> None:
        if not 1 <= count <= MAX_TRIALS:
            raise InputError(f"--trials must be from 1 to {MAX_TRIALS:,}, not {count}.")
        if max(order.seeds) >= FIRST_SEED:
            raise InputError(
                f"Seeds from {FIRST_SEED} up are for the trials, and cannot be ranked. Give --seeds 20."
            )
        self.order, self.rule, self.space = order, rule, space_of(order.spec, user_layers)
        model, specs = order.spec.model["name"], dict[str, RunSpec]()
        metrics = [*order.spec.metrics, *filter(None, [rule.metric])]
        for settings in itertools.chain([{}], draws(model, self.space)):
            layer = [
                Binding((), key.partition(".")[0], key.partition(".")[2], value, "the search space")
                for key, value in settings.items()
            ]
            spec = resolve(
                model, order.dataset_source, order.spec.protocol["name"], [*user_layers, layer], metrics
            )
            specs[spec.configuration_id] = replace(spec, held_out_metrics=order.spec.held_out_metrics)
            if len(specs) == count:
                break
        else:
            raise InputError(
                f"The search space of {model} holds only {len(specs)} settings. Widen it, or lower --trials."
            )
        self.trials = [Trial(spec) for spec in specs.values()]
        self.contenders = self.trials

    @cached_property
    def dataset(self) -> Dataset:
        return load_dataset(self.order.dataset_source, **self.order.spec.dataset["settings"])

    @cached_property
    def judged_on(self) -> tuple[str, Rows]:
        spec = with_data(self.order.spec, self.dataset)
        return judging_rows(self.dataset, spec.evaluation["rows"], spec.model)

    def keep_best(self, count: int) -> None:
        """Fewest failures first, then the best mean. A tie goes to the earlier trial."""

        def standing(trial: Trial) -> tuple[int, float]:
            values = list(trial.rounds[-1].values()) if trial.rounds else []
            known = [value for value in values if value is not None]
            return len(values) - len(known), statistics.fmean(known or [0]) * (
                -1 if self.rule.higher_is_better else 1
            )

        entered = [trial for trial in self.trials if any(trial is one for one in self.contenders)]
        self.contenders = sorted(entered, key=standing)[:count]

    def record(self) -> dict[str, Any]:
        """The "search" section of row.json."""
        return {
            "rule": self.rule.name,
            "higher_is_better": self.rule.higher_is_better,
            "uses_labels": self.rule.uses_labels,
            "split": self.judged_on[0],
            "space": hidden(plain(self.space)),
            "trials": [
                {
                    "settings": {key: hidden(plain(_setting(trial.spec, key))) for key in self.space},
                    "rounds": [{str(seed): value for seed, value in one.items()} for one in trial.rounds],
                }
                for trial in self.trials
            ],
            "winner": next(index for index, trial in enumerate(self.trials) if trial is self.contenders[0]),
        }


def conduct(searches: Sequence[Search], out: Path, options: Options) -> Outcome:
    """A plan takes the earliest trials for those that a round has yet to choose."""
    rule, plans, planned = searches[0].rule, list[str](), list[Job]()
    for search in searches:
        if not (options.only_plans and needs_fetching(search.order)):
            rule.check(search.dataset)
    rounds = [(rule.seeds_needed, _FINALISTS), (rule.seeds_needed + _FURTHER_SEEDS, 1)]
    for number, (seed_count, kept) in enumerate(rounds[: 1 + (len(searches[0].trials) > 1)], 1):
        seeds = tuple(range(FIRST_SEED, FIRST_SEED + seed_count))
        entries = [(search, trial) for search in searches for trial in search.contenders]
        orders = [
            # Without metrics, so that no trial is ever scored on the reported rows.
            Order(replace(trial.spec, metrics={}, held_out_metrics={}), search.order.dataset_source, seeds)
            for search, trial in entries
        ]
        folder = trials_folder(out, mark=not options.only_plans)
        every_job = plan_jobs(orders, folder, options.only_plans)
        jobs = [_jobs_of(order, every_job) for order in orders]
        title = f"Round {number}: {len(entries)} trials, each on {seed_count} of the seeds from {FIRST_SEED}."
        if not options.only_plans:
            log.info("%s", title)
            if (unfinished := _run_trials(every_job, options)) is not None:
                return unfinished
        if not plans and all(jobs) and not any(job.is_pending(options.retry_failed) for job in every_job):
            for (search, trial), own in zip(entries, jobs, strict=True):
                settings = trial.spec.metrics.get(rule.metric or "")
                trial.rounds.append(rule.values(own, search.dataset, search.judged_on[1], settings))
        else:
            plans.append(
                f"# {title}" if plans else f"# {title}\n{describe_plan(orders, every_job, options, False)}"
            )
            planned += every_job
        for search in searches:
            search.keep_best(kept)
    winners = [replace(search.order, spec=search.contenders[0].spec) for search in searches]
    if options.only_plans:
        jobs_of_winners = plan_jobs(winners, out, dry_run=True)
        title = f"# Last: each model's winner, on {counted(len(winners[0].seeds), 'seed')}."
        plans.append(
            title if plans else f"{title}\n{describe_plan(winners, jobs_of_winners, options, False)}"
        )
        if options.estimate:
            distinct = {job.folder: job for job in (*planned, *jobs_of_winners)}
            plans.append(describe_cost(winners, list(distinct.values()), options))
        return Outcome(report="\n".join(plans))
    return _run_winners(searches, winners, out, options)


def _run_trials(jobs: Sequence[Job], options: Options) -> Outcome | None:
    """None once every run has succeeded or failed. Until then, the Outcome that says what is in the way."""
    outcome = execute(jobs, options)
    failed = [job for job in jobs if job.state() == "failed"]
    losses = [fault for job in failed for fault in job.faults(job.folder.read() or {})]
    for fault in losses:
        log.warning("A trial counts, and loses: %s", fault)
    problems = [problem for problem in outcome.problems if problem not in losses]
    return Outcome(problems=problems, queued=outcome.queued) if problems or outcome.queued else None


def _run_winners(
    searches: Sequence[Search], winners: Sequence[Order], out: Path, options: Options
) -> Outcome:
    for search in searches:
        if all(value is None for value in search.contenders[0].rounds[-1].values()):
            raise InputError(
                f"No trial of {row_title(search.order.spec)} has a value of {search.rule.name}. Mend what made them "
                "fail and add --retry-failed, narrow the search space, or tune by another rule."
            )
    every_job, reports = plan_jobs(winners, out), []
    jobs = [_jobs_of(order, every_job) for order in winners]
    for search, own in zip(searches, jobs, strict=True):
        section = search.record()
        store_search(own[0], section)
        reports.append(terminal.format_titled(views.trials(section, row_title(search.order.spec))))
    log.info("Training the winners.")
    outcome = execute(every_job, options)
    for search, own in zip(searches, jobs, strict=True):
        if search.rule.name == UDR and all(job.folder.record.exists() for job in own):
            store_row_scores([job.folder for job in own], True, False, own[0].dataset_source)
    outcome.report = "\n\n".join(reports)
    return outcome


def _jobs_of(order: Order, jobs: Sequence[Job]) -> list[Job]:
    return [job for job in jobs if job.order_id == order.id]


def _setting(spec: RunSpec, key: str) -> Any:
    owner, _, name = key.partition(".")
    if owner == "training":
        return getattr(spec.training_settings, name)
    return resolve_settings(
        owner, MODELS.get(owner).target, spec.model["settings"], complete=True, recorded=True
    )[name]


def store_search(job: Job, search: dict[str, Any]) -> None:
    """A shorter search does not undo what a longer one has seen."""
    folder = job.folder.path.parent
    stored, earlier = read_row(folder) or {}, list(_earlier_searches(job, search))
    own, settings = stored.get("search"), _settings(search)
    new = set(settings).difference(*map(_settings, earlier))
    # The same trials can have another winner, as after --retry-failed.
    same = [one for one in earlier if _settings(one) == settings]
    revision = max((one.get("revision", 0) + (one != own) for one in same), default=0)
    tried = max(map(settings_tried, same or earlier), default=0) + len(new)
    notes = {
        "tried": tried > len(settings) and tried,
        "revision": revision,
        "also_run": any(folder.glob(f"*/{RECORD_NAME}")) and is_own_row(stored),
    }
    search = search | {name: value for name, value in notes.items() if value}
    if own and len(own["trials"]) > len(settings) and not (new and own in earlier):
        search = own
    card = BLANK_CARD | stored.get("card", {}) | {"settings_tried": settings_tried(search)}
    update_row(folder, job.spec.configuration_id, search=search, card=card)
    if any(standing(one) > standing(search) for one in earlier):
        log.warning(
            "Another search for %s has seen more settings, so leaderboards rank its winner and not this one.",
            row_title(job.spec),
        )


def keep_ranked(jobs: Iterable[Job]) -> None:
    """A search's winner that is now asked for by its settings stays a row, whatever later searches find."""
    for folder, job in {job.folder.path.parent: job for job in jobs}.items():
        with suppress(InputError, OSError):  # training needs no row.json
            if not is_own_row(stored := read_row(folder) or {}):
                update_row(folder, job.spec.configuration_id, search=stored["search"] | {"also_run": True})


def _settings(search: dict[str, Any]) -> list[str]:
    return [digest(trial["settings"]) for trial in search["trials"]]


def _earlier_searches(job: Job, search: dict[str, Any]) -> Iterator[dict[str, Any]]:
    own = job.folder.path.parent
    subject = subject_of(job.spec.sections(), search)
    for folder in (path.parent for path in sorted(own.parent.glob(f"{job.spec.model['name']}-*/{ROW_NAME}"))):
        with suppress(InputError):  # tables name a damaged file
            if theirs := (read_row(folder) or {}).get("search"):
                record = next(map(read_record, folder.glob(f"*/{RECORD_NAME}")), None)
                sections = job.spec.sections() if folder == own else record
                if sections and subject_of(sections, theirs) == subject:
                    yield theirs
