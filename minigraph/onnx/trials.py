"""Trials of a network at other input sizes, by shape inference alone.

They tell which axes the network lets vary, and which sizes inside it go with which.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from minigraph.base import DType, MXNetError
from minigraph.graph.annotate import annotate
from minigraph.graph.graph import Graph
from minigraph.graph.infer import infer_shapes, infer_types
from minigraph.graph.node import Entry
from minigraph.graph.spec import Shape, TensorSpec
from minigraph.symbol.inference import Inventory

Axis = tuple[str, int]  # of an input
Shapes = Mapping[str, Shape]

# Some networks take only multiples of a stride, or those plus one.
_FIRST: Sequence[Callable[[int], int]] = (lambda n: 2 * n + 1, lambda n: 2 * n, lambda n: 2 * n - 1)
# These are large, so that even a deep layer's size must change.
_SECOND: Sequence[Callable[[int], int]] = (
    *(lambda n: 9 * n + 1, lambda n: 8 * n, lambda n: 8 * n - 7),
    *_FIRST,
)


class Trials:
    """Those of the `wanted` axes that the network lets vary become `free`."""

    def __init__(
        self,
        inventory: Inventory,
        given: Shapes,
        dtypes: Mapping[str, DType],
        wanted: Sequence[Axis],
    ) -> None:
        self._inventory, self._dtypes = inventory, infer_types(inventory.nodes, dtypes)
        self.obstacles: dict[Axis, MXNetError] = {}
        self._graph(given)  # a mistake in the given shapes is no obstacle, but an error
        # A size of 1 is often a special case, so the trials start once every free axis has grown.
        self.larger = [given, *self._grow(given, wanted, _FIRST)][-1]
        self.free = [(n, axis) for n, axis in wanted if self.larger[n][axis] != given[n][axis]]
        trials = [self.larger, *self._grow(self.larger, self.free, _SECOND)]
        # A network may take only a few sizes, so the given ones must serve as a trial too.
        if any(trials[-1][name][axis] == self.larger[name][axis] for name, axis in self.free):
            trials.append(given)
        self.graphs = [self._graph(shapes) for shapes in trials]

    def _graph(self, shapes: Shapes) -> Graph:
        inventory, dtypes = self._inventory, self._dtypes
        found = infer_shapes(inventory.nodes, shapes)
        specs = {x: TensorSpec(found[Entry(x)], dtypes[Entry(x)]) for x in inventory.variables}
        return annotate(inventory.nodes, inventory.outputs, specs, found, dtypes)

    def _grow(
        self, shapes: Shapes, axes: Sequence[Axis], growths: Sequence[Callable[[int], int]]
    ) -> Iterator[Shapes]:
        """Enlarge each axis in turn, together with those that must go with it."""
        waiting = list(axes)
        for axis in axes:
            attempts = _groups(axis, waiting, shapes) if axis in waiting else []
            for group, growth in ((group, growth) for group in attempts for growth in growths):
                grown = _resized(shapes, group, growth)
                if all(grown[n][at] != shapes[n][at] for n, at in group) and self._fit(grown, axis):
                    shapes, waiting = grown, [each for each in waiting if each not in group]
                    yield shapes
                    break

    def _fit(self, shapes: Shapes, axis: Axis) -> bool:
        try:
            self._graph(shapes)
        except MXNetError as error:
            self.obstacles.setdefault(axis, error)
            return False
        return True


def undecided_axes(inventory: Inventory, given: Shapes, inputs: Sequence[str]) -> list[Axis]:
    """The axes of the inputs, apart from those that plainly follow from the weights."""
    axes = [(name, axis) for name in inputs for axis in range(len(given[name]))]
    shapes = _resized(given, axes, lambda n: 0)
    with contextlib.suppress(MXNetError):  # a user's operator may not expect unknown sizes
        found = infer_shapes(inventory.nodes, shapes)
        shapes = {entry.name: shape for entry, shape in found.items() if entry.node.is_variable}
    return [(name, axis) for name, axis in axes if not shapes[name][axis]]


def _groups(axis: Axis, others: Sequence[Axis], shapes: Shapes) -> list[tuple[Axis, ...]]:
    """Guesses at the axes that are tied to this one, the smallest first."""
    name, at = axis
    alike = tuple((n, a) for n, a in others if shapes[n][a] == shapes[name][at])
    level = tuple((n, a) for n, a in others if a == at)
    groups = [(axis,), tuple(each for each in alike if each in level), alike, level, (*others,)]
    return sorted(dict.fromkeys(groups), key=len)


def _resized(shapes: Shapes, axes: Sequence[Axis], change: Callable[[int], int]) -> Shapes:
    return {
        name: tuple(change(size) if (name, at) in axes else size for at, size in enumerate(shape))
        for name, shape in shapes.items()
    }
