"""Branches that are joined, pixel shuffles, and variants of Embedding and BatchNorm."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar

import numpy as np

from minigraph import ndarray as nd
from minigraph.context import num_gpus
from minigraph.gluon.block import Block, HybridBlock
from minigraph.gluon.nn import BatchNorm, HybridSequential, Sequential

__all__ = [
    "Concurrent",
    "HybridConcurrent",
    "Identity",
    "PixelShuffle1D",
    "PixelShuffle2D",
    "PixelShuffle3D",
    "SparseEmbedding",
    "SyncBatchNorm",
]


class Concurrent(Sequential):
    """Give one input to all its blocks, and join their outputs along `axis`."""

    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self.axis = axis

    def forward(self, x: Any) -> Any:
        return nd.concat(*(block(x) for block in self._children.values()), dim=self.axis)


class HybridConcurrent(HybridSequential):
    """`Concurrent`, for hybrid blocks."""

    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self.axis = axis

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.concat(*(block(x) for block in self._children.values()), dim=self.axis)


class Identity(HybridBlock):
    """Return the input, as the shortcut among concurrent blocks does."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


class SparseEmbedding(Block):
    """An embedding whose weight and gradient are row_sparse."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"input_dim": input_dim, "output_dim": output_dim, "dtype": dtype}
        self.weight = self.params.get(
            "weight",
            shape=(input_dim, output_dim),
            init=weight_initializer,
            dtype=dtype,
            stype="row_sparse",
            grad_stype="row_sparse",
        )

    def forward(self, x: Any) -> Any:
        return nd.Embedding(x, self.weight.row_sparse_data(x), sparse_grad=True, **self._kwargs)

    def __repr__(self) -> str:
        return "{}({} -> {}, {})".format(type(self).__name__, *self._kwargs.values())


class SyncBatchNorm(BatchNorm):
    """BatchNorm along axis 1, under the name that models trained on several GPUs have for it.

    It does not synchronise. In training, each context normalises by the statistics of its own share
    of the batch, so `num_devices` above 1 gives a warning. In inference it is exactly MXNet's.
    """

    def __init__(
        self,
        in_channels: int = 0,
        num_devices: int | None = None,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            *(1, momentum, epsilon, center, scale, use_global_stats, beta_initializer),
            *(gamma_initializer, running_mean_initializer, running_variance_initializer),
            in_channels=in_channels,
            **kwargs,
        )
        count = max(num_gpus(), 1) if num_devices is None else num_devices
        if count > 1 and not use_global_stats:
            warnings.warn(
                "SyncBatchNorm does not synchronise: in training, each context normalises by the "
                "statistics of its own share of the batch",
                stacklevel=2,
            )
        del self._kwargs["axis"]
        self._kwargs.update(ndev=count, key=self.prefix)

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        inputs = x, gamma, beta, running_mean, running_var
        return F.contrib.SyncBatchNorm(*inputs, name="fwd", **self._kwargs)


class _PixelShuffle(HybridBlock):
    _rank: ClassVar[int]

    def __init__(self, factor: Any) -> None:
        super().__init__()
        if np.shape(factor) not in ((), (self._rank,)) or np.min(factor) < 1:
            raise ValueError(f"factor must be one positive number or {self._rank}, not {factor}")
        self._factors = tuple(map(int, np.broadcast_to(factor, self._rank)))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        # The last axis goes first, as its factor is the innermost part of the channels. All at
        # once would take up to eight axes, and MXNet could not run the exported symbol.
        for axis, factor in reversed(list(enumerate(self._factors))):
            order = [0, 1, *range(3, 3 + self._rank)]
            order.insert(3 + axis, 2)
            x = F.transpose(F.reshape(x, (0, -4, -1, factor, -2)), order)
            x = F.reshape(x, (*[0] * (2 + axis), -3, -2))
        return x

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._factors if self._rank > 1 else self._factors[0]})"


class PixelShuffle1D(_PixelShuffle):
    """Move channels into the width: (N, C * f, W) becomes (N, C, W * f)."""

    _rank = 1


class PixelShuffle2D(_PixelShuffle):
    """Move channels into the image: (N, C * f1 * f2, H, W) becomes (N, C, H * f1, W * f2)."""

    _rank = 2


class PixelShuffle3D(_PixelShuffle):
    """Like PixelShuffle2D, for a depth, a height and a width."""

    _rank = 3
