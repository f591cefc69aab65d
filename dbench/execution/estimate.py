"""What `--estimate` prints: the cost of the remaining training, from a few timed steps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tqdm import tqdm

from dbench.execution.jobs import Job
from dbench.execution.local import worker_devices
from dbench.execution.options import Options
from dbench.execution.perform import Performer
from dbench.execution.wording import duration
from dbench.hashing import digest
from dbench.networks.allocator import keep_freed_memory
from dbench.plugins import blaming_plugin


def describe_cost(jobs: Sequence[Job], options: Options) -> str:
    """Rows that differ only in their hyperparameters are timed once."""
    remaining = [job for job in jobs if job.state(options.retry_failed) == "train" and job.steps_left()]
    if not remaining:
        return "# There is no training to time."
    alike = defaultdict(list)
    for job in remaining:
        spec = job.spec
        size = digest([spec.sections()["networks"], spec.training["batch_size"], spec.training["precision"]])
        alike[spec.dataset["name"], spec.dataset["fingerprint"], spec.model["name"], size].append(job)
    here = options if options.executor == "local" else replace(options, device="auto")
    devices = worker_devices(here, len(remaining))
    keep_freed_memory()  # as in a worker
    performer = Performer(replace(options, device=devices[0]))
    lines, costs = [], list[float]()
    for (dataset, _, model, _), group in tqdm(sorted(alike.items()), "Timing", unit="row", leave=False):
        with blaming_plugin(model):
            pace = performer.seconds_per_step(group[0])
        costs += (own := [pace * job.steps_left() for job in group])
        lines.append(
            f"# {model} on {dataset}: {pace * 1000:.1f} ms a step, {duration(sum(own))} for {len(own)} runs."
        )
    total = f"# About {duration(sum(costs))} of training, one run at a time on this machine's {devices[0]}"
    if len(devices) > 1 and options.executor == "local":
        shortest = max(*costs, sum(costs) / len(devices))
        total += f"; at best {duration(shortest)} with {len(devices)} at a time"
    return "\n".join([*lines, f"{total}. Validation and scoring come on top."])
