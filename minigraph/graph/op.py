"""The operator contract. Each rule is a class under its MXNet name, and `Op` has them all."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from minigraph.base import Array, DType, MXNetError
from minigraph.graph.names import numbered_names
from minigraph.graph.sparse import SparseValue
from minigraph.graph.spec import PartialShape, Shape, Slices, StorageType, TensorSpec, merge_shapes

if TYPE_CHECKING:
    from minigraph.graph.node import Entry

ErrorEffect = Literal["absorbs", "passes", "amplifies"]
Shapes = Sequence[PartialShape]
Types = Sequence[DType | None]


class Req(enum.Enum):
    """How a kernel is to store one output."""

    NULL = "null"  # nobody reads it
    WRITE = "write"
    INPLACE = "inplace"  # write, into the memory of an input
    ADD = "add"


class Dispatch(enum.Enum):
    """Which kernel serves a combination of storage types."""

    COMPUTE = "FCompute"
    COMPUTE_EX = "FComputeEx"
    FALLBACK = "dense fallback"


class Output(NamedTuple):
    """Where a NumPy kernel puts one result."""

    array: Array
    req: Req

    def store(self, value: ArrayLike) -> None:
        if self.req is Req.ADD:
            np.add(self.array, np.asarray(value, self.array.dtype), out=self.array)
        elif self.req is not Req.NULL:
            self.array[...] = value


class Mode(Protocol):
    """What an operator may ask about the program that it becomes part of."""

    @property
    def training(self) -> bool: ...

    @property
    def results(self) -> Sequence[TensorSpec]:
        """The inferred outputs of the node that is being expanded."""

    def uniform(self, shape: Shape, dtype: DType) -> Entry:
        """A new, independent tensor of draws from [0, 1)."""


class FInferShape:
    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        """Return the input and output shapes that follow from those known so far.

        None is an unknown rank and 0 an unknown dimension. The engine merges the answer with what
        it knew, and reports conflicts; an answer may leave out trailing shapes. By default all
        shapes are the same.
        """
        shape = merge_shapes(*inputs, *outputs)
        return [shape] * len(inputs), [shape] * len(outputs)


class FInferType:
    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        """Like `infer_shape`, for element types. By default all types are the same."""
        dtype = next((known for known in (*inputs, *outputs) if known is not None), None)
        return [dtype] * len(inputs), [dtype] * len(outputs)


class FInferStorageType:
    def infer_storage_type(self, inputs: Sequence[StorageType]) -> tuple[StorageType, Dispatch]:
        """Return the outputs' storage and the kernel. By default sparse inputs are made dense."""
        dense = all(stype == "default" for stype in inputs)
        return "default", Dispatch.COMPUTE if dense else Dispatch.FALLBACK

    def gradient_storage(self, position: int) -> StorageType | None:
        """The storage type of an input's gradient. None stands for the input's own."""
        return None


class FCompute:
    """The forward computation: a NumPy kernel, or a definition by other operators."""

    # Whether the kernel can be told `Req.ADD`. If not, the engine adds in a step of its own.
    accumulates: ClassVar[bool] = True

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        """Run on dense NumPy arrays, and `store` each output."""
        raise MXNetError("it has no kernel", "define compute, expand or lower")

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        """Define the operator by others, which then also supply its gradient."""
        return None

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        """Define the operator by others once its own gradient has been taken."""
        return None


class FComputeEx:
    def compute_ex(self, inputs: Sequence[Array | SparseValue]) -> Sequence[Array | SparseValue]:
        """Run where `infer_storage_type` chose `Dispatch.COMPUTE_EX`, and return the outputs."""
        raise MXNetError("it has no sparse kernel", "define compute_ex")


class FGradient:
    # A loss starts a gradient of its own, whether or not one reaches its output.
    is_loss: ClassVar[bool] = False

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        """Build each input's gradient (None for zero) from the outputs' gradients, `heads`.

        Only the values that these nodes read are kept for the backward pass.
        """
        raise MXNetError("it has no gradient", "define one, or bind with grad_req='null'")


class FInplaceOption:
    # Whether the only output is the only input's memory under another shape.
    is_view: ClassVar[bool] = False

    def inplace(self) -> Sequence[tuple[int, int]]:
        """The (input, output) pairs that may share memory, when they are of one size and type."""
        return ()


