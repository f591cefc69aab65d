"""The choices that settle what a file leaves open. Each field is the command-line option of the same name."""

import argparse
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal, Self

from dbench.errors import InputError


@dataclass(frozen=True)
class TableOptions:
    header: Literal["yes", "no", "1", "2"] | None = None
    decimal: Literal["point", "comma"] | None = None
    sheet: str | None = None
    samples: Literal["rows", "columns"] | None = None
    match_rows: Literal["order", "label"] | None = None
    # Columns go by name, or by position from 1.
    id_column: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()
    keep_columns: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    continuous: tuple[str, ...] = ()

    @property
    def data_columns(self) -> tuple[str, ...]:
        return (*self.keep_columns, *self.categorical, *self.continuous)

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self:
        """A field for which the command has no option keeps its default."""
        return cls(**{one.name: getattr(arguments, one.name) for one in fields(cls) if one.name in arguments})


@dataclass(frozen=True)
class ReadOptions(TableOptions):
    factors: Path | None = None
    no_factors: bool = False
    images_key: str | None = None
    codes_key: str | None = None
    factors_key: str | None = None
    factor_columns: tuple[str, ...] = ()
    file_column: str | None = None
    only_listed: bool = False
    cyclic: tuple[str, ...] = ()
    channels: Literal["first", "last"] | None = None
    # Black and white: one pair, a pair for each channel, or from percentiles.
    pixel_range: Sequence[float] | Sequence[Sequence[float]] | Literal["auto"] | None = None
    image_shape: tuple[int, int] | None = None  # height, width, where the file does not show them
    resize: tuple[int, int] | None = None  # height, width

    def __post_init__(self) -> None:
        if sum(map(bool, (self.no_factors, self.factors or self.factors_key, self.factor_columns))) > 1:
            raise InputError("--no-factors, --factor-columns and --factors contradict each other. Give one.")

    def refuse(self, name: str, cause: str, remedy: str) -> None:
        """An option that is given would otherwise silently do nothing."""
        if getattr(self, name):
            raise InputError(f"{cause}, so --{name.replace('_', '-')} does not apply. {remedy}.")


def user_path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises on ~typo)


def image_size(text: str) -> tuple[int, int]:
    if not (size := re.fullmatch(r"([1-9][0-9]{0,5})(?:[x×]([1-9][0-9]{0,5}))?", text.lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is no size; write 64, or height and width as in 48x80")
    return int(size[1]), int(size[2] or size[1])


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(",") if item.strip())


def add_table_options(parser: argparse.ArgumentParser, factors: bool = True, samples: bool = True) -> None:
    group = parser.add_argument_group("tables", "COLUMNS is a list such as a,b: names, or positions from 1.")
    group.add_argument(
        "--header", choices=["yes", "no", "1", "2"], help="whether the first row holds names; or how many do"
    )
    group.add_argument("--decimal", choices=["point", "comma"], help="the decimal mark, where in doubt")
    group.add_argument("--sheet", metavar="NAME", help="the sheet, in a workbook with several tables")
    if samples:
        group.add_argument(
            "--samples", choices=["rows", "columns"], help="where they are, in a table or an array"
        )
    if factors:
        group.add_argument(
            "--match-rows", choices=["order", "label"], help="when the files' row labels differ"
        )
    for option, meaning in {
        "--id-column": "the ids by which rows are paired",
        "--ignore-columns": "columns to leave out",
        "--keep-columns": "columns that are data, although they look like row numbers",
        "--categorical": "factors whose values are classes",
        "--continuous": "factors whose values are measurements",
    }.items():
        if factors or not meaning.startswith("factors"):
            group.add_argument(option, type=comma_list, default=(), metavar="COLUMNS", help=meaning)
