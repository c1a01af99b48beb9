"""Export to ONNX, as `mx.onnx` and `mx.contrib.onnx`. See docs/onnx.md."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigraph import symbol
from minigraph.base import MXNetError, require_type
from minigraph.families.elementwise import Elementwise
from minigraph.formats.files import PathLike
from minigraph.frontend.names import name_some
from minigraph.gluon.block import Block
from minigraph.gluon.tracing import Traced
from minigraph.graph.names import is_label
from minigraph.graph.registry import OPERATORS
from minigraph.ndarray.ndarray import NDArray
from minigraph.ndarray.stored import load_named
from minigraph.onnx import files, labels
from minigraph.onnx.network import Network
from minigraph.onnx.rules.elementwise import WITHOUT_FUNCTIONS
from minigraph.onnx.table import RULES
from minigraph.onnx.trials import Axis
from minigraph.symbol.symbol import Symbol

__all__ = ["export_model", "get_model_metadata", "get_operator_support"]


def export_model(
    sym: Any,
    params: Any = None,
    in_shapes: Any = None,
    in_types: Any = np.float32,
    onnx_file_path: PathLike = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Any = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Any = None,
) -> PathLike:
    """Write a network's inference pass as an ONNX file, and return that file's path.

    sym: A symbol, its file, or a Gluon block.
    params: A .params file, a dict of arrays, or the pair of arg_params and aux_params. A block
        has its own.
    in_shapes, in_types: For the inputs that `params` lacks, in their order or by name. Labels need
        none, and one type may serve all. `input_shape` and `input_type` are their older names.
    verbose: Whether to print the file's inputs and outputs.
    dynamic: Whether to leave sizes free: those that are None in `dynamic_input_shapes`, or without
        that, all that the network allows.
    run_shape_inference: Whether the file also records the shapes of the values between nodes.
    """
    files.package()
    in_shapes = in_shapes if input_shape is None else input_shape
    in_types = in_types if input_type is None else input_type
    require_type(in_shapes, list | tuple | Mapping, "in_shapes", "a list with each input's shape")
    if dynamic_input_shapes is not None and not dynamic:
        raise MXNetError("dynamic_input_shapes is given, but not used", "add dynamic=True")
    sym = symbol.load(sym) if isinstance(sym, str | os.PathLike) else sym
    require_type(sym, Symbol | Block, "sym", "a Symbol, the path of one, or a Block")
    traced = None
    if isinstance(sym, Block):
        require_type(params, type(None), "params", "None for a block, which has its own")
        traced = Traced(sym, in_shapes)
        sym, weights, names = traced.symbol, traced.values(in_shapes), traced.inputs
    else:
        weights = _weights(params)
        names = [*in_shapes] if isinstance(in_shapes, Mapping) else _inputs(sym, weights, in_shapes)
    shapes = _by_name("in_shapes", in_shapes, names)
    several = isinstance(in_types, list | tuple | Mapping)
    dtypes = _by_name("in_types", in_types if several else [in_types] * len(names), names)
    free: list[Axis] | None = None if dynamic else []
    if dynamic_input_shapes is not None:
        free = _free_axes(_by_name("dynamic_input_shapes", dynamic_input_shapes, names), shapes)
    if traced:  # a block may take an input that it does not read
        shapes, dtypes = traced.by_name(shapes), traced.by_name(dtypes)
        free = free and [axis for axis in free if axis[0] in shapes]
    Network(sym, weights, shapes, dtypes, free).save(onnx_file_path, run_shape_inference)
    if verbose:
        print(files.summary(onnx_file_path))
    return onnx_file_path


def get_model_metadata(model_file: PathLike) -> dict[str, list[tuple[Any, ...]]]:
    """The (name, shape, ONNX's code for the type) of a file's inputs, as `input_tensor_data`, and
    the (name, shape) of its outputs, as `output_tensor_data`. A free size is 0."""
    inputs, outputs = files.read_ends(model_file)
    return {"input_tensor_data": [*inputs], "output_tensor_data": [each[:2] for each in outputs]}


def get_operator_support(opset_version: int | None = None) -> list[str]:
    """The operators that can be exported. Those that are made of them can be too."""
    if opset_version is not None and opset_version < files.OPSET:
        return []
    return sorted(
        name
        for name, op in OPERATORS.items()
        if op in RULES or op.name in labels.HEADS or issubclass(op, Elementwise)
        if op.name not in WITHOUT_FUNCTIONS
    )


def _weights(params: Any) -> dict[str, NDArray]:
    params = load_named(params) if isinstance(params, str | os.PathLike) else params
    weights = {}
    for group in params if isinstance(params, list | tuple) else [params]:
        require_type(group, Mapping, "params", "a path, a dict of NDArrays, or two such dicts")
        for key, array in group.items():
            require_type(array, NDArray, f"the parameter {key!r}", "an NDArray")
            weights[key[4:] if key.startswith(("arg:", "aux:")) else key] = array
    return weights


def _inputs(sym: Symbol, weights: Mapping[str, NDArray], shapes: Sequence[Any]) -> list[str]:
    """The inputs that some shapes are meant for. Scripts give shapes for no labels, or for some."""
    unset = [name for name in sym.list_inputs() if name not in weights]
    read = Symbol(labels.without_heads(sym._outputs)).list_inputs()
    needed = [name for name in unset if name in read and not is_label(name)]
    last = f"{sym._outputs[-1].node.name}_label"  # the only one that MXNet leaves out
    for names in needed, [n for n in unset if n != last], unset, [n for n in unset if n in read]:
        if len(names) == len(shapes):
            return names
    raise MXNetError(
        f"in_shapes has {len(shapes)} items, but the inputs that params lacks are "
        f"{name_some(needed) or 'none'}",
        "give a list with the shape of each input, and the values of every weight",
    )


def _by_name(subject: str, values: Any, names: Sequence[str]) -> dict[str, Any]:
    if isinstance(values, Mapping):
        return dict(values)
    if len(values) != len(names):
        raise MXNetError(f"{subject} has {len(values)} items for the inputs {name_some(names)}")
    return dict(zip(names, values, strict=True))


def _free_axes(patterns: Mapping[str, Any], shapes: Mapping[str, Any]) -> list[Axis]:
    """MXNet hands a pattern to ONNX, where a name is a free size too, and by custom so is -1."""
    free = []
    for name, pattern in patterns.items():
        require_type(pattern, list | tuple, "an item of dynamic_input_shapes", "a tuple")
        axes = [at for at, n in enumerate(pattern) if n is None or isinstance(n, str) or n < 1]
        shape = shapes.get(name, ())
        if len(shape) != len(pattern) or any(
            size != shape[at] for at, size in enumerate(pattern) if at not in axes
        ):
            raise MXNetError(
                f"dynamic_input_shapes has {pattern} for {name!r}, whose shape is {shape}",
                "repeat the shape, with None for each size that is free",
            )
        free += [(name, axis) for axis in axes]
    return free
