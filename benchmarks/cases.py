"""What is timed. A case is a symbol as JSON, which each peer turns into its own kind of graph.

The peers' Pythons import this file and have no minigraph, so only the functions import it.
"""

from __future__ import annotations

import ast
import json
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray
PEAK_FLOPS = 1 << 32  # in one call of the contender that measures the FMA peak
ACTIVATIONS = ("relu", "sigmoid", "tanh", "softrelu", "leaky", "elu", "gelu")
WINDOWS: dict[str, dict[str, Any]] = {
    "3x3/2": {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)},
    "2x2/2": {"kernel": (2, 2), "stride": (2, 2)},
    "global": {"kernel": (1, 1), "global_pool": True},
}
LARGE_NETWORKS = ("resnet-18", "resnet-50", "mobilenet", "inception-bn")
LSTM_UNITS = 650
HEADS = 8  # of the Transformer's layer
CALLS = 100  # the smallest work is repeated, so that MXNet need not wait for each call
# Longer noise repeats, as a GPU's tensors would take seconds to draw. A prime keeps rows apart.
NOISE_PERIOD = 8_388_617


class Layer(NamedTuple):
    op: str
    name: str
    attrs: dict[str, Any]
    inputs: list[str]


class Case(NamedTuple):
    name: str
    symbol: str
    shapes: dict[str, list[int]]  # of every variable
    output_shape: list[int]
    gradients: list[str]  # the variables to differentiate; none means forward only
    is_network: bool = False
    flops: int = 0  # of direct convolutions and dense layers, and of their two gradients
    checkpoint: str = ""  # the file of trained values, if they are not to be random
    group: str = ""  # the report gives a mean for each group
    dtype: str = "float32"
    precision: str = ""  # of a network: "strict" is float32, and "fast" allows TF32 or bfloat16
    classes: int = 0  # if it is not 0, the input that `indices` names holds whole numbers below it
    indices: str = ""

    def layers(self) -> Iterator[Layer]:
        nodes = json.loads(self.symbol)["nodes"]
        for node in nodes:
            if node["op"] != "null":
                attrs = {key: _literal(text) for key, text in node.get("attrs", {}).items()}
                inputs = [nodes[reference[0]]["name"] for reference in node["inputs"]]
                yield Layer(node["op"], node["name"], attrs, inputs)

    def values(self) -> dict[str, Array]:
        """The same numbers in every process."""
        values = {name: _value(name, shape) for name, shape in self.shapes.items()}
        if self.indices:
            values[self.indices] = np.random.RandomState(0).randint(
                0, self.classes, self.shapes[self.indices]
            )
        return {name: value.astype(self.dtype, copy=False) for name, value in values.items()}

    def compared(self) -> list[str]:
        """Of a network's gradients only the last weight's: the early ones cross too many kinks."""
        if self.precision == "fast":
            return []  # rounding the factors moves even that one by a few percent
        kinds = "weight", "parameters"
        return [name for name in self.gradients if name == "data" or name.endswith(kinds)][-1:]

    def head(self) -> Array:
        return _noise("head", self.output_shape).astype(self.dtype, copy=False)

    def bytes_moved(self) -> int:
        """Each tensor once, and again as a gradient; an activation's backward reads one more."""
        elements = math.prod(self.shapes["data"]) + math.prod(self.output_shape)
        once = np.dtype(self.dtype).itemsize * elements
        saved = once // 2 if self.shapes["data"] == self.output_shape else 0
        return 2 * once + saved if self.gradients else once


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _noise(name: str, shape: list[int]) -> Array:
    random, size = np.random.RandomState(zlib.crc32(name.encode())), math.prod(shape)
    noise = random.standard_normal(min(size, NOISE_PERIOD)).astype("f4")
    return np.resize(noise, shape) if size > NOISE_PERIOD else noise.reshape(shape)


def _value(name: str, shape: list[int]) -> Array:
    """Sized so that a deep network's values neither vanish nor blow up."""
    noise = _noise(name, shape)
    if name.endswith(("gamma", "var")):
        return 1 + noise / 16
    if name.endswith("parameters"):
        return noise / np.float32(LSTM_UNITS**0.5)
    return noise if name == "data" else noise / np.float32(np.prod(shape[1:] or [100]) ** 0.5)


