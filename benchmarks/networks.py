"""The networks that are measured. Each takes images as `data`, and ends in a SoftmaxOutput.

LeNet takes 1x28x28 images and has 10 classes. The others take 3x224x224 and have 1000.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import minigraph as mx
from minigraph.symbol import Symbol

S = mx.sym


def _window(size: int, stride: int, padded: bool) -> dict[str, tuple[int, int]]:
    pad = size // 2 if padded else 0
    return {"kernel": (size, size), "stride": (stride, stride), "pad": (pad, pad)}


def _conv(
    x: Symbol, filters: int, size: int, stride: int = 1, padded: bool = True, **attrs: Any
) -> Symbol:
    return S.Convolution(x, num_filter=filters, **_window(size, stride, padded), **attrs)


def _pool(x: Symbol, kind: str, size: int, stride: int, padded: bool = False) -> Symbol:
    return S.Pooling(x, pool_type=kind, **_window(size, stride, padded))


def _relu(x: Symbol) -> Symbol:
    return S.Activation(x, act_type="relu")


def _classify(features: Symbol, classes: int = 1000) -> Symbol:
    return S.SoftmaxOutput(S.FullyConnected(features, num_hidden=classes), name="softmax")


def lenet() -> Symbol:
    x = S.Variable("data")
    for filters in 20, 50:
        x = _pool(S.Activation(_conv(x, filters, 5, padded=False), act_type="tanh"), "max", 2, 2)
    hidden = S.FullyConnected(S.Flatten(x), num_hidden=500)
    return _classify(S.Activation(hidden, act_type="tanh"), 10)


def vgg_16() -> Symbol:
    x = S.Variable("data")
    for filters, depth in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
        for _ in range(depth):
            x = _relu(_conv(x, filters, 3))
        x = _pool(x, "max", 2, 2)
    x = S.Flatten(x)
    for _ in range(2):
        x = S.Dropout(_relu(S.FullyConnected(x, num_hidden=4096)), p=0.5)
    return _classify(x)


def resnet(depths: tuple[int, ...], bottleneck: bool) -> Symbol:
    """The pre-activation form, in which BatchNorm and ReLU come before each convolution."""
    conv = functools.partial(_conv, no_bias=True, workspace=256)

    def activate(x: Symbol) -> Symbol:
        return _relu(S.BatchNorm(x, eps=2e-5, fix_gamma=False))

    def unit(x: Symbol, width: int, stride: int, projects: bool) -> Symbol:
        active, filters = activate(x), 4 * width if bottleneck else width
        if bottleneck:
            narrow = conv(activate(conv(active, width, 1)), width, 3, stride)
            residual = conv(activate(narrow), filters, 1)
        else:
            residual = conv(activate(conv(active, width, 3, stride)), filters, 3)
        return residual + (conv(active, filters, 1, stride) if projects else x)

    x = S.BatchNorm(S.identity(S.Variable("data")), eps=2e-5, fix_gamma=True)
    x = _pool(activate(conv(x, 64, 7, 2)), "max", 3, 2, padded=True)
    for stage, depth in enumerate(depths):
        width = 64 * 2**stage
        x = unit(x, width, 2 if stage else 1, projects=True)
        for _ in range(depth - 1):
            x = unit(x, width, 1, projects=False)
    x = S.Pooling(activate(x), pool_type="avg", kernel=(7, 7), global_pool=True)
    return _classify(S.Flatten(x))


def mobilenet() -> Symbol:
    def layer(x: Symbol, filters: int, size: int, stride: int = 1, groups: int = 1) -> Symbol:
        x = _conv(x, filters, size, stride, num_group=groups, no_bias=True)
        return _relu(S.BatchNorm(x, fix_gamma=True))

    x, channels = layer(S.Variable("data"), 32, 3, 2), 32
    for stage, (filters, depth) in enumerate([(64, 1), (128, 2), (256, 2), (512, 6), (1024, 2)]):
        for index in range(depth):
            stride = 2 if stage and not index else 1
            depthwise = layer(x, channels, 3, stride, groups=channels)
            x, channels = layer(depthwise, filters, 1), filters
    return _classify(S.Flatten(_pool(x, "avg", 7, 1)))


# A row has the filters of the 1x1 branch, of the 3x3 branch and of the double 3x3 branch, and
# then the pooling and the filters after it. A block without a 1x1 branch halves the image.
_INCEPTION_BLOCKS = (
    (64, (64, 64), (64, 96), "avg", 32),
    (64, (64, 96), (64, 96), "avg", 64),
    (0, (128, 160), (64, 96), "max", 0),
    (224, (64, 96), (96, 128), "avg", 128),
    (192, (96, 128), (96, 128), "avg", 128),
    (160, (128, 160), (128, 160), "avg", 128),
    (96, (128, 192), (160, 192), "avg", 128),
    (0, (128, 192), (192, 256), "max", 0),
    (352, (192, 320), (160, 224), "avg", 128),
    (352, (192, 320), (192, 224), "max", 128),
)


def inception_bn() -> Symbol:
    def layer(x: Symbol, filters: int, size: int, stride: int = 1) -> Symbol:
        # The published model's epsilon is just over 1e-5, which was the least that cuDNN took.
        x = S.BatchNorm(_conv(x, filters, size, stride), eps=1e-5 + 1e-10, fix_gamma=False)
        return _relu(x)

    x = _pool(layer(S.Variable("data"), 64, 7, 2), "max", 3, 2)
    x = _pool(layer(layer(x, 64, 1), 192, 3), "max", 3, 2)
    for direct, single, double, pooling, projected in _INCEPTION_BLOCKS:
        stride = 1 if direct else 2
        once = layer(layer(x, single[0], 1), single[1], 3, stride)
        twice = layer(layer(layer(x, double[0], 1), double[1], 3), double[1], 3, stride)
        pooled = _pool(x, pooling, 3, stride, padded=True)
        if direct:
            x = S.Concat(layer(x, direct, 1), once, twice, layer(pooled, projected, 1))
        else:
            x = S.Concat(once, twice, pooled)
    return _classify(S.Flatten(_pool(x, "avg", 7, 1)))


NETWORKS: dict[str, Callable[[], Symbol]] = {
    "lenet": lenet,
    "vgg-16": vgg_16,
    "resnet-18": functools.partial(resnet, (2, 2, 2, 2), bottleneck=False),
    "resnet-50": functools.partial(resnet, (3, 4, 6, 3), bottleneck=True),
    "mobilenet": mobilenet,
    "inception-bn": inception_bn,
}


def load_network(name: str, folder: Path | None = None) -> Symbol:
    """The network from this file, or else from the folder's NAME-symbol.json."""
    if folder:
        return S.load(folder / f"{name}-symbol.json")
    # Names seed the random weights, so they must not depend on what was built before.
    with mx.name.NameManager():
        return NETWORKS[name]()
