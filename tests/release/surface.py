"""The interface of whichever dbench is imported, described in the form of the pinned files."""

import argparse
import dataclasses
import inspect
import pkgutil
from unittest import mock

from dbench.cli.main import main


def parsers():
    """command -> parser, with sub-actions as in "data import"."""
    with mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help:
        main([])
    found = [("dbench", print_help.call_args.args[0])]
    for name, parser in found:
        for action in parser._actions:
            if action.nargs == argparse.PARSER:
                found += [(f"{name} {word}", one) for word, one in action.choices.items()]
    return dict(found)


def arguments(parser):
    """flag or positional -> what sets it apart from an optional flag with one value and no default."""
    found = {}
    for action in parser._actions:
        if action.nargs == argparse.PARSER or action.dest == "help":
            continue
        has_default = action.default not in (None, argparse.SUPPRESS, [], ()) and action.default is not False
        about = {
            "required": (action.required and action.nargs != "*") or None,
            "values": action.nargs,
            "repeats": isinstance(action, argparse._AppendAction) or None,
            "choices": action.choices and list(action.choices),
            "default": str(action.default) if has_default else None,
        }
        for name in action.option_strings or [action.dest]:
            found[name] = {key: value for key, value in about.items() if value is not None}
    return found


def parameters(function):
    """As a signature lists them, without annotations: ["a", "b=1", "*", "c=2", "**options"]."""
    found = []
    for one in inspect.signature(function).parameters.values():
        if one.kind is one.KEYWORD_ONLY and not any(word.startswith("*") for word in found):
            found.append("*")
        found.append(str(one.replace(annotation=one.empty)))
    return found


def describe(path):
    """The parameters of a function, class or method. None for anything else that exists."""
    owner_path, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(owner_path)
    if dataclasses.is_dataclass(owner) and name in [field.name for field in dataclasses.fields(owner)]:
        return None
    thing = getattr(owner, name)
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return None
    return parameters(thing) if callable(thing) else None
