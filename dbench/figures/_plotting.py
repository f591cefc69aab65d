"""From results folders to figure files."""

import importlib
import logging
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType

from matplotlib.figure import Figure

import dbench.figures
from dbench.errors import InputError, suggest
from dbench.evaluation.trained import Unfinished, open_unfinished
from dbench.figures._drawing import paper_style, save_animation, save_figure, writing
from dbench.figures._run import TrainedRun
from dbench.files import file_digest
from dbench.metrics.contract import NotApplicable
from dbench.reporting.collection import collect
from dbench.reporting.tables import ScoreTable
from dbench.results.record import Record, new_record
from dbench.results.row import RANKS, Row
from dbench.results.store import require_writable
from dbench.results.wording import file_name_part

log = logging.getLogger(__name__)

_DRAWN = ".drawn-by-dbench"  # the digest of each figure that was written below its folder


@dataclass(frozen=True)
class PlotRequest:
    out: Path
    figures: str = "all"
    select: str = ",".join(RANKS)
    by: str | None = None
    format: str = "png"
    dataset: str | None = None
    replace: bool = False


@dataclass(frozen=True)
class Choice:
    record: Record
    tag: str  # ends its files' names
    reason: str
    unfinished: Unfinished | None = None


def figure_names() -> list[str]:
    return [one.name for one in pkgutil.iter_modules(dbench.figures.__path__) if not one.name.startswith("_")]


def plot(results: Sequence[str | Path], request: PlotRequest) -> Iterator[Path]:
    """Yields each file once it is written. What cannot be drawn is raised last, so that it stops nothing else."""
    names = _chosen("figure", request.figures, figure_names())
    ranks = _chosen("selection", request.select, RANKS)
    modules = {name: importlib.import_module(f"dbench.figures.{name}") for name in names}
    unfinished = {run.spec.id: run for run in open_unfinished(results)}
    collection = collect(results, [(run.folder, new_record(run.spec)) for run in unfinished.values()])
    for problem in collection.problems:
        if problem.fault:
            log.warning("%s", problem.describe(full_paths=True))
    tables = collection.tables
    choices = [[_choices(row, ranks, request.by, unfinished) for row in table.rows] for table in tables]
    require_writable(request.out)
    plotter = _Plotter(request, modules)
    for table, seeds in zip(tables, choices, strict=True):
        for row, chosen in zip(table.rows, seeds, strict=True):
            yield from plotter.draw_row(table, row, chosen)
        yield from plotter.draw_table(table)
    plotter.raise_what_is_missing()


def _chosen(kind: str, text: str, known: Sequence[str]) -> list[str]:
    names = [word.strip().lower().replace("-", "_") for word in text.split(",")]
    for name in names:
        if name not in (*known, "all"):
            raise InputError(f"Unknown {kind} {name!r}. {suggest(name, known)}")
    return [name for name in known if name in names or "all" in names]


