"""What `--dry-run` prints."""

from collections import defaultdict
from collections.abc import Sequence

from dbench.config.spec import RunSpec, plain
from dbench.execution.jobs import Job, Options
from dbench.execution.local import worker_devices
from dbench.execution.plan import Row, needs_fetching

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
        states = "; ".join(f"{_STATES[state]}: {format_seeds(listed)}" for state, listed in seeds.items())
        blocks.append(_block(row_jobs[0].spec, f"Seeds {states}. Folder: {folder}", settings))
    unfetched = [row for row in rows if needs_fetching(row.dataset_source)]
    for row in unfetched:
        pending += len(row.seeds)
        status = f"Seeds to train: {format_seeds(row.seeds)}. The data is not here yet, and is fetched first."
        blocks.append(_block(row.spec, status, settings))
    total = len(jobs) + sum(len(row.seeds) for row in unfetched)
    devices = worker_devices(options, pending)
    where = f", {len(devices)} at a time on {', '.join(dict.fromkeys(devices))}" if devices else ""
    return ("\n\n" if settings else "\n").join([*blocks, f"# {pending} of {total} runs remain{where}."])


def format_seeds(seeds: Sequence[int]) -> str:
    """As `--seeds` reads them."""
    spans: list[list[int]] = []
    for seed in sorted(seeds):
        if spans and seed == spans[-1][1] + 1:
            spans[-1][1] = seed
        else:
            spans.append([seed, seed])
    return ",".join(f"{first}-{last}" if last > first else str(first) for first, last in spans)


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
    return [
        f"{owner}.{name} = {plain(value)!r}"
        for owner, values in owners.items()
        for name, value in values.items()
    ]


def _block(spec: RunSpec, status: str, settings: bool) -> str:
    changes = ", ".join(f"{key}={plain(value)!r}" for key, value in spec.model["overrides"].items())
    model = f"{spec.model['name']} ({changes})" if changes else spec.model["name"]
    protocol = spec.protocol["name"] + (" (custom)" if spec.protocol["custom"] else "")
    heading = f"# {model} on {spec.dataset['name']}, protocol {protocol}"
    return "\n".join([heading, f"# {status}", *settings_as_gin(spec)]) if settings else f"{heading}. {status}"
