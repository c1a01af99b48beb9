"""A contraction with its sizes, as the libraries and the depthwise kernels see it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from minigraph.base import Array, DType, accumulator_type
from minigraph.families.contraction import Contraction, Convolve, ConvolveData, ConvolveWeight
from minigraph.families.copy import inverse
from minigraph.families.sweep import input_sizes, kernel_sizes, output_sizes
from minigraph.graph.node import Node
from minigraph.graph.op import Output, Req
from minigraph.graph.spec import TensorSpec

# A layer has three tensors. Each direction reads two of them or their gradients, and writes one.
Role = Literal["data", "weight", "output"]
ROLES: Mapping[Role, tuple[Role, Role, Role]] = {  # a node's inputs, and then its result
    "output": ("data", "weight", "output"),
    "data": ("output", "weight", "data"),
    "weight": ("data", "output", "weight"),
}
_WRITES: Mapping[type, Role] = {Convolve: "output", ConvolveData: "data", ConvolveWeight: "weight"}


@dataclass(frozen=True, kw_only=True)
class Layer(Contraction):
    """One direction of a layer. Each subclass stands for a library or a kernel that runs it.

    `channels` and `filters` count those of all the groups.
    """

    writes: Role
    images: int
    channels: int
    filters: int
    dtype: DType

    @staticmethod
    def of(node: Node) -> Layer | None:
        """None unless the node is a contraction that has not been given a kernel yet."""
        op, writes = node.op, _WRITES.get(type(node.op))
        if writes is None:
            return None
        operands = [*(entry.spec for entry in node.inputs[:2]), *node.specs]
        specs = dict(zip(ROLES[writes], operands, strict=True))
        (images, *_, channels), dtype, _ = specs["data"]
        sizes = {"images": images, "channels": channels, "filters": specs["output"].shape[-1]}
        return Layer(**vars(op), **sizes, writes=writes, dtype=dtype)

    @property
    def specs(self) -> Mapping[Role, TensorSpec]:
        """The three tensors, laid out as the contraction family has them."""
        shapes: Mapping[Role, tuple[int, ...]] = {
            "data": (self.images, *input_sizes(self.sweep), self.channels),
            "weight": (self.filters, self.channels // self.groups, *kernel_sizes(self.sweep)),
            "output": (self.images, *output_sizes(self.sweep), self.filters),
        }
        return {role: TensorSpec(shape, self.dtype) for role, shape in shapes.items()}

    @property
    def result(self) -> TensorSpec:
        return self.specs[self.writes]

    def order(self, role: Role) -> tuple[int, ...]:
        """For each axis of a tensor as the kernel takes it, that axis in the family's order."""
        return tuple(range(len(self.sweep) + 2))

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        """The reference: the plain contraction, in the accumulator type."""
        kind = next(kind for kind, role in _WRITES.items() if role == self.writes)
        plain = Output(
            np.empty(self.specs[self.writes].shape, accumulator_type(self.dtype)), Req.WRITE
        )
        factors = [
            array.transpose(inverse(self.order(role))).astype(plain.array.dtype, order="C")
            for role, array in zip(ROLES[self.writes], inputs, strict=False)
        ]
        kind(self.sweep, self.groups).compute(factors, [plain])
        outputs[0].store(plain.array.transpose(self.order(self.writes)))

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [self.result]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        """Those of a direct convolution, however it is worked out."""
        return 2 * self.specs["output"].size * math.prod(self.specs["weight"].shape[1:])
