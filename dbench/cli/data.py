"""Fetch, inspect, import or export a dataset."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from dbench.cli import _flags
from dbench.errors import InputError
from dbench.files import require_vacant
from dbench.inputs.options import ReadOptions, add_table_options, comma_list, image_size, user_path
from dbench.plugins import load_plugin
from dbench.registry import DATASETS

if TYPE_CHECKING:
    from dbench.datasets.dataset import Dataset


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    parsers = {}
    for name, action in {"fetch": _fetch, "info": _info, "import": _import, "export": _export}.items():
        parsers[name] = actions.add_parser(
            name, help=action.__doc__, description=action.__doc__, allow_abbrev=False
        )
        parsers[name].set_defaults(action=action)
        _flags.add_plugin_flag(parsers[name])
        if name != "import":
            parsers[name].add_argument(
                "dataset", metavar="DATASET", help="a name, or the path of your own data"
            )
            _flags.add_gin_flags(parsers[name])
    parsers["info"].add_argument("--json", action="store_true", help="print the findings as an object")
    parsers["info"].add_argument(
        "--contact-sheet",
        type=user_path,
        metavar="FILE",
        help="default: contact-sheets/NAME.png in the data folder",
    )
    parsers["export"].add_argument("file", type=user_path, metavar="FILE.h5")
    for name in ("info", "export"):
        parsers[name].add_argument("--replace", action="store_true", help="overwrite FILE if it exists")
    _configure_import(parsers["import"])


def execute(arguments: argparse.Namespace) -> int:
    for plugin in arguments.plugin:
        load_plugin(plugin)
    arguments.action(arguments)
    return 0


class _PixelRange(argparse.Action):
    """One word or two, which argparse cannot express: it hands over a SOURCE that follows them as well."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, words: Any, option: str | None = None
    ) -> None:
        count = 1 if words[0] == "auto" else 2
        if len(words) == count + 1 and namespace.source is None:
            namespace.source = user_path(words.pop())
        try:
            if len(words) != count:
                raise ValueError
            namespace.pixel_range = "auto" if count == 1 else tuple(map(float, words))
        except ValueError:
            parser.error(f"--pixel-range takes BLACK WHITE or auto, not {' '.join(words)!r}")


def _configure_import(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    source = add(
        "source",
        type=user_path,
        metavar="SOURCE",
        help="a folder of images, a TIFF stack, a file of arrays, or a table",
    )
    source.required = False  # See _PixelRange.
    add("--name", help="default: from the name of SOURCE")
    add("--replace", action="store_true", help="overwrite a different import of that name")
    add("--factors", type=user_path, metavar="TABLE", help="default: those inside SOURCE")
    add("--no-factors", action="store_true", help="import the data without factors")
    add("--images-key", metavar="NAME", help="the array of images or real values in an npz or HDF5 file")
    add("--factors-key", metavar="NAME", help="the array of factors in an npz or HDF5 file")
    add("--factor-columns", type=comma_list, default=(), metavar="COLUMNS", help="the factors in a table")
    add("--file-column", metavar="COLUMN", help="the column of file names")
    add("--only-listed", action="store_true", help="leave out image files that have no row")
    add("--cyclic", type=comma_list, default=(), metavar="NAMES", help="factors that wrap round, as hue does")
    add("--channels", choices=["first", "last"], help="their axis, where the shape leaves it open")
    add(
        "--pixel-range",
        action=_PixelRange,
        nargs="+",
        metavar="VALUE",
        help="BLACK WHITE, or auto for each channel's percentiles; default: judged from the values",
    )
    add(
        "--image-shape", type=image_size, metavar="SIZE", help="height and width of images saved as flat rows"
    )
    add("--resize", type=image_size, metavar="SIZE", help="64, or height and width as in 48x80")
    add_table_options(parser)


def _fetch(arguments: argparse.Namespace) -> None:
    """Download, convert or render a dataset now, ahead of a run."""
    dataset = _load(arguments)
    print(f"{dataset.name} is ready: {dataset.size_in_words}.")


def _import(arguments: argparse.Namespace) -> None:
    """Store your own images or real values as a dataset, to be used by name."""
    from dbench.datasets.importing import import_dataset

    if arguments.source is None:
        raise InputError("Give the SOURCE to import: a folder of images, a file of arrays, or a table.")
    options = ReadOptions.from_arguments(arguments)
    dataset = import_dataset(arguments.source, arguments.name, options, replace=arguments.replace)
    factors = [
        f"{name} (continuous)" if name in dataset.continuous_factors else name
        for name in dataset.factor_names
    ]
    print(f"Imported {dataset.name}: {dataset.size_in_words}. Factors: {', '.join(factors) or 'none'}.")
    print(f"Check it with `dbench data info {dataset.name}`, and use it as `--dataset {dataset.name}`.")


def _export(arguments: argparse.Namespace) -> None:
    """Write a dataset as one HDF5 file, with its factors and splits."""
    from dbench.datasets.storage import export_dataset

    if arguments.file.suffix.lower() not in (".h5", ".hdf5"):
        raise InputError(f"An export is HDF5, so {arguments.file} would be misnamed. End the name with .h5.")
    require_vacant(arguments.file, arguments.replace)
    dataset = _load(arguments)
    export_dataset(dataset, arguments.file)
    print(f"Wrote {arguments.file}: {dataset.size_in_words}.")


def _info(arguments: argparse.Namespace) -> None:
    """Show what a dataset holds and write a contact sheet. Downloads nothing."""
    from dbench.config.resolve import dataset_settings
    from dbench.datasets.catalogue import dataset_status
    from dbench.datasets.importing import describe_import, imported_names
    from dbench.datasets.inspection import format_findings, inspect_dataset, write_contact_sheet
    from dbench.files import data_folder

    if arguments.contact_sheet:
        require_vacant(arguments.contact_sheet, arguments.replace)
    name = arguments.dataset
    findings: dict[str, Any] = {"present": True}
    if name in DATASETS:
        findings = dataset_status(name, dataset_settings(name, arguments.gin_file, arguments.bind))
    elif DATASETS.spell(name) in imported_names():
        findings = describe_import(name)
    if findings["present"]:
        dataset = _load(arguments)
        findings |= inspect_dataset(dataset)
        if dataset.holds_images:
            sheet = arguments.contact_sheet or data_folder() / "contact-sheets" / f"{dataset.name}.png"
            write_contact_sheet(dataset, sheet)
            findings["contact_sheet"] = str(sheet)
        elif arguments.contact_sheet:
            raise InputError(f"{dataset.name} holds real values, not images. Leave out --contact-sheet.")
    print(json.dumps(findings, indent=1) if arguments.json else format_findings(findings))


def _load(arguments: argparse.Namespace) -> "Dataset":
    from dbench.config.resolve import dataset_settings
    from dbench.datasets.catalogue import load_dataset

    return load_dataset(
        arguments.dataset, **dataset_settings(arguments.dataset, arguments.gin_file, arguments.bind)
    )
