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
LARGE_NETWORKS = ("resnet-18", "resnet-50", "mobilenet", "inception-bn")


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

    def layers(self) -> Iterator[Layer]:
        nodes = json.loads(self.symbol)["nodes"]
        for node in nodes:
            if node["op"] != "null":
                attrs = {key: _literal(text) for key, text in node.get("attrs", {}).items()}
                inputs = [nodes[reference[0]]["name"] for reference in node["inputs"]]
                yield Layer(node["op"], node["name"], attrs, inputs)

    def values(self) -> dict[str, Array]:
        """The same numbers in every process."""
        return {name: _value(name, shape) for name, shape in self.shapes.items()}

    def compared(self) -> list[str]:
        """Of a network's gradients only the last weight's: the early ones cross too many kinks."""
        return [name for name in self.gradients if name == "data" or name.endswith("weight")][-1:]

    def head(self) -> Array:
        return _noise("head", self.output_shape)

    def bytes_moved(self) -> int:
        """Each tensor once, and again as a gradient; an activation's backward reads one more."""
        once = 4 * int(np.prod(self.shapes["data"]) + np.prod(self.output_shape))
        saved = once // 2 if self.shapes["data"] == self.output_shape else 0
        return 2 * once + saved if self.gradients else once


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _noise(name: str, shape: list[int]) -> Array:
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape).astype("f4")


def _value(name: str, shape: list[int]) -> Array:
    """Sized so that a deep network's values neither vanish nor blow up."""
    noise = _noise(name, shape)
    if name.endswith(("gamma", "var")):
        return 1 + noise / 16
    return noise if name == "data" else noise / np.float32(np.prod(shape[1:] or [100]) ** 0.5)


def network_cases(folder: Path | None = None) -> Iterator[Case]:
    """Inference at batch 1 and 8, and forward plus backward."""
    rows = [(name, batch, False) for name in LARGE_NETWORKS for batch in (1, 8)]
    rows += [(name, 8, True) for name in LARGE_NETWORKS[:3]] + [("lenet", 64, True)]
    for name, batch, trains in rows:
        yield network_case(name, batch, trains, folder)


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
    return Case(label, scores.tojson(), shapes, [*output], learned, True, flops)


def model_cases(folder: Path) -> Iterator[Case]:
    """Trained checkpoints, at the input shapes that the folder's manifest.json gives."""
    import minigraph as mx

    for model in json.loads((folder / "manifest.json").read_text())["models"]:
        name = model["name"]
        if (checkpoint := folder / name / "model-0000.params").exists():
            symbol = mx.sym.load(folder / name / "model-symbol.json")
            shapes = {key: each["shape"] for key, each in model["inputs"].items()}
            label = f"{name} {'x'.join(map(str, next(iter(shapes.values()))))}"
            flops = _count_flops(symbol, shapes)
            yield Case(label, symbol.tojson(), shapes, [1], [], True, flops, str(checkpoint))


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
    import minigraph as mx

    data, large = mx.sym.Variable("data"), (32, 64, 56, 56)
    rows = [("relu 3x500x500", mx.sym.Activation(data, act_type="relu"), (3, 500, 500))]
    for kind in "relu", "sigmoid", "tanh", "softrelu":
        rows.append((kind, mx.sym.Activation(data, act_type=kind), large))
    for kind in "leaky", "elu", "gelu":
        rows.append((kind, mx.sym.LeakyReLU(data, act_type=kind, slope=0.25), large))
    for kind in "max", "avg":
        for layout, shape in ("NCHW", (8, 64, 112, 112)), ("NHWC", (8, 112, 112, 64)):
            window = {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)}
            pooled = mx.sym.Pooling(data, pool_type=kind, layout=layout, **window)
            rows.append((f"{kind} pool {layout}", pooled, shape))
    for name, symbol, shape in rows:
        output = [*symbol.infer_shape(data=shape)[1][0]]
        for suffix, gradients in ("forward", []), ("both", ["data"]):
            yield Case(f"{name}, {suffix}", symbol.tojson(), {"data": [*shape]}, output, gradients)
