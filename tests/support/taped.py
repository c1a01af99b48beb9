"""Operators of the registry, run on the tape."""

import numpy as np
import pytest

import minigraph as mx
from minigraph import autograd
from minigraph.runtime import keys
from minigraph.test_utils.subject import Subject, compare
from support.operators import BUILT_IN, rows_for

_SETTINGS = (
    *("reference", "dtypes", "differentiate", "special_values", "input_range", "absolute_error"),
)
ROWS = {
    f"{name}-{number}": (name, *each)
    for name in BUILT_IN
    for number, each in enumerate(rows_for(name))
}
_LAYERS = "Activation BatchNorm Convolution Dropout Embedding FullyConnected Pooling softmax"
COMMON = [f"{name}-0" for name in _LAYERS.split()]


def slow_unless_common():
    return [pytest.param(key, marks=() if key in COMMON else pytest.mark.slow) for key in ROWS]


def variable(values, dtype="float32", grad_req="write"):
    array = mx.nd.array(values, dtype=dtype)
    array.attach_grad(grad_req)
    return array


class Row:
    """An operator, and values for its inputs that lie inside most domains."""

    def __init__(self, key, dtype):
        name, inputs, attrs = ROWS[key]
        self.attrs = {key: value for key, value in attrs.items() if key not in _SETTINGS}
        self.name, self.differentiate = name, attrs.get("differentiate", True)
        self.dtype = np.dtype(
            dtype if dtype in attrs.get("dtypes", [dtype]) else attrs["dtypes"][0]
        )
        self.subject = subject = Subject(name, inputs or [(2, 3, 4, 5)], self.attrs, True)
        low, high = attrs.get("input_range", (-np.inf, np.inf))
        low, high = (1.2, 2) if name == "arccosh" else (max(low, 0.2), min(high, max(low, 0) + 0.9))
        drawn = {x: np.random.uniform(low, high, shape) for x, shape in subject.shapes.items()}
        self.values = drawn | subject.given
        names = subject.names if self.differentiate is True else self.differentiate or ()
        self.variables = [x for x in names if self.values[x].dtype.kind == "f"]

    def arrays(self, values=None):
        arrays = self.subject.arrays(values or self.values, self.dtype, mx.current_context())
        for name in self.variables or self.subject.names:
            arrays[name].attach_grad()
        return arrays

    def eager(self, arrays):
        with keys.repeating():
            inputs = [arrays[slot] for slot in self.subject.slots]
            return listed(mx.nd.NDArray._call(self.name, *inputs, **self.attrs))

    def cached(self, arrays):
        symbol = self.subject.symbol
        with keys.repeating():
            return listed(mx.nd.CachedOp(symbol)(*[arrays[x] for x in symbol.list_inputs()]))


def listed(results):
    return results if isinstance(results, list) else [results]


def heads_for(outputs):
    random = np.random.RandomState(1)
    return [mx.nd.array(random.standard_normal(x.shape), dtype=x.dtype) for x in outputs]


def check_against_executor(key, ways=("eager", "cached")):
    """The outputs, states and gradients of a recorded call are those of a bound symbol."""
    row = Row(key, "float32")
    subject, arrays = row.subject, row.arrays()

    def results(arrays, outputs):
        found = {f"output {n}": x for n, x in enumerate(outputs)}
        found |= {name: arrays[name] for name in subject.states}
        found |= {f"the gradient of {name}": arrays[name].grad for name in row.variables}
        return {name: array.asnumpy() for name, array in found.items()}

    args, states = ({x: arrays[x] for x in each} for each in (subject.names, subject.states))
    grads = {name: arrays[name].grad for name in row.variables}
    executor = subject.symbol.bind(mx.current_context(), args, grads, aux_states=states)
    with keys.repeating():
        heads = heads_for(executor.forward(is_train=True))
    executor.backward(heads)
    truth = results(arrays, executor.outputs)
    for way in ways:
        arrays = row.arrays()
        with autograd.record():
            outputs = getattr(row, way)(arrays)
        if row.variables:
            autograd.backward(outputs, heads)
        found = results(arrays, outputs)
        assert list(found) == list(truth)
        if any(x.dtype.kind == "f" for x in found.values()):
            for name in found:
                compare({name: found[name].astype("f8")}, truth, row.dtype, way, "the executor")
        else:
            np.testing.assert_equal(found, truth)
