"""HybridBlock: one definition that runs on arrays, or is traced into a graph and compiled."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minigraph import ndarray as nd
from minigraph import symbol as sym
from minigraph.base import MXNetError, require_type, suggest
from minigraph.formats.files import PathLike
from minigraph.frontend.names import name_some
from minigraph.gluon.block.base import Block
from minigraph.gluon.block.labels import ZeroLabels
from minigraph.gluon.block.nesting import _flatten, leaves, restore, without_last_nones
from minigraph.gluon.parameter import DeferredInitializationError, Parameter, ParameterDict
from minigraph.graph.names import is_label
from minigraph.graph.node import Entry, ancestors
from minigraph.graph.spec import is_known
from minigraph.ndarray.cached import CachedOp
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime.options import BindOptions
from minigraph.symbol.symbol import Symbol
from minigraph.train.checkpoint import save_checkpoint

_HINTS = (
    *("backend", "backend_opts", "static_alloc", "static_shape", "inline_limit"),
    *("forward_bulk_size", "backward_bulk_size"),
)


class HybridBlock(Block):
    """A block that can be compiled. Override `hybrid_forward(F, x, ..., **parameters)`.

    `F` is `mx.nd`, or after `hybridize` it is `mx.sym` and the method is called only once.
    """

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self._active, self._flags = False, list[tuple[str, Any]]()
        self._bind_options: BindOptions | None = None
        self._cached_graph: Any = ()  # the input variables, and the outputs
        self._cached_op: CachedOp | None = None
        # For each input of the graph: (True, its position in the data) or (False, a parameter).
        self._cached_op_args: list[tuple[bool, Any]] = []
        self._zero_labels: ZeroLabels | None = None
        self._in_format: Any = None
        self._out_format: Any = None
        self._callback: Callable[..., Any] | None = None
        self._monitor_all = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cached_op": None}  # a copy compiles its own

    def hybrid_forward(self, F: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward")

    def forward(self, *args: Any) -> Any:
        values = leaves(args)
        if not values or len({isinstance(value, Symbol) for value in values}) > 1:
            given = ", ".join(type(each).__name__ for each in values or args)
            raise ValueError(
                f"{self.name} takes either NDArrays or Symbols, and was given: {given}"
            )
        if isinstance(values[0], Symbol):
            return _trace(self, args)
        with values[0].context as ctx:
            if self._active:
                return self._call_cached_op(*args)
            try:
                weights = {name: param.data(ctx) for name, param in self._reg_params.items()}
            except DeferredInitializationError:
                _finish(self, [*self.params.values(), *self._reg_params.values()], args)
                weights = {name: param.data(ctx) for name, param in self._reg_params.items()}
            return self.hybrid_forward(nd, *args, **weights)

    def register_child(self, block: Block, name: str | None = None) -> None:
        if not isinstance(block, HybridBlock):
            raise ValueError(
                f"a {type(block).__name__} cannot be the child of a HybridBlock. "
                "To fix: use the hybrid kind, such as HybridSequential for Sequential."
            )
        super().register_child(block, name)
        self._clear_cached_op()

    def register_op_hook(self, callback: Callable[..., Any], monitor_all: bool = False) -> None:
        self._callback, self._monitor_all, self._cached_op = callback, monitor_all, None
        super().register_op_hook(callback, monitor_all)

    def hybridize(
        self,
        active: bool = True,
        backend: str | None = None,
        clear: bool = True,
        *hints: Any,
        options: BindOptions | None = None,
        **kwargs: Any,
    ) -> None:
        """Run as one compiled graph from now on, with the engine's `options`.

        Memory is always planned ahead, so MXNet's settings, such as static_alloc, change nothing.
        """
        require_type(options, BindOptions | None, "options", "a BindOptions")
        for key in sorted(kwargs.keys() - set(_HINTS)) if backend is None else ():
            mend = suggest(key, _HINTS)
            warnings.warn(f"hybridize ignores the keyword {key!r}. To fix: {mend}.", stacklevel=2)
        given = {**dict(zip(_HINTS[2:], hints, strict=False)), **kwargs}
        known = {key: value for key, value in given.items() if key in _HINTS}
        self._active, self._flags, self._bind_options = active, list(known.items()), options
        self._cached_op = None
        if clear:
            self._clear_cached_op()
        for child in self._children.values():
            if active and (child._forward_hooks or child._forward_pre_hooks):
                warnings.warn(
                    f"the hooks of {child.name} will be called only once, with symbols, "
                    f"since {self.name} is hybridized",
                    stacklevel=2,
                )
        super().hybridize(active, **known, **({"options": options} if options else {}))

    def optimize_for(
        self, x: Any, *args: Any, backend: str | None = None, clear: bool = False, **kwargs: Any
    ) -> None:
        """Hybridize and trace without running, so that `export` can follow."""
        self.hybridize(True, backend, clear, **kwargs)
        self._build_cache(x, *args)

    def cast(self, dtype: Any) -> None:
        self._clear_cached_op()
        super().cast(dtype)

    def infer_shape(self, *args: Any) -> None:
        """Complete the shapes of the parameters from those of these inputs."""
        self._infer_attrs("infer_shape_partial", "shape", *args)

    def infer_type(self, *args: Any) -> None:
        self._infer_attrs("infer_type_partial", "dtype", *args)

    def export(self, path: PathLike, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        """Write a checkpoint, which `SymbolBlock.imports` and `Module.load` read."""
        if not self._cached_graph:
            raise MXNetError(f"{self.name} has no graph yet", "hybridize it, and run it on a batch")
        graph, params = self._cached_graph[1], parameters_of(self)
        arguments, states = (
            {name: params[name]._reduce() for name in names if name in params}
            for names in (graph.list_arguments(), graph.list_auxiliary_states())
        )
        save_checkpoint(path, epoch, graph, arguments, states, remove_amp_cast)

    def _clear_cached_op(self) -> None:
        self._cached_graph, self._cached_op, self._cached_op_args = (), None, []

    def _get_graph(self, *args: Any) -> tuple[list[Symbol], Symbol]:
        """The input variables and the outputs, traced for arguments nested as these are."""
        if not self._cached_graph:
            count, in_format = len(_present(args, "input")), _flatten(args, "input")[1]
            inputs = [sym.var(f"data{n}" if count > 1 else "data") for n in range(count)]
            outputs = _trace(self, restore(iter(inputs), in_format))
            self._in_format, self._out_format = in_format, _flatten(outputs, "output")[1]
            self._cached_graph = inputs, sym.Group(_present(outputs, "output"))
        inputs, graph = self._cached_graph
        return inputs, graph

    def _infer_attrs(self, infer_fn: str, attr: str, *args: Any) -> None:
        (inputs, graph), params = self._get_graph(*args), parameters_of(self)
        known = {**params, **{str(x.name): y for x, y in zip(inputs, leaves(args), strict=True)}}
        given = {name: getattr(known[name], attr) for name in graph.list_inputs() if name in known}
        arguments, _, states = getattr(graph, infer_fn)(**given)
        names = graph.list_arguments() + graph.list_auxiliary_states()
        for name, fact in zip(names, arguments + states, strict=True):
            if name in params and fact and fact != given[name]:
                setattr(params[name], attr, fact)

    def _build_cache(self, *args: Any) -> None:
        (inputs, graph), params = self._get_graph(*args), parameters_of(self)
        names, given = graph.list_inputs(), [str(variable.name) for variable in inputs]
        others = [name for name in names if name not in given and name not in params]
        if unknown := [name for name in others if not is_label(name)]:
            raise MXNetError(
                f"{self.name} reads {name_some(unknown)}, which it neither takes nor owns",
                "register every block that it calls, and give every operator all its inputs",
            )
        data = {name: number for number, name in enumerate(given + others)}
        _finish(self, [params[name] for name in names if name not in data], args)
        self._cached_op_args = [(x in data, data[x] if x in data else params[x]) for x in names]
        self._zero_labels = ZeroLabels(graph, others, given, params) if others else None
        if self._callback:
            graph = sym.Group([graph, Symbol([entry for _, _, entry in _watched(self)])])
        self._cached_op = CachedOp(graph, self._flags, options=self._bind_options, data=list(data))

    def _call_cached_op(self, *args: Any) -> Any:
        self._get_graph(*args)
        data = flat_inputs(self, args)
        if self._cached_op is None:
            self._build_cache(*args)
        assert self._cached_op is not None
        data += self._zero_labels.for_batch(data) if self._zero_labels else []
        arrays = [data[x] if is_data else x.data() for is_data, x in self._cached_op_args]
        results: Any = self._cached_op(*arrays)
        outputs = iter([results] if isinstance(results, NDArray) else results)
        nested = restore(outputs, self._out_format)
        if self._callback:
            for (name, operator, _), array in zip(_watched(self), outputs, strict=True):
                self._callback(name, operator, array)
        return nested


def parameters_of(block: Block) -> dict[str, Parameter]:
    """By their variables' names. Some may be held only as attributes."""
    found = *block._collect_params_with_prefix().values(), *block.collect_params().values()
    return {param.name: param for param in found}


