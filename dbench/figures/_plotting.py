"""From a results folder to figure files."""

import importlib
import logging
import pkgutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import dbench.figures
from dbench.config.spec import RunSpec
from dbench.errors import InputError, suggest
from dbench.figures._run import TrainedRun
from dbench.figures._seeds import RANKS, choose_seeds
from dbench.figures._style import paper_style
from dbench.files import replacing
from dbench.metrics.contract import NotApplicable
from dbench.results.store import RunFolder, find_runs

log = logging.getLogger(__name__)


def plot(
    results: Sequence[str],
    figures: str,
    select: str,
    by: str | None,
    suffix: str,
    out: Path,
    source: str | None,
) -> Iterator[Path]:
    names = [one.name for one in pkgutil.iter_modules(dbench.figures.__path__) if one.name[0] != "_"]
    wanted = names if figures == "all" else figures.split(",")
    for name in set(wanted) - set(names):
        raise InputError(f"Unknown figure {name!r}. {suggest(name, names)}")
    rows: dict[str, dict[str, TrainedRun]] = {}
    for folder in find_runs(results):
        record = folder.read() or {}
        rows.setdefault(RunSpec.from_record(record).configuration_id, {})[record["id"]] = TrainedRun(
            folder, record, source
        )
    for runs in rows.values():
        for choice in choose_seeds(
            [run.record for run in runs.values()], [rank for rank in RANKS if rank in select], by
        ):
            spec = RunSpec.from_record(choice.record)
            for name in wanted:
                module = importlib.import_module(f"dbench.figures.{name}")
                path = RunFolder.of(spec, out).path.with_name(f"{name}-{choice.tag}.{suffix}")
                try:
                    with paper_style(), replacing(path) as temporary:
                        figure = module.draw(runs[spec.id])
                        figure.suptitle(f"{spec.model['name']} on {spec.dataset['name']}: {choice.reason}")
                        figure.savefig(temporary)
                    yield path
                except NotApplicable as reason:
                    log.warning("No %s for %s: %s.", name, spec.label, reason)
