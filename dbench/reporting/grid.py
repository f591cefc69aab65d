"""A table as every format shows it: plain text in cells, with no escaping yet."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dbench.reporting.text import ABSENT


@dataclass(frozen=True)
class Cell:
    text: str = ABSENT
    value: float | None = None  # what sorting goes by
    bold: bool = False


@dataclass(frozen=True)
class Grid:
    """The first column names the line. `references` stand below the lines and are never ranked."""

    title: str
    headings: Sequence[str]
    lines: Sequence[Sequence[Cell]]
    references: Sequence[Sequence[Cell]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def has_bold(self) -> bool:
        return any(cell.bold for line in self.lines for cell in line)
