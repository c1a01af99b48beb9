"""What a peer's user would work out once, before running a network many times."""

from __future__ import annotations

import collections

import numpy as np
from cases import Array, Case, Layer


def fold_constants(case: Case) -> tuple[list[Layer], dict[str, Array]]:
    """The case's layers and values, with each fixed gamma set to one.

    For inference, a BatchNorm that is the only reader of a convolution becomes part of it.
    """
    original, values = list(case.layers()), case.values()
    readers = collections.Counter(name for layer in original for name in layer.inputs)
    layers: dict[str, Layer] = {}
    for layer in original:
        if layer.op == "BatchNorm":
            if layer.attrs.get("fix_gamma", True):
                values[layer.inputs[1]][:] = 1
                layer = layer._replace(attrs={**layer.attrs, "fix_gamma": False})
            source = layers.get(layer.inputs[0])
            foldable = source and source.op == "Convolution" and readers[source.name] == 1
            if foldable and not case.gradients:
                layer = _fold(layers.pop(layer.inputs[0]), layer, values)
        layers[layer.name] = layer
    return [*layers.values()], values


def _fold(convolution: Layer, norm: Layer, values: dict[str, Array]) -> Layer:
    """A convolution that does the work of both. Its weight and bias are added to `values`."""
    gamma, beta, mean, variance = (values[name] for name in norm.inputs[1:])
    weight, *bias = (values[name] for name in convolution.inputs[1:])
    scale = gamma / np.sqrt(variance + norm.attrs.get("eps", 1e-3))
    names = [f"{norm.name}_folded_weight", f"{norm.name}_folded_bias"]
    values[names[0]] = weight * scale[:, None, None, None]
    values[names[1]] = beta + scale * (bias[0] - mean if bias else -mean)
    attrs = {**convolution.attrs, "no_bias": False}
    return Layer("Convolution", norm.name, attrs, [convolution.inputs[0], *names])
