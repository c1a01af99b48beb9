"""`minigraph export`."""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import minigraph as mx
from minigraph.base import FLOAT64, Array, MXNetError, as_dtype, is_floating
from minigraph.cli.arguments import add_command, add_named
from minigraph.cli.run import add_checkpoint, load_checkpoint, read_array
from minigraph.graph.attributes import parse_shape
from minigraph.graph.spec import Shape, format_shape

if TYPE_CHECKING:
    from minigraph.onnx.network import Network

# As a fraction of an output's largest value. Rounding in a deep network stays far below it.
_SUSPICIOUS = 1e-2


def add_commands(commands: Any) -> None:
    parser = add_command(commands, export)
    add_checkpoint(parser)
    parser.add_argument("--output", metavar="FILE.onnx", help="by default, PREFIX.onnx")
    add_named(parser, "--shape", "NAME=1,3,224,224", parse_shape, "the shape of one input")
    add_named(parser, "--input", "NAME=FILE.npy", str, "its shape, and values to compare on")
    add_named(parser, "--type", "NAME=int32", as_dtype, "its type, if not that of the weights")
    add_named(parser, "--free", "NAME=0,2,3", parse_shape, "its axes that may have any size")
    parser.add_argument(
        "--no-compare", dest="compare", action="store_false", help="do not run the result"
    )


def export(options: argparse.Namespace) -> None:
    """Convert a checkpoint to ONNX, and compare the result in ONNX Runtime."""
    from minigraph.onnx import files
    from minigraph.onnx.network import Network

    files.package()
    symbol, params = load_checkpoint(options)
    values = {name: read_array(path) for name, path in options.input}
    shapes = {name: array.shape for name, array in values.items()} | dict(options.shape)
    free = [(name, axis) for name, axes in options.free for axis in axes]
    mend = "add --shape {}=1,3,224,224, with that input's own sizes"
    network = Network(symbol, params, shapes, dict(options.type), free, mend)
    path = options.output or f"{options.prefix}.onnx"
    network.save(path)
    print(f"{files.summary(path)}\nWrote {path}.", flush=True)
    if options.compare:
        _compare(network, path, values)


def _compare(network: Network, path: str, values: Mapping[str, Array]) -> None:
    try:
        runtime = importlib.import_module("onnxruntime")
    except ImportError:
        print("To have its results compared with minigraph's, install onnxruntime.")
        return
    runtime.set_default_logger_severity(4)  # its errors also come as exceptions
    given = {name: spec.shape for name, spec in network.specs.items()}
    worst = 0.0
    for shapes in (given, network.trials.larger)[: 1 + bool(network.trials.free)]:
        inputs = _inputs(network, shapes, values)
        expected = _run(network, shapes, inputs)
        try:
            session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
            found = session.run(None, inputs)
        except Exception as error:  # its exceptions share no other base
            raise MXNetError(
                f"{path} is written, but ONNX Runtime cannot run it: {error}"
            ) from None
        difference, share = max(map(_difference, found, expected), key=lambda pair: pair[1])
        sizes = ", ".join(f"{name} {format_shape(x.shape)}" for name, x in inputs.items())
        print(
            f"With {sizes or 'no inputs'}, the largest difference from ONNX Runtime is "
            f"{difference:.2g}, which is {share:.2g} of that output's largest value."
        )
        worst = max(worst, share)
    if worst > _SUSPICIOUS:
        print(
            "That is more than rounding. It is harmless if the network draws random numbers, or "
            "sorts nearly equal scores: try real data, with --input."
        )


def _inputs(
    network: Network, shapes: Mapping[str, Shape], values: Mapping[str, Array]
) -> dict[str, Array]:
    """The user's values, repeated to fill each shape, or else noise that is valid as a length."""
    random, inputs = np.random.default_rng(0), {}
    for name in network.inputs:
        shape, dtype = shapes[name], network.specs[name].dtype
        noise = random.uniform(0, 1, shape) if is_floating(dtype) else np.ones(shape)
        if name in values and values[name].ndim == len(shape):
            noise = values[name][np.ix_(*map(np.mod, map(np.arange, shape), values[name].shape))]
        inputs[name] = noise.astype(dtype)
    return inputs


def _run(network: Network, shapes: Mapping[str, Shape], inputs: Mapping[str, Array]) -> list[Array]:
    dtypes = {name: spec.dtype for name, spec in network.specs.items()}
    sizes: dict[str, Any] = {name: shapes[name] for name in (*inputs, *network.weights)}
    executor = network.symbol.simple_bind(mx.cpu(), "null", dtypes, **sizes)
    arrays = {**executor.arg_dict, **executor.aux_dict}
    for name, value in (*network.weights.items(), *inputs.items()):
        arrays[name][:] = value
    return [output.asnumpy() for output in executor.forward()]


def _difference(found: Array, expected: Array) -> tuple[float, float]:
    """The largest, and its share of the largest value. NaN is like only NaN."""
    if found.shape != expected.shape:
        raise MXNetError(f"ONNX Runtime gives shape {found.shape}, and minigraph {expected.shape}")
    a, b = found.astype(FLOAT64), expected.astype(FLOAT64)
    differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
    gaps = abs(a[differs] - b[differs])
    largest = float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))
    return largest, largest / (float(abs(b[np.isfinite(b)]).max(initial=0)) or 1)
