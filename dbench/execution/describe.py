"""What `--dry-run` prints."""

from collections import defaultdict
from collections.abc import Sequence

from dbench.config.spec import RunSpec, plain
from dbench.execution.jobs import Job
from dbench.execution.local import worker_devices
from dbench.execution.options import Options
from dbench.execution.plan import Row, needs_fetching
from dbench.execution.slurm import Request
from dbench.execution.wording import full_title, seed_ranges

_STATES = {"train": "to train", "score": "to score", "done": "finished", "failed": "failed"}


def describe_plan(rows: Sequence[Row], jobs: Sequence[Job], options: Options, settings: bool = True) -> str:
    """Each row's seeds by state, with its resolved settings as gin."""
    by_row = defaultdict(list)
    for job in jobs:
        by_row[job.folder.path.parent].append(job)
    blocks, pending = [], 0
    for folder, row_jobs in by_row.items():
        seeds = defaultdict(list)
        for job in row_jobs:
            seeds[job.state(options.retry_failed)].append(job.spec.seed)
        pending += len(seeds.get("train", ())) + len(seeds.get("score", ()))
        states = "; ".join(f"{_STATES[state]}: {seed_ranges(listed)}" for state, listed in seeds.items())
        blocks.append(_block(row_jobs[0].spec, f"Seeds {states}. Folder: {folder}", settings))
    unfetched = [row for row in rows if needs_fetching(row)]
    for row in unfetched:
        pending += len(row.seeds)
        status = f"Seeds to train: {seed_ranges(row.seeds)}. The data is not here yet, and is fetched first."
        blocks.append(_block(row.spec, status, settings))
    total = len(jobs) + sum(len(row.seeds) for row in unfetched)
    where = f", {_placement(options, pending)}" if pending else ""
    return ("\n\n" if settings else "\n").join([*blocks, f"# {pending} of {total} runs remain{where}."])


def settings_as_gin(spec: RunSpec) -> list[str]:
    owners = {
        "dataset": spec.dataset["settings"],
        "networks": {"family": spec.networks["name"], "latent_size": spec.networks["latent_size"]},
        spec.networks["name"]: spec.networks["settings"],
        spec.model["name"]: spec.model["settings"],
        "training": spec.training,
        "evaluation": {"rows": spec.evaluation["rows"], "metrics": list(spec.metrics)},
        **spec.metrics,
    }
    settings = {
        f"{owner}.{name}": value for owner, values in owners.items() for name, value in values.items()
    }
    # A setting that was added later is stored only among the overrides when it is bound to its default.
    settings = {**settings, **spec.model["overrides"], **spec.protocol["overrides"], **settings}
    return [f"{key} = {plain(value)!r}" for key, value in settings.items()]


def _placement(options: Options, pending: int) -> str:
    if options.executor == "slurm":
        return f"in {Request.of(options).describe(pending)}"
    devices = worker_devices(options, pending)
    return f"{len(devices)} at a time on {', '.join(dict.fromkeys(devices))}"


def _block(spec: RunSpec, status: str, settings: bool) -> str:
    heading = f"# {full_title(spec)}"
    return "\n".join([heading, f"# {status}", *settings_as_gin(spec)]) if settings else f"{heading}. {status}"
