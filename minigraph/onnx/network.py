"""A network on its way to an ONNX file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from minigraph.base import MXNetError, suggest
from minigraph.formats.files import PathLike
from minigraph.frontend.names import name_some
from minigraph.graph.attributes import as_partial_shape
from minigraph.graph.names import is_label
from minigraph.graph.node import Entry, Node, ancestors
from minigraph.graph.spec import Shape, is_known
from minigraph.ndarray.ndarray import NDArray
from minigraph.onnx import labels
from minigraph.onnx.convert import convert
from minigraph.onnx.files import Names, write_model
from minigraph.onnx.tensors import Tensor, constant
from minigraph.onnx.trials import Axis, Trials, undecided_axes
from minigraph.symbol.binding import infer_specs
from minigraph.symbol.inference import Inventory, names_of
from minigraph.symbol.symbol import Symbol


class Network:
    """A symbol without its labels, its weights, and the shapes and types of its other variables.

    `free` lists the axes whose sizes are left open. None stands for all that can be.
    `mend` tells how to supply a variable that is missing.
    """

    def __init__(
        self,
        symbol: Symbol,
        params: Mapping[str, NDArray],
        shapes: Mapping[str, Any],
        dtypes: Mapping[str, Any],
        free: Sequence[Axis] | None,
        mend: str = "give the shape of {!r} if it is an input, or else its values",
    ) -> None:
        names = symbol.list_inputs()
        for name in (*shapes, *dtypes, *(name for name, _ in free or ())):
            if name not in names:
                mend = suggest(name, [each for each in names if each not in params])
                raise MXNetError(f"the model has no input {name!r}", mend)
        outputs = labels.without_heads(symbol._outputs)
        kept = labels.predictions(outputs, shapes)
        self.symbol = Symbol([outputs[at] for at in kept])
        self._output_names = [_output_name(symbol._outputs[at]) for at in kept]
        inventory = Inventory(self.symbol._outputs)
        names = names_of(inventory.variables)
        self.inputs = [name for name in shapes if name in names]
        # A checkpoint may hold an old batch of labels.
        self.weights = {
            n: params[n] for n in names if n in params and n not in shapes and not is_label(n)
        }
        known = {n: x.shape for n, x in self.weights.items()}
        known |= {name: _shape(name, shapes[name]) for name in self.inputs}
        if missing := [name for name in names if name not in known and not is_label(name)]:
            raise MXNetError(f"the model needs {name_some(missing)}", mend.format(missing[0]))
        types = {name: weight.dtype for name, weight in self.weights.items()}
        types |= {name: dtypes[name] for name in self.inputs if name in dtypes}
        specs = infer_specs(inventory, known, types, {})
        self.specs = {name: specs[name] for name in known}
        # These stay only for a loss of the user's own, which may not read them in inference.
        self._labels = specs.keys() - known.keys()
        self._mend = mend

        wanted = undecided_axes(inventory, known, self.inputs) if free is None else free
        types = {name: spec.dtype for name, spec in specs.items()}
        self.trials = Trials(inventory, known, types, self._existing(wanted))
        for name, axis in self._existing(free or ()):
            if (name, axis) not in self.trials.free:
                obstacle = str(self.trials.obstacles[name, axis]).partition(". To fix")[0]
                raise MXNetError(
                    f"axis {axis} of {name!r} cannot be left free. At a larger size, {obstacle}",
                    f"keep its size at {known[name][axis]}",
                )

    def _existing(self, axes: Sequence[Axis]) -> list[Axis]:
        axes = [(name, axis) for name, axis in dict.fromkeys(axes) if name in self.specs]
        for name, axis in axes:
            if name in self.weights:
                raise MXNetError(f"{name!r} is a weight, whose sizes cannot be left free")
            if not 0 <= axis < len(self.specs[name].shape):
                raise MXNetError(f"{name!r}, of shape {self.specs[name].shape}, has no axis {axis}")
        return axes

    def save(self, path: PathLike, with_shapes: bool = False) -> None:
        graphs = self.trials.graphs
        steps = zip(*(graph.nodes for graph in graphs), strict=True)
        variables = {each[0].name: self._tensor(each) for each in steps if each[0].is_variable}
        outputs = convert(graphs, variables)
        for node in ancestors([tensor.entry for tensor in outputs]) if self._labels else ():
            if node.is_variable and node.name in self._labels:
                raise MXNetError(f"the model needs {node.name!r}", self._mend.format(node.name))
        names = map(Names(self.inputs).fresh, self._output_names)
        inputs = {name: variables[name] for name in self.inputs}
        write_model(path, inputs, dict(zip(names, outputs, strict=True)), with_shapes)

    def _tensor(self, twins: Sequence[Node]) -> Tensor:
        """For one variable, as it is in each trial."""
        variable = twins[0]
        name, (shape, dtype, _) = variable.name, variable.specs[0]
        if name not in self.weights:
            histories = zip(*(twin.specs[0].shape for twin in twins), strict=True)
            sizes = [
                size if {size} == set(each) else 0
                for size, each in zip(shape, histories, strict=True)
            ]
            return Tensor(Entry(variable), dtype, tuple(sizes))
        weight = constant(self.weights[name].asnumpy(), dtype)
        weight.entry.node.origins = variable.origins
        return weight


def _shape(name: str, given: Any) -> Shape:
    try:
        shape = as_partial_shape(given)
    except (TypeError, ValueError, MXNetError):
        shape = None
    if shape is None or not is_known(shape):
        raise MXNetError(
            f"{given!r} is not a whole shape for {name!r}",
            "give a positive size for every axis, even for one that is to be left free",
        )
    return shape


def _output_name(entry: Entry) -> str:
    """As MXNet's exporter names it: fc_output is fc, and split_output1 is split1."""
    if entry.node.op.name == "RNN":
        return f"{entry.node.name}{entry.position or ''}"
    return re.sub(r"(?<=.)_output(\d*)$", r"\1", entry.name)
