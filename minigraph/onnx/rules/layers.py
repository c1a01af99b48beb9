"""Contractions, normalisations and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minigraph.base import FLOAT64
from minigraph.graph.formula import working_type
from minigraph.graph.spec import channels_last_order, is_known
from minigraph.onnx.table import NEEDS_FIXED_SIZES, Result, by_definition, refuse_if, rule
from minigraph.onnx.tensors import Tensor, arange, constant, node, where
from minigraph.ops.convolution import Convolving, Deconvolution, FullyConnected
from minigraph.ops.moments import Moments, Normalize
from minigraph.ops.normalization import LRN, BatchNorm, InstanceNorm, LayerNorm
from minigraph.ops.product import BatchDot, Dot, _MatrixProduct
from minigraph.ops.rules import Layout, is_channels_last
from minigraph.ops.softmax import Softmax


def channels_first(x: Tensor, layout: Layout | None) -> Tensor:
    """ONNX has only this layout."""
    order = (0, x.rank - 1, *range(1, x.rank - 1)) if is_channels_last(layout) else range(x.rank)
    return x.transpose(*order).shaped(tuple(x.shape[axis] for axis in order))


def in_layout(x: Tensor, layout: Layout | None) -> Tensor:
    return x.transpose(*channels_last_order(len(layout or ""))) if is_channels_last(layout) else x


@rule("FullyConnected")
def _dense(op: FullyConnected, out: Result, x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
    if op.flatten or x.rank == 2:
        return node("Gemm", x if x.rank == 2 else node("Flatten", x), weight, *bias, transB=1)
    product = node("MatMul", x, weight.transpose(1, 0))
    return product + bias[0] if bias else product


@rule("Convolution Deconvolution")
def _convolution(op: Convolving, out: Result, x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
    x, weight = channels_first(x, op.layout), channels_first(weight, op.layout)
    _, kernel, strides, pads, dilations = zip(*op.settings(x.shape[2:]), strict=True)
    window: dict[str, Any] = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    ends = _ends_of_transpose(op, x) if isinstance(op, Deconvolution) else {"pads": pads * 2}
    kind = "ConvTranspose" if isinstance(op, Deconvolution) else "Conv"
    return in_layout(node(kind, x, weight, *bias, group=op.num_group, **window, **ends), op.layout)


def _ends_of_transpose(op: Deconvolution, x: Tensor) -> dict[str, Any]:
    refuse_if(any(op.target_shape) and not is_known(x.shape[2:]), NEEDS_FIXED_SIZES)
    # Without a target_shape, the pads are the same for any size that is large enough.
    sweep = op.sweep(tuple(size or 1 << 32 for size in x.shape[2:]))
    after = [
        (a.outputs - 1) * a.stride + (a.kernel - 1) * a.dilation + 1 - a.pad - a.size for a in sweep
    ]
    beyond = [max(-cut, 0) for cut in after]
    refuse_if(any(n >= a.stride for n, a in zip(beyond, sweep, strict=True)), "adj is too large")
    return {"pads": [a.pad for a in sweep] + [max(n, 0) for n in after], "output_padding": beyond}


def swapped(x: Tensor, swap: bool = True) -> Tensor:
    """Each matrix in the last two axes, transposed."""
    return x.transpose(*range(x.rank - 2), x.rank - 1, x.rank - 2) if swap else x


@rule("dot batch_dot", _MatrixProduct)
def _dot(op: Dot, out: Result, lhs: Tensor, rhs: Tensor) -> Tensor:
    if isinstance(op, BatchDot) or lhs.rank == rhs.rank == 2:
        return node("MatMul", swapped(lhs, op.transpose_a), swapped(rhs, op.transpose_b))

    def rows(x: Tensor, sums_first: bool) -> Tensor:
        if sums_first:
            return x.reshape(x.sizes[0], -1).transpose(1, 0)
        return x.reshape(-1, x.sizes[-1])

    product = node("Gemm", rows(lhs, op.transpose_a), rows(rhs, not op.transpose_b), transB=1)
    left = lhs.sizes[1:] if op.transpose_a else lhs.sizes[:-1]
    right = rhs.sizes[:-1] if op.transpose_b else rhs.sizes[1:]
    return product.reshape(*(left + right or [1]))


@rule("BatchNorm _contrib_SyncBatchNorm")
def _batch_norm(
    op: BatchNorm, out: Result, x: Tensor, gamma: Tensor, *rest: Tensor
) -> Tensor | None:
    if op.channel_axis(x.rank) != 1 or op.output_mean_var or not is_known(gamma.shape):
        return None
    gamma = constant([1] * gamma.shape[0], gamma.dtype) if op.fix_gamma else gamma
    return node("BatchNormalization", x.widened(), gamma, *rest, epsilon=float(op.eps))


@rule("LayerNorm")
def _layer_norm(op: LayerNorm, out: Result, x: Tensor, *learned: Tensor) -> Tensor | None:
    if op.channel_axis(x.rank) != x.rank - 1 or op.output_mean_var:
        return None
    return node("LayerNormalization", x, *learned, axis=-1, epsilon=float(op.eps))


@rule("InstanceNorm")
def _instance_norm(op: InstanceNorm, out: Result, *inputs: Tensor) -> Tensor:
    return node("InstanceNormalization", *inputs, epsilon=float(op.eps))


@rule(Moments)
def _moments(op: Moments, out: Result, x: Tensor) -> Sequence[Tensor]:
    mean = x.widened().reduce("Mean", op.axes)
    centred = x.widened() - mean
    variance = (centred * centred).reduce("Mean", op.axes)
    return mean, node("Sqrt", variance + op.eps), variance


@rule(Normalize)
def _normalize(op: Normalize, out: Result, *inputs: Tensor) -> Tensor:
    x, gamma, beta, mean, spread = (each.cast(working_type(out.dtype)) for each in inputs)
    return (x - mean) / (
        node("Sqrt", spread + op.eps) if op.axes is None else spread
    ) * gamma + beta


@rule("L2Normalization")
def _l2_normalization(op: Any, out: Result, x: Tensor) -> Tensor:
    axes = range(2 if op.mode == "spatial" else 1, 2 if op.mode == "channel" else x.rank)
    x = x.widened()
    return x / node("Sqrt", (x * x).reduce("Sum", axes) + op.eps)


@rule("LRN")
def _lrn(op: LRN, out: Result, x: Tensor) -> Tensor:
    image = x if x.rank == 4 else x.reshape(0, 0, -1, 1)
    numbers: dict[str, Any] = {
        "alpha": float(op.alpha),
        "beta": float(op.beta),
        "bias": float(op.knorm),
    }
    result = node("LRN", image, size=op.nsize, **numbers)
    return result if x.rank == 4 else result.reshape(*x.sizes)


@rule("softmax softmin log_softmax")
def _softmax(op: Softmax, out: Result, x: Tensor, length: Tensor | None = None) -> Tensor:
    kind, axis = "LogSoftmax" if op.name == "log_softmax" else "Softmax", op.axis % x.rank
    temperature = op.sign * (op.temperature or 1)
    scores = x.cast(working_type(x.dtype, out.dtype))
    scores = scores if temperature == 1 else scores / temperature
    if length is None:
        return node(kind, scores, axis=axis)
    ends = length.cast(FLOAT64).unsqueeze(axis) if x.rank > 1 else length.cast(FLOAT64)
    inside = arange(x.sizes[axis], x.rank - axis - 1).cast(FLOAT64) < ends
    return where(inside, node(kind, where(inside, scores, -math.inf), axis=axis), 0)


@rule("SoftmaxActivation")
def _softmax_activation(op: Any, out: Result, x: Tensor) -> Tensor:
    refuse_if(x.rank < 2, "its data needs a batch axis and a class axis")
    if op.mode == "channel" or x.rank == 2:
        return node("Softmax", x, axis=1)
    return node("Softmax", node("Flatten", x), axis=1).reshape(*x.sizes)


by_definition("GroupNorm moments _contrib_BatchNormWithReLU IdentityAttachKLSparseReg")
by_definition("_linalg_gemm _linalg_gemm2 _linalg_syrk khatri_rao")
