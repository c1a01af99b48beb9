"""Mistakes planted in the derivatives of our own operators. `check_operator` must catch each."""

import random

import numpy as np
import pytest
from scipy import special
from support.operators import BUILT_IN, rows_for

import minigraph as mx
from minigraph.base import FLOAT64
from minigraph.extend import Elementwise, Expr, expr, register
from minigraph.graph.attributes import make_op
from minigraph.graph.formula import compile_expression, placeholders, post_order
from minigraph.graph.registry import lookup

CONDITIONS = {"less", "less_equal", "equal", "not_equal", "and", "or", "not"}


@register("mutant")
class Mutant(Elementwise):
    """`op` with one change to the node numbered `place` in its derivative."""

    arguments = ("data", "second", "third")

    operator: str
    row: int
    place: int = -1
    change: str = ""

    @property
    def op(self):
        attrs = rows_for(self.operator)[self.row][1]
        count = {"num_args": 3} if self.operator == "add_n" else {}
        return make_op(lookup(self.operator), {**attrs, **count})

    def input_names(self):
        return self.arguments[: len(self.op.input_names())]

    def scalar(self, *inputs):
        return self.op.scalar(*inputs)

    def derivative(self, *values):
        roots = unchanged_derivative(self.op)
        copies = {}
        for place, node in enumerate(post_order(roots)):
            copy = Expr(node.kind, tuple(copies[id(arg)] for arg in node.args), node.value)
            copy = values[node.value] if node.kind == "input" else copy
            if place == self.place:
                copy = changes(node, copy, values)[self.change]
            copies[id(node)] = copy
        return tuple(copies[id(root)] for root in roots)


def unchanged_derivative(op):
    found = op.derivative(*placeholders(len(op.input_names()) + 2))
    return [expr.constant(each) for each in (found if isinstance(found, tuple) else [found])]


def changes(node, copy, values):
    """What a node might have been, by mistake. `values` are (grad, *inputs, output)."""
    found = {} if node.kind in CONDITIONS else {"sign": -copy}
    if node.kind == "where":
        found |= {"first branch only": copy.args[1], "second branch only": copy.args[2]}
    if node.kind in ("and", "or"):
        found |= {"first condition only": copy.args[0], "second condition only": copy.args[1]}
    if node.kind in ("literal", "constant"):
        found |= {"constant": expr.constant(node.value * 1.001 or 0.001)}
    if node.kind == "input" and node.value == 0:
        found |= {"no grad": expr.constant(1)}
    if node.kind == "input" and node.value > 0:
        is_output = node.value == len(values) - 1
        found |= {"x for y": values[1]} if is_output else {"y for x": values[-1]}
    return found


def changes_the_function(mutant):
    """Judged without check_operator: by the formulas' values at random finite inputs."""
    count, draws = len(mutant.input_names()), np.random.RandomState(5)
    signs = draws.choice([-1, 1], (count + 1, 4000))
    arrays = list(signs * 10 ** draws.uniform(-5, 3, signs.shape))
    grad, *inputs = placeholders(count + 1)
    output = expr.constant(mutant.scalar(*inputs))
    right = Mutant(operator=mutant.operator, row=mutant.row).derivative(grad, *inputs, output)
    roots = [output, *right, *mutant.derivative(grad, *inputs, output)]
    formula, constants, read = compile_expression(roots, [FLOAT64] * len(arrays), FLOAT64)
    with np.errstate(all="ignore"):
        results = formula.evaluate([arrays[at] for at in read], constants, (4000,))
        y, *slopes = np.broadcast_arrays(*results, arrays[0])[:-1]
        right, wrong = np.split(np.array(slopes), 2)
        differs = ~np.isclose(wrong, right, 1e-9, 1e-12)
    return (differs & np.isfinite(right) & np.isfinite(y)).any()


# Their slopes sum a series whose last terms are below check_operator's tolerance of a millionth.
# The next test holds them far more tightly.
BY_SERIES = ("gamma", "gammaln")


@pytest.mark.parametrize("name", BY_SERIES)
def test_the_slopes_of_the_gamma_functions_match_scipy(name, backend):
    values = np.concatenate([np.geomspace(1e-5, 150, 300), np.linspace(-9.7, -0.3, 95) + 0.013])
    data = mx.nd.array(values, dtype="float64")
    data.attach_grad()
    with mx.autograd.record():
        result = getattr(mx.nd, name)(data)
    result.backward()
    slopes = data.grad.asnumpy() / (special.gamma(values) if name == "gamma" else 1)
    np.testing.assert_allclose(slopes, special.digamma(values), 1e-12, 1e-13)


def all_mutants():
    for name in sorted(set(BUILT_IN) - set(BY_SERIES)):
        # A broadcasting operator shares its derivative with its plain form.
        if not issubclass(lookup(name), Elementwise) or lookup(name).broadcasts:
            continue
        for row, (_, attrs) in enumerate(rows_for(name)):
            if attrs.get("differentiate", True):
                op = Mutant(operator=name, row=row).op
                values = placeholders(len(op.input_names()) + 2)
                for place, node in enumerate(post_order(unchanged_derivative(op))):
                    for change in changes(node, node, values):
                        yield {"operator": name, "row": row, "place": place, "change": change}


def survivors(mutants):
    found, tried = [], 0
    for attrs in mutants:
        if changes_the_function(Mutant(**attrs)):
            tried += 1
            try:
                mx.test_utils.check_operator("mutant", **attrs)
                found.append(attrs)
            except AssertionError as error:
                assert "gradient" in str(error), attrs
    print(f"{tried} of {len(mutants)} mutants change the function")
    assert tried > len(mutants) / 2
    return found


def test_an_unchanged_derivative_passes():
    mx.test_utils.check_operator("mutant", operator="hard_sigmoid", row=0)


def test_a_sample_of_the_mutants_is_caught():
    assert survivors(random.Random(0).sample(list(all_mutants()), 60)) == []


@pytest.mark.slow
@pytest.mark.parametrize("half", range(2))
def test_every_mutant_is_caught(half):
    assert survivors(list(all_mutants())[half::2]) == []
