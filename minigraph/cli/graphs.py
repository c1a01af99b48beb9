"""The commands that examine a symbol file: plot, summary and plan."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import minigraph as mx
from minigraph.base import MXNetError
from minigraph.cli.arguments import add_symbol_command
from minigraph.formats.files import write_files
from minigraph.graph.names import is_label
from minigraph.symbol.executor import Executor


def add_commands(commands: Any) -> None:
    parsers = {command: add_symbol_command(commands, command) for command in (plot, summary, plan)}
    for parser in parsers[plot], parsers[plan]:
        parser.add_argument("--train", action="store_true", help="bind with gradients")
        for switch in "inplace", "reuse", "fusion":
            parser.add_argument(
                f"--no-{switch}", dest=switch, action="store_false", help=f"bind without {switch}"
            )
    parsers[plot].add_argument(
        "--output", help="a .svg, .png, .pdf or .dot file; by default, print DOT"
    )
    parsers[plot].add_argument("--bound", action="store_true", help="draw the steps that would run")
    parsers[plot].add_argument("--weights", action="store_true", help="draw the weights too")
    parsers[plan].add_argument("--output", metavar="FILE.svg", help="also draw the plan")
    parsers[plan].add_argument(
        "--passes", action="store_true", help="print the graph after each pass"
    )


def _bind(options: argparse.Namespace) -> Executor:
    symbol, shapes = mx.sym.load(options.symbol), dict(options.shape)
    symbol.infer_shape_partial(**shapes)  # to refuse a name that it does not have
    learned = [
        name for name in symbol.list_arguments() if name not in shapes and not is_label(name)
    ]
    requests = dict.fromkeys(learned or shapes, "write") if options.train else {}
    switches = mx.BindOptions(
        inplace=options.inplace,
        reuse=options.reuse,
        fusion=options.fusion,
        print_passes=vars(options).get("passes", False),
    )
    return symbol.simple_bind(mx.cpu(), requests, options=switches, **shapes)


def plot(options: argparse.Namespace) -> None:
    """Draw a network."""
    import graphviz

    hide = not options.weights
    if options.bound or options.train:
        dot = mx.viz.plot_executor(_bind(options), hide_weights=hide)
    else:
        dot = mx.viz.plot_network(
            mx.sym.load(options.symbol), shape=dict(options.shape), hide_weights=hide
        )
    if not options.output:
        print(dot.source, end="")
        return
    kind = Path(options.output).suffix[1:].lower()
    if kind not in graphviz.FORMATS:
        raise MXNetError(
            f"{options.output} is not a kind of picture", "end it in .svg, .png or .pdf"
        )
    try:
        picture = dot.source.encode() if kind in ("dot", "gv") else dot.pipe(kind)
    except graphviz.ExecutableNotFound:
        raise MXNetError(
            "Graphviz's dot is not installed", "install it, or write a .dot file"
        ) from None
    write_files({options.output: [picture]})


def summary(options: argparse.Namespace) -> None:
    """List a network's layers, with their shapes, parameters and FLOPs."""
    mx.viz.print_summary(mx.sym.load(options.symbol), dict(options.shape))


def plan(options: argparse.Namespace) -> None:
    """Print a network's memory plan."""
    memory_plan = _bind(options).memory_plan
    if options.output:
        mx.viz.plot_memory(memory_plan).save(options.output)
    print(memory_plan)
