"""A memory plan, as a value that can be printed, drawn and tested."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from minigraph.base import DType
from minigraph.graph.spec import Shape, StorageType, TensorSpec
from minigraph.inspection.report import report

if TYPE_CHECKING:
    import networkx

Phase = Literal["prologue", "forward", "update", "backward"]


@dataclass(frozen=True)
class PlannedTensor:
    """A value, alive from step `first` to step `last`, both included."""

    name: str
    shape: Shape
    dtype: DType
    stype: StorageType
    # "arena", "unread" (never stored), or what else holds it: "input", "output", "gradient",
    # "head", "key", "state" (an input that backward writes),
    # "prepared" (weights kept between calls), "temporary" (freed after the prologue) or "sparse".
    home: str
    offset: int | None  # bytes into the arena
    size: int  # bytes
    first: int
    last: int
    channels_last: bool = False  # whether it is an image of shape (batch, *spatial, channels)

    def describe(self) -> str:
        place = self.home if self.offset is None else f"arena+{self.offset}"
        return f"{self.name} {self.spec} @{place}"

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self.shape, self.dtype, self.stype)


@dataclass(frozen=True)
class PlannedStep:
    """One kernel. Tensors are given by their positions in `MemoryPlan.tensors`."""

    nodes: tuple[str, ...]  # the nodes that it stands for; "x_backward" is the gradient of x
    kernel: str
    phase: Phase
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    overwrites: tuple[tuple[int, int], ...]  # (read, written) pairs that run in place
    why_not_inplace: str | None  # set if it could have run in place, and does not
    absorbed: tuple[str, ...] = ()  # nodes that work on a convolution's sums before they are stored
    runs: int = 1  # in one pass: once for each slice of the batch, if it is sliced
    refused: tuple[str, ...] = ()  # the nodes that `why_not_inplace` is about

    @property
    def name(self) -> str:
        return "+".join(self.nodes)


@dataclass(frozen=True)
class MemoryPlan:
    """Sizes are in bytes. The arena holds every value that is not bound or an output."""

    tensors: tuple[PlannedTensor, ...]
    steps: tuple[PlannedStep, ...]
    arena_size: int
    lower_bound: int  # the most that is alive at once, which no choice of offsets can beat
    peak_step: int  # where that is
    size_without_reuse: int  # if every value had memory of its own

    @property
    def inplace(self) -> tuple[str, ...]:
        """The nodes that run in place, over a stored value or inside the kernel that makes it."""
        names = (
            n for step in self.steps for n in (step.nodes if step.overwrites else step.absorbed)
        )
        return tuple(dict.fromkeys(names))

    @property
    def not_inplace(self) -> dict[str, str]:
        """The nodes that could have run in place and do not, each with the reason."""
        inplace = set(self.inplace)
        return {
            name: step.why_not_inplace
            for step in self.steps
            for name in step.refused
            if step.why_not_inplace and name not in inplace
        }

    def bytes_in(self, home: str) -> int:
        return sum(tensor.size for tensor in self.tensors if tensor.home == home)

    def alive_at(self, step: int) -> list[PlannedTensor]:
        """What the arena holds in a step, largest first. A result in place counts for its input."""
        replaced = {read for each in self.steps[step : step + 1] for read, _ in each.overwrites}
        alive = [
            tensor
            for number, tensor in enumerate(self.tensors)
            if tensor.home == "arena" and tensor.first <= step <= tensor.last
            if number not in replaced
        ]
        return sorted(alive, key=lambda tensor: -tensor.size)

    def is_kept(self, tensor: PlannedTensor) -> bool:
        """Whether a value in the arena is made by the forward pass, and read by backward."""
        return self.steps[tensor.first].phase != self.steps[tensor.last].phase == "backward"

    def to_networkx(self) -> networkx.DiGraph:
        """The flow of data, between nodes ("step", n) and ("tensor", n)."""
        import networkx

        flow = networkx.DiGraph()
        flow.add_nodes_from(("tensor", number) for number in range(len(self.tensors)))
        for at, step in enumerate(self.steps):
            flow.add_edges_from((("tensor", number), ("step", at)) for number in step.reads)
            flow.add_edges_from((("step", at), ("tensor", number)) for number in step.writes)
        return flow

    def __str__(self) -> str:
        return report(self)
