"""A memory plan, as a value that can be printed, drawn and tested."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from minigraph.base import DType
from minigraph.graph.spec import Shape, StorageType, TensorSpec, format_bytes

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

    def describe(self) -> str:
        place = self.home if self.offset is None else f"arena+{self.offset}"
        return f"{self.name} {TensorSpec(self.shape, self.dtype, self.stype)} @{place}"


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
            for name in step.nodes
            if step.why_not_inplace and name not in inplace
        }

    def bytes_in(self, home: str) -> int:
        return sum(tensor.size for tensor in self.tensors if tensor.home == home)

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
        placed = [tensor for tensor in self.tensors if tensor.offset is not None]
        width = max([len("tensor"), *(len(tensor.name) for tensor in placed)])
        lines = [
            f"Arena {format_bytes(self.arena_size)}, lower bound {format_bytes(self.lower_bound)}, "
            f"without reuse {format_bytes(self.size_without_reuse)}",
            f"{'tensor':{width}} {'offset':>12} {'bytes':>12}  steps",
            *(f"{t.name:{width}} {t.offset:12} {t.size:12}  {t.first}-{t.last}" for t in placed),
            f"In place: {', '.join(self.inplace) or 'nothing'}",
            *(f"Not in place: {name}, as {why}" for name, why in self.not_inplace.items()),
        ]
        return "\n".join(lines)
