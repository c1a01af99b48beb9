"""From typed graphs to ONNX's values: by the table, or else by each operator's own definition.

A definition is made for given sizes. So the graphs of all the trials are walked together, and a
definition is taken only if it is the same in each.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from minigraph.base import DType, MXNetError
from minigraph.families.elementwise import Elementwise
from minigraph.families.map import Map
from minigraph.graph.build import View
from minigraph.graph.graph import Graph, adopt
from minigraph.graph.node import Entry, Node, ancestors
from minigraph.graph.op import Op, Variable
from minigraph.graph.spec import Shape, TensorSpec, merge_shapes
from minigraph.onnx.rules.elementwise import Draw, by_expression
from minigraph.onnx.table import NEEDS_FIXED_SIZES, RULES, History, Refused, Result, refuse_if
from minigraph.onnx.tensors import Tensor
from minigraph.ops.repeating import Stretch
from minigraph.symbol.composed import Composed

Twins = Sequence[Node]  # one node, as it is in each trial
Axes = Mapping[History, tuple[Tensor, int]]


@dataclass(frozen=True)
class _Refusal(Op):
    """Stands for a node that cannot be exported, which matters only if an output needs it."""

    reason: str


@dataclass
class _Inference:
    """The mode in which definitions are asked for."""

    results: Sequence[TensorSpec]
    training: bool = False

    def uniform(self, shape: Shape, dtype: DType) -> Entry:
        return Entry(Node(Draw(shape), specs=[TensorSpec(shape, dtype)]))


def convert(graphs: Sequence[Graph], variables: Mapping[str, Tensor]) -> list[Tensor]:
    """The outputs, from a tensor for each variable."""
    steps = list(zip(*(graph.nodes for graph in graphs), strict=True))
    leaves = [twins for twins in steps if twins[0].is_variable]
    tensors = {Entry(twins[0]): variables[twins[0].name] for twins in leaves}
    axes = _free_axes([*tensors.values()], [[*map(Entry, twins)] for twins in leaves])
    known = {tensor.entry.node for tensor in tensors.values()}
    for twins in steps:
        if not (node := twins[0]).is_variable:
            inputs = [tensors[entry] for entry in node.inputs]
            try:
                results = _convert(twins, inputs, axes)
            except (Refused, MXNetError) as error:
                refusal = Entry(Node(_Refusal(str(error)), [tensor.entry for tensor in inputs]))
                results = _described([Tensor(refusal, x.dtype) for x in node.specs], twins, inputs)
            known.update(adopt([tensor.entry for tensor in results], known, node.origins))
            tensors.update(zip(node.entries, results, strict=True))
    outputs = [tensors[entry] for entry in graphs[0].outputs]
    _report_refusals(outputs)
    return outputs


def _convert(twins: Twins, inputs: Sequence[Tensor], axes: Axes) -> list[Tensor]:
    """A tensor for each of a node's entries. This recurses as deep as definitions nest."""
    op, found = twins[0].op, None
    if type(op) in RULES and _are_alike(twins):
        shape, histories = _shapes(twins, inputs)[0], _histories([*map(Entry, twins)])
        out = Result(twins[0].specs[0].dtype, shape, histories, axes)
        found = RULES[type(op)](op, out, *inputs)
    if found is None:
        found = _by_definition(twins, inputs, axes)
    results = [found] if isinstance(found, Tensor) else list(found)
    states = {output: inputs[position] for position, output in op.mutates().items()}
    results += [states[output] for output in range(len(results), op.count_outputs())]
    refuse_if(any(results[at].entry != x.entry for at, x in states.items()), "it changes a state")
    return _described(results, twins, inputs)


def _by_definition(twins: Twins, inputs: Sequence[Tensor], axes: Axes) -> Sequence[Tensor]:
    op = twins[0].op
    # New variables keep a definition from looking through its inputs, at the nodes before them.
    leaves = [[Entry(Node(Variable(), specs=[x.spec])) for x in node.inputs] for node in twins]
    outputs = [n.op.expand(x, _Inference(n.specs)) for n, x in zip(twins, leaves, strict=True)]
    if outputs[0] is None:
        if isinstance(op, Elementwise) and _is_only_expression(op) and _are_alike(twins):
            return [by_expression(op, twins[0].specs[0].dtype, inputs)]
        outputs = [node.op.lower(x) for node, x in zip(twins, leaves, strict=True)]
    refuse_if(outputs[0] is None, NEEDS_FIXED_SIZES if type(op) in RULES else "")

    own = _free_axes(inputs, list(zip(*leaves, strict=True)))
    # The trials say nothing of a free size that none of them changed.
    is_untried = any(len(set(history)) == 1 for history in own)
    refuse_if(is_untried and not isinstance(op, Composed | Elementwise), NEEDS_FIXED_SIZES)
    definitions = [ancestors([*x, *(y or ())]) for x, y in zip(leaves, outputs, strict=True)]
    refuse_if(len({*map(_structure, definitions, outputs)}) > 1, NEEDS_FIXED_SIZES)
    tensors = dict(zip(leaves[0], inputs, strict=True))
    for parts in list(zip(*definitions, strict=True))[len(inputs) :]:
        results = _convert(parts, [tensors[x] for x in parts[0].inputs], {**axes, **own})
        tensors.update(zip(parts[0].entries, results, strict=True))
    return [tensors[entry] for entry in outputs[0] or ()]


