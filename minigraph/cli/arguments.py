"""What the commands share."""

from __future__ import annotations

import argparse
import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from minigraph.base import MXNetError
from minigraph.compat.importing import install_as_mxnet
from minigraph.graph.attributes import parse_shape

Command = Callable[[argparse.Namespace], None]


def add_command(commands: Any, function: Command) -> argparse.ArgumentParser:
    """Add the command that has this function's name and docstring."""
    words = function.__doc__
    parser: argparse.ArgumentParser = commands.add_parser(
        function.__name__, help=words, description=words
    )
    parser.set_defaults(command=function)
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE_OR_FILE",
        help="Python code that registers your own operators",
    )
    return parser


def import_operators(source: str) -> None:
    """Import a module or a .py file. It may import its neighbours, and `mxnet`."""
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise MXNetError(f"there is no file {source!r} to import")
    install_as_mxnet()
    sys.path.insert(0, str(Path(source).resolve().parent if is_file else Path.cwd()))
    try:
        if not is_file:
            importlib.import_module(source)
            return
        # Under its own name, a neighbour that imports it gets the same module.
        path = Path(source).resolve()
        present = sys.modules.get(path.stem)
        if getattr(present, "__file__", None) != str(path):
            spec = importlib.util.spec_from_file_location(str(path) if present else path.stem, path)
            assert spec and spec.loader
            sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[spec.name])
    except Exception as error:  # the user's code may raise anything
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        place = f" (line {frames[-1].lineno} of {frames[-1].filename})" if frames else ""
        raise MXNetError(
            f"cannot import {source}: {type(error).__name__}: {error}{place}"
        ) from None


def add_symbol_command(commands: Any, function: Command) -> argparse.ArgumentParser:
    """Add a command that takes a symbol file and the shapes of its inputs."""
    parser = add_command(commands, function)
    parser.add_argument("symbol", help="a symbol's JSON file")
    add_named(parser, "--shape", "NAME=1,3,224,224", parse_shape, "the shape of one input")
    return parser


def add_named(
    parser: argparse.ArgumentParser, flag: str, form: str, parse: Callable[[str], Any], words: str
) -> None:
    """Add a flag that takes NAME=VALUE, and may be given many times."""

    def split(text: str) -> tuple[str, Any]:
        name, _, value = text.partition("=")
        try:
            if name and value:
                return name, parse(value)
        except (TypeError, ValueError, MXNetError):
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form {form}")

    parser.add_argument(flag, action="append", default=[], type=split, metavar=form, help=words)
