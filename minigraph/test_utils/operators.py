"""One call that tries an operator every way that it can be run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigraph import ndarray as nd
from minigraph import symbol as sym
from minigraph.base import FLOAT16, FLOAT32, FLOAT64, Array, DType, MXNetError, is_floating
from minigraph.context import Context, cpu, gpu, num_gpus
from minigraph.families.elementwise import Elementwise
from minigraph.graph.registry import lookup
from minigraph.graph.spec import Shape
from minigraph.runtime import keys
from minigraph.runtime.backend import backend_for
from minigraph.runtime.options import BindOptions
from minigraph.symbol.symbol import Symbol
from minigraph.test_utils.compare import assert_almost_equal
from minigraph.test_utils.helpers import environment
from minigraph.test_utils.memory import check_memory_plan
from minigraph.test_utils.numeric import check_numeric_gradient

Results = dict[str, Array]

# In units of a type's epsilon times a tensor's largest value.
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


def check_operator(
    operator: str,
    /,
    *inputs: Shape | Array | None,
    reference: Callable[..., Any] | None = None,
    dtypes: Sequence[Any] = (FLOAT16, FLOAT32, FLOAT64),
    differentiate: bool | Sequence[str] = True,
    special_values: bool = True,
    **attrs: Any,
) -> None:
    """Try a registered operator on every available back end, type and grad_req, in place and not.

    Each of `inputs` is a shape, to be filled at random, or an array; inputs that are left out are
    inferred. `reference` gives the expected outputs from the inputs, in NumPy. `differentiate` is
    False, or names the inputs, if not all have a gradient that finite differences can confirm.
    """
    subject = _Subject(operator, inputs or [(2, 3, 4, 5)], attrs, bool(differentiate))
    exact = FLOAT64 if FLOAT64 in map(np.dtype, dtypes) else np.dtype(dtypes[-1])
    with environment("MINIGRAPH_CPU", "numpy"):
        truth = subject.run(cpu(), exact, _PLAIN, subject.values)
        if reference:
            expected = reference(*subject.values.values())
            listed = expected if isinstance(expected, list | tuple) else [expected]
            _compare(
                truth,
                dict(zip(subject.outputs, listed, strict=False)),
                exact,
                operator,
                "the reference",
            )
        if differentiate and not subject.op.is_loss:
            subject.check_gradient(subject.names if differentiate is True else differentiate, exact)
        if special_values:
            subject.check_limits()

    for dtype in map(np.dtype, dtypes):
        special_truth = None
        for backend, ctx in _backends():
            with environment("MINIGRAPH_CPU", backend if ctx == cpu() else None):
                label = f"{operator} on {backend} in {dtype}"
                _compare(
                    subject.run_variants(ctx, dtype, subject.values, label),
                    truth,
                    dtype,
                    label,
                    f"numpy in {exact}",
                )
                if special_values:
                    label += " with NaN and infinities"
                    results = subject.run_variants(ctx, dtype, subject.special_values(), label)
                    special_truth = special_truth or results
                    _compare(results, special_truth, dtype, label, "numpy")


def _backends() -> Iterator[tuple[str, Context]]:
    yield "numpy", cpu()
    with environment("MINIGRAPH_CPU", "native"):
        name = backend_for(cpu()).name
    if name == "native":
        yield name, cpu()
    if num_gpus():
        yield "cuda", gpu()


def _compare(
    results: Results, truth: Mapping[str, Any], dtype: DType, label: str, other: str
) -> None:
    for name in (name for name in truth if name in results):
        found, wanted = results[name], np.asarray(truth[name])
        coarsest = min(
            (t for t in (dtype, found.dtype) if is_floating(t)), key=lambda t: t.itemsize
        )
        scale = max(float(abs(wanted[np.isfinite(wanted)]).max(initial=0)), 1)
        atol = _ULPS[coarsest] * float(np.finfo(coarsest).eps) * scale
        names = f"{name} of {label}", other
        assert_almost_equal(found, wanted, 0, atol, names, equal_nan=True, use_broadcast=False)


class _Subject:
    def __init__(
        self,
        operator: str,
        inputs: Sequence[Shape | Array | None],
        attrs: dict[str, Any],
        has_gradient: bool,
    ) -> None:
        self._operator, self._attrs, self._has_gradient = operator, attrs, has_gradient
        self._random = np.random.RandomState(0)
        given = list(inputs) if lookup(operator).arguments or lookup(operator).variadic else []
        node = self._apply([sym.Variable(f"x{n}") for n in range(len(given))])._outputs[0].node
        self.op = node.op
        slots = list(self.op.input_names())
        self._states = [slots[at] for at in self.op.mutates()]
        self.names = [slot for slot in slots if slot not in self._states]
        self._slots = slots
        self._bare = self._apply([sym.Variable(slot) for slot in slots])
        self.outputs = list(self.op.output_names())

        named = {slot: x for slot, x in zip(slots, given, strict=False) if x is not None}
        arguments, outputs, states = self._bare.infer_shape(
            **{slot: x if isinstance(x, tuple) else x.shape for slot, x in named.items()}
        )
        if arguments is None or outputs is None or states is None:
            raise ValueError(f"give {operator} a shape or an array for each of {slots}")
        shapes = dict(zip(self.names + self._states, arguments + states, strict=True))
        # Every type holds these values exactly, so all runs meet the same kinks and ties.
        self.values = {
            slot: _held_exactly(
                x
                if isinstance(x := named.get(slot), np.ndarray)
                else self._draw(shapes[slot], slot)
            )
            for slot in slots
        }
        self._heads = [_held_exactly(self._random.standard_normal(shape)) for shape in outputs]

    def _draw(self, shape: Shape, slot: str) -> Array:
        values = np.asarray(self._random.standard_normal(shape))
        return abs(values) + 0.5 if slot in self._states else values

    def _apply(self, inputs: Sequence[Symbol]) -> Symbol:
        result: Symbol = Symbol._call(self._operator, *inputs, name="subject", **self._attrs)
        return result

    def special_values(self) -> Results:
        values = {name: value.copy() for name, value in self.values.items()}
        for first in [value for value in values.values() if is_floating(value.dtype)][:1]:
            specials = [np.nan, np.inf, -np.inf, -0.0][: first.size]
            first.flat[np.linspace(0, first.size - 1, len(specials)).astype(int)] = specials
        return values

    def run(self, ctx: Context, dtype: DType, variant: _Variant, values: Results) -> Results:
        net = self._bare
        if variant.wrapped:
            inputs = [sym.Variable(slot) for slot in self._slots]
            wrapped = [x if x.name in self._states else x * 1.0 for x in inputs]
            net = sym.Group([output * 1.0 for output in self._apply(wrapped)])
        arrays = {
            n: nd.array(x, ctx, dtype if is_floating(x.dtype) else x.dtype)
            for n, x in values.items()
        }
        request = variant.grad_req if self._has_gradient else "null"
        start = _OLD_GRADIENT if request == "add" else np.nan
        names = [
            name for name in self.names if request != "null" and is_floating(values[name].dtype)
        ]
        gradients = {name: nd.full(values[name].shape, start, ctx, dtype) for name in names}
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
        results.update({name: arrays[name] for name in self._states})
        return {name: array.asnumpy() for name, array in results.items()}

    def run_variants(self, ctx: Context, dtype: DType, values: Results, label: str) -> Results:
        """Return the plain results, having required the very same of every variant."""
        plain = self.run(ctx, dtype, _PLAIN, values)
        for variant in _VARIANTS:
            try:
                results = self.run(ctx, dtype, variant, values)
            except MXNetError as error:
                raise AssertionError(f"{label}, {variant.words}: {error}") from None
            for name, found in results.items():
                adds = variant.grad_req == "add" and name.startswith("the gradient")
                wanted = plain[name] + _OLD_GRADIENT if adds else plain[name]
                names = f"{name} of {label}, {variant.words},", "a plain run"
                assert_almost_equal(found, wanted, 0, 0, names, equal_nan=True)
        return plain

    def check_gradient(self, names: Sequence[str], dtype: DType) -> None:
        arrays = {
            n: nd.array(x, dtype=dtype if is_floating(x.dtype) else x.dtype)
            for n, x in self.values.items()
        }
        args, states = (
            {name: arrays[name] for name in each} for each in (self.names, self._states)
        )
        names = [name for name in names if is_floating(self.values[name].dtype)]
        atol = 1e-8 if dtype == FLOAT64 else None
        with _seeded():
            check_numeric_gradient(
                self._bare, args, states, atol=atol, grad_nodes=names, dtype=dtype, samples=128
            )

    def check_limits(self) -> None:
        """A function of one number must keep a NaN, and reach its limits at the infinities."""
        if not isinstance(self.op, Elementwise) or len(self._slots) > 1:
            return

        def apply(values: Any) -> Array:
            (output, *_) = self._bare.eval(
                cpu(), **{self._slots[0]: nd.array(values, dtype=FLOAT64)}
            )
            return output.asnumpy().astype(FLOAT64)

        ordinary = apply(np.linspace(-3, 3, 13))
        is_test = np.isin(ordinary, (0, 1)).all()  # such as a comparison
        if self._has_gradient and not is_test and not np.isnan(result := apply([np.nan])[0]):
            raise AssertionError(f"{self._operator} turns NaN into {result}")
        for sign in 1, -1:
            *far, limit = apply(sign * np.array([1e11 + 0.37, 1e13 + 0.71, 1e30, np.inf]))
            grows = 1e5 < abs(far[0]) < abs(far[1]) < abs(far[2])
            if (grows or np.allclose(far, far[0])) and np.isnan(limit):
                raise AssertionError(
                    f"{self._operator} gives NaN at {sign * np.inf}, "
                    f"but {far[2]:g} at {sign * 1e30}"
                )


def _held_exactly(source: Any) -> Array:
    values = np.asarray(source)
    return np.asarray(values.astype(FLOAT16), FLOAT64) if is_floating(values.dtype) else values


@contextlib.contextmanager
def _seeded() -> Iterator[None]:
    state = np.random.get_state()
    np.random.seed(0)
    try:
        yield
    finally:
        np.random.set_state(state)
