"""`minigraph run`."""

from __future__ import annotations

import argparse
import glob
import io
import time
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

import minigraph as mx
from minigraph.base import Array, MXNetError, suggest
from minigraph.cli.arguments import add_command, add_named
from minigraph.formats.files import write_files
from minigraph.frontend.names import name_some
from minigraph.graph.names import is_label
from minigraph.graph.spec import format_shape
from minigraph.runtime.backend import backend_for
from minigraph.symbol.executor import Executor
from minigraph.symbol.symbol import Symbol
from minigraph.train.checkpoint import params_path, read_params, symbol_path


def add_commands(commands: Any) -> None:
    parser = add_command(commands, run)
    add_checkpoint(parser)
    add_named(parser, "--input", "NAME=FILE.npy", str, "the values of one input")
    parser.add_argument("--output", metavar="FILE.npz", help="where to save the outputs, by name")


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prefix", help="as in PREFIX-symbol.json and PREFIX-0000.params")
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--epoch", type=int, help="by default, the last one saved")
    weights.add_argument("--params", metavar="FILE.params", help="weights under another name")


def load_checkpoint(options: argparse.Namespace) -> tuple[Symbol, dict[str, Any]]:
    """The symbol, and all its stored arrays."""
    symbol = mx.sym.load(symbol_path(options.prefix))
    epoch = _last_epoch(options.prefix) if options.epoch is None else options.epoch
    args, states = read_params(options.params or params_path(options.prefix, epoch))
    return symbol, {**args, **states}


def run(options: argparse.Namespace) -> None:
    """Run a checkpoint on some inputs."""
    symbol, stored = load_checkpoint(options)
    inputs = {name: read_array(path) for name, path in options.input}
    start = time.perf_counter()
    executor = _bind(symbol, stored, inputs)
    bound = time.perf_counter()
    arrays = [output.asnumpy() for output in executor.forward()]
    done = time.perf_counter()

    outputs: dict[str, Array] = {}
    for number, (name, array) in enumerate(zip(symbol.list_outputs(), arrays, strict=True)):
        outputs[f"{name}_{number}" if name in outputs else name] = array
    if options.output:
        write_files({options.output: [_archive(outputs)]})
    for name, array in outputs.items():
        print(f"{name}: {format_shape(array.shape)} {array.dtype}")
    print(
        f"Ran in {(done - bound) * 1e3:.1f} ms on the {backend_for(mx.cpu()).name} back end, "
        f"after {(bound - start) * 1e3:.0f} ms to bind."
    )


def _last_epoch(prefix: str) -> int:
    paths = glob.glob(f"{glob.escape(prefix)}-*.params")
    numbers = [path.removesuffix(".params")[len(prefix) + 1 :] for path in paths]
    return max((int(number) for number in numbers if number.isdecimal()), default=0)


def read_array(path: str) -> Array:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)  # a header may claim any size
    except (ValueError, OverflowError, EOFError, zipfile.BadZipFile):
        array = None
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        raise MXNetError(f"{path} is not a .npy file of numbers", "write it with numpy.save")
    if not array.size or not array.ndim:
        raise MXNetError(f"{path} holds an array of shape {array.shape}, which cannot be an input")
    return array


def _bind(symbol: Symbol, stored: Mapping[str, Any], inputs: Mapping[str, Array]) -> Executor:
    names = symbol.list_inputs()
    open_names = [name for name in names if name not in stored]
    for name in inputs:
        if name not in names:
            raise MXNetError(f"the model has no input {name!r}", suggest(name, open_names))
    # A checkpoint may hold an old batch of labels or data, whose shape no longer applies.
    values = {name: stored[name] for name in names if name in stored and not is_label(name)}
    dtypes = {name: value.dtype for name, value in values.items()}
    values.update(inputs)
    absent = [name for name in names if name not in values]
    missing = [name for name in absent if not is_label(name)]
    if not missing:
        shapes = {name: value.shape for name, value in values.items()}
        executor = symbol.simple_bind(mx.cpu(), "null", dtypes, **shapes)
        read = {tensor.name for tensor in executor.memory_plan.tensors if tensor.home == "input"}
        missing = [name for name in absent if name in read]
    if missing:
        raise MXNetError(
            f"the model needs {name_some(missing)}", f"add --input {missing[0]}=FILE.npy"
        )
    for name, array in {**executor.arg_dict, **executor.aux_dict}.items():
        array[:] = values.get(name, 0)
    return executor


def _archive(arrays: Mapping[str, Array]) -> bytes:
    """What numpy.savez writes, but for any names."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
    return buffer.getvalue()
