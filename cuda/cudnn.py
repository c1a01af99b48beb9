"""Convolution and its two gradients, by cuDNN.

The algorithm follows from the layer, with no search and no heuristic. A search gained at most 2% in
TF32 and 15% in float16 on an H200, and would make the bits differ from run to run.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from minigraph.base import FLOAT16, UINT8
from minigraph.cuda.device import Device
from minigraph.cuda.foreign import CallFailed, Calls, output_of
from minigraph.cuda.layer import Layer, Role
from minigraph.cuda.library import TYPE_CODES, Call, Library, host_scalar, operands_by_role
from minigraph.families.sweep import Axis
from minigraph.graph.op import Req
from minigraph.graph.spec import Shape, TensorSpec, channels_last_order, dense_strides
from minigraph.runtime.backend import Step

_CHANNELS_FIRST, _CHANNELS_LAST = 0, 1
_CROSS_CORRELATION, _SUM_IN_FLOAT32 = 1, 0
_DEFAULT_MATH, _TENSOR_OP_MATH, _FMA_MATH = 0, 1, 3  # the default allows TF32
# Algorithm 0 of the gradients adds with atomics. These all give the same bits at every call.
_DIRECT = 1
_WINOGRAD: Mapping[Role, int] = {"output": 7, "data": 5, "weight": 5}
# By what is written: the name of the call, and the tensors that it reads, in its order.
_DIRECTIONS: Mapping[Role, tuple[str, Role, Role]] = {
    "output": ("Forward", "data", "weight"),
    "data": ("BackwardData", "weight", "output"),
    "weight": ("BackwardFilter", "data", "output"),
}


@dataclass(frozen=True, kw_only=True)
class Convolution(Layer):
    """All three tensors have their channels last, the weights too.

    The workspace is a second result that nobody reads, so the memory plan places it.
    """

    name = "cuDNN"
    accumulates = True

    tf32: bool = False
    workspace_bytes: int = 0

    def order(self, role: Role) -> tuple[int, ...]:
        return channels_last_order(len(self.sweep) + 2) if role == "weight" else super().order(role)

    def output_names(self) -> Sequence[str]:
        return ("output", "workspace")

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        shape = tuple(self.result.shape[axis] for axis in self.order(self.writes))
        return [TensorSpec(shape, self.dtype), TensorSpec((max(self.workspace_bytes, 1),), UINT8)]

    def needs_output(self, position: int) -> bool:
        return True


class Winograd(Convolution):
    """cuDNN has Winograd's algorithm only for tensors with their channels first."""

    name = "cuDNN Winograd"
    accumulates = False

    def order(self, role: Role) -> tuple[int, ...]:
        return (0, 1, 2, 3) if role == "weight" else (0, 3, 1, 2)


class Cudnn(Library):
    name = Convolution.name

    def __init__(self, library: ctypes.CDLL, device: Device) -> None:
        super().__init__(library, device)
        signatures: dict[str, str] = {}
        for kind in "Tensor", "Filter", "Convolution":
            signatures |= {f"Create{kind}Descriptor": "p", f"Destroy{kind}Descriptor": "p"}
        for direction, _, _ in _DIRECTIONS.values():
            signatures[f"GetConvolution{direction}WorkspaceSize"] = "pppppip"
            signatures[f"Convolution{direction}"] = "pppppppipzppp"
        self._calls = Calls(
            library,
            "cudnn",
            Create="p",
            SetStream="pp",
            SetTensorNdDescriptor="piipp",
            SetFilterNdDescriptor="piiip",
            SetConvolutionNdDescriptor="pipppii",
            SetConvolutionGroupCount="pi",
            SetConvolutionMathType="pi",
            **signatures,
        )
        self._handle = output_of(self._calls.Create)
        number = library.cudnnGetVersion()
        self.version = f"{number // 10000}.{number // 100 % 100}.{number % 100}"

    @staticmethod
    def file_names(device: Device) -> Sequence[str]:
        return ["libcudnn.so.9"]  # the builds for CUDA 12 and 13 have one name

    def set_stream(self, stream: int) -> None:
        self._calls.SetStream(self._handle, stream)

    def with_workspace(self, layer: Convolution) -> Convolution | None:
        """The layer with the size of its workspace filled in, or None if cuDNN declines it."""
        direction, first, second = _DIRECTIONS[layer.writes]
        ask = getattr(self._calls, f"GetConvolution{direction}WorkspaceSize")
        try:
            made = _Descriptors(self._calls, layer)
            tensors = made.tensors
            problem = tensors[first], tensors[second], made.convolution, tensors[layer.writes]
            size = output_of(ask, self._handle, *problem, made.algorithm, kind=ctypes.c_size_t)
        except CallFailed:
            return None
        return replace(layer, workspace_bytes=size)

    def prepare(self, layer: Convolution, step: Step) -> Call:
        direction, *factors = _DIRECTIONS[layer.writes]
        run = getattr(self._calls, f"Convolution{direction}")
        made, operands = _Descriptors(self._calls, layer), operands_by_role(layer, step)
        tensors = [(made.tensors[role], operands[role]) for role in (*factors, layer.writes)]
        result, space = step.outputs
        alpha, beta = (host_scalar(value, layer.dtype) for value in (1, result.req is Req.ADD))

        def call(addresses: Sequence[int], stream: Any) -> None:
            a, b, c = ((described, addresses[x.slot] + x.offset) for described, x in tensors)
            workspace = addresses[space.slot] + space.offset, layer.workspace_bytes
            self.use(stream)
            run(self._handle, alpha, *a, *b, made.convolution, made.algorithm, *workspace, beta, *c)

        return call


