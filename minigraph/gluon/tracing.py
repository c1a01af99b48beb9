"""A block as a symbol with values: the one way by which the tools for symbols take a block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from minigraph import symbol as sym
from minigraph.base import MXNetError, as_dtype
from minigraph.frontend.names import name_some
from minigraph.gluon.block.base import Block
from minigraph.gluon.block.hybrid import HybridBlock, parameters_of
from minigraph.gluon.block.nesting import leaves
from minigraph.graph.names import is_label
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime.context import Context
from minigraph.runtime.options import BindOptions
from minigraph.symbol.executor import Executor


class Traced:
    """The graph of a block, for a list of its inputs or a dict of them by any names.

    A block that has a graph already may take nested arguments, so that graph is used if it fits.
    """

    def __init__(self, block: Block, inputs: Sequence[Any] | Mapping[str, Any]) -> None:
        cached: Any = block._cached_graph if isinstance(block, HybridBlock) else ()
        own = [variable.name for variable in cached[0]] if cached else []
        count = len(inputs) or len(own) or 1
        names = (
            own if count == len(own) else [f"data{n if count > 1 else ''}" for n in range(count)]
        )
        self.inputs: list[str] = [*inputs] if isinstance(inputs, Mapping) and inputs else names
        if set(self.inputs) == set(own):
            self.symbol = cached[1]
        elif count == len(own):
            renamed, read = zip(own, self.inputs, strict=True), cached[1].list_inputs()
            self.symbol = cached[1](**{old: sym.var(new) for old, new in renamed if old in read})
        else:
            self.symbol = _call(block, self.inputs)
        variables = self.symbol.list_inputs()
        self.parameters = {n: x for n, x in parameters_of(block).items() if n in variables}
        unknown = [n for n in variables if n not in (*self.inputs, *self.parameters)]
        if unknown := [name for name in unknown if not is_label(name)]:
            raise MXNetError(
                f"{block.name} reads {name_some(unknown)}, which it neither takes nor owns",
                "register every block that it calls, and give every operator all its inputs",
            )

    def by_name(self, values: Sequence[Any] | Mapping[str, Any]) -> dict[str, Any]:
        """Something about each input, without those that the graph does not read."""
        pairs = (
            values.items() if isinstance(values, Mapping) else zip(self.inputs, values, strict=True)
        )
        unread = set(self.inputs).difference(self.symbol.list_inputs())
        return {name: value for name, value in pairs if name not in unread}

    def values(self, shapes: Sequence[Any] | Mapping[str, Any]) -> dict[str, NDArray]:
        """Copies of the parameters. Deferred ones are initialized for inputs of these shapes."""
        if deferred := {n: x for n, x in self.parameters.items() if x._deferred_init}:
            known = {name: x.shape for name, x in self.parameters.items()}
            arguments, _, states = self.symbol.infer_shape_partial(**known, **self.by_name(shapes))
            names = self.symbol.list_arguments() + self.symbol.list_auxiliary_states()
            found = dict(zip(names, (*(arguments or ()), *(states or ())), strict=True))
            for name, parameter in deferred.items():
                parameter.shape = found[name] or parameter.shape
                parameter._finish_deferred_init()
        return {name: parameter._reduce() for name, parameter in self.parameters.items()}

    def requests(self, request: str) -> dict[str, str]:
        """`request` for each parameter that is trained."""
        arguments = self.symbol.list_arguments()
        trained = [name for name, x in self.parameters.items() if x.grad_req != "null"]
        return {name: request for name in trained if name in arguments}


def _call(block: Block, names: Sequence[str]) -> Any:
    try:
        return sym.Group(leaves([block(*map(sym.var, names))]))
    except (TypeError, AttributeError, MXNetError) as error:
        raise MXNetError(
            f"{block.name} cannot be called on the symbols {name_some(names)}: {error}",
            "give a shape for each of its inputs, and build it from hybrid blocks",
        ) from error


def simple_bind(
    block: Block,
    ctx: Context,
    grad_req: str | Mapping[str, str],
    type_dict: Mapping[str, Any] | None,
    options: BindOptions | None,
    shapes: Mapping[str, Any],
) -> Executor:
    """See `Block.simple_bind`."""
    traced = Traced(block, shapes)
    values = traced.values(shapes)
    requests = traced.requests(grad_req) if isinstance(grad_req, str) else grad_req
    dtypes = {name: as_dtype(x.dtype) for name, x in values.items()} | dict(type_dict or {})
    known = {name: x.shape for name, x in values.items()} | traced.by_name(shapes)
    options = options or getattr(block, "_bind_options", None)
    executor: Executor = traced.symbol.simple_bind(ctx, requests, dtypes, options=options, **known)
    arrays = {**executor.arg_dict, **executor.aux_dict}
    for name, value in values.items():
        value.copyto(arrays[name])
    return executor
