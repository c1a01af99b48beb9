"""The map family: a formula applied to each element of inputs that broadcast."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from minigraph.base import Array, DType
from minigraph.graph.build import apply, apply_all
from minigraph.graph.expr import Operand
from minigraph.graph.formula import Formula, compile_expression, placeholders
from minigraph.graph.node import Entry
from minigraph.graph.op import Dispatch, Op, Output, Primitive
from minigraph.graph.sparse import SparseValue, align
from minigraph.graph.spec import Shape, Slices, StorageType, TensorSpec, broadcast_shapes

_MOVES = {"input", "literal", "constant", "index", "cast"}


@dataclass(frozen=True)
class Map(Primitive):
    is_cheap = True

    formula: Formula
    constants: bytes  # packed float64, so that NaN and -0 compare as they should
    shape: Shape
    keeps_sparse: bool = False

    def output_names(self) -> Sequence[str]:
        count = len(self.formula.results)
        return ["output"] if count == 1 else [f"output{index}" for index in range(count)]

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        instructions = self.formula.instructions
        return [TensorSpec(self.shape, instructions[at].dtype) for at in self.formula.results]

    def infer_storage_type(self, inputs: Sequence[StorageType]) -> tuple[StorageType, Dispatch]:
        if self.keeps_sparse and is_alike_sparse(inputs):
            return inputs[0], Dispatch.COMPUTE_EX
        return super().infer_storage_type(inputs)

    def inplace(self) -> Sequence[tuple[int, int]]:
        inputs = [step.value for step in self.formula.instructions if step.kind == "input"]
        return [(i, o) for o in range(len(self.formula.results)) for i in sorted(inputs)]

    def needs_output(self, position: int) -> bool:
        return True

    def sliced(self, inputs: Sequence[Entry], split: Sequence[bool], slicing: Slices) -> Op | None:
        varies = [len(x.shape) == len(self.shape) and x.shape[0] > 1 for x in inputs]
        if varies != list(split) or self.formula.reads_index:
            return None
        return replace(self, shape=slicing.shape(self.shape))

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return outputs[0].size * sum(step.kind not in _MOVES for step in self.formula.instructions)

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        results = self.formula.evaluate(inputs, self.constants, self.shape)
        if len(results) > 1:  # a result may be an input, which another output overwrites
            results = [result.copy() for result in results]
        for output, result in zip(outputs, results, strict=True):
            output.store(result)

    def compute_ex(self, inputs: Sequence[Array | SparseValue]) -> Sequence[Array | SparseValue]:
        """The sparse inputs come first. Any that follow are single numbers."""
        values = align([value for value in inputs if isinstance(value, SparseValue)])
        numbers = [value for value in inputs if not isinstance(value, SparseValue)]
        stored, arrays = values[0].data.shape, [value.data for value in values] + numbers
        results = self.formula.evaluate(arrays, self.constants, stored)
        return [values[0]._replace(data=np.broadcast_to(data, stored)) for data in results]


class Accumulate(Map):
    """Adds to a variable's gradient. Fusing a chain of these would keep all their terms alive."""

    name = "Map"


def is_alike_sparse(stypes: Sequence[StorageType]) -> bool:
    return len(set(stypes)) == 1 and stypes[0] != "default"


def elementwise(
    function: Callable[..., Operand],
    *inputs: Entry,
    dtype: DType | None = None,
    shape: Shape | None = None,
    keeps_sparse: bool = False,
) -> Entry:
    """Apply a function of expressions to entries. The node reads only the inputs that are used.

    By default the result has the first input's type, and the shape that all broadcast to. It has
    no gradient: this is for building gradients and lowerings.
    """
    dtype = inputs[0].dtype if dtype is None else dtype
    shape = broadcast_shapes(*[entry.shape for entry in inputs]) if shape is None else shape
    result = function(*placeholders(len(inputs)))
    formula, constants, read = compile_expression([result], [e.dtype for e in inputs], dtype)
    if len(formula.instructions) == len(read) == 1 and inputs[read[0]].shape == shape:
        return inputs[read[0]]
    return apply(Map(formula, constants, shape, keeps_sparse), *[inputs[at] for at in read])


def elementwise_all(function: Callable[..., Sequence[Operand]], *inputs: Entry) -> list[Entry]:
    """Several results of the first input's shape and type, from one node. All must be used."""
    results = function(*placeholders(len(inputs)))
    formula, constants, read = compile_expression(
        results, [e.dtype for e in inputs], inputs[0].dtype
    )
    return apply_all(Map(formula, constants, inputs[0].shape), [inputs[at] for at in read])


def cast(entry: Entry, dtype: DType) -> Entry:
    return entry if entry.dtype == dtype else elementwise(lambda x: x, entry, dtype=dtype)


def full(shape: Shape, dtype: DType, value: float) -> Entry:
    return elementwise(lambda: value, dtype=dtype, shape=shape)


def duplicate(entry: Entry) -> Entry:
    """The same values in memory of their own."""
    formula, constants, _ = compile_expression(placeholders(1), [entry.dtype], entry.dtype)
    return apply(Map(formula, constants, entry.shape, keeps_sparse=True), entry)