class _Descriptors:
    """A layer as cuDNN describes it. Descriptors are host memory, so any thread may free them."""

    def __init__(self, calls: Calls, layer: Convolution) -> None:
        self._calls, self._type = calls, TYPE_CODES[layer.dtype]
        is_winograd = isinstance(layer, Winograd)
        self._format = _CHANNELS_FIRST if is_winograd else _CHANNELS_LAST
        self.algorithm = _WINOGRAD[layer.writes] if is_winograd else _DIRECT
        # cuDNN needs two axes, so a line becomes an image of one row.
        layer = replace(layer, sweep=(Axis(),) * (2 - len(layer.sweep)) + layer.sweep)
        shapes = {role: spec.shape for role, spec in layer.specs.items()}
        self.tensors: Mapping[Role, int] = {
            "data": self._describe_tensor(shapes["data"]),
            "weight": self._describe_filter(shapes["weight"]),
            "output": self._describe_tensor(shapes["output"]),
        }
        self.convolution = self._describe_convolution(layer)

    def _create(self, kind: str) -> int:
        made = output_of(getattr(self._calls, f"Create{kind}Descriptor"))
        destroy = getattr(self._calls, f"Destroy{kind}Descriptor")
        weakref.finalize(self, destroy, made).atexit = False
        return made

    def _describe_tensor(self, shape: Shape) -> int:
        """cuDNN lists the channels second, wherever they lie in memory."""
        made, order = self._create("Tensor"), (0, -1, *range(1, len(shape) - 1))
        sizes = tuple(shape[axis] for axis in order)
        strides = dense_strides(sizes)
        if self._format == _CHANNELS_LAST:
            strides = tuple(dense_strides(shape)[axis] for axis in order)
        self._calls.SetTensorNdDescriptor(
            made, self._type, len(sizes), _ints(sizes), _ints(strides)
        )
        return made

    def _describe_filter(self, shape: Shape) -> int:
        made = self._create("Filter")
        self._calls.SetFilterNdDescriptor(made, self._type, self._format, len(shape), _ints(shape))
        return made

    def _describe_convolution(self, layer: Convolution) -> int:
        made, calls = self._create("Convolution"), self._calls
        settings = zip(
            *((axis.pad, axis.stride, axis.dilation) for axis in layer.sweep), strict=True
        )
        calls.SetConvolutionNdDescriptor(
            made, len(layer.sweep), *map(_ints, settings), _CROSS_CORRELATION, _SUM_IN_FLOAT32
        )
        calls.SetConvolutionGroupCount(made, layer.groups)
        math = _DEFAULT_MATH if layer.tf32 else _FMA_MATH
        calls.SetConvolutionMathType(made, _TENSOR_OP_MATH if layer.dtype == FLOAT16 else math)
        return made


def _ints(values: Sequence[int]) -> Any:
    return (ctypes.c_int * len(values))(*values)
