"""One call that tries an operator every way that it can be run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from minigraph.base import FLOAT16, FLOAT32, FLOAT64, Array, DType, is_floating
from minigraph.context import Context, cpu, gpu, num_gpus
from minigraph.families.elementwise import Elementwise
from minigraph.graph.spec import Shape
from minigraph.runtime.backend import backend_for
from minigraph.test_utils.arithmetic import Arithmetic
from minigraph.test_utils.branches import Range
from minigraph.test_utils.domain import EVERYWHERE, draw_inside
from minigraph.test_utils.helpers import environment
from minigraph.test_utils.numeric import check_numeric_gradient
from minigraph.test_utils.scales import Scales
from minigraph.test_utils.subject import Results, Subject, compare


def check_operator(
    operator: str,
    /,
    *inputs: Shape | Array | None,
    reference: Callable[..., Any] | None = None,
    dtypes: Sequence[Any] = (FLOAT16, FLOAT32, FLOAT64),
    differentiate: bool | Sequence[str] = True,
    special_values: bool = True,
    input_range: Range = EVERYWHERE,
    absolute_error: float = 0,
    **attrs: Any,
) -> None:
    """Try a registered operator on every available back end, type and grad_req, in place and not.

    It finds the operator's domain, and checks gradients and accuracy there at many scales. An
    elementwise operator is also tried on both sides of each comparison and constant in it, and a
    branch that no input reaches gets a warning. A fault raises an AssertionError.

    inputs: For each input, a shape to be filled at random, or an array, or None to have the shape
        inferred. An array also keeps its input between that array's least and greatest values. By
        default, the first input has the shape (2, 3, 4, 5).
    reference: A NumPy function that gives the expected output, or a list of them, from the inputs.
    dtypes: The floating-point types to try. Each is compared with float64 at all scales, which
        catches overflow and cancellation.
    differentiate: False if the gradient is absent, or on purpose not the derivative; or the names
        of the inputs whose gradients are to be checked.
    special_values: Whether to try NaN, the infinities and -0.
    input_range: The least and greatest values that the inputs can take in use.
    absolute_error: An error of this size is accepted when a type is compared with float64 at all
        scales. Without it, an error must be small beside the result or beside the inputs.
    attrs: The operator's own parameters.
    """
    types = sorted(map(np.dtype, dtypes), key=lambda dtype: dtype.itemsize)
    if not types or not all(map(is_floating, types)):
        raise ValueError(f"dtypes must be floating-point types, not {dtypes}")
    if not input_range[0] < input_range[1]:
        raise ValueError(f"input_range must be (least, greatest), not {input_range}")
    subject = Subject(operator, inputs or [(2, 3, 4, 5)], attrs, bool(differentiate))
    exact, names = types[-1], _gradients_to_check(subject, differentiate)
    arithmetic = _arithmetic(subject, input_range, names)
    is_transparent = arithmetic is not None and _is_only_arithmetic(subject)

    with environment("MINIGRAPH_CPU", "numpy"), _seeded():
        edges = arithmetic.edges().tolist() if arithmetic else []
        values = draw_inside(subject, input_range, edges, types[0], exact)
        truth = subject.run(values, exact)
        if reference:
            expected = reference(*values.values())
            listed = expected if isinstance(expected, list | tuple) else [expected]
            wanted = dict(zip(subject.outputs, listed, strict=False))
            compare(truth, wanted, exact, operator, "the reference")
        if names:
            # Where the expressions tell all, these only confirm that the engine follows them.
            _check_differences(subject, values, names, exact, 12 if is_transparent else 128)
        wide: list[Arithmetic | Scales] = []
        if arithmetic:
            arithmetic.check_derivative()
            if special_values:
                arithmetic.check_limits(keeps_nan=bool(differentiate))
            wide.append(arithmetic)
        if not is_transparent:
            wide.append(scales := Scales(subject, values, input_range))
            if exact == FLOAT64 and names:
                scales.check_gradients(names)

    for dtype in types:
        special_truth = None
        for backend, ctx in _backends():
            with environment("MINIGRAPH_CPU", backend if ctx == cpu() else None):
                label = f"{operator} on {backend} in {dtype}"
                results = subject.run_variants(values, dtype, ctx, label)
                compare(results, truth, dtype, label, f"numpy in {exact}")
                for each in wide:
                    each.check_accuracy(ctx, dtype, label, absolute_error)
                if special_values:
                    label += " with NaN and infinities"
                    results = subject.run_variants(_with_specials(values), dtype, ctx, label)
                    special_truth = special_truth or results
                    compare(results, special_truth, dtype, label, "numpy")
    if arithmetic and len(subject.given) < len(subject.slots):
        arithmetic.warn_of_unreached_branches()


def _gradients_to_check(subject: Subject, differentiate: bool | Sequence[str]) -> list[str]:
    if not differentiate or subject.op.is_loss:
        return []
    names = subject.names if differentiate is True else list(differentiate)
    if strangers := [name for name in names if name not in subject.names]:
        raise ValueError(f"differentiate names {strangers}, but the inputs are {subject.names}")
    return [n for n in names if n not in subject.given or is_floating(subject.given[n].dtype)]


def _arithmetic(subject: Subject, limits: Range, names: Sequence[str]) -> Arithmetic | None:
    op = subject.op
    if not isinstance(op, Elementwise) or type(op).scalar is Elementwise.scalar:
        return None
    ranges = dict.fromkeys(subject.slots, limits)
    for name, array in subject.given.items():
        finite = array[np.isfinite(array)] if np.isfinite(array).any() else np.zeros(1)
        ranges[name] = float(finite.min()), float(finite.max())
    return Arithmetic(op, list(ranges.values()), names) if ranges else None


def _is_only_arithmetic(subject: Subject) -> bool:
    rules = "expand", "lower", "compute", "gradient"
    return all(getattr(type(subject.op), rule) is getattr(Elementwise, rule) for rule in rules)


def _backends() -> Iterator[tuple[str, Context]]:
    yield "numpy", cpu()
    with environment("MINIGRAPH_CPU", "native"):
        name = backend_for(cpu()).name
    if name == "native":
        yield name, cpu()
    if num_gpus():
        yield "cuda", gpu()


def _with_specials(values: Results) -> Results:
    values = {name: value.copy() for name, value in values.items()}
    for first in [value for value in values.values() if is_floating(value.dtype)][:1]:
        specials = [np.nan, np.inf, -np.inf, -0.0][: first.size]
        first.flat[np.linspace(0, first.size - 1, len(specials)).astype(int)] = specials
    return values


def _check_differences(
    subject: Subject, values: Results, names: list[str], dtype: DType, samples: int
) -> None:
    arrays = subject.arrays(values, dtype, cpu())
    args, states = ({n: arrays[n] for n in each} for each in (subject.names, subject.states))
    atol = 1e-8 if dtype == FLOAT64 else None
    check_numeric_gradient(
        subject.symbol, args, states, atol=atol, grad_nodes=names, dtype=dtype, samples=samples
    )


@contextlib.contextmanager
def _seeded() -> Iterator[None]:
    state = np.random.get_state()
    np.random.seed(0)
    try:
        yield
    finally:
        np.random.set_state(state)
