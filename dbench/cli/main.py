"""The `dbench` command. Every other public file of this package is one of its subcommands."""

import argparse
import importlib
import logging
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import dbench.cli
from dbench import __version__
from dbench.errors import InputError, ScoreWarning, suggest

BAD_INPUT = 2
INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


class _AboveProgressBars(logging.Handler):
    """Prints each notice once, however many runs raise it. Errors wait until below the results."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()
        self._errors: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if (message := record.getMessage()) not in self._seen:
            self._seen.add(message)
            if record.levelno >= logging.ERROR:
                self._errors.append(message)
            else:
                tqdm.write(message, file=sys.stderr)

    def close(self) -> None:
        while self._errors:
            print(self._errors.pop(0), file=sys.stderr)
        super().close()


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    debug = "--debug" in argv
    log, handler = logging.getLogger("dbench"), _AboveProgressBars()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # ± and ↑ on a console that lacks them
    try:
        with warnings.catch_warnings(action="ignore", category=ScoreWarning):  # each is logged too
            status = _dispatch([word for word in argv if word != "--debug"])
        sys.stdout.flush()
        return status
    except InputError as error:
        if debug:
            raise
        print(f"dbench: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("\ndbench: interrupted. The same command carries on from here.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # the reader, `head` perhaps, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    finally:
        log.removeHandler(handler)
        handler.close()
        log.setLevel(level)


def _dispatch(argv: list[str]) -> int:
    names = [one.name for one in pkgutil.iter_modules(dbench.cli.__path__) if one.name[0] != "_"]
    names.remove("main")
    parser = _Parser(prog="dbench", description=dbench.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"dbench {__version__}")
    parser.add_argument("--debug", action="store_true", help="show the traceback of an input error")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", parser_class=_Parser)
    if argv and not argv[0].startswith("-"):
        if argv[0] not in names:
            raise InputError(f"Unknown command {argv[0]!r}. {suggest(argv[0], names)}")
        names = argv[:1]
    for name in names:
        module = importlib.import_module(f"dbench.cli.{name}")
        description = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.configure(command)
        command.set_defaults(execute=module.execute)
    arguments = parser.parse_args(argv)
    if "execute" not in arguments:
        parser.print_help()
        return 0
    return arguments.execute(arguments)
