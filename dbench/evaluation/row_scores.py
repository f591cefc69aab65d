"""Storing UDR and reference scores beside results, so that tables can show them before any submission."""

from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from dbench.errors import InputError
from dbench.evaluation.references import References
from dbench.evaluation.trained import dataset_of, require_current_code
from dbench.evaluation.udr import row_udr
from dbench.plugins import blaming_plugin
from dbench.results.row import ROW_NAME, Row, group_rows, update_row
from dbench.results.store import RECORD_NAME, RunFolder


def store_row_scores(folders: Sequence[RunFolder], udr: bool, references: bool, source: str | None) -> str:
    """Write the row.json of each row that `folders` belong to, from all its seeds. Returns a report."""
    parents = dict.fromkeys(folder.path.resolve().parent for folder in folders)
    rows = group_rows(
        RunFolder(path.parent) for parent in parents for path in parent.glob(f"*/{RECORD_NAME}")
    )
    for parent in parents:
        if sum(parent in row.folders for row in rows) > 1:
            raise InputError(f"{parent} holds runs of several configurations. Give each a folder of its own.")
    shared, reports = References(), []
    for row in rows:
        dataset = dataset_of(row.spec, source)
        sections = {"references": shared.of(row, dataset)} if references else {}
        if udr:
            require_current_code(row.spec, row.folder_of(row.records[0]))
            with blaming_plugin(row.spec.model["name"]):
                sections["udr"] = row_udr(row, dataset)
        for folder in row.folders:
            try:
                update_row(folder, row.spec.configuration_id, **sections)
            except OSError as error:
                raise InputError(
                    f"Cannot write in {folder}: {error.strerror}. Mend that, and repeat."
                ) from error
        reports.append(_report(row, sections))
    return "\n\n".join(reports)


def _report(row: Row, sections: dict[str, Any]) -> str:
    blocks = [f"Wrote {row.folders[0] / ROW_NAME}"]
    if udr := sections.get("udr"):
        seeds = [[record["seed"], udr[record["id"]]] for record in row.ok]
        blocks.append(tabulate(seeds, ["seed", "UDR"], floatfmt=".3f"))
    if (references := sections.get("references")) and references["exact"]:
        scores = [
            [name, value, references["random"].get(name)] for name, value in references["exact"].items()
        ]
        blocks.append(tabulate(scores, ["score", "exact codes", "random codes"], floatfmt=".3f"))
    return "\n\n".join(blocks)
