"""What the networks share.

A block's place in its sequence names its weights in a file, and its prefix names them in a symbol.
So the nesting of every network is MXNet's, and must stay as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from minigraph.formats.files import PathLike
from minigraph.gluon import nn
from minigraph.gluon.block import HybridBlock
from minigraph.gluon.contrib.nn import HybridConcurrent
from minigraph.gluon.model_zoo.model_store import get_model_file

Net = TypeVar("Net", bound=HybridBlock)
Row = TypeVar("Row")
MODELS: dict[str, Callable[..., HybridBlock]] = {}  # by the names that get_model takes


class Classifier(HybridBlock):
    """Two blocks, of which fine-tuning keeps the first and replaces the second."""

    features: nn.HybridSequential
    output: HybridBlock

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))


def chain(*blocks: HybridBlock, prefix: str = "") -> nn.HybridSequential:
    result = nn.HybridSequential(prefix=prefix)
    result.add(*blocks)
    return result


def branches(*blocks: HybridBlock, prefix: str = "") -> HybridConcurrent:
    result = HybridConcurrent(axis=1, prefix=prefix)
    result.add(*blocks)
    return result


def norm_relu(**options: Any) -> list[HybridBlock]:
    return [nn.BatchNorm(**options), nn.Activation("relu")]


def plain_conv(channels: int, kernel: int, stride: int = 1, **options: Any) -> nn.HybridBlock:
    """It has no bias, and keeps the size at a stride of 1."""
    return nn.Conv2D(channels, kernel, stride, kernel // 2, use_bias=False, **options)


def stem(channels: int) -> list[HybridBlock]:
    return [plain_conv(channels, 7, 2), *norm_relu(), nn.MaxPool2D(3, 2, 1)]


def look_up(table: Mapping[Any, Row], key: Any, subject: str) -> Row:
    if key not in table:
        raise ValueError(f"{subject} must be one of {list(table)}, not {key!r}")
    return table[key]


def loaded(net: Net, name: str, pretrained: bool, ctx: Any, root: PathLike | None) -> Net:
    if pretrained:
        net.load_parameters(get_model_file(name, root), ctx=ctx)
    return net


def offer(name: str, make: Callable[..., Net], *sizes: Any, **fixed: Any) -> Callable[..., Net]:
    """The function that makes one network of a family."""

    def network(pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any) -> Net:
        return make(*sizes, pretrained, ctx, root, **{**kwargs, **fixed})

    network.__name__ = network.__qualname__ = name.replace(".", "_").replace("netv2", "net_v2")
    network.__doc__ = f"The network {name}. `pretrained` loads its weights from `root` to `ctx`."
    MODELS[name] = network
    return network