def _is_only_expression(op: Elementwise) -> bool:
    return type(op).lower is Elementwise.lower and type(op).operands is Elementwise.operands


def _structure(nodes: Sequence[Node], outputs: Sequence[Entry] | None) -> object:
    numbers = {node: number for number, node in enumerate(nodes)}
    links = [(type(node.op), node.inputs, [len(x.shape) for x in node.specs]) for node in nodes]
    return tuple(
        (kind, *((numbers[entry.node], entry.position) for entry in inputs), *ranks)
        for kind, inputs, ranks in [*links, (None, outputs or (), [])]
    )


def _are_alike(twins: Twins) -> bool:
    """The rules of a few primitives take the result's sizes from the trials, not from a field."""
    ops = [node.op for node in twins]
    ops = [replace(x, shape=()) if isinstance(x, View | Map | Stretch | Draw) else x for x in ops]
    return all(op == ops[0] for op in ops)


def _histories(entries: Sequence[Entry]) -> list[History]:
    return list(zip(*(entry.shape for entry in entries), strict=False))


def _free_axes(tensors: Sequence[Tensor], entries: Sequence[Sequence[Entry]]) -> Axes:
    return {
        history: (tensor, axis)
        for tensor, twins in reversed(list(zip(tensors, entries, strict=True)))
        for axis, history in enumerate(_histories(twins))
        if not tensor.shape[axis]
    }


def _shapes(twins: Twins, inputs: Sequence[Tensor]) -> list[Shape]:
    """A size is fixed if no trial changed it, and if it follows from the fixed sizes alone."""
    node, op = twins[0], twins[0].op
    inferred: list[Shape | None] = [spec.shape for spec in node.specs]
    # Primitives that state their results directly occur only in definitions that were tried.
    if any(0 in tensor.shape for tensor in inputs) and type(op).result_specs is Op.result_specs:
        inferred = [None] * len(inferred)
        with contextlib.suppress(MXNetError, ArithmeticError):
            found = op.infer_shape([tensor.shape for tensor in inputs], [*inferred])[1]
            inferred = [*found, *inferred][: len(inferred)]
    shapes = []
    for position, known in enumerate(inferred):
        histories = _histories([Entry(twin, position) for twin in twins])
        pairs = zip(histories, known or [0] * len(histories), strict=False)
        shapes.append(tuple(size if {size} == set(history) else 0 for history, size in pairs))
    return shapes


def _described(results: Sequence[Tensor], twins: Twins, inputs: Sequence[Tensor]) -> list[Tensor]:
    """With their types and shapes. A rule may know a size that shape inference leaves open."""
    triples = zip(results, twins[0].specs, _shapes(twins, inputs), strict=True)
    return [
        tensor.cast(spec.dtype).shaped(merge_shapes(shape, tensor.shape or None) or ())
        for tensor, spec, shape in triples
    ]


def _report_refusals(outputs: Sequence[Tensor]) -> None:
    names: dict[tuple[str, str], list[str]] = {}
    for node in ancestors([tensor.entry for tensor in outputs]):
        if isinstance(node.op, _Refusal):
            names.setdefault((node.origins[0].operator, node.op.reason), []).append(node.name)
    if not names:
        return
    items = []
    for (operator, reason), (first, *others) in names.items():
        more = f" and {len(others)} more" if others else ""
        items.append(f"{operator} (node {first!r}{more}{reason and ': '}{reason})")
    mend = "export the part of the network before them, from get_internals()"
    if any(reason == NEEDS_FIXED_SIZES for _, reason in names):
        mend = f"leave fewer sizes free, or {mend}"
    error = MXNetError()  # whose usual message would cut a long list short
    error.args = (f"these operators cannot be exported: {', '.join(items)}. To fix: {mend}.",)
    raise error
