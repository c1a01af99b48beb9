"""A network or an executor as one page to explore. The page's own files are in page/."""

from __future__ import annotations

import html
import json
import string
import textwrap
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from minigraph.base import require_type
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import format_shape
from minigraph.inspection.debug import describe_kernel
from minigraph.inspection.report import headline
from minigraph.symbol.executor import Executor
from minigraph.viz import captions, style
from minigraph.viz.blocks import Block, Part, choose_open, nodes_of
from minigraph.viz.documents import Html
from minigraph.viz.executor import step_origins
from minigraph.viz.folding import find_blocks
from minigraph.viz.layers import Layers, Network, is_missing, operator_of
from minigraph.viz.layout import Sketch, lay_out
from minigraph.viz.memory import LIVES, life_of
from minigraph.viz.network import MOST_BOXES

_SCRIPTS = ("common.js", "layout.js", "graph.js", "timeline.js", "panel.js", "main.js")
_PROFILE_RUNS = 3
_LONGEST_LINE = 64
Record = dict[str, Any]


def explore(
    subject: Network | Executor,
    shape: Mapping[str, Any] | None = None,
    dtype: Mapping[str, Any] | None = None,
    *,
    title: str = "network",
    profile: bool = True,
) -> Html:
    """A page with the graph, to search, fold and click on. It needs no server and no network.

    For an executor, the page also has the memory timeline and, with `profile`, each step's time,
    which takes four passes. For a symbol or a Gluon block, `shape` and `dtype` are as in
    `plot_network`. The name of a symbol's file will do too, even if it has operators that
    minigraph lacks.
    """
    require_type(title, str, "title", "a string")
    if not isinstance(subject, Executor):
        layers = Layers(subject, shape, dtype)
    elif shape or dtype:
        raise ValueError("an executor has its shapes and types already. To fix: leave them out.")
    else:
        layers = Layers.of(subject)
    tree = _Tree(layers)
    model = {
        "parts": tree.records(),
        "run": _describe_run(subject, tree, profile) if isinstance(subject, Executor) else None,
    }
    folder = resources.files("minigraph.viz") / "page"
    page = string.Template((folder / "page.html").read_text("utf-8")).substitute(
        title=html.escape(style.printable(title)),
        style=(folder / "page.css").read_text("utf-8"),
        script="\n".join((folder / name).read_text("utf-8") for name in _SCRIPTS),
        # Without this sign, no name can end the element that holds it.
        model=json.dumps(model, separators=(",", ":")).replace("<", "\\u003c"),
    )
    return Html(page)


