"""Graphs for arrays that have no elements.

To an operator's rules, a size of 0 means that the size is unknown. So they are asked about two
other sizes in its place, and their answers are extended to 0. Whatever has no elements is then
taken out of the graph, so that no compiled kernel meets it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from minigraph.base import Array, DType, MXNetError
from minigraph.families.contraction import Contraction
from minigraph.families.copy import Copy
from minigraph.families.host import NumPyOp
from minigraph.families.map import full
from minigraph.graph.attributes import require
from minigraph.graph.build import CastStorage, apply, apply_all
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Op, Output, Primitive
from minigraph.graph.spec import Shape, TensorSpec, check_shape
from minigraph.ops.diagonals import Diag, ExtractDiag
from minigraph.ops.joining import SplitAt
from minigraph.ops.repeating import stretch
from minigraph.ops.reshape import Reshape, resolve_shape
from minigraph.ops.slicing import Slicing

__all__ = ["graph_for", "reshaped_shape"]

_STAND_IN = 5040  # like 0, it can be cut into any small number of equal parts
_LARGEST_STAND_IN = 1 << 24
# Their results are not proportional to their inputs, and their rules are right for 0 as they stand.
_CUTS = (Slicing, SplitAt, Diag, ExtractDiag)
_NO_RESULT = "its result has elements, and cannot be made from an input that has none"


def graph_for(
    build: Callable[[Sequence[TensorSpec]], Graph],
    specs: Sequence[TensorSpec],
    ops: Iterable[Op] = (),
) -> Graph:
    """What `build` makes of `ops` and these inputs, even if some of them have no elements."""
    if all(spec.size for spec in specs):
        return build(specs)
    size = _stand_in(ops)
    try:
        small, large = (build(_with_stand_in(specs, n)) for n in (size, 2 * size))
    except MXNetError as error:
        raise error.at(f"with {size} standing for each size of 0") from None
    nodes: dict[Node, Node] = {}

    def move(entry: Entry) -> Entry:
        return Entry(nodes[entry.node], entry.position)

    for node, other in zip(small.nodes, large.nodes, strict=True):
        inputs = [*map(move, node.inputs)]
        try:
            found = _results(node, inputs, size) if inputs else _at_zero(node.specs, other.specs)
        except MXNetError as error:
            raise error.at(node) from None
        nodes[node] = Node(node.op, inputs, node.origins, found)
    return small.moved([*nodes.values()], move).rewrite(_without_empty_values)


def reshaped_shape(source: Shape, codes: Sequence[int], reverse: bool) -> Shape:
    """The new shape of an empty array. A 0 is Reshape's code if that fits, and otherwise a size."""
    try:
        shape = resolve_shape(source, codes, reverse)
        require(0 in shape, f"data {source} cannot be reshaped to {tuple(codes)}: the sizes differ")
    except MXNetError:
        if 0 not in codes or min(codes) < 0:
            raise
        return tuple(codes)
    return shape


def _stand_in(ops: Iterable[Op]) -> int:
    """A size that the operators can also cut as they mean to."""
    size = _STAND_IN
    for op in ops:
        parts = len(op.output_names())
        if isinstance(op, Reshape) and -1 in op.shape:
            parts = math.prod(code for code in op.shape if code > 0)
        if math.lcm(size, parts) <= _LARGEST_STAND_IN:
            size = math.lcm(size, parts or 1)
    return size


def _with_stand_in(specs: Sequence[TensorSpec], size: int) -> list[TensorSpec]:
    return [spec._replace(shape=tuple(own or size for own in spec.shape)) for spec in specs]


def _at_zero(small: Sequence[TensorSpec], large: Sequence[TensorSpec]) -> list[TensorSpec]:
    """Each size on the straight line through its values for the two stand-ins."""
    return [
        a._replace(shape=tuple(max(2 * m - n, 0) for m, n in zip(a.shape, b.shape, strict=True)))
        for a, b in zip(small, large, strict=True)
    ]


def _results(node: Node, inputs: Sequence[Entry], size: int) -> list[TensorSpec]:
    specs = [entry.spec for entry in inputs]
    if all(spec.size for spec in specs) or isinstance(node.op, _CUTS):
        found = node.op.result_specs(specs)
    else:
        found = _at_zero(
            *(node.op.result_specs(_with_stand_in(specs, n)) for n in (size, 2 * size))
        )
    pairs = zip(node.specs, found, strict=True)
    return [spec._replace(shape=check_shape(each.shape)) for spec, each in pairs]


@dataclass(frozen=True)
class _Nothing(Op):
    arguments = ()

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        """There is nothing to store."""


@dataclass(frozen=True)
class _OnHost(Op):
    """A NumPy kernel, which may fail in its own words where no elements make no sense to it."""

    op: Op

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        try:
            self.op.compute(inputs, outputs)
        except MXNetError:
            raise
        except Exception as error:
            raise MXNetError(_NO_RESULT) from error

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        return self.op.gradient(inputs, outputs, heads)


@dataclass(frozen=True)
class _EmptyMode:
    """With no samples there are no statistics to take, and nothing to drop."""

    results: Sequence[TensorSpec]
    training: bool = False

    def uniform(self, shape: Shape, dtype: DType) -> NoReturn:
        raise MXNetError("there is nothing to draw from")


def _nothing(spec: TensorSpec) -> Entry:
    (entry,) = apply_all(_Nothing(), (), [spec._replace(stype="default")])
    if spec.stype == "default":
        return entry
    return apply_all(CastStorage(spec.stype), [entry], [entry.spec])[0]


def _without_empty_values(node: Node) -> Sequence[Entry] | None:
    op, inputs = node.op, node.inputs
    if all(entry.spec.size for entry in inputs) or isinstance(op, CastStorage | _OnHost):
        return None
    if not any(entry.spec.size for entry in node.visible_entries):
        states = {output: inputs[position] for position, output in op.mutates().items()}
        return [states.get(at) or _nothing(spec) for at, spec in enumerate(node.specs)]
    shape, dtype, _ = node.specs[0]
    if isinstance(op, Contraction):  # each sum has no terms
        return [stretch(inputs[2], shape) if inputs[2:] else full(shape, dtype, 0)]
    if isinstance(op, Copy):
        pieces = [piece for piece in op.pieces if math.prod(piece.target.shape)]
        read = [inputs[piece.operand] for piece in pieces]
        if all(entry.spec.size for entry in read):
            kept = tuple(piece._replace(operand=at) for at, piece in enumerate(pieces))
            fill = op.fill or 0.0
            return [apply(Copy(shape, kept, fill), *read) if read else full(shape, dtype, fill)]
    elif not op.pure:  # it must be told the mode, and runs on the host
        return None
    elif parts := op.expand(inputs, _EmptyMode(node.specs)) or op.lower(inputs):
        require([x.shape for x in parts] == [spec.shape for spec in node.specs], _NO_RESULT)
        return parts
    elif isinstance(op, NumPyOp) and not op.is_loss:
        return apply_all(_OnHost(op), inputs, node.specs)
    elif not isinstance(op, Primitive):  # its kernel is in NumPy too
        return None
    raise MXNetError(_NO_RESULT)