class FMutateInputs:
    def mutates(self) -> Mapping[int, int]:
        """Map each auxiliary input to the hidden output that holds its next value.

        The value is stored at the end of a forward pass, and not when that pass is replayed.
        """
        return {}


@dataclass(frozen=True)
class Op(
    FInferShape,
    FInferType,
    FInferStorageType,
    FCompute,
    FComputeEx,
    FGradient,
    FInplaceOption,
    FMutateInputs,
):
    """An operator. Its fields are its parameters, and its methods are its rules."""

    name: ClassVar[str] = "Op"
    # Every input that the operator can have, in order.
    arguments: ClassVar[tuple[str, ...]] = ("data",)
    # Whether it takes any number of inputs, counted by a field `num_args` or by `input_names`.
    variadic: ClassVar[bool] = False
    # Whether equal inputs give equal outputs, so that duplicates may be merged.
    pure: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        cls.name = cls.__dict__.get("name", cls.__name__)

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> Op | None:
        """For an operator whose attributes are not its fields: make it from them."""
        return None

    def input_names(self) -> Sequence[str]:
        """The inputs that it has with these parameters."""
        if self.variadic:
            return numbered_names("arg", vars(self)["num_args"])
        return self.arguments

    def output_names(self) -> Sequence[str]:
        """The outputs that users see. Those named by `mutates` follow them."""
        return ("output",)

    def input_attrs(self, name: str) -> Mapping[str, str]:
        """Attributes for the variable that is made when the input `name` is left out."""
        return {}

    def count_outputs(self) -> int:
        return len(self.output_names()) + len(self.mutates())

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        """Floating-point operations in one forward pass; a multiply-add is two."""
        return 0

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        """The dense outputs for fully known inputs. Internal operators state these directly."""
        unknown = [None] * self.count_outputs()
        shapes = self.infer_shape([spec.shape for spec in inputs], unknown)[1]
        dtypes = self.infer_type([spec.dtype for spec in inputs], unknown)[1]
        specs = [
            TensorSpec(tuple(shape), dtype)
            for shape, dtype in zip(shapes, dtypes, strict=False)
            if shape is not None and dtype is not None
        ]
        if len(specs) != len(unknown):
            raise MXNetError(f"the rules of {self.name} do not give every output a shape and type")
        return specs


class Primitive(Op):
    """One of the engine's own operators, with the hooks through which the passes optimise it.

    Users' operators need none of these. The passes give them the defaults, which are always safe.
    """

    # Whether it only prepares weights, so that its result is worth keeping between calls.
    prepares: ClassVar[bool] = False
    # Whether running it again in the backward pass costs about as little as reading its result.
    is_cheap: ClassVar[bool] = False
    # Whether each sample of its first input affects only that sample's results.
    is_per_sample: ClassVar[bool] = False
    # What becomes of a small absolute error in an input: see passes/tolerance.py.
    error_effect: ClassVar[ErrorEffect] = "amplifies"

    def effect_on_errors(self, inputs: Sequence[Entry]) -> ErrorEffect:
        return self.error_effect

    def channels_last_form(
        self, inputs: Sequence[Entry], results: Sequence[TensorSpec]
    ) -> tuple[Op, Sequence[Entry]] | None:
        """The same operator for tensors whose axis 1 has moved to the end, and its inputs."""
        return None

    def sliced(self, inputs: Sequence[Entry], split: Sequence[bool], slicing: Slices) -> Op | None:
        """The same operator for a slice of the batch. The inputs marked in `split` hold samples."""
        return self if self.is_per_sample and split[0] and not any(split[1:]) else None

    def scale_and_shift(self, inputs: Sequence[Entry]) -> tuple[Entry, Entry] | None:
        """If its result is its first input * scale + shift, those two."""
        return None

    def needs_output(self, position: int) -> bool:
        """Whether its kernel must have memory for an output even if nobody reads it."""
        return False

    def check_label(self, label: Array, inputs: Sequence[TensorSpec]) -> None:
        """Refuse values of a bound input named label that backward could make no sense of."""


@dataclass(frozen=True)
class Variable(Op):
    """A value from outside the graph. In a bound graph, `role` and `index` say which."""

    name = "null"
    arguments = ()
    pure = False

    role: Literal["input", "head", "key"] = "input"
    index: int = 0
