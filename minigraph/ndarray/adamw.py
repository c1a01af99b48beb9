"""AdamW's updates, as `mx.nd.contrib` has them. They change the states that they are given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigraph.base import as_dtype
from minigraph.graph.formula import working_type
from minigraph.ndarray.creation import array
from minigraph.ndarray.ndarray import NDArray

__all__ = ["adamw_update", "mp_adamw_update", "multi_adamw_update", "multi_mp_adamw_update"]

Arrays = Sequence[NDArray]
Numbers = Sequence[float]


def _step(tensors: Arrays, scale: Any, lr: float, eta: float, **attrs: Any) -> Any:
    """The numbers that change from step to step are inputs, so that one program serves all."""
    ctx, dtype = tensors[0].context, working_type(as_dtype(tensors[0].dtype))
    numbers = [array(each, ctx, dtype).reshape(()) for each in (lr, eta, scale)]
    name = "_mp_decoupled_adam_update" if tensors[4:] else "_decoupled_adam_update"
    return NDArray._call(name, *tensors, *numbers, **attrs)


def _steps(
    tensors: Sequence[Arrays],
    scale: Any,
    lrs: Numbers,
    wds: Numbers,
    etas: Numbers,
    out: Any,
    size: int,
    **attrs: Any,
) -> Any:
    count = size or len(tensors[0])
    targets = [None] * count if out is None else [out] if isinstance(out, NDArray) else out
    if {len(each) for each in (*tensors, lrs, wds, etas, targets)} != {count}:
        raise ValueError(f"each list must have {count} items, one for each weight")
    results = [
        _step(own, scale, lr, eta, wd=wd, out=target, **attrs)
        for *own, lr, wd, eta, target in zip(*tensors, lrs, wds, etas, targets, strict=True)
    ]
    return results[0] if count == 1 else results


def adamw_update(
    weight: NDArray,
    grad: NDArray,
    mean: NDArray,
    var: NDArray,
    rescale_grad: Any,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
    out: NDArray | None = None,
    name: str | None = None,
) -> Any:
    """weight - eta * (lr * mean / (sqrt(var) + epsilon) + wd * weight), with the moments updated.

    `rescale_grad` is a number, or an array of one. If it is 0 or not finite, nothing changes.
    """
    attrs = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "clip_gradient": clip_gradient}
    return _step(
        [weight, grad, mean, var], rescale_grad, lr, eta, wd=wd, out=out, name=name, **attrs
    )


def mp_adamw_update(
    weight: NDArray,
    grad: NDArray,
    mean: NDArray,
    var: NDArray,
    weight32: NDArray,
    rescale_grad: Any,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
    out: NDArray | None = None,
    name: str | None = None,
) -> Any:
    """`adamw_update`, on a float32 copy of the weight."""
    attrs = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "clip_gradient": clip_gradient}
    tensors = [weight, grad, mean, var, weight32]
    return _step(tensors, rescale_grad, lr, eta, wd=wd, out=out, name=name, **attrs)


def multi_adamw_update(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    rescale_grad: Any,
    lrs: Numbers,
    wds: Numbers,
    etas: Numbers,
    out: Any = None,
    name: str | None = None,
    size: int = 0,
    **kwargs: Any,
) -> Any:
    """`adamw_update` for each of several weights."""
    tensors = [weights, grads, mean, var]
    return _steps(tensors, rescale_grad, lrs, wds, etas, out, size, name=name, **kwargs)


def multi_mp_adamw_update(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    weights32: Arrays,
    rescale_grad: Any,
    lrs: Numbers,
    wds: Numbers,
    etas: Numbers,
    out: Any = None,
    name: str | None = None,
    size: int = 0,
    **kwargs: Any,
) -> Any:
    """`mp_adamw_update` for each of several weights."""
    tensors = [weights, grads, mean, var, weights32]
    return _steps(tensors, rescale_grad, lrs, wds, etas, out, size, name=name, **kwargs)
