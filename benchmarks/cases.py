"""What is timed. A case is a symbol as JSON, which each peer turns into its own kind of graph."""

from __future__ import annotations

import ast
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray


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
    except ValueError:
        return text


def _noise(name: str, shape: list[int]) -> Array:
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape).astype("f4")


def _value(name: str, shape: list[int]) -> Array:
    """Sized so that a deep network's values neither vanish nor blow up."""
    noise = _noise(name, shape)
    if name.endswith(("gamma", "var")):
        return 1 + noise / 16
    return noise if name == "data" else noise / np.float32(np.prod(shape[1:] or [100]) ** 0.5)


def network_cases(folder: Path) -> Iterator[Case]:
    """Inference at batch 1 and 8, and forward plus backward, up to the scores."""
    import minigraph as mx

    large = ("resnet-18", "resnet-50", "mobilenet", "inception-bn")
    rows = [(name, batch, False) for name in large for batch in (1, 8)]
    rows += [(name, 8, True) for name in large[:3]] + [("lenet", 64, True)]
    for name, batch, trains in rows:
        scores = mx.sym.load(folder / f"{name}-symbol.json").get_children()[0]
        data = (batch, 1, 28, 28) if name == "lenet" else (batch, 3, 224, 224)
        arguments, (output,), states = scores.infer_shape(data=data)
        names = scores.list_arguments() + scores.list_auxiliary_states()
        shapes = {name: [*shape] for name, shape in zip(names, arguments + states, strict=True)}
        learned = [name for name in scores.list_arguments() if name != "data"] * trains
        label = f"{name} batch {batch}, {'both' if trains else 'forward'}"
        yield Case(label, scores.tojson(), shapes, [*output], learned, is_network=True)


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
