"""What an executor really runs, as a Graphviz graph."""

from __future__ import annotations

import math
import textwrap
from collections import Counter
from dataclasses import dataclass, field

import graphviz

from minigraph.base import require_type
from minigraph.families.copy import PackWeights
from minigraph.graph.node import Origin
from minigraph.graph.spec import format_bytes, format_shape
from minigraph.inspection.plan import MemoryPlan, PlannedTensor
from minigraph.symbol.executor import Executor
from minigraph.viz import style
from minigraph.viz.blocks import Block, Part, boxes_of, choose_open, nodes_of
from minigraph.viz.folding import find_blocks
from minigraph.viz.layers import Layers
from minigraph.viz.network import MOST_BOXES

_MOST_NAMES = 6  # in one box
_NOTES = (
    "A double border holds nodes that are fused, and a box with depth is a folded block.",
    f'<font color="{style.RED}">A heavy red edge is overwritten in place.</font> '
    "A dashed edge is kept for backward.",
    "&#8224; marks a shape with its channels last.",
)


@dataclass(eq=False)
class _Box:
    """The steps of one phase that do the work of a node, a fused group or a folded block."""

    part: Part | None
    phase: str
    steps: list[int] = field(default_factory=list)

    @property
    def id(self) -> str:
        return f"s{self.steps[0]}"


def plot_executor(
    executor: Executor,
    title: str = "executor",
    save_format: str = "pdf",
    hide_weights: bool = True,
    *,
    fold: bool = True,
) -> graphviz.Digraph:
    """Draw what `executor.memory_plan` runs: a box for each node or fused group, with its kernels.

    Forward runs down the page, and backward runs up again beside it. A legend explains the marks.
    With `fold`, a network of over 40 nodes is drawn with a box for each of its blocks.
    """
    require_type(executor, Executor, "executor", "an Executor")
    plan, layers = executor.memory_plan, Layers(executor._symbol, None)
    boxes = _gather(executor, layers, fold)
    weights = {node.name for node in layers.weights}
    if hide_weights:
        boxes = [box for box in boxes if box.phase not in ("prologue", "update")]
    dot = style.new_digraph(title, save_format)
    dot.graph_attr.update(newrank="true", nodesep="0.4")
    phases = {box.phase for box in boxes}
    style.add_legend(dot, {x: fill for x, fill in style.PHASES.items() if x in phases}, *_NOTES)
    writers = {n: box for box in boxes for at in box.steps for n in plan.steps[at].writes}
    overwritten = {(read, at) for at, x in enumerate(plan.steps) for read, _ in x.overwrites}
    drawn: set[int] = set()
    for box in boxes:
        dot.node(box.id, **_looks(box, plan))
        flows: dict[_Box | int, dict[int, bool]] = {}
        for at, number in [(x, read) for x in box.steps for read in plan.steps[x].reads]:
            tensor = plan.tensors[number]
            source: _Box | int = number if tensor.home == "input" else writers.get(number, number)
            is_weight = tensor.name in weights or tensor.home in ("prepared", "temporary")
            if source is box or (is_weight and (hide_weights or isinstance(box.part, Block))):
                continue
            flow = flows.setdefault(source, {})
            flow[number] = flow.get(number, False) or (number, at) in overwritten
        for source, flow in flows.items():
            if isinstance(source, int) and source not in drawn:
                drawn.add(source)
                name = style.label(plan.tensors[source].name)
                dot.node(f"t{source}", name, shape="oval", style="filled", fillcolor=style.GREEN)
            _draw_edge(dot, plan, source, box, flow)
    # Rows make dot slow, so a large graph does without them.
    for pair in _pairs(boxes) if len(boxes) <= 3 * MOST_BOXES else ():
        with dot.subgraph(graph_attr={"rank": "same"}) as row:
            for box in pair:
                row.node(box.id)
    return dot


