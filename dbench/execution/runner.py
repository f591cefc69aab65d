"""Seeing jobs done, on this machine or through Slurm, and telling what came of them."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from dbench.execution import slurm
from dbench.execution.dispatch import Dispatcher
from dbench.execution.jobs import Job
from dbench.execution.options import Options
from dbench.results.record import Record
from dbench.results.wording import run_title
from dbench.training.devices import choose_devices

log = logging.getLogger(__name__)


class Outcome(list[Record]):
    """The records of the runs that were asked for, and what else came of the request."""

    def __init__(
        self,
        records: Iterable[Record] = (),
        problems: Sequence[str] = (),
        queued: int = 0,
        folders: Sequence[Path] = (),
        report: str = "",
    ) -> None:
        super().__init__(records)
        self.problems = problems  # failed runs and metrics, and jobs that were blocked
        self.queued = queued  # runs left to Slurm
        self.folders = folders  # of the rows
        self.report = report  # a plan, or what belongs to whole rows

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        return cls(
            [record for part in parts for record in part],
            [problem for part in parts for problem in part.problems],
            sum(part.queued for part in parts),
            [folder for part in parts for folder in part.folders],
            "\n\n".join(part.report for part in parts if part.report),
        )


def checked_options(**options: Any) -> Options:
    checked = Options(**options)
    if checked.executor == "slurm":
        slurm.Request.of(checked).parameters()
    else:
        choose_devices(checked.device)
    return checked


def execute(jobs: Sequence[Job], options: Options) -> Outcome:
    pending = [job for job in jobs if job.is_pending(options.retry_failed)]
    if len(pending) < len(jobs):
        log.info("%d of %d runs are already finished.", len(jobs) - len(pending), len(jobs))
    problems, queued = [], set()
    if pending and options.executor == "slurm":
        slurm.submit(pending, options)
        queued = {job.folder for job in pending}
    elif pending:
        problems = Dispatcher(pending, options).run()
    records, was_blocked = [], bool(problems)
    for job in jobs:
        if job.folder in queued:
            continue
        if record := job.folder.read():
            records.append(record)
            problems += job.faults(record)
        elif not was_blocked:
            problems.append(f"{run_title(job.spec)} left no record. Repeat the command.")
    return Outcome(
        records, list(dict.fromkeys(problems)), len(queued), [job.folder.path.parent for job in jobs]
    )