class _Plotter:
    def __init__(self, request: PlotRequest, modules: Mapping[str, ModuleType]) -> None:
        self._request, self._modules = request, modules
        self._drawn: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._errors: list[InputError] = []

    def draw_row(self, table: ScoreTable, row: Row, choices: Sequence[Choice]) -> Iterator[Path]:
        subject = f"{row.label} on {table.title}"
        folder = (
            self._request.out / table.name / f"{file_name_part(row.model['name'])}-{row.configuration_id[:8]}"
        )
        for choice in choices:
            log.info("%s: %s.", subject, choice.reason)
            run = TrainedRun(
                row.folder_of(choice.record), choice.record, self._request.dataset, choice.unfinished
            )
            yield from self._each("draw", subject, partial(self._draw_run, run, folder, choice, subject))

    def draw_table(self, table: ScoreTable) -> Iterator[Path]:
        def draw(name: str, module: ModuleType) -> Iterator[Path]:
            for tag, (title, figure) in module.compare(table).items():
                yield self._save(figure, f"{title}\n{table.title}", self._request.out / table.name, name, tag)

        yield from self._each("compare", table.title, draw)

    def raise_what_is_missing(self) -> None:
        if self._errors:
            raise self._errors[0]
        missing = [f"{name} ({self._reasons[name]})" for name in self._modules if name not in self._drawn]
        if missing and not self._everything:
            raise InputError(f"Cannot draw {', '.join(missing)}. Leave out --figures to draw what applies.")
        if not self._drawn:
            raise InputError("No figure applies to these runs. Give a folder that `dbench run` has trained.")

    @property
    def _everything(self) -> bool:
        return len(self._modules) == len(figure_names())

    def _draw_run(
        self, run: TrainedRun, folder: Path, choice: Choice, subject: str, name: str, module: ModuleType
    ) -> Iterator[Path]:
        yield self._save(module.draw(run), f"{subject}\n{choice.reason}", folder, name, choice.tag)
        if hasattr(module, "animate"):
            try:
                yield self._write(
                    partial(save_animation, module.animate(run)), folder / f"{name}-{choice.tag}.gif"
                )
            except NotApplicable as reason:
                log.warning("Skipped the GIF of %s for %s: %s.", name, subject, reason)

    def _save(self, figure: Figure, title: str, folder: Path, name: str, tag: str) -> Path:
        return self._write(
            partial(save_figure, figure, title), folder / f"{name}-{tag}.{self._request.format}"
        )

    def _write(self, save: Callable[[Path], None], path: Path) -> Path:
        """Never over another's file, or a figure that has been touched up since it was drawn."""
        listing = self._request.out / _DRAWN
        with writing(path) as temporary:
            save(temporary)
            drawn, new = (
                set(listing.read_bytes().split() if listing.exists() else ()),
                file_digest(temporary).encode(),
            )
            if (
                path.exists()
                and not self._request.replace
                and file_digest(path).encode() not in {*drawn, new}
            ):
                raise InputError(
                    f"{path} is not as `dbench plot` left it, and was kept. Move it, or give --replace."
                )
            if new not in drawn:
                with listing.open("ab") as stream:
                    stream.write(new + b"\n")
        return path

    def _each(
        self, kind: str, subject: str, draw: Callable[[str, ModuleType], Iterator[Path]]
    ) -> Iterator[Path]:
        """Draws every chosen figure whose file has a function called `kind`."""
        skipped = defaultdict(list)
        for name, module in self._modules.items():
            if not hasattr(module, kind):
                continue
            try:
                with paper_style():
                    paths = list(draw(name, module))
            except (NotApplicable, InputError) as reason:
                self._reasons[name] = str(reason).rstrip(".")
                skipped[self._reasons[name]].append(name)
                if isinstance(reason, InputError):
                    self._errors.append(reason)
            else:
                self._drawn.add(name)
                yield from paths
        for text, names in skipped.items():
            log.warning("Skipped %s for %s: %s.", ", ".join(names), subject, text)


def _choices(
    row: Row, ranks: Sequence[str], by: str | None, unfinished: Mapping[str, Unfinished]
) -> list[Choice]:
    finished, choices = [], []
    for record in row.records:
        if (run := unfinished.get(record["id"])) and run.folder == row.folder_of(record):
            reason = f"seed {record['seed']}, {run.description}"
            choices.append(Choice(record, f"seed-{record['seed']}-unfinished", reason, run))
        else:
            finished.append(record)
    return (choose_seeds(replace(row, records=finished), ranks, by) if finished else []) + choices


def choose_seeds(row: Row, ranks: Sequence[str], by: str | None) -> list[Choice]:
    by = by or row.usual_rule
    totals = row.merits(by) if by else {}
    if len(row.ok) <= 1 or by is None:
        first = (row.ok or row.records)[0]
        reason = ", as there is no score to rank by" if len(row.ok) > 1 else ""
        return [Choice(first, f"seed-{first['seed']}", f"seed {first['seed']}{reason}")]
    higher = row.directions.get(by, True)
    rule = f"of {len(totals)} by {by} {'↑' if higher else '↓'}"
    others = f" ({lacking} more failed or lack it)" if (lacking := len(row.records) - len(totals)) else ""
    return [
        Choice(
            one,
            rank,
            f"seed {one['seed']}, {rank} {rule} = {totals[one['id']] * (1 if higher else -1):.3g}{others}",
        )
        for rank in ranks
        if (one := row.choose_seed(totals, rank))
    ]