def network_cases(folder: Path | None = None, precision: str = "") -> Iterator[Case]:
    """Inference at batch 1 and 8, and forward plus backward."""
    rows = [(name, batch, False) for name in LARGE_NETWORKS for batch in (1, 8)]
    rows += [(name, 8, True) for name in LARGE_NETWORKS[:3]] + [("lenet", 64, True)]
    for name, batch, trains in rows:
        yield network_case(name, batch, trains, folder)._replace(precision=precision)


def gpu_network_cases(folder: Path | None = None) -> Iterator[Case]:
    """Inference at batch 1 and 64, and forward plus backward at 64, in each precision."""
    rows = [(name, batch, False) for name in LARGE_NETWORKS for batch in (1, 64)]
    rows += [(name, 64, True) for name in LARGE_NETWORKS]
    cases = [network_case(name, batch, trains, folder) for name, batch, trains in rows]
    for precision in "strict", "fast":
        for case in cases:
            yield case._replace(name=f"{case.name}, {precision}", precision=precision)


def network_case(name: str, batch: int, trains: bool, folder: Path | None = None) -> Case:
    """The network up to its scores."""
    from networks import load_network

    scores = load_network(name, folder).get_children()[0]
    data = (batch, 1, 28, 28) if name == "lenet" else (batch, 3, 224, 224)
    arguments, (output,), states = scores.infer_shape(data=data)
    names = scores.list_arguments() + scores.list_auxiliary_states()
    shapes = {name: [*shape] for name, shape in zip(names, arguments + states, strict=True)}
    learned = [name for name in scores.list_arguments() if name != "data"] * trains
    label = f"{name} batch {batch}, {'both' if trains else 'forward'}"
    flops = _count_flops(scores, shapes) * (3 if trains else 1)
    group = "training" if trains else "inference"
    return Case(label, scores.tojson(), shapes, [*output], learned, True, flops, group=group)


def sequence_cases() -> Iterator[Case]:
    """The two LSTM layers of a medium language model, and the same over a long sequence."""
    import minigraph as mx

    batch, units, layers = 32, LSTM_UNITS, 2
    symbol = mx.sym.RNN(
        mx.sym.Variable("data"), mode="lstm", state_size=units, num_layers=layers, name="lstm"
    )
    for steps in 35, 1000:
        arguments, (output,), _ = symbol.infer_shape(data=(steps, batch, units))
        shapes = dict(zip(symbol.list_arguments(), map(list, arguments), strict=True))
        flops = 2 * steps * batch * layers * 8 * units * units
        for suffix, learned in ("forward", []), ("both", ["data", "lstm_parameters"]):
            name, count = f"lstm {steps} steps, {suffix}", flops * (3 if learned else 1)
            yield Case(name, symbol.tojson(), shapes, [*output], learned, True, count)


def other_cases() -> Iterator[Case]:
    """Eager calls, and networks without convolutions. The symbol names a function of each peer."""

    def case(name: str, work: str, **shapes: list[int]) -> Case:
        return Case(name, work, shapes, shapes["data"], [], group="other")

    def dense(name: str, filters: int, channels: int) -> dict[str, list[int]]:
        return {f"{name}_weight": [filters, channels], f"{name}_bias": [filters]}

    yield case(f"a + a, 8x8, {CALLS} times", "add", data=[8, 8])
    yield case(f"ones and relu of {CALLS} new shapes", "new shapes", data=[1])
    yield case("softmax, 4096x1000", "softmax", data=[4096, 1000])
    yield case("topk, 4096x1000, k = 5", "topk", data=[4096, 1000])
    wide = {"data": [4, 8192], "weight": [4096, 8192], "bias": [4096]}
    yield case("eager FullyConnected, 4x8192 by 4096x8192", "dense", **wide)
    layers = dense("first", 1024, 784) | dense("second", 1024, 1024) | dense("last", 10, 1024)
    mlp = case("MLP, a step of SGD", "mlp", data=[128, 784], label=[128], **layers)
    yield mlp._replace(indices="label", classes=10)
    layers = dense("qkv", 1536, 512) | dense("out", 512, 512)
    layers |= dense("up", 2048, 512) | dense("down", 512, 2048)
    layers |= {
        f"{name}_{part}": [512] for name in ("first", "second") for part in ("gamma", "beta")
    }
    encoder = case("Transformer layer, forward", "encoder", data=[128, 8, 512], **layers)
    yield encoder
    yield encoder._replace(name="Transformer layer, both", gradients=[*encoder.shapes])
    table = {"data": [4096], "label": [4096, 128], "table_weight": [500_000, 128]}
    embedding = case("Embedding, a step of Adam", "embedding", **table)
    yield embedding._replace(indices="data", classes=500_000)