def _gather(executor: Executor, layers: Layers, fold: bool) -> list[_Box]:
    parts = find_blocks(layers)
    seen = boxes_of(parts, choose_open(parts, MOST_BOXES if fold else math.inf))
    part_of = {node.name: part for part in seen for node in nodes_of(part)}
    boxes: list[_Box] = []
    folded: dict[tuple[Block, str], _Box] = {}
    leader = None
    # Going backwards, what is computed again joins the box of the step that it is computed for.
    for at, origins in reversed(list(enumerate(step_origins(executor)))):
        phase = executor.memory_plan.steps[at].phase
        first = next((origin.name for origin in origins if not origin.again), None)
        if (first, phase) != leader and (first is not None or not origins or not boxes):
            leader, part = (first, phase), None if first is None else part_of.get(first)
            box = _Box(part, phase)
            boxes.append(folded.setdefault((part, phase), box) if isinstance(part, Block) else box)
        boxes[-1].steps.insert(0, at)
    return sorted(set(boxes), key=lambda box: box.steps[0])


def step_origins(executor: Executor) -> list[tuple[Origin, ...]]:
    return [node.origins for node in executor._execution.main.program.schedule.steps]


def _pairs(boxes: list[_Box]) -> list[tuple[_Box, _Box]]:
    """Each part's forward and backward boxes, which stand side by side."""
    forward = {box.part: box for box in boxes if box.phase == "forward"}
    backward = {box.part: box for box in boxes if box.phase == "backward"}
    return [(box, backward[part]) for part, box in forward.items() if part and part in backward]


def _looks(box: _Box, plan: MemoryPlan) -> dict[str, str]:
    steps = [plan.steps[at] for at in box.steps]
    nodes = [*dict.fromkeys(name for step in steps for name in step.nodes)]
    looks = {"fillcolor": style.PHASES[box.phase], "group": box.phase}
    if isinstance(box.part, Block):
        nodes = [box.part.name + f" ({box.part.repeats} copies)" * (box.part.repeats > 1)]
        looks |= style.FOLDED
    elif any(len(step.nodes) > 1 for step in steps):
        looks["peripheries"] = "2"
    if len(nodes) > _MOST_NAMES:
        nodes[_MOST_NAMES - 1 :] = [f"and {len(nodes) - _MOST_NAMES + 1} more"]
    counts = Counter(step.kernel for step in steps)
    kernels = [f"{count}\xa0{kernel}" if count > 1 else kernel for kernel, count in counts.items()]
    first, last = box.steps[0], box.steps[-1]
    span = f"step {first}" if first == last else f"steps {first}-{last}"
    if steps[0].runs > 1:
        span += f", {steps[0].runs} times"
    lines = [line.replace("\xa0", " ") for line in textwrap.wrap(", ".join(kernels), 52)]
    return {"label": style.label(*nodes, *lines, span), **looks}


def _draw_edge(
    dot: graphviz.Digraph, plan: MemoryPlan, source: _Box | int, box: _Box, flow: dict[int, bool]
) -> None:
    """One edge stands for all that flows between two boxes, and shows the largest value."""
    tensors = [plan.tensors[number] for number in flow]
    largest = max(flow, key=lambda number: plan.tensors[number].size)
    words = [_shape_text(plan.tensors[largest])]
    steps = [plan.steps[at] for at in source.steps] if isinstance(source, _Box) else []
    if any(step.kernel == PackWeights.name and largest in step.writes for step in steps):
        words[0] = f"packed weights {words[0]}"
    if len(flow) > 1:
        words = [f"{words[0]} and {len(flow) - 1} more", format_bytes(sum(x.size for x in tensors))]
    ends = [f"t{source}" if isinstance(source, int) else source.id, box.id]
    looks = {"weight": "8"}
    if box.phase == "backward":
        from_backward = source.phase == "backward" if isinstance(source, _Box) else False
        if from_backward or tensors[0].home == "head":
            ends.reverse()
            looks["dir"] = "back"
        else:
            looks = {"style": "dashed", "weight": "1"}
    if flow[largest] and not isinstance(box.part, Block):
        looks.update(color=style.RED, fontcolor=style.RED, penwidth="2.5")
        words.append("in place")
    text = style.label(*(f" {word}" for word in words))
    if "style" in looks:  # dot may run a level edge through its text, so that gets a ground
        table = '<table border="0" cellpadding="1" cellspacing="0" bgcolor="white">'
        text = f"<{table}<tr><td>{'<br/>'.join(words)}</td></tr></table>>"
    dot.edge(*ends, label=text, **looks)


def _shape_text(tensor: PlannedTensor) -> str:
    return format_shape(tensor.shape) + "†" * tensor.channels_last