def flat_inputs(block: HybridBlock, args: Sequence[Any]) -> list[Any]:
    values, in_format = _flatten(args, "input")
    if without_last_nones(in_format) != without_last_nones(block._in_format):
        raise ValueError(
            f"{block.name} was traced for arguments nested as {block._in_format}, not as "
            f"{in_format}, where -1 is None. To fix: call hybridize again."
        )
    return [value for value in values if value is not None]


def _trace(block: HybridBlock, args: Sequence[Any]) -> Any:
    variables = {name: param.var() for name, param in block._reg_params.items()}
    with block.name_scope():
        return block.hybrid_forward(sym, *args, **variables)


def _present(args: Any, role: str) -> list[Any]:
    return [value for value in _flatten(args, role)[0] if value is not None]


def _finish(block: HybridBlock, params: Sequence[Parameter], args: Sequence[Any]) -> None:
    """Give their shapes and values to the parameters that have waited for a batch."""
    if any(param._deferred_init and not is_known(param.shape) for param in params):
        block.infer_shape(*args)
    for param in params:
        param._finish_deferred_init()


def _watched(block: HybridBlock) -> Iterator[tuple[str, str, Entry]]:
    """The names, operators and values that an operator hook is shown."""
    for node in ancestors(block._cached_graph[1]._outputs):
        if not node.is_variable:
            for slot, entry in zip(node.op.input_names(), node.inputs, strict=True):
                if block._monitor_all:
                    yield f"{node.name}_{slot}", node.op.name, entry
            yield from ((entry.name, node.op.name, entry) for entry in node.visible_entries)
