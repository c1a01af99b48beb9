"""The table from operators to ONNX nodes. The modules in `rules` fill it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from minigraph.base import DType
from minigraph.graph.op import Op
from minigraph.graph.registry import lookup
from minigraph.graph.spec import Shape
from minigraph.onnx.tensors import Size, Tensor

# What one axis measures in each of the trials. See trials.py.
History = tuple[int, ...]


class Refused(Exception):
    """A node cannot be exported, for the reason given."""


class Result(NamedTuple):
    """What is known of a node's first output. In `shape`, 0 is a free size."""

    dtype: DType
    shape: Shape
    histories: Sequence[History]
    axes: Mapping[History, tuple[Tensor, int]]  # the free axes that its sizes may be read from

    def size(self, axis: int) -> Size | None:
        """For an operator whose parameters and inputs do not say where a size comes from."""
        history = self.histories[axis]
        if len(set(history)) == 1:
            return history[0]
        if history not in self.axes:
            return None
        tensor, along = self.axes[history]
        return tensor.size(along)

    @property
    def sizes(self) -> list[Size]:
        found = [size for axis in range(len(self.shape)) if (size := self.size(axis)) is not None]
        refuse_if(len(found) < len(self.shape), NEEDS_FIXED_SIZES)
        return found


# From the operator, its `Result` and its inputs, to its outputs, which are then cast to their
# types. None leaves the node to the operator's expression or definition.
Rule = Callable[..., Tensor | Sequence[Tensor] | None]
AnyRule = TypeVar("AnyRule", bound=Rule)

# By exact class, since a user's subclass may compute anything.
RULES: dict[type[Op], Rule] = {}
NEEDS_FIXED_SIZES = "it needs fixed sizes"


def rule(*operators: str | type[Op]) -> Callable[[AnyRule], AnyRule]:
    """Enter a function in the table, for some classes, or some names between spaces."""

    def add(function: AnyRule) -> AnyRule:
        for each in operators:
            classes = map(lookup, each.split()) if isinstance(each, str) else [each]
            RULES.update(dict.fromkeys(classes, function))
        return function

    return add


def by_definition(names: str) -> None:
    """Enter operators whose own definitions export, so that they are listed as supported."""
    rule(names)(lambda *_: None)


def refuse_if(condition: Any, reason: str) -> None:
    if condition:
        raise Refused(reason)
