"""The arithmetic of one step, and the two forms of a sequence, for symbols and arrays alike.

`F` is `mx.sym` or `mx.nd`. A step takes the products `i2h` and `h2h` of the input and of the
state, with the gates side by side along `axis`. Its nodes' names start with `name`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Activation = str | Callable[..., Any]


def activate(F: Any, data: Any, activation: Activation, **kwargs: Any) -> Any:
    if isinstance(activation, str):
        return F.Activation(data, act_type=activation, **kwargs)
    return activation(data, **kwargs)


def lstm_step(
    F: Any,
    i2h: Any,
    h2h: Any,
    cell: Any,
    name: str,
    activation: Activation = "tanh",
    gate_activation: Activation = "sigmoid",
    axis: int = 1,
) -> tuple[Any, Any]:
    """The next hidden state and the next cell state."""
    gates = F.SliceChannel(i2h + h2h, num_outputs=4, axis=axis, name=f"{name}slice")
    write, keep, candidate, show = (
        activate(F, gate, activation if letter == "c" else gate_activation, name=name + letter)
        for gate, letter in zip(gates, "ifco", strict=True)
    )
    cell = F.elemwise_add(keep * cell, write * candidate, name=f"{name}state")
    return F.elemwise_mul(show, activate(F, cell, activation), name=f"{name}out"), cell


def gru_step(
    F: Any,
    i2h: Any,
    h2h: Any,
    hidden: Any,
    name: str,
    activation: Activation = "tanh",
    axis: int = 1,
    joint: str = "",
) -> Any:
    """The next hidden state. `joint` follows `name` in all the names but the result's."""
    inner = name + joint
    new = F.SliceChannel(i2h, num_outputs=3, axis=axis, name=f"{inner}i2h_slice")
    old = F.SliceChannel(h2h, num_outputs=3, axis=axis, name=f"{inner}h2h_slice")
    reset = activate(F, new[0] + old[0], "sigmoid", name=f"{inner}r_act")
    keep = activate(F, new[1] + old[1], "sigmoid", name=f"{inner}z_act")
    candidate = activate(F, new[2] + reset * old[2], activation, name=f"{inner}h_act")
    return F.elemwise_add((1.0 - keep) * candidate, keep * hidden, name=f"{name}out")


def zone_out(F: Any, rate: float, new: Any, old: Any) -> Any:
    """In training, each element stays `old` with the probability `rate`."""
    return F.where(F.Dropout(F.ones_like(new), p=rate), new, old) if rate else new


def time_axis(layout: str) -> int:
    if layout[:2] not in ("NT", "TN"):
        raise ValueError(f"a sequence's layout must be 'NTC' or 'TNC', not {layout!r}")
    return layout.index("T")


def is_merged(sequence: Any) -> bool:
    """Whether it is one tensor with an axis of time, and not a list of steps."""
    return not isinstance(sequence, list | tuple)


def split_steps(F: Any, sequence: Any, length: int, axis: int) -> list[Any]:
    """The sequence as a list of steps."""
    if not is_merged(sequence):
        if len(sequence) != length:
            raise ValueError(f"the length is {length}, but {len(sequence)} steps were given")
        return list(sequence)
    steps = F.split(sequence, axis=axis, num_outputs=length, squeeze_axis=True)
    return list(steps) if length > 1 else [steps]


def merge_steps(F: Any, sequence: Any, axis: int) -> Any:
    """The sequence as one tensor."""
    if is_merged(sequence):
        return sequence
    return F.Concat(*[F.expand_dims(step, axis=axis) for step in sequence], dim=axis)


def as_sequence(F: Any, sequence: Any, length: int, axis: int, merge: bool | None) -> Any:
    """One tensor if `merge` is true, a list if it is false, and the form it has if it is None."""
    if is_merged(sequence) and (merge or merge is None):
        return sequence
    steps = split_steps(F, sequence, length, axis)
    return merge_steps(F, steps, axis) if merge else steps
