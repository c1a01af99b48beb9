"""The commands that examine a symbol file: plot, view, summary and plan."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import minigraph as mx
from minigraph.base import MXNetError
from minigraph.cli.arguments import add_symbol_command
from minigraph.formats.files import write_files
from minigraph.graph.names import is_label
from minigraph.graph.spec import Shape, format_bytes
from minigraph.inspection.report import report
from minigraph.runtime.options import Recompute
from minigraph.symbol.executor import Executor
from minigraph.symbol.symbol import Symbol

_SWITCHES = ("inplace", "reuse", "fusion")


def add_commands(commands: Any) -> None:
    parsers = {each: add_symbol_command(commands, each) for each in (plot, view, summary, plan)}
    for parser in parsers[plot], parsers[view], parsers[plan]:
        parser.add_argument("--train", action="store_true", help="bind with gradients")
        parser.add_argument(
            "--recompute",
            choices=get_args(Recompute),
            default=mx.BindOptions.recompute,
            help="which values backward computes again, so as not to keep them",
        )
        for switch in _SWITCHES:
            parser.add_argument(
                f"--no-{switch}", dest=switch, action="store_false", help=f"bind without {switch}"
            )
    add = parsers[plot].add_argument
    add("--output", help="a .svg, .png, .pdf or .dot file; by default, print DOT")
    add("--bound", action="store_true", help="draw the steps that would run")
    add("--weights", action="store_true", help="draw the weights too")
    add("--no-fold", dest="fold", action="store_false", help="draw every node of a large network")
    add = parsers[view].add_argument
    add("--output", metavar="FILE.html", help="by default, the symbol file's name with .html")
    add("--bound", action="store_true", help="add the steps, their memory and their times")
    add("--no-profile", dest="profile", action="store_false", help="do not run and time the steps")
    add = parsers[plan].add_argument
    add("--output", metavar="FILE.svg", help="also draw the plan")
    add("--passes", action="store_true", help="print the graph after each pass")


@dataclasses.dataclass(frozen=True)
class _Request:
    """What a command was asked to bind."""

    symbol: Symbol
    shapes: Mapping[str, Shape]
    train: bool
    switches: mx.BindOptions

    @classmethod
    def of(cls, options: argparse.Namespace) -> _Request:
        symbol, shapes = mx.sym.load(options.symbol), dict(options.shape)
        symbol.infer_shape_partial(**shapes)  # to refuse a name that it does not have
        switches = {name: vars(options)[name] for name in (*_SWITCHES, "recompute")}
        return cls(symbol, shapes, options.train, mx.BindOptions(**switches))

    def switched(self, **switches: Any) -> _Request:
        return dataclasses.replace(self, switches=dataclasses.replace(self.switches, **switches))

    def bind(self) -> Executor:
        names = self.symbol.list_arguments()
        learned = [name for name in names if name not in self.shapes and not is_label(name)]
        requests = dict.fromkeys(learned or self.shapes, "write") if self.train else {}
        shapes: dict[str, Any] = dict(self.shapes)
        return self.symbol.simple_bind(mx.cpu(), requests, options=self.switches, **shapes)

    def alternatives(self) -> Iterator[tuple[str, _Request]]:
        """The changes that might save memory, each with its words."""
        for name in _SWITCHES:
            if not getattr(self.switches, name):
                yield f"without --no-{name}", self.switched(**{name: True})
        levels = get_args(Recompute)
        for level in levels[levels.index(self.switches.recompute) + 1 :] if self.train else ():
            yield f"with --recompute {level}", self.switched(recompute=level)
        batch = max((shape[0] for shape in list(self.shapes.values())[:1] if shape), default=1)
        if batch > 1:
            halves = {
                name: (batch // 2, *shape[1:]) if shape[:1] == (batch,) else shape
                for name, shape in self.shapes.items()
            }
            yield f"with a batch of {batch // 2}", dataclasses.replace(self, shapes=halves)


def plot(options: argparse.Namespace) -> None:
    """Draw a network."""
    import graphviz

    from minigraph.viz.style import run_dot

    kind = Path(options.output or "plot.dot").suffix[1:].lower()
    if kind not in graphviz.FORMATS:
        raise MXNetError(
            f"{options.output} is not a kind of picture", "end it in .svg, .png or .pdf"
        )
    looks = {"hide_weights": not options.weights, "fold": options.fold}
    if options.bound or options.train:
        dot = mx.viz.plot_executor(_Request.of(options).bind(), **looks)
    else:
        dot = mx.viz.plot_network(options.symbol, shape=dict(options.shape), **looks)
    if not options.output:
        print(dot.source, end="")
        return
    picture = dot.source.encode() if kind in ("dot", "gv") else run_dot(dot.source, kind)
    write_files({options.output: [picture]})


def view(options: argparse.Namespace) -> None:
    """Write a page on which to explore a network, or its executor."""
    name = Path(options.symbol).stem
    output = options.output or f"{name}.html"
    mx.viz.Html._check_name(output)  # before the work
    if options.bound or options.train:
        executor = _Request.of(options).bind()
        if options.profile:
            print(f"Timing {len(executor.memory_plan.steps)} steps.", flush=True)
        page = mx.viz.explore(executor, title=name, profile=options.profile)
    else:
        page = mx.viz.explore(options.symbol, dict(options.shape), title=name)
    page.save(output)
    print(f"Wrote {output}. Open it in a browser.")


def summary(options: argparse.Namespace) -> None:
    """List a network's layers, with their shapes, parameters and FLOPs."""
    mx.viz.print_summary(options.symbol, dict(options.shape))


def plan(options: argparse.Namespace) -> None:
    """Print a network's memory plan: its peak, what would shrink it, and every value."""
    request = _Request.of(options)
    memory_plan = request.switched(print_passes=options.passes).bind().memory_plan
    if options.output:
        mx.viz.plot_memory(memory_plan).save(options.output)
    advice = _advice(request, memory_plan.arena_size)
    print(report(memory_plan, advice, shutil.get_terminal_size().columns))


def _advice(request: _Request, size: int) -> list[str]:
    """Each figure comes from a plan of its own."""
    sizes = {}
    for words, other in request.alternatives() if size else ():
        with contextlib.suppress(MXNetError):  # a graph may have its batch size built in
            sizes[words] = other.bind().memory_plan.arena_size
    lines = [
        f"{format_bytes(sizes[words]):>12}  {words} ({1 - sizes[words] / size:.0%} less)"
        for words in sorted(sizes, key=sizes.__getitem__)
        if sizes[words] < 0.98 * size
    ]
    if lines:
        return ["The arena would shrink to:", *lines]
    return [f"The arena would hardly shrink {', or '.join(sizes)}."] if sizes else []
