"""An operator under test, with values for its inputs, and all the ways to run it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigraph import ndarray as nd
from minigraph import symbol as sym
from minigraph.base import FLOAT16, FLOAT32, FLOAT64, Array, DType, MXNetError, is_floating
from minigraph.context import Context, cpu
from minigraph.graph.registry import lookup
from minigraph.graph.spec import Shape
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime import keys
from minigraph.runtime.options import BindOptions
from minigraph.symbol.symbol import Symbol
from minigraph.test_utils.compare import assert_almost_equal
from minigraph.test_utils.memory import check_memory_plan

Results = dict[str, Array]

_ULPS = {FLOAT16: 8, FLOAT32: 64, FLOAT64: 256}
_OLD_GRADIENT = 0.5


class _Variant(NamedTuple):
    words: str
    grad_req: str
    options: BindOptions
    wrapped: bool = False  # between other nodes, so that it works in the arena


_PLAIN = _Variant("grad_req='write'", "write", BindOptions(poison=True))
_VARIANTS = [
    _Variant("grad_req='add'", "add", BindOptions()),
    _Variant("grad_req='null'", "null", BindOptions()),
    _Variant("in place", "write", BindOptions(fusion=False, poison=True), wrapped=True),
    _Variant("not in place", "write", BindOptions(fusion=False, inplace=False), wrapped=True),
    _Variant("fused", "write", BindOptions(), wrapped=True),
]


def allowed_error(dtype: DType) -> float:
    """As a fraction of the size of the values."""
    return _ULPS[dtype] * float(np.finfo(dtype).eps)


def compare(
    results: Results,
    truth: Mapping[str, Any],
    dtype: DType,
    label: str,
    other: str,
    slack: Mapping[str, float] | None = None,
) -> None:
    """Errors are measured against each tensor's largest value, and `slack` is added to that."""
    for name in (name for name in truth if name in results):
        found, wanted = results[name], np.asarray(truth[name])
        coarsest = min(
            (t for t in (dtype, found.dtype) if is_floating(t)), key=lambda t: t.itemsize
        )
        scale = max(float(abs(wanted[np.isfinite(wanted)]).max(initial=0)), 1)
        atol = allowed_error(coarsest) * scale + (slack[name] if slack else 0)
        names = f"{name} of {label}", other
        assert_almost_equal(found, wanted, 0, atol, names, equal_nan=True, use_broadcast=False)


def held_exactly(source: Any, dtype: DType = FLOAT16) -> Array:
    """Values that `dtype` and all wider types hold, so that each meets the same kinks and ties."""
    values = np.asarray(source)
    return np.asarray(values.astype(dtype), FLOAT64) if is_floating(values.dtype) else values


class Subject:
    def __init__(
        self,
        operator: str,
        inputs: Sequence[Shape | Array | None],
        attrs: dict[str, Any],
        has_gradient: bool,
    ) -> None:
        self.name, self._attrs, self._has_gradient = operator, attrs, has_gradient
        given = list(inputs) if lookup(operator).arguments or lookup(operator).variadic else []
        node = self._apply([sym.Variable(f"x{n}") for n in range(len(given))])._outputs[0].node
        self.op = node.op
        self.slots = slots = list(self.op.input_names())
        self.states = [slots[at] for at in self.op.mutates()]
        self.names = [slot for slot in slots if slot not in self.states]
        self.symbol = self._apply([sym.Variable(slot) for slot in slots])
        self.outputs = list(self.op.output_names())

        named = {slot: x for slot, x in zip(slots, given, strict=False) if x is not None}
        self.given = {slot: x for slot, x in named.items() if isinstance(x, np.ndarray)}
        shapes = {slot: x if isinstance(x, tuple) else x.shape for slot, x in named.items()}
        # An input that the others do not decide, as in a broadcast, gets the first one's shape.
        known = self.symbol.infer_shape_partial(**shapes)[0] or []
        for slot, shape in zip(self.names, known, strict=True):
            if not shape and slots[0] in shapes:
                shapes.setdefault(slot, shapes[slots[0]])
        arguments, outputs, states = self.symbol.infer_shape(**shapes)
        if arguments is None or outputs is None or states is None:
            raise ValueError(f"give {operator} a shape or an array for each of {slots}")
        self.shapes = dict(zip(self.names + self.states, arguments + states, strict=True))
        random = np.random.RandomState(1)
        self._heads = [held_exactly(random.standard_normal(shape)) for shape in outputs]

    def _apply(self, inputs: Sequence[Symbol]) -> Symbol:
        result: Symbol = Symbol._call(self.name, *inputs, name="subject", **self._attrs)
        return result

    def arrays(self, values: Results, dtype: DType, ctx: Context) -> dict[str, NDArray]:
        """Floats get `dtype`, unless the rules want another, as for BatchNorm's in float16."""
        types = {n: dtype if is_floating(x.dtype) else x.dtype for n, x in values.items()}
        floats = [name for name, x in values.items() if is_floating(x.dtype)]
        arguments, _, states = self.symbol.infer_type_partial(**dict.fromkeys(floats[:1], dtype))
        inferred = zip(self.names + self.states, (arguments or []) + (states or []), strict=True)
        types |= {name: np.dtype(each) for name, each in inferred if each and name in floats}
        return {name: nd.array(x, ctx, types[name]) for name, x in values.items()}

    def run(
        self,
        values: Results,
        dtype: DType,
        ctx: Context | None = None,
        variant: _Variant = _PLAIN,
    ) -> Results:
        net, ctx = self.symbol, ctx or cpu()
        if variant.wrapped:
            inputs = [sym.Variable(slot) for slot in self.slots]
            wrapped = [x if x.name in self.states else x * 1.0 for x in inputs]
            net = sym.Group([output * 1.0 for output in self._apply(wrapped)])
        arrays = self.arrays(values, dtype, ctx)
        request = variant.grad_req if self._has_gradient else "null"
        start = _OLD_GRADIENT if request == "add" else np.nan
        names = [
            name for name in self.names if request != "null" and is_floating(values[name].dtype)
        ]
        gradients = {n: nd.full(values[n].shape, start, ctx, arrays[n].dtype) for n in names}
        executor = net.bind(ctx, arrays, gradients, request, arrays, options=variant.options)
        check_memory_plan(executor)
        with keys.repeating():
            outputs = executor.forward(is_train=True)
        executor.backward([nd.array(head, ctx, FLOAT64) for head in self._heads])
        for name in self.names:
            kept = values[name].astype(arrays[name].dtype)
            assert_almost_equal(arrays[name], kept, 0, 0, (f"input {name}", "what was bound"), True)
        results = dict(zip(self.outputs, outputs, strict=True))
        results.update({f"the gradient of {name}": array for name, array in gradients.items()})
        results.update({name: arrays[name] for name in self.states})
        return {name: array.asnumpy() for name, array in results.items()}

    def run_variants(self, values: Results, dtype: DType, ctx: Context, label: str) -> Results:
        """Return the plain results, having required the very same of every variant."""
        plain = self.run(values, dtype, ctx)
        for variant in _VARIANTS:
            try:
                results = self.run(values, dtype, ctx, variant)
            except MXNetError as error:
                raise AssertionError(f"{label}, {variant.words}: {error}") from None
            for name, found in results.items():
                adds = variant.grad_req == "add" and name.startswith("the gradient")
                wanted = plain[name] + _OLD_GRADIENT if adds else plain[name]
                names = f"{name} of {label}, {variant.words},", "a plain run"
                assert_almost_equal(found, wanted, 0, 0, names, equal_nan=True)
        return plain
