"""The commands that describe the installation: ops and info."""

from __future__ import annotations

import argparse
import platform
import shlex
import textwrap
from collections import Counter
from typing import Any

import numpy as np

import minigraph as mx
from minigraph.cli.arguments import add_command
from minigraph.codegen import cache
from minigraph.frontend.functions import describe
from minigraph.graph.node import ancestors
from minigraph.graph.registry import OPERATORS, lookup
from minigraph.graph.spec import format_bytes
from minigraph.runtime.backend import backend_for


def add_commands(commands: Any) -> None:
    add_command(commands, ops).add_argument(
        "name", nargs="?", help="an operator, or a symbol's JSON file"
    )
    add_command(commands, info)


def ops(options: argparse.Namespace) -> None:
    """List all the operators or those of a symbol file, or describe one."""
    if not options.name:
        for name in sorted({operator.name for operator in OPERATORS.values()}, key=str.lower):
            words = (OPERATORS[name].__doc__ or "").partition("\n")[0]
            print(f"{name:30}{textwrap.shorten(words, 90)}")
    elif options.name.lower().endswith(".json"):
        _count_operators(options.name)
    else:
        operator = lookup(options.name)
        names = [name for name, other in OPERATORS.items() if other is operator]
        print(f"{', '.join(names)}\n\n{describe(operator)}")


def _count_operators(path: str) -> None:
    from minigraph.viz.layers import is_missing, operator_of, read_outputs
    from minigraph.viz.style import printable

    nodes = [node for node in ancestors(read_outputs(path)) if not node.is_variable]
    counts = Counter((printable(operator_of(node)), is_missing(node)) for node in nodes)
    for name, missing in sorted(counts, key=lambda pair: pair[0].lower()):
        print(f"{name:29} {counts[name, missing]}{'  (not in minigraph)' * missing}")


def info(options: argparse.Namespace) -> None:
    """Show the back ends, compiler, cache, threads, devices and GPU libraries."""
    from minigraph.native.backend import NativeBackend, load

    native, files = load(), list(cache.directory().glob("*.bin"))
    compiler = "none"
    if isinstance(native, NativeBackend):
        bits = 8 * native.processor.vector_bytes
        compiler = f"{shlex.join(native.compiler.command)}, {bits}-bit vectors"
        compiler += ", bfloat16" if native.processor.has_bfloat16 else ", no bfloat16"
    gpus = [mx.gpu(number) for number in range(mx.context.num_gpus())]
    available = dict.fromkeys(["numpy", native.name, *(backend_for(gpu).name for gpu in gpus)])
    size = format_bytes(sum(path.stat().st_size for path in files))
    print(
        f"minigraph  {mx.__version__} (Python {platform.python_version()}, NumPy {np.__version__})"
    )
    print(f"back ends  {', '.join(available)}; the CPU uses {backend_for(mx.cpu()).name}")
    print(f"compiler   {compiler}")
    print(f"cache      {cache.directory()} ({len(files)} binaries, {size})")
    print(f"threads    {native.count_threads()}")
    print(f"devices    {', '.join(map(str, [mx.cpu(), *gpus]))}")
    for gpu in gpus:
        print(f"{gpu!s:11}{backend_for(gpu).describe()}")