class _Tree:
    """Parts are numbered from the whole network, which is 0, and each after the block it is in."""

    def __init__(self, layers: Layers) -> None:
        self.layers = layers
        whole = Block(find_blocks(layers))
        self.opened = {whole, *choose_open(whole.parts, MOST_BOXES)}
        self.parts: list[Part] = []
        waiting: list[Part] = [whole]
        while waiting:
            self.parts.append(part := waiting.pop())
            waiting += reversed(part.parts) if isinstance(part, Block) else ()
        self.numbers = {part: number for number, part in enumerate(self.parts)}
        self.outputs = {entry.node for entry in layers.outputs}
        self.readers: dict[Node, set[Node]] = {}
        for node in layers.nodes:
            for entry in node.inputs:
                self.readers.setdefault(entry.node, set()).add(node)

    def records(self) -> list[Record]:
        records = [self._record(part) for part in self.parts]
        blocks = [part for part in self.parts if isinstance(part, Block)]
        drafts = [self._draft(block, records) for block in blocks]
        layouts = lay_out([sketch for sketch, _, _ in drafts])
        for block, (sketch, ports, values), layout in zip(blocks, drafts, layouts, strict=True):
            kinds = [{"part": self.numbers[part]} for part in block.parts]
            kinds += [{side: self.numbers[node]} for side, node in ports]
            places = zip(kinds, layout.places, strict=True)
            edges = zip(sketch.edges, values, layout.routes, strict=True)
            records[self.numbers[block]]["inside"] = {
                "width": layout.width,
                "boxes": [{**kind, "row": row, "x": x} for kind, (row, x) in places],
                "edges": [[*ends, self.numbers[node], route] for ends, node, route in edges],
            }
        return records

    def _draft(
        self, block: Block, records: Sequence[Record]
    ) -> tuple[Sketch, list[tuple[str, Node]], list[Node]]:
        """Also its ports, where values cross its frame, and the node whose value each edge is."""
        box_of = {node: box for box, part in enumerate(block.parts) for node in nodes_of(part)}
        ports: dict[tuple[str, Node], int] = {}

        def port(side: str, node: Node) -> int:
            return ports.setdefault((side, node), len(block.parts) + len(ports))

        flows = []
        for node in block.nodes:
            for source in (entry.node for entry in node.inputs if entry.node in self.numbers):
                tail = box_of[source] if source in box_of else port("entrance", source)
                flows.append((tail, box_of[node], source))
            if any(reader not in box_of for reader in self.readers.get(node, ())):
                flows.append((box_of[node], port("exit", node), node))
        flows = [flow for flow in dict.fromkeys(flows) if flow[0] != flow[1]]
        widths = [records[self.numbers[part]]["width"] for part in block.parts] + [2] * len(ports)
        first, last = ([n for key, n in ports.items() if key[0] == x] for x in ("entrance", "exit"))
        edges = tuple(flow[:2] for flow in flows)
        sketch = Sketch(tuple(widths), edges, tuple(first), tuple(last))
        return sketch, list(ports), [flow[2] for flow in flows]

    def _record(self, part: Part) -> Record:
        layers, nodes = self.layers, nodes_of(part)
        shapes = ", ".join(filter(None, map(self._shape, nodes[-1].visible_entries)))
        if isinstance(part, Block):
            lines = [
                part.contents(),
                "; ".join(filter(None, [shapes, captions.cost(nodes, layers)])),
            ]
            own: Record = {"open": part in self.opened, "copies": part.repeats}
            own["ranged"] = part.ends[0] != part.ends[1]
        else:
            words = ["input"] if part.is_variable else captions.describe(part)
            settings = textwrap.shorten(", ".join(words), _LONGEST_LINE, placeholder=" …")
            lines, own = [settings, shapes], self._details(part)
        lines = [style.shortened(style.printable(x), _LONGEST_LINE) for x in (part.name, *lines)]
        width = max(style.text_width(lines[0], 13), *(style.text_width(x, 10.5) for x in lines))
        totals = {
            "parameters": [*map(layers.size, layers.parameters_of(nodes))],
            "flops": [*map(layers.flops, nodes)],
        }
        return {
            "name": style.printable(part.name),
            "lines": lines,
            "width": round(width) + (48 if isinstance(part, Block) else 20),
            "fill": captions.colour(part, layers),
            "missing": any(map(is_missing, nodes)),
            "output": not self.outputs.isdisjoint(nodes),
            **{key: sum(filter(None, counts)) for key, counts in totals.items()},
            "unknown": [key for key, counts in totals.items() if None in counts],
            **own,
        }

    def _details(self, node: Node) -> Record:
        slots = zip(node.op.input_names(), node.inputs, strict=True)
        return {
            "operator": "input" if node.is_variable else style.printable(operator_of(node)),
            "attributes": [[*map(style.printable, pair)] for pair in node.attrs.items()],
            "inputs": [{"slot": slot, **self._value(entry)} for slot, entry in slots],
            "outputs": [*map(self._value, node.visible_entries)],
        }

    def _value(self, entry: Entry) -> Record:
        spec = f"{self.layers.dtypes.get(entry, '')} {self._shape(entry)}".strip()
        name = style.printable(entry.name)
        return {"name": name, "spec": spec, "part": self.numbers.get(entry.node)}

    def _shape(self, entry: Entry) -> str:
        return format_shape(self.layers.shapes.get(entry, ()))


def _describe_run(executor: Executor, tree: _Tree, profile: bool) -> Record:
    plan, program = executor.memory_plan, executor._execution.main.program
    # A step knows its nodes by name, so it is linked to all that share one.
    named: dict[tuple[str, str], list[int]] = {}
    for part, number in tree.numbers.items():
        if isinstance(part, Node):
            named.setdefault((part.name, part.op.name), []).append(number)
    steps = []
    for at, (step, origins) in enumerate(zip(plan.steps, step_origins(executor), strict=True)):
        ordered = sorted(origins, key=lambda origin: origin.again)
        parts = dict.fromkeys(n for x in ordered for n in named.get((x.name, x.operator), ()))
        steps.append(
            {
                **vars(step),
                "name": style.printable(step.name),
                "where": describe_kernel(program, at),
                "parts": list(parts),
            }
        )
    for record, timed in zip(
        steps, executor.profile(_PROFILE_RUNS) if profile else (), strict=False
    ):
        record.update(seconds=timed.seconds, bytes=timed.bytes, flops=timed.flops)
    tensors = [
        {
            "name": style.printable(tensor.name),
            "spec": f"{tensor.spec}{', channels last' * tensor.channels_last}",
            "life": life_of(plan, tensor),
            **{key: vars(tensor)[key] for key in ("home", "offset", "size", "first", "last")},
        }
        for tensor in plan.tensors
    ]
    return {
        "headline": headline(plan),
        "arena": plan.arena_size,
        "peak": plan.peak_step,
        "timed": bool(profile),
        "steps": steps,
        "tensors": tensors,
        "lives": LIVES,
        "phases": style.PHASES,
    }
