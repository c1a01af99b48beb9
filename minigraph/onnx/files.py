"""Writing and reading .onnx files, with the package `onnx`."""

from __future__ import annotations

import hashlib
import importlib
import os
import zlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from minigraph.base import Array, MXNetError
from minigraph.formats.files import Chunks, PathLike, write_files
from minigraph.graph.node import Entry, Node, ancestors
from minigraph.graph.spec import Shape, format_shape
from minigraph.onnx.tensors import Constant, Operation, Tensor, node

# The oldest that has all the operators which the rules use, so that most runtimes can load it.
OPSET, _IR_VERSION = 17, 8
_MAX_BYTES = (1 << 31) - (1 << 26)  # of weights: protobuf's limit, less room for the nodes
_SMALL = 256  # shape inference must see the values of such constants, which may be sizes

End = tuple[str, Shape, int]  # an input's or output's name, shape and code for its type


def package() -> Any:
    try:
        return importlib.import_module("onnx")
    except ImportError as error:
        mend = "install minigraph's extra 'onnx', or the package onnx"
        raise MXNetError(f"ONNX files need the package onnx: {error}", mend) from None


class Names:
    """Hands out names, each only once."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._uses = Counter(taken)

    def fresh(self, stem: str) -> str:
        name = stem
        while self._uses[name]:
            name = f"{stem}_{self._uses[stem]}"
            self._uses[stem] += 1
        self._uses[name] += 1
        return name


class _Writer:
    """Lists the nodes and constants that the outputs need. Equal ones are listed once."""

    def __init__(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[str, Array] = {}
        self._unused = Names([*inputs, *outputs])
        self._names = {tensor.entry: name for name, tensor in inputs.items()}
        self._seen: dict[Hashable, Node] = {}
        roots = []
        for name, tensor in outputs.items():
            if tensor.entry in self._names or tensor.value is not None:
                tensor = node("Identity", tensor)
            self._names[tensor.entry] = name
            roots.append(tensor.entry)
        for each in ancestors(roots):
            if isinstance(each.op, Constant):
                self._add_constant(each, np.asarray(each.op.value, order="C"))
            elif isinstance(each.op, Operation):
                self._add_operation(each, each.op)

    def _is_new(self, made: Node, key: Hashable) -> bool:
        first = self._seen.setdefault(key, made)
        if first is made or any(entry in self._names for entry in made.entries):
            return True
        self._names |= {e: self._names[Entry(first, e.position)] for e in made.entries}
        return False

    def _add_constant(self, made: Node, value: Array) -> None:
        is_weight = made.origins[0].operator == "null"  # which keeps its own name
        key = made if is_weight else (value.dtype, value.shape, hashlib.sha256(value.data).digest())
        if self._is_new(made, key):
            name = self._unused.fresh(made.name if is_weight else f"{made.name}/constant")
            self._names[Entry(made)], self.constants[name] = name, value

    def _add_operation(self, made: Node, op: Operation) -> None:
        inputs = [self._names[entry] for entry in made.inputs]
        key = made if op.kind.startswith("Random") else (repr(op), *inputs)
        if not op.kind:
            self._names[Entry(made)] = ""
        elif self._is_new(made, key):
            name = self._unused.fresh(f"{made.name}/{op.kind}")
            for entry in made.entries:
                if entry not in self._names:
                    self._names[entry] = self._unused.fresh(name) if entry.position else name
            outputs = [self._names[entry] for entry in made.entries]
            attrs = {k: _code(x) if isinstance(x, np.dtype) else x for k, x in op.attrs.items()}
            if op.kind.startswith("Random"):  # ONNX Runtime's own seeds give alike first draws
                attrs["seed"] = float(zlib.crc32(name.encode()) >> 8)
            self.nodes.append(package().helper.make_node(op.kind, inputs, outputs, name, **attrs))


def _code(dtype: Any) -> int:
    return int(package().helper.np_dtype_to_tensor_dtype(dtype))


def write_model(
    path: PathLike, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor], with_shapes: bool
) -> None:
    """Check a model and save it. `with_shapes` records the shapes that ONNX can infer."""
    onnx, writer = package(), _Writer(inputs, outputs)
    describe, store = onnx.helper.make_tensor_value_info, onnx.numpy_helper.from_array
    large = {name: value for name, value in writer.constants.items() if value.size > _SMALL}
    # Until the model has been checked, its weights stand among its inputs, and are not copied.
    graph = onnx.helper.make_graph(
        writer.nodes,
        "minigraph",
        [
            describe(name, _code(x.dtype), [n or f"{name}_{at}" for at, n in enumerate(x.shape)])
            for name, x in inputs.items()
        ]
        + [describe(name, _code(value.dtype), value.shape) for name, value in large.items()],
        [
            describe(name, _code(x.dtype), [n or None for n in x.shape])
            for name, x in outputs.items()
        ],
        [store(value, name) for name, value in writer.constants.items() if name not in large],
    )
    versions = {"ir_version": _IR_VERSION, "opset_imports": [onnx.helper.make_opsetid("", OPSET)]}
    model = onnx.helper.make_model(graph, producer_name="minigraph", **versions)
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise MXNetError(f"ONNX does not allow this model: {error}") from None
    if with_shapes:
        model = onnx.shape_inference.infer_shapes(model)
    del model.graph.input[len(inputs) :]

    files: dict[PathLike, Chunks] = {}
    if sum(value.nbytes for value in large.values()) > _MAX_BYTES:
        beside = f"{os.fspath(path)}.data"
        files[beside] = [value.data for value in large.values()]
        _point_to(os.path.basename(beside), large, model.graph)
    else:
        model.graph.initializer.extend(store(value, name) for name, value in large.items())
    write_files({**files, path: [model.SerializeToString()]})


def _point_to(location: str, weights: Mapping[str, Array], graph: Any) -> None:
    """List weights that lie, one after another, in a file of their own."""
    offset = 0
    for name, value in weights.items():
        tensor = graph.initializer.add(name=name, data_type=_code(value.dtype), dims=value.shape)
        tensor.data_location = tensor.EXTERNAL
        for key, item in ("location", location), ("offset", offset), ("length", value.nbytes):
            tensor.external_data.add(key=key, value=str(item))
        offset += value.nbytes


def read_ends(path: PathLike) -> tuple[list[End], list[End]]:
    """A file's inputs and outputs."""
    onnx = package()
    damaged = importlib.import_module("google.protobuf.message").DecodeError
    try:
        graph = onnx.load_model(path, format="protobuf", load_external_data=False).graph
    except (damaged, UnicodeDecodeError):
        graph = None
    if graph is None or not graph.output:
        raise MXNetError(f"{os.fspath(path)} is not an ONNX model, or is truncated or damaged")

    def described(end: Any) -> End:
        kind = end.type.tensor_type
        return end.name, tuple(size.dim_value for size in kind.shape.dim), kind.elem_type

    weights = {tensor.name for tensor in graph.initializer}
    inputs = [described(end) for end in graph.input if end.name not in weights]
    return inputs, [*map(described, graph.output)]


def summary(path: PathLike) -> str:
    dtype = package().helper.tensor_dtype_to_np_dtype
    return "\n".join(
        f"{side} {name}: {format_shape(shape)} {dtype(code)}"
        for side, ends in zip(("input", "output"), read_ends(path), strict=True)
        for name, shape, code in ends
    )
