"""SymbolBlock: a block made from a graph, such as one that was exported."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph import symbol as sym
from minigraph.base import FLOAT16, MXNetError, require_type, suggest
from minigraph.formats.files import PathLike
from minigraph.gluon.block.base import as_named_in
from minigraph.gluon.block.hybrid import HybridBlock, flat_inputs
from minigraph.gluon.block.nesting import _flatten, leaves, restore
from minigraph.gluon.block.scope import _BlockScope
from minigraph.gluon.parameter import Contexts, ParameterDict
from minigraph.graph.infer import infer_types
from minigraph.graph.names import is_label
from minigraph.graph.node import Entry
from minigraph.ndarray.stored import load_named, without_prefixes
from minigraph.symbol.inference import Inventory
from minigraph.symbol.symbol import Symbol


class SymbolBlock(HybridBlock):
    """The graph from the variables `inputs` to `outputs`. Its other variables are parameters.

    A label that is neither an input nor a parameter is zeros, so a Module's checkpoint predicts.
    """

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        super().__init__()
        self._prefix, self._params = "", ParameterDict("", params)
        self._scope = _BlockScope(self)
        if isinstance(outputs, list | tuple) and len(outputs) == 1:
            (outputs,) = outputs
        variables, self._in_format = _flatten(list(inputs), "input")
        results, self._out_format = _flatten(outputs, "output")
        for variable in leaves(variables):
            require_type(variable, Symbol, "an input", "a variable")
            if variable.get_children() is not None:
                raise MXNetError(f"the input {variable.name!r} is not a variable")
        self._cached_graph = leaves(variables), sym.Group(leaves(results))

        graph = Inventory(self._cached_graph[1]._outputs)
        declared = {x.name: x.infer_type_partial()[1][0] for x in leaves(variables)}
        dtypes = infer_types(graph.nodes, {key: np.dtype(x) for key, x in declared.items() if x})
        for node in graph.arguments + graph.states:
            name = node.name
            if name in declared or self.params._get_impl(name) is not None or is_label(name):
                continue
            dtype = dtypes[Entry(node)].type if Entry(node) in dtypes else np.float32
            param = self.params.get(name, dtype=dtype, allow_deferred_init=True)
            if node in graph.states:  # a variance must not start from random numbers
                param.grad_req, param.init = "null", node.attrs.get("__init__")
        start = len(os.path.commonprefix(list(self.params)))  # noqa: RUF071
        self._reg_params = {name[start:]: param for name, param in self.params.items()}

    @staticmethod
    def imports(
        symbol_file: PathLike,
        input_names: str | Sequence[str],
        param_file: PathLike | None = None,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> SymbolBlock:
        """Load what `export` or `save_checkpoint` wrote."""
        names = [input_names] if isinstance(input_names, str) else input_names
        graph = sym.load(symbol_file)
        if names and set(names).isdisjoint(known := graph.list_inputs()):
            raise MXNetError(f"{symbol_file} has no input {names[0]!r}", suggest(names[0], known))
        block = SymbolBlock(graph, [sym.var(name) for name in names])
        if param_file is not None:
            block.load_parameters(param_file, ctx, allow_missing, ignore_extra)
        return block

    def __repr__(self) -> str:
        inputs, graph = self._cached_graph
        return f"{type(self).__name__}(\n{graph} : {len(inputs)} -> {len(graph)}\n)"

    def forward(self, *args: Any) -> Any:
        (inputs, graph), values = self._cached_graph, leaves(args)
        if len(values) != len(inputs):
            names = [variable.name for variable in inputs]
            raise TypeError(f"the model takes the arrays {names}, but got {len(values)}")
        if not isinstance(values[0], Symbol):
            with values[0].context:
                return self._call_cached_op(*args)
        given = zip(inputs, flat_inputs(self, args), strict=True)
        used = set(graph.list_inputs())
        outputs = graph(**{x.name: value for x, value in given if x.name in used})
        return restore(iter(outputs), self._out_format)

    def load_parameters(
        self,
        filename: PathLike,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """A graph may not say what its types are, so without `cast_dtype` the file decides."""
        (inputs, graph), arrays = self._cached_graph, without_prefixes(load_named(filename))
        taken = {*self.params, *(variable.name for variable in inputs)}
        for name in arrays.keys() & (
            set(graph.list_inputs()) - taken
        ):  # named as if it were a label
            self._reg_params[name] = self.params.get(name, grad_req="null")
            self._clear_cached_op()
        source = dtype_source if cast_dtype else "saved"
        as_named_in(arrays, self).load_dict(
            arrays, ctx, allow_missing, ignore_extra, "", filename, True, source
        )

    def cast(self, dtype: Any) -> None:
        """As in `nn.BatchNorm`, the parameters that go with running statistics stay float32."""
        self._clear_cached_op()
        graph = Inventory(self._cached_graph[1]._outputs)
        wide = {x.node.name for n in graph.nodes if n.op.mutates() for x in n.inputs[1:]}
        for name, param in self.params.items():
            param.cast("float32" if name in wide and np.dtype(dtype) == FLOAT16 else dtype)

    def reset_ctx(self, ctx: Contexts) -> None:
        self.collect_params().reset_ctx(ctx)

    def _clear_cached_op(self) -> None:
        self._cached_op, self._cached_op_args = None, []
