"""`mx.contrib.autograd`: the first form of `mx.autograd`, where recording and training are one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from minigraph import autograd
from minigraph.autograd import mark_variables

__all__ = [
    "backward",
    "compute_gradient",
    "grad",
    "grad_and_loss",
    "mark_variables",
    "set_is_training",
    "test_section",
    "train_section",
]


def set_is_training(is_train: bool) -> bool:
    autograd.set_training(is_train)
    return autograd.set_recording(is_train)


def train_section() -> Any:
    return autograd.record()


def test_section() -> Any:
    return autograd.pause()


def backward(outputs: Any, out_grads: Any = None, retain_graph: bool = False) -> None:
    autograd.backward(outputs, out_grads, retain_graph)


def compute_gradient(outputs: Any) -> None:
    autograd.backward(outputs)


def grad_and_loss(
    func: Callable[..., Any], argnum: int | Sequence[int] | None = None
) -> Callable[..., Any]:
    """A function that returns the gradients of the arguments numbered `argnum`, and the result."""

    @functools.wraps(func)
    def wrapped(*args: Any) -> Any:
        numbers = [argnum] if isinstance(argnum, int) else argnum
        variables = list(args) if numbers is None else [args[number] for number in numbers]
        gradients = [variable.zeros_like().detach() for variable in variables]
        mark_variables(variables, gradients)
        with train_section():
            outputs = func(*args)
        backward(outputs)
        return gradients, outputs

    return wrapped


def grad(func: Callable[..., Any], argnum: int | Sequence[int] | None = None) -> Callable[..., Any]:
    """The same, without the result."""
    both = grad_and_loss(func, argnum)
    return functools.wraps(func)(lambda *args: both(*args)[0])
