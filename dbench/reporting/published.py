"""Figures from papers, as printed. They stand beside ours and are never ranked with them."""

import csv
from functools import cache
from importlib.resources import files

from dbench.datasets.look_alikes import original
from dbench.reporting.grid import Cell, Grid
from dbench.reporting.tables import Table
from dbench.reporting.text import ABSENT

_ABOUT = ("source", "place", "dataset", "model", "note")  # the other columns of published.csv are scores
# The `source` of published.csv -> citation, and how to read its figures.
_SOURCES = {
    "cha": (
        "Cha and Thiyagalingam, Learning Disentanglement in Autoencoders through Euler Encoding (review version)",
        "The best of 20 seeds, chosen with the labels: read these against our best of n, not our means. "
        "The paper's GF scores are on an unknown scale and are left out.",
    ),
    "lachapelle": (
        "Lachapelle et al., Additive Decoders (2023)",
        "Mean ± standard error of 10 seeds. The paper's caption describes its RMSE as a mean squared error.",
    ),
    "yang": (
        "Yang et al., EncDiff (2024, arXiv 2402.09712)",
        "Means over runs, with standard deviations. Networks, training and scoring follow that paper's set-up, "
        "which is none of our protocols.",
    ),
}


def published_grids(table: Table) -> list[Grid]:
    """One grid for each paper that reports any of the table's scores on its dataset."""
    if table.smoke or table.sample["dataset"]["overrides"]:
        return []
    dataset = original(table.dataset)
    grids = []
    for source, (citation, reading) in _SOURCES.items():
        entries = [one for one in _entries() if (one["source"], one["dataset"]) == (source, dataset)]
        columns = [
            column
            for column in table.columns
            if column.score not in _ABOUT and any(one.get(column.score) for one in entries)
        ]
        if not columns:
            continue
        lines = [
            [
                Cell(one["model"]),
                Cell(one["place"]),
                *(Cell(one[column.score] or ABSENT) for column in columns),
            ]
            for one in entries
        ]
        notes = [f"From {citation}. {reading}"]
        if dataset != table.dataset:
            notes.append(
                f"These are for the real {dataset}. Our rows are for a look-alike, and are not comparable."
            )
        if table.protocol != "paper" or table.custom:
            notes.append("Our rows were not trained with the paper's networks and budget.")
        notes += [f"{one['model']}: {one['note']}." for one in entries if one["note"]]
        subject = f"the real {dataset}" if dataset != table.dataset else dataset
        title = f"Published for {subject} by {citation.partition(',')[0]} (not ranked)"
        grids.append(Grid(title, ["model", "source", *(one.heading for one in columns)], [], lines, notes))
    return grids


@cache
def _entries() -> list[dict[str, str]]:
    text = files("dbench.reporting").joinpath("published.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))
