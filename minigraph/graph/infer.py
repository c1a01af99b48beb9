"""Shapes and types, propagated both ways until nothing changes, and storage types, forwards."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from minigraph.base import DTYPES_BY_CODE, FLOAT32, DType, MXNetError, as_dtype
from minigraph.graph.attributes import as_partial_shape, parse_int
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import (
    STORAGE_TYPES,
    PartialShape,
    Shape,
    StorageType,
    TensorSpec,
    check_shape,
    is_known,
    merge_shapes,
)

Fact = TypeVar("Fact")


def infer_shapes(nodes: Sequence[Node], given: Mapping[str, Shape]) -> dict[Entry, Shape]:
    """What follows from `given`, by variable name, and from the other variables' declarations."""
    facts = _seed(nodes, given, "__shape__", _declared_shape)
    _Propagation(nodes, facts, "shape", "infer_shape", _merge_shapes, is_known).run(nodes)
    return facts


def infer_types(
    nodes: Sequence[Node], given: Mapping[str, DType], complete: bool = False
) -> dict[Entry, DType]:
    """Like `infer_shapes`. With `complete`, a variable that nothing decides is float32."""
    facts = _seed(nodes, given, "__dtype__", _declared_type)
    propagation = _Propagation(nodes, facts, "type", "infer_type", _merge_types, _is_given)
    propagation.run(nodes)
    for node in nodes if complete else ():
        if node.is_variable and Entry(node) not in facts:
            facts[Entry(node)] = FLOAT32
            propagation.run(propagation.neighbours.get(Entry(node), ()))
    return facts


def infer_storage_types(
    nodes: Sequence[Node], given: Mapping[str, StorageType]
) -> dict[Entry, StorageType]:
    facts = _seed(nodes, given, "__storage_type__", _declared_storage)
    for node in nodes:
        if node.is_variable:
            facts.setdefault(Entry(node), "default")
        else:
            stype, _ = node.op.infer_storage_type([facts[entry] for entry in node.inputs])
            facts.update(dict.fromkeys(node.entries, stype))
    return facts


def infer_gradient_specs(
    nodes: Sequence[Node], specs: Mapping[str, TensorSpec]
) -> dict[str, TensorSpec]:
    """By variable name. A gradient is dense unless all the variable's readers agree otherwise."""
    found: dict[str, TensorSpec] = {}
    for node in nodes:
        for position, entry in enumerate(node.inputs):
            if entry.node.is_variable:
                spec = specs[name := entry.node.name]
                stype = node.op.gradient_storage(position) or spec.stype
                agree = name not in found or found[name].stype == stype
                found[name] = spec._replace(stype=stype if agree else "default")
    return {**specs, **found}


class _Propagation:
    """A work list: a node's rule runs again when a value beside it has become better known."""

    def __init__(
        self,
        nodes: Sequence[Node],
        facts: dict[Entry, Any],
        noun: str,
        rule: str,
        merge: Callable[[Any, Any], Any],
        is_complete: Callable[[Any], bool],
    ) -> None:
        self.facts, self.noun, self.rule = facts, noun, rule
        self.merge, self.is_complete = merge, is_complete
        self.neighbours: dict[Entry, list[Node]] = {}
        for node in nodes:
            if not node.is_variable:
                for entry in (*node.inputs, *node.entries):
                    self.neighbours.setdefault(entry, []).append(node)

    def run(self, start: Sequence[Node]) -> None:
        queue = deque(node for node in start if not node.is_variable)
        queued = set(queue)
        while queue:
            node = queue.popleft()
            queued.discard(node)
            try:
                changed, settled = self._apply_rule(node)
            except MXNetError as error:
                raise error.at(node) from None
            for entry in changed:
                for other in self.neighbours[entry]:
                    if other not in queued and not (settled and other is node):
                        queued.add(other)
                        queue.append(other)

    def _apply_rule(self, node: Node) -> tuple[list[Entry], bool]:
        """Return the entries that changed, and whether the node has nothing left to learn."""
        facts, sides = self.facts, (node.inputs, node.entries)
        found = getattr(node.op, self.rule)(*[[facts.get(e) for e in side] for side in sides])
        changed = []
        for side, answers in zip(sides, found, strict=True):
            for position, (entry, answer) in enumerate(zip(side, answers, strict=False)):
                known = facts.get(entry)
                if answer is None or (known is not None and known == answer):
                    continue
                merged = self.merge(known, answer)
                if merged is None:
                    raise self._conflict(node, entry, position, answer)
                if known is None or merged != known:
                    facts[entry] = merged
                    changed.append(entry)
        return changed, all(self.is_complete(facts.get(e)) for side in sides for e in side)

    def _conflict(self, node: Node, entry: Entry, position: int, answer: object) -> MXNetError:
        role = "its output" if entry.node is node else node.op.input_names()[position]
        others = ", ".join(
            f"{name} {self.facts[other]}"
            for name, other in zip(node.op.input_names(), node.inputs, strict=False)
            if other != entry and other in self.facts
        )
        return MXNetError(
            f"{role} ({entry.name!r}) has {self.noun} {self.facts[entry]}, but must have {answer}"
            + (f" to go with {others}" if others else ""),
            f"give {entry.name!r} that {self.noun}, or change the other inputs"
            + (" (Cast converts a value)" if self.noun == "type" else ""),
        )


def _merge_shapes(known: PartialShape, answer: Sequence[int]) -> PartialShape:
    try:
        merged = merge_shapes(known, tuple(answer))
    except MXNetError:
        return None
    return merged and check_shape(merged)


def _merge_types(known: DType | None, answer: Any) -> DType | None:
    return as_dtype(answer) if known is None else None


def _is_given(dtype: DType | None) -> bool:
    return dtype is not None


def _seed(
    nodes: Sequence[Node], given: Mapping[str, Fact], key: str, parse: Callable[[str], Fact | None]
) -> dict[Entry, Fact]:
    facts = {}
    for node in nodes:
        if node.is_variable:
            fact = given.get(node.name)
            if fact is None and key in node.attrs:
                try:
                    fact = parse(node.attrs[key])
                except (MXNetError, TypeError, ValueError, LookupError, OverflowError):
                    raise MXNetError(f"{node}: {key} cannot be {node.attrs[key]!r}") from None
            if fact is not None:
                facts[Entry(node)] = fact
    return facts


def _declared_shape(text: str) -> PartialShape:
    return None if text == "None" else as_partial_shape(text)


def _declared_type(text: str) -> DType | None:
    return DTYPES_BY_CODE[parse_int(text)] if parse_int(text) >= 0 else None


def _declared_storage(text: str) -> StorageType | None:
    return STORAGE_TYPES[parse_int(text)] if parse_int(text) >= 0 else None
