"""What the commands share."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

from minigraph.base import MXNetError
from minigraph.graph.attributes import parse_shape

Command = Callable[[argparse.Namespace], None]


def add_command(commands: Any, function: Command) -> argparse.ArgumentParser:
    """Add the command that has this function's name and docstring."""
    words = function.__doc__
    parser: argparse.ArgumentParser = commands.add_parser(
        function.__name__, help=words, description=words
    )
    parser.set_defaults(command=function)
    return parser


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
