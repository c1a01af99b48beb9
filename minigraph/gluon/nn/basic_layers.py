"""Sequences of blocks, dense layers, embeddings and normalisations."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import FLOAT16, require_type
from minigraph.gluon.block import Block, HybridBlock
from minigraph.gluon.block.base import outline
from minigraph.gluon.nn.activations import Activation
from minigraph.gluon.parameter import Parameter

__all__ = [
    "BatchNorm", "BatchNormReLU", "Dense", "Dropout", "Embedding", "Flatten", "GroupNorm",
    "HybridLambda", "HybridSequential", "InstanceNorm", "Lambda", "LayerNorm", "Sequential",
]  # fmt: skip


class _Sequence(Block):
    _is_only_a_container = True

    def __repr__(self) -> str:
        return outline(self, self._children)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._children.values()))

    def __getitem__(self, key: int | slice) -> Any:
        """A child, or for a slice a new sequence of the same children."""
        found = list(self._children.values())[key]
        if not isinstance(key, slice):
            return found
        part = type(self)(prefix=self._prefix)
        part.add(*found)
        return part

    def add(self, *blocks: Block) -> None:
        for block in blocks:
            self.register_child(block)


class Sequential(_Sequence):
    """Blocks that run one after another."""

    def forward(self, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x


class HybridSequential(_Sequence, HybridBlock):
    """HybridBlocks that run one after another, and can be compiled together."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x


def _deferred(block: Block, name: str, shape: Any, init: Any, **settings: Any) -> Parameter:
    return block.params.get(name, shape=shape, init=init, allow_deferred_init=True, **settings)


def _activation(block: Block, kind: str | None) -> Activation | None:
    require_type(kind, str | None, "activation", "a name such as 'relu'")
    with block.name_scope():
        return None if kind is None else Activation(kind, prefix=f"{kind}_")


class Dense(HybridBlock):
    """`activation(x @ weight.T + bias)`. Without `flatten`, it acts on the last axis alone."""

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._units, self._in_units, self._flatten = units, in_units, flatten
        self.weight = _deferred(self, "weight", (units, in_units), weight_initializer, dtype=dtype)
        self.bias = (
            _deferred(self, "bias", units, bias_initializer, dtype=dtype) if use_bias else None
        )
        self.act = _activation(self, activation)

    def __repr__(self) -> str:
        units, in_units = self.weight.shape
        return f"{type(self).__name__}({in_units or None} -> {units}, {self.act or 'linear'})"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        settings = {"no_bias": bias is None, "num_hidden": self._units, "flatten": self._flatten}
        x = F.FullyConnected(x, weight, bias, name="fwd", **settings)
        return x if self.act is None else self.act(x)


class Dropout(HybridBlock):
    """In training, zeroes a share `rate` of the values, with one draw along each of `axes`."""

    def __init__(self, rate: float, axes: Any = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p = {self._rate}, axes={self._axes})"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if not self._rate:
            return F.identity(x)
        return F.Dropout(x, p=self._rate, axes=self._axes, cudnn_off=False, name="fwd")


