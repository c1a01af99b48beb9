"""`mx.sym.X` and `mx.nd.X`, made from the registry when they are first asked for."""

from __future__ import annotations

import dataclasses
import inspect
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from minigraph.base import MXNetError, cached, suggest
from minigraph.graph.attributes import MAX_ITEMS, make_op, parameters
from minigraph.graph.op import Op
from minigraph.graph.registry import OPERATORS

Value = TypeVar("Value")


class Api(NamedTuple):
    """How one of the two interfaces applies an operator."""

    module: str
    value_type: type
    extras: tuple[str, ...]  # the arguments that follow an operator's own
    # Of (the name that was called, the operator, inputs by name, attributes, **extras).
    apply: Callable[..., Any]


@cached
def make_function(api: Api, name: str, operator: type[Op]) -> Callable[..., Any]:
    slots = () if operator.variadic else operator.arguments
    order = (*slots, *parameters(operator), *api.extras)
    no_extras = dict.fromkeys(api.extras)

    def function(*args: Any, **kwargs: Any) -> Any:
        if operator.variadic:
            inputs = _variadic_inputs(api, operator, args, kwargs)
        elif len(args) == len(slots) and kwargs.keys().isdisjoint(slots):  # the usual call
            inputs = {slot: x for slot, x in zip(slots, args, strict=True) if x is not None}
        else:
            if len(args) > len(order) or not kwargs.keys().isdisjoint(order[: len(args)]):
                raise TypeError(f"{name} takes each of these once, in order: {', '.join(order)}")
            kwargs.update(zip(order, args, strict=False))
            given = {slot: kwargs.pop(slot, None) for slot in slots}
            inputs = {slot: value for slot, value in given.items() if value is not None}
        for slot, value in inputs.items():
            if not isinstance(value, api.value_type):
                unpack = operator.variadic and isinstance(value, list | tuple)
                raise TypeError(
                    f"{name}: input {slot!r} must be of type {api.value_type.__name__}, "
                    f"not {type(value).__name__}{'. To fix: unpack it with *.' * unpack}"
                )
        extras = {key: kwargs.pop(key, None) for key in api.extras} if kwargs else no_extras
        return api.apply(name, operator, inputs, kwargs, **extras)

    function.__name__ = function.__qualname__ = name
    function.__module__ = api.module
    function.__doc__ = describe(operator)
    function.__signature__ = _signature(operator, order)  # type: ignore[attr-defined]
    return function


def _variadic_inputs(
    api: Api, operator: type[Op], args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    keys = [k for k, v in kwargs.items() if isinstance(v, api.value_type) and k not in api.extras]
    inputs = {f"arg{number}": value for number, value in enumerate(args)}
    inputs.update({key: kwargs.pop(key) for key in keys})
    if "num_args" in parameters(operator):
        kwargs.setdefault("num_args", len(inputs))
    return inputs


def configure(
    operator: type[Op], inputs: Mapping[str, Value], attrs: Mapping[str, Any]
) -> tuple[Op, list[Value | None]]:
    """Return the operator with its parameters, and its inputs in order; None if left out."""
    op = make_op(operator, attrs)
    # Each input that is left out would become a variable.
    if operator.variadic and vars(op).get("num_args", 0) > len(inputs) + MAX_ITEMS:
        raise MXNetError(f"num_args is {attrs['num_args']}, but it has {len(inputs)} inputs")
    names = op.input_names()
    if operator.variadic:
        if not names or len(inputs) > len(names):
            raise MXNetError(f"it has {len(inputs)} inputs, but takes {len(names) or 'at least 1'}")
        # Inputs under other names fill the free places in order.
        others = (value for key, value in inputs.items() if key not in names)
        return op, [inputs[name] if name in inputs else next(others, None) for name in names]
    for name in inputs:
        if name not in names:
            raise MXNetError(f"with these attributes it has no input {name!r}", "leave it out")
    return op, [inputs.get(name) for name in names]


def describe(operator: type[Op]) -> str:
    """An operator's docstring, and a list of its inputs and parameters."""
    inputs = "any number" if operator.variadic else ", ".join(operator.arguments) or "none"
    lines = [inspect.cleandoc(operator.__doc__ or ""), "", f"Inputs: {inputs}."]
    for name, parameter in parameters(operator).items():
        required = parameter.default is dataclasses.MISSING
        default = "required" if required else f"default {parameter.default!r}"
        lines.append(f"{name}: {parameter.description}; {default}.")
    return "\n".join(lines)


def _signature(operator: type[Op], order: Sequence[str]) -> inspect.Signature:
    Parameter = inspect.Parameter
    kind = Parameter.KEYWORD_ONLY if operator.variadic else Parameter.POSITIONAL_OR_KEYWORD
    defaults = {
        name: parameter.default
        for name, parameter in parameters(operator).items()
        if parameter.default is not dataclasses.MISSING
    }
    return inspect.Signature(
        [
            *([Parameter("args", Parameter.VAR_POSITIONAL)] if operator.variadic else []),
            *(Parameter(name, kind, default=defaults.get(name)) for name in order),
            Parameter("kwargs", Parameter.VAR_KEYWORD),
        ]
    )


def lookups(
    api: Api, module: str, prefix: str = "", own: Sequence[str] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a module that offers the operators named `prefix...`."""

    def listing() -> list[str]:
        names = [name.removeprefix(prefix) for name in OPERATORS if name.startswith(prefix)]
        return sorted({*names, *own})

    def find(name: str) -> Any:
        if prefix + name in OPERATORS:
            return make_function(api, name, OPERATORS[prefix + name])
        if name == "__all__":
            return [name for name in listing() if not name.startswith("_")]
        raise AttributeError(f"{module} has no {name!r}. To fix: {suggest(name, listing())}.")

    return find, listing


def namespace(api: Api, name: str, prefix: str = "") -> types.ModuleType:
    """A module such as `mx.sym.contrib`, which holds operators and nothing else."""
    module = types.ModuleType(f"{api.module}.{name}")
    vars(module).update(
        zip(("__getattr__", "__dir__"), lookups(api, module.__name__, prefix), strict=True)
    )
    sys.modules[module.__name__] = module
    return module
