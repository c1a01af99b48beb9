"""`mx.autograd`: record what is done with arrays, and take gradients back through it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from minigraph.base import MXNetError, NotOffered, require_type
from minigraph.ndarray import backward as _walk
from minigraph.ndarray.calls import zero_tensor
from minigraph.ndarray.ndarray import NDArray, mark, wrap
from minigraph.ndarray.tape import (
    Places,
    Record,
    Shares,
    Value,
    modes,
    overwritten,
    source_of,
)
from minigraph.runtime.backend import allocate
from minigraph.runtime.tensor import Tensor

__all__ = [
    "Function",
    "backward",
    "grad",
    "is_recording",
    "is_training",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
]

Arrays = NDArray | Sequence[NDArray]
HeadGrads = NDArray | Sequence[NDArray | None] | None


def is_recording() -> bool:
    return modes.recording


def is_training() -> bool:
    return modes.training


def set_recording(is_recording: bool) -> bool:
    """Start or stop recording in this thread, and return the setting from before."""
    before, modes.recording = modes.recording, bool(is_recording)
    return before


def set_training(train_mode: bool) -> bool:
    """Choose how Dropout and BatchNorm behave in this thread, and return the mode from before."""
    before, modes.training = modes.training, bool(train_mode)
    return before


class _Scope:
    """Sets the modes that are not None for a `with` block."""

    def __init__(self, recording: bool | None, training: bool | None) -> None:
        self._settings = [(set_recording, recording), (set_training, training)]
        self._before: list[list[Any]] = []

    def __enter__(self) -> None:
        self._before.append([(set_, set_(x)) for set_, x in self._settings if x is not None])

    def __exit__(self, *error: object) -> None:
        for set_mode, before in self._before.pop():
            set_mode(before)


def record(train_mode: bool = True) -> _Scope:
    """In this block, whatever is computed from variables is recorded for `backward`."""
    return _Scope(True, train_mode)


def pause(train_mode: bool = False) -> _Scope:
    """In this block, nothing is recorded."""
    return _Scope(False, train_mode)


def train_mode() -> _Scope:
    """In this block, Dropout and BatchNorm behave as in training."""
    return _Scope(None, True)


def predict_mode() -> _Scope:
    """In this block, Dropout and BatchNorm behave as in inference."""
    return _Scope(None, False)


def mark_variables(
    variables: Arrays, gradients: Arrays, grad_reqs: str | Sequence[str] = "write"
) -> None:
    """Make arrays variables, whose gradients `backward` writes or adds to `gradients`."""
    variables, gradients = _listed(variables, "variables"), _listed(gradients, "gradients")
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else grad_reqs
    if not len(variables) == len(gradients) == len(requests):
        counts = f"{len(gradients)} gradients and {len(requests)} grad_reqs"
        raise ValueError(f"{len(variables)} variables were given with {counts}")
    for each in zip(variables, gradients, requests, strict=True):
        mark(*each)


def backward(
    heads: Arrays, head_grads: HeadGrads = None, retain_graph: bool = False, train_mode: bool = True
) -> None:
    """Store the gradient of the heads in each variable's `grad`.

    A head's own gradient is ones by default. The tape is freed, unless `retain_graph` is set.
    """
    _walk.backward(*_paired(heads, head_grads), retain_graph, train_mode)


def grad(
    heads: Arrays,
    variables: Arrays,
    head_grads: HeadGrads = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> list[NDArray]:
    """Return a list of the gradients of `variables`, and leave their `grad` alone.

    With `create_graph` this is recorded too, so that the results have gradients of their own.
    """
    retain = create_graph if retain_graph is None else retain_graph
    wanted = _listed(variables, "variables")
    if not wanted:
        raise ValueError("variables cannot be an empty list")
    found = _walk.backward(*_paired(heads, head_grads), retain, train_mode, wanted, create_graph)
    return [wrap(value._tensor, value._source) for value in found]


def get_symbol(x: NDArray) -> Any:
    raise NotOffered("autograd.get_symbol", "call a HybridBlock on a Symbol")


def _listed(arrays: Any, subject: str, kind: Any = NDArray) -> list[Any]:
    if isinstance(arrays, NDArray):
        return [arrays]
    require_type(arrays, list | tuple, subject, "an NDArray, or a list of them")
    for array in arrays:
        require_type(array, kind, f"each of the {subject}", "an NDArray")
    return list(arrays)


def _paired(heads: Arrays, head_grads: HeadGrads) -> tuple[list[NDArray], list[NDArray | None]]:
    heads = _listed(heads, "heads")
    if head_grads is None:
        return heads, [None] * len(heads)
    given = _listed(head_grads, "head_grads", NDArray | None)
    if len(given) != len(heads):
        raise ValueError(f"{len(given)} head_grads were given for {len(heads)} heads")
    return heads, given


class Function:
    """A step with a gradient of your own. Define `forward` and `backward` on NDArrays.

    `backward` takes a gradient for each output, and returns one for each input. An instance keeps
    what one call saves, so it can be called only once.
    """

    saved_tensors: Sequence[Any] = ()
    _used = False

    def forward(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def backward(self, *output_grads: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define backward")

    def save_for_backward(self, *args: Any) -> None:
        """Keep arrays as `saved_tensors`. It is an error if one is overwritten before backward."""
        self.saved_tensors = args

    def __call__(self, *inputs: Any) -> Any:
        if self._used:
            raise MXNetError(
                f"this {type(self).__name__} has been called already", "make a new one"
            )
        self._used = True
        sources = [source_of(x) if isinstance(x, NDArray) else None for x in inputs]
        with _Scope(False, None):
            results = self.forward(*inputs)
        if not (modes.recording and any(sources)):
            return results
        outputs = _listed(results, f"results of {type(self).__name__}.forward")
        record = _Applied(self, inputs, outputs, sources)
        # These are new arrays. One that the function had saved would make a cycle with its record.
        outputs = [wrap(array._tensor, (record, at)) for at, array in enumerate(outputs)]
        return outputs[0] if isinstance(results, NDArray) else type(results)(outputs)


class _Applied(Record):
    """A call of a `Function`."""

    __slots__ = ("function", "inputs", "outputs", "saved")

    def __init__(
        self, function: Function, inputs: Sequence[Any], outputs: Sequence[NDArray], sources: Any
    ) -> None:
        super().__init__(type(function).__name__, sources)
        self.function: Function | None = function
        self.is_exact = True  # since nothing is known of what it does
        self.inputs, self.outputs = (
            [(x.context, x._tensor.spec) if isinstance(x, NDArray) else None for x in arrays]
            for arrays in (inputs, outputs)
        )
        self.saved = {
            at: (array, array._tensor.storage.version)
            for at, array in enumerate(function.saved_tensors)
            if isinstance(array, NDArray)
        }

    def reads(self) -> Sequence[Tensor]:
        return [array._tensor for array, _ in self.saved.values()]

    def release(self) -> None:
        self.sources = self.function = None
        self.saved = {}

    def backward(self, heads: Mapping[int, Value], places: Places) -> Shares:
        assert self.function is not None
        if modes.recording:
            raise MXNetError(f"create_graph cannot go through {self.name}, which is a Function")
        for at, (array, version) in self.saved.items():
            if array._tensor.storage.version != version:
                raise overwritten(self.name, f"saved tensor {at}", array._label, array._tensor)
        # It gets copies, since it may write to them, and other gradients may share their memory.
        given = [
            wrap(heads[at]._tensor).copy() if at in heads else wrap(zero_tensor(*kind))
            for at, kind in enumerate(self.outputs)
            if kind
        ]
        subject = f"results of {self.name}.backward"
        found = _listed(self.function.backward(*given), subject, NDArray | None)
        if len(found) != len(self.inputs):
            counts = f"{len(found)} gradients for {len(self.inputs)} inputs"
            raise MXNetError(f"{self.name}.backward returned {counts}")
        shares = {}
        for at in places:
            if (kind := self.inputs[at]) and found[at] is not None:
                shares[at] = wrap(allocate(*kind))
                shares[at][:] = found[at]
        return shares