def new_shape(number: int) -> tuple[int, int]:
    """Small shapes, which repeat only after any cache has forgotten them."""
    return number % 97 + 1, number // 97 % 89 + 1


def trained_models(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The prefix and the inputs of each model in the folder's manifest.json that has weights."""
    for model in json.loads((folder / "manifest.json").read_text())["models"]:
        prefix = folder / model["name"] / "model"
        if Path(f"{prefix}-0000.params").exists():
            yield prefix, model["inputs"]


def model_cases(folder: Path) -> Iterator[Case]:
    """Trained checkpoints, at the input shapes that the manifest gives."""
    import minigraph as mx

    for prefix, inputs in trained_models(folder):
        symbol = mx.sym.load(f"{prefix}-symbol.json")
        shapes = {key: each["shape"] for key, each in inputs.items()}
        label = f"{prefix.parent.name} {'x'.join(map(str, next(iter(shapes.values()))))}"
        flops = _count_flops(symbol, shapes)
        yield Case(label, symbol.tojson(), shapes, [1], [], True, flops, f"{prefix}-0000.params")


def _count_flops(symbol: Any, shapes: dict[str, list[int]]) -> int:
    inner = symbol.get_internals()
    sizes = inner.infer_shape_partial(**{name: tuple(each) for name, each in shapes.items()})[1]
    found = dict(zip(inner.list_outputs(), sizes, strict=True))
    return sum(
        2 * math.prod(found[f"{layer.name}_output"]) * math.prod(found[layer.inputs[1]][1:])
        for layer in Case("", symbol.tojson(), {}, [], []).layers()
        if layer.op in ("Convolution", "FullyConnected")
    )


def operator_cases() -> Iterator[Case]:
    """Activations and pooling, forward, and forward plus backward."""
    yield from activation_cases("relu 3x500x500", "relu", (3, 500, 500))
    for kind in ACTIVATIONS:
        yield from activation_cases(kind, kind, (32, 64, 56, 56))
    for kind in "max", "avg":
        yield from pooling_cases(f"{kind} pool", kind, "3x3/2", (8, 64, 112, 112))


def gpu_operator_cases() -> Iterator[Case]:
    """The tensors are several times a GPU's L2 cache, so that its memory sets the speed."""
    images, features = (64, 64, 112, 112), (512, 2048, 7, 7)
    cases = [
        case for kind in ACTIVATIONS for case in activation_cases(kind, kind, (256, 64, 56, 56))
    ]
    for kind, window in ("max", "3x3/2"), ("avg", "3x3/2"), ("max", "2x2/2"), ("avg", "global"):
        shape = features if window == "global" else images
        cases += pooling_cases(f"{kind} pool {window}", kind, window, shape)
    for dtype in "float32", "float16":
        for case in cases:
            yield case._replace(name=f"{case.name}, {dtype}", dtype=dtype)


def activation_cases(name: str, kind: str, shape: tuple[int, ...]) -> Iterator[Case]:
    import minigraph as mx

    data = mx.sym.Variable("data")
    if kind in ("leaky", "elu", "gelu"):
        symbol = mx.sym.LeakyReLU(data, act_type=kind, slope=0.25)
    else:
        symbol = mx.sym.Activation(data, act_type=kind)
    yield from _forward_and_both(name, symbol, shape, "activations")


def pooling_cases(name: str, kind: str, window: str, nchw: tuple[int, ...]) -> Iterator[Case]:
    import minigraph as mx

    data, (n, c, h, w) = mx.sym.Variable("data"), nchw
    for layout, shape in ("NCHW", nchw), ("NHWC", (n, h, w, c)):
        symbol = mx.sym.Pooling(data, pool_type=kind, layout=layout, **WINDOWS[window])
        yield from _forward_and_both(f"{name} {layout}", symbol, shape, "pooling")


def _forward_and_both(name: str, symbol: Any, shape: tuple[int, ...], group: str) -> Iterator[Case]:
    shapes, output = {"data": [*shape]}, [*symbol.infer_shape(data=shape)[1][0]]
    for suffix, gradients in ("forward", []), ("both", ["data"]):
        yield Case(f"{name}, {suffix}", symbol.tojson(), shapes, output, gradients, group=group)
