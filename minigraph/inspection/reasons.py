"""Why a step does not run in place, in terms of the user's own nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from minigraph.families.fused import FusedContraction
from minigraph.graph.node import Entry, Node, Origin
from minigraph.runtime.program import Program

_HOME_WORDS = {
    "input": "a bound array",
    "head": "a head gradient",
    "key": "the random key",
    "output": "an output",
    "gradient": "a bound gradient",
    "state": "a bound array",
    "prepared": "kept between calls",
    "temporary": "freed after the prologue",
    "sparse": "sparse",
}


def stored_on_the_way(node: Node) -> Entry | None:
    """A value that a fused contraction stores, although its epilogue goes on to work on it."""
    if not isinstance(node.op, FusedContraction):
        return None
    instructions, results = node.op.epilogue.formula
    read = {arg for instruction in instructions for arg in instruction.args}
    early = (at for at, made in enumerate(results) if made in read or made in results[at + 1 :])
    return next((Entry(node, at) for at in early), None)


class Reasons:
    """`nodes` are the user's, from before the passes. They tell the parts of a fused step apart."""

    def __init__(self, program: Program, nodes: Sequence[Node], names: Mapping[Entry, str]) -> None:
        self._schedule, self._allocation, self._names = program.schedule, program.allocation, names
        self._nodes: dict[str, list[Node]] = {}
        for node in nodes:
            self._nodes.setdefault(node.name, []).append(node)
        self._working = {origin.name for step in self._schedule.steps for origin in step.origins}

    def explain(self, at: int, source: Entry, result: Entry | None = None) -> str:
        """Why step `at` leaves `source` as it is, and writes `result` elsewhere."""
        homes, steps = self._schedule.homes, self._schedule.steps
        if source in homes:
            return f"its input {self._names[source]!r} is {_HOME_WORDS[homes[source].role]}"
        if result and result in homes:
            return f"its result is {_HOME_WORDS[homes[result].role]}"
        last = self._allocation.last_reads[source]
        if last == at:
            return "in-place is switched off"
        reader = steps[last]
        if last + 1 == self._schedule.loop.stop and reader.inputs[0].owner != source:
            return "the next slice of the batch reads its input again"
        part = self._part_that_reads(reader, source, steps[at])
        if part is None:
            return f"{reader.name!r} reads its input later"
        return f"{part.label!r} reads its input later, in the step {reader.name!r}"

    def _part_that_reads(self, reader: Node, source: Entry, refused: Node) -> Origin | None:
        """None if the step has one part, or if the value is a gradient, which no node names."""
        if len(reader.origins) < 2:
            return None
        made = self._outputs(origin for origin in source.node.origins if not origin.backward)
        value = made & self._inputs(refused.origins) or made
        # The gradient of a node reads that node's inputs, or else its outputs.
        parts = [origin for origin in reader.origins if value & self._inputs([origin])]
        parts.sort(key=lambda origin: origin.backward)
        parts += [x for x in reader.origins if x.backward and value & self._outputs([x])]
        return parts[0] if parts else None

    def _outputs(self, origins: Iterable[Origin]) -> set[Entry]:
        return {e for x in origins for node in self._nodes.get(x.name, ()) for e in node.entries}

    def _inputs(self, origins: Iterable[Origin]) -> set[Entry]:
        found = set()
        for node in (node for origin in origins for node in self._nodes.get(origin.name, ())):
            for entry in node.inputs:
                while entry.node.inputs and entry.node.name not in self._working:  # a reshape
                    entry = entry.node.inputs[0]
                found.add(entry)
        return found
