"""What an executor really runs, as a Graphviz graph."""

from __future__ import annotations

import itertools

import graphviz

from minigraph.base import require_type
from minigraph.graph.spec import format_shape
from minigraph.symbol.executor import Executor
from minigraph.viz import style
from minigraph.viz.layers import Layers

_COLOURS = {
    "prologue": style.GREY,
    "forward": style.BLUE,
    "update": style.VIOLET,
    "backward": style.SALMON,
}


def plot_executor(
    executor: Executor, title: str = "executor", save_format: str = "pdf", hide_weights: bool = True
) -> graphviz.Digraph:
    """Draw what `executor.memory_plan` runs: a box for each node or fused group, with its steps.

    Forward is blue and backward is red. A fused group has a double border. A heavy red edge is a
    value that is overwritten in place, and a dashed edge is one that is kept for backward.
    """
    require_type(executor, Executor, "executor", "an Executor")
    plan, layers = executor.memory_plan, Layers(executor._symbol, None)
    hidden = {node.name for node in layers.weights} if hide_weights else set()
    dot = style.new_digraph(title, save_format)
    sources: dict[int, tuple[str, str]] = {}
    for (nodes, phase), run in itertools.groupby(
        enumerate(plan.steps), lambda pair: (pair[1].nodes, pair[1].phase)
    ):
        numbers, steps = zip(*run, strict=True)
        box = f"s{numbers[0]}"
        written = [number for step in steps for number in step.writes]
        if phase == "prologue" and hide_weights:
            hidden.update(plan.tensors[number].name for number in written)
            continue
        span = f"step {numbers[0]}" if len(numbers) == 1 else f"steps {numbers[0]}-{numbers[-1]}"
        borders = "2" if len(nodes) > 1 else "1"
        dot.node(box, style.label(*nodes, span), fillcolor=_COLOURS[phase], peripheries=borders)
        overwritten = {read for step in steps for read, _ in step.overwrites}
        for number in dict.fromkeys(n for step in steps for n in step.reads if n not in written):
            tensor = plan.tensors[number]
            if tensor.name in hidden and tensor.home in ("input", "prepared"):
                continue
            if number not in sources:
                sources[number] = f"t{number}", phase
                dot.node(
                    f"t{number}",
                    style.label(tensor.name),
                    shape="oval",
                    style="filled",
                    fillcolor=style.GREEN,
                )
            source, source_phase = sources[number]
            kept = source_phase != "backward" and phase == "backward"
            # The main line of the graph stays straight, and kept values go round it.
            looks = {"style": "dashed"} if kept else {"weight": "8"}
            words = [format_shape(tensor.shape)]
            if number in overwritten:
                looks.update(color=style.RED, fontcolor=style.RED, penwidth="2.5")
                words.append("in place")
            dot.edge(source, box, label=style.label(*(f" {word}" for word in words)), **looks)
        sources.update(dict.fromkeys(written, (box, phase)))
    return dot