class Embedding(HybridBlock):
    """Looks up a vector for each index. With `sparse_grad`, the gradient is row_sparse."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        sizes = {"input_dim": input_dim, "output_dim": output_dim}
        self._kwargs = {**sizes, "dtype": dtype, "sparse_grad": sparse_grad}
        kinds = {"dtype": dtype, "grad_stype": "row_sparse" if sparse_grad else "default"}
        self.weight = _deferred(self, "weight", sizes.values(), weight_initializer, **kinds)

    def __repr__(self) -> str:
        return type(self).__name__ + "({input_dim} -> {output_dim}, {dtype})".format(**self._kwargs)

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.Embedding(x, weight, name="fwd", **self._kwargs)


class Flatten(HybridBlock):
    """Joins all axes but the first."""

    def __repr__(self) -> str:
        return type(self).__name__

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.flatten(x)


class _Normalization(HybridBlock):
    """It has a scale gamma and a shift beta, which are learnt if `scale` and `center` say so."""

    _kwargs: dict[str, Any]

    def __repr__(self) -> str:
        settings = {**self._kwargs, **self._shown_channels()}
        return f"{type(self).__name__}({', '.join(f'{k}={x!r}' for k, x in settings.items())})"

    def _shown_channels(self) -> dict[str, Any]:
        return {"in_channels": self.gamma.shape[0]}

    def _add_gamma_and_beta(self, size: int, learnt: Any, inits: Any, final: bool = False) -> None:
        """With `final`, one that is not learnt stays so whatever its grad_req is set to."""
        self.gamma, self.beta = (
            _deferred(
                self,
                name,
                size,
                init,
                grad_req="write" if is_learnt else "null",
                differentiable=is_learnt or not final,
            )
            for name, is_learnt, init in zip(("gamma", "beta"), learnt, inits, strict=True)
        )


class _BatchNorm(_Normalization):
    fuse_relu = False

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"axis": axis, "eps": epsilon, "momentum": momentum, "fix_gamma": not scale}
        self._kwargs["use_global_stats"] = use_global_stats
        if in_channels:
            self.in_channels = in_channels
        inits = gamma_initializer, beta_initializer
        self._add_gamma_and_beta(in_channels, (scale, center), inits, final=True)
        self.running_mean, self.running_var = (
            _deferred(self, name, in_channels, init, grad_req="null", differentiable=False)
            for name, init in (
                ("running_mean", running_mean_initializer),
                ("running_var", running_variance_initializer),
            )
        )

    def cast(self, dtype: Any) -> None:
        """Statistics need more range than float16 has, so for that they stay float32."""
        super().cast("float32" if np.dtype(dtype) == FLOAT16 else dtype)

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        operator = F.contrib.BatchNormWithReLU if self.fuse_relu else F.BatchNorm
        return operator(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)

    def _shown_channels(self) -> dict[str, Any]:
        return {"in_channels": self.gamma.shape[0] or None}


class BatchNorm(_BatchNorm):
    """Normalises each channel: by the batch in training, and else by its running statistics."""


class BatchNormReLU(_BatchNorm):
    """BatchNorm, and then ReLU."""

    fuse_relu = True


class _SampleNorm(_Normalization):
    def __init__(
        self,
        axis: int,
        epsilon: float,
        center: bool,
        scale: bool,
        inits: tuple[Any, Any],
        in_channels: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._axis, self._epsilon, self._center, self._scale = axis, epsilon, center, scale
        self._add_gamma_and_beta(in_channels, (scale, center), inits)


class InstanceNorm(_SampleNorm):
    """Normalises each channel of each sample."""

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        inits = gamma_initializer, beta_initializer
        super().__init__(axis, epsilon, center, scale, inits, in_channels, **kwargs)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        x = x if self._axis == 1 else x.swapaxes(1, self._axis)
        x = F.InstanceNorm(x, gamma, beta, eps=self._epsilon, name="fwd")
        return x if self._axis == 1 else x.swapaxes(1, self._axis)


class LayerNorm(_SampleNorm):
    """Normalises along one axis."""

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        inits, naming = (gamma_initializer, beta_initializer), {"prefix": prefix, "params": params}
        super().__init__(axis, epsilon, center, scale, inits, in_channels, **naming)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(data, gamma, beta, axis=self._axis, eps=self._epsilon)


class GroupNorm(_Normalization):
    """Normalises each group of channels of each sample. A group has one gamma and one beta."""

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._kwargs = {"eps": epsilon, "num_groups": num_groups, "center": center, "scale": scale}
        self._num_groups, self._epsilon = num_groups, epsilon
        self._add_gamma_and_beta(num_groups, (scale, center), (gamma_initializer, beta_initializer))

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(data, gamma, beta, num_groups=self._num_groups, eps=self._epsilon)

    def _shown_channels(self) -> dict[str, Any]:
        return {}


class _Function(Block):
    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        if not callable(getattr(nd, function, None) if isinstance(function, str) else function):
            raise ValueError(f"{function!r} is neither a function nor the name of an operator")
        self._func: Any = function

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self._func, '__name__', self._func)})"


class Lambda(_Function):
    """A function of arrays, or the name of one in `mx.nd`, as a block."""

    def forward(self, *args: Any) -> Any:
        return (getattr(nd, self._func) if isinstance(self._func, str) else self._func)(*args)


class HybridLambda(_Function, HybridBlock):
    """A function of `(F, x, ...)`, or the name of an operator, as a block."""

    def hybrid_forward(self, F: Any, *args: Any) -> Any:
        if isinstance(self._func, str):
            return getattr(F, self._func)(*args)
        return self._func(F, *args)
