"""The `minigraph` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from minigraph import __version__
from minigraph.base import MXNetError
from minigraph.cli import about, export, gradcheck, graphs, run
from minigraph.cli.arguments import import_operators

_SCRIPTS = """To run an MXNet program unedited: python -m minigraph [--gpu-as-cpu] SCRIPT.py, or
python -m minigraph [--gpu-as-cpu] -m MODULE."""


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="minigraph", description="Run and examine MXNet models.", epilog=_SCRIPTS
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in run, export, graphs, gradcheck, about:
        module.add_commands(commands)
    options = parser.parse_args(argv)
    try:
        for source in options.imports:
            import_operators(source)
        options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (MXNetError, OSError, ValueError, AssertionError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if named else str(error)  # type: ignore[union-attr]
        print(f"minigraph: {' '.join(message.splitlines())}", file=sys.stderr)
        return 1
    return 0
