"""Which library or kernel runs a contraction, and how its operands are laid out for that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from minigraph.base import FLOAT32, FLOAT64
from minigraph.cuda.cublas import Cublas, Product
from minigraph.cuda.cudnn import Convolution, Winograd
from minigraph.cuda.general import TILE
from minigraph.cuda.launch import MOST_ITEMS
from minigraph.cuda.layer import ROLES, Layer
from minigraph.cuda.libraries import Libraries
from minigraph.cuda.tiles import Depthwise
from minigraph.families.contraction import Contraction, ConvolveData, WeightParts, add_bias
from minigraph.families.copy import (
    Copy,
    PackWeights,
    Region,
    assemble,
    copy_out,
    inverse,
    read_through,
)
from minigraph.families.reduce import sum_to
from minigraph.families.sweep import Axis
from minigraph.graph.build import apply
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import divide_up
from minigraph.runtime.options import BindOptions

# With fewer channels or filters, Winograd's transforms cost about what they save.
_WINOGRAD_CHANNELS = 32
# These do not depend on the device, so that the order of summation does not.
_LEAST_WEIGHT_BLOCKS = 256
_LEAST_WEIGHT_PIXELS = 1024


def lower_contraction(
    node: Node, libraries: Libraries, options: BindOptions
) -> Sequence[Entry] | None:
    layer = Layer.of(node)
    if layer is None:
        return None
    factors, bias = node.inputs[:2], node.inputs[2:]
    result = None
    if Depthwise.takes(layer):  # many times faster than cuDNN's in float32
        result = apply(Depthwise(**vars(layer)), *factors)
        result = sum_to(result, layer.result.shape, layer.dtype, any_order=True)
    elif options._allows("libraries") and all(x.size <= MOST_ITEMS for x in layer.specs.values()):
        result = _by_library(layer, factors, libraries, options)
    # The bias joins the map that follows. cuDNN could fuse a ReLU too, but that can lose a NaN.
    return [add_bias(result, bias)] if result else _by_general_kernel(node, layer)


def _by_library(
    layer: Layer, factors: Sequence[Entry], libraries: Libraries, options: BindOptions
) -> Entry | None:
    tf32 = layer.dtype == FLOAT32 and options.precision == "fast"
    is_strict = layer.dtype == FLOAT32 and not tf32
    is_product = all(map(_reads_one_pixel, layer.sweep))
    # On the tensor cores cuDNN skips pixels quickly. In strict float32 it takes milliseconds.
    prefers_cublas = is_product and (is_strict or not _skips_pixels(layer))
    if prefers_cublas and libraries.get(Cublas):
        return _by_cublas(layer, factors, tf32)
    if layer.sweep and layer.dtype != FLOAT64 and all(map(_is_plain, layer.sweep)):
        kinds = [Convolution]
        if is_strict and layer.tolerant and _suits_winograd(layer):
            kinds.insert(0, Winograd)
        for kind in kinds:
            if planned := libraries.ask_cudnn(kind(**vars(layer), tf32=tf32)):
                return _by_cudnn(planned, factors)
    return _by_cublas(layer, factors, tf32) if is_product and libraries.get(Cublas) else None


def _reads_one_pixel(axis: Axis) -> bool:
    return axis.kernel == 1 and axis.pad == 0 and (axis.outputs - 1) * axis.stride < axis.size


def _skips_pixels(layer: Layer) -> bool:
    return any(axis.size != axis.outputs for axis in layer.sweep)


def _is_plain(axis: Axis) -> bool:
    """Whether the outputs are the window's own. A Deconvolution's need not be."""
    room = axis.size + 2 * axis.pad - (axis.kernel - 1) * axis.dilation - 1
    return axis.pad >= 0 and axis.outputs == room // axis.stride + 1


def _suits_winograd(layer: Layer) -> bool:
    window = [(axis.kernel, axis.stride, axis.dilation, axis.pad <= 1) for axis in layer.sweep]
    is_wide = min(layer.channels, layer.filters) >= _WINOGRAD_CHANNELS
    return window == [(3, 1, 1, True)] * 2 and layer.groups == 1 and is_wide


def _by_cublas(layer: Layer, factors: Sequence[Entry], tf32: bool) -> Entry:
    """With a stride, the pixels that are read are copied out, and their gradients copied back."""
    data = layer.specs["data"].shape
    spans = [slice(0, axis.outputs * axis.stride, axis.stride) for axis in layer.sweep]
    pixels = Region.whole(data).sliced([slice(None), *spans])
    sweep = tuple(Axis(axis.outputs, axis.outputs) for axis in layer.sweep)
    product = Product(**vars(replace(layer, sweep=sweep)), tf32=tf32)
    if layer.writes != "data":
        return apply(product, copy_out(factors[0], pixels), factors[1])
    result = apply(product, *factors)
    return assemble(data, [(result, pixels)]) if _skips_pixels(layer) else result


def _by_cudnn(layer: Convolution, factors: Sequence[Entry]) -> Entry:
    operands = [
        _transposed(entry, layer.order(role), PackWeights if role == "weight" else Copy)
        for role, entry in zip(ROLES[layer.writes], factors, strict=False)
    ]
    result = apply(layer, *operands)
    return _transposed(result, inverse(layer.order(layer.writes)), Copy)


def _transposed(entry: Entry, axes: Sequence[int], kind: type[Copy]) -> Entry:
    """If the entry is itself a transpose, the two become one copy, or cancel."""
    if list(axes) == sorted(axes):
        return entry
    source, region = read_through(entry, entry.shape)
    return copy_out(source, region.permuted(axes), kind)


def _by_general_kernel(node: Node, layer: Layer) -> Sequence[Entry] | None:
    op = node.op
    assert isinstance(op, Contraction)
    if widened := op.widened(node.inputs):
        return widened
    if layer.writes == "weight":
        shape, dtype, _ = layer.result
        tiles = divide_up(shape[0], TILE) * divide_up(math.prod(shape[1:]), TILE)
        pixels = math.prod(layer.specs["output"].shape[:-1])
        each = max(divide_up(pixels, divide_up(_LEAST_WEIGHT_BLOCKS, tiles)), _LEAST_WEIGHT_PIXELS)
        parts = apply(WeightParts(op.sweep, op.groups, pixels=each), *node.inputs)
        return [sum_to(parts, shape, dtype, any_order=True)]
    return op.as_convolution(node.inputs) if isinstance(op, ConvolveData) else None
