"""Symbol: the outputs of a graph that has no values yet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex

from minigraph import attribute
from minigraph import name as naming
from minigraph.base import MXNetError, NotImplementedForSymbol, as_dtype, require_type, suggest
from minigraph.formats import symbol_json
from minigraph.formats.files import PathLike, write_files
from minigraph.frontend.arithmetic import Arithmetic
from minigraph.frontend.functions import Api, configure, make_function
from minigraph.graph.attributes import (
    HIDDEN_KEYS,
    as_partial_shape,
    format_value,
    is_hidden,
    parameters,
    stored_key,
)
from minigraph.graph.infer import infer_shapes, infer_storage_types, infer_types
from minigraph.graph.node import Entry, Node, Origin, ancestors
from minigraph.graph.op import Op, Variable
from minigraph.graph.registry import lookup
from minigraph.graph.spec import as_storage_type, is_known
from minigraph.runtime.context import Context, as_context
from minigraph.runtime.options import BindOptions
from minigraph.symbol import binding
from minigraph.symbol.executor import Executor
from minigraph.symbol.inference import Inferred, Inventory, names_of

if TYPE_CHECKING:
    import networkx

    from minigraph.ndarray.ndarray import NDArray


class Symbol(Arithmetic):
    """Make one with `mx.sym.Variable`, an operator, `Group` or `load`."""

    __slots__ = ("__weakref__", "_outputs")

    def __init__(self, outputs: Sequence[Entry]) -> None:
        self._outputs = tuple(outputs)

    @property
    def name(self) -> str | None:
        """The name of the node, or None for a group of several."""
        nodes = {entry.node for entry in self._outputs}
        return nodes.pop().name if len(nodes) == 1 else None

    def __repr__(self) -> str:
        if self.name is None:
            return f"<Symbol group [{', '.join(entry.node.name for entry in self._outputs)}]>"
        return f"<Symbol {self.name}>"

    def __len__(self) -> int:
        return len(self._outputs)

    def __iter__(self) -> Iterator[Symbol]:
        return (Symbol([entry]) for entry in self._outputs)

    def __getitem__(self, index: int | str | slice) -> Symbol:
        """Some of the outputs, by position or by name."""
        if isinstance(index, slice):
            if not self._outputs[index]:
                raise IndexError(f"{index} takes none of the symbol's {len(self)} outputs")
            return Symbol(self._outputs[index])
        if not isinstance(index, str):
            require_type(index, SupportsIndex, "an output", "given by its position or its name")
            if not -len(self) <= index < len(self):
                raise IndexError(f"there is no output {index}: the symbol has {len(self)}")
            return Symbol([self._outputs[index]])
        found = {entry for entry in self._outputs if entry.name == index}
        if not found:
            mend = suggest(index, self.list_outputs())
            raise ValueError(f"there is no output {index!r}. To fix: {mend}.")
        if len(found) > 1:
            raise ValueError(f"{len(found)} outputs are named {index!r}. To fix: use a position.")
        return Symbol([found.pop()])

    def __bool__(self) -> NoReturn:
        raise NotImplementedForSymbol(self.__bool__, "bool")

    def asnumpy(self) -> NoReturn:
        raise NotImplementedForSymbol(self.asnumpy)

    def asscalar(self) -> NoReturn:
        raise NotImplementedForSymbol(self.asscalar)

    def __reduce__(self) -> tuple[Any, ...]:
        return load_json, (self.tojson(remove_amp_cast=False),)

    def __call__(self, *args: Symbol, name: str | None = None, **kwargs: Symbol) -> Symbol:
        """A copy of the graph with some variables replaced by other symbols."""
        inventory = Inventory(self._outputs)
        given = inventory.given(args, kwargs, _single_output)
        copies: dict[Entry, Entry] = {}
        for node in inventory.nodes:
            if node.is_variable:
                copies[Entry(node)] = given.get(node.name, Entry(node))
                continue
            copy = node.with_inputs(copies[entry] for entry in node.inputs)
            if name and node is self._outputs[0].node:
                copy.origins = (Origin(name, node.op.name),)
            copies.update(zip(node.entries, copy.entries, strict=True))
        return Symbol([copies[entry] for entry in self._outputs])

    def astype(self, dtype: Any) -> Symbol:
        result: Symbol = self._call("cast", self, dtype=dtype)
        return result

    def list_arguments(self) -> list[str]:
        return names_of(Inventory(self._outputs).arguments)

    def list_auxiliary_states(self) -> list[str]:
        return names_of(Inventory(self._outputs).states)

    def list_inputs(self) -> list[str]:
        return names_of(Inventory(self._outputs).variables)

    def list_outputs(self) -> list[str]:
        return [entry.name for entry in self._outputs]

    def get_internals(self) -> Symbol:
        """A group of every variable and every node's outputs."""
        return Symbol([e for node in ancestors(self._outputs) for e in node.visible_entries])

    def get_children(self) -> Symbol | None:
        """A group of the inputs of the output nodes, or None if they have none."""
        nodes = dict.fromkeys(entry.node for entry in self._outputs)
        inputs = [entry for node in nodes for entry in node.inputs]
        return Symbol(inputs) if inputs else None

    def attr(self, key: str) -> str | None:
        attrs = self.list_attr()
        return attrs.get(key, attrs.get(f"__{key}__"))  # an operator's notes are stored so

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        if recursive:
            raise ValueError("list_attr is not recursive. To fix: use attr_dict.")
        return {} if self.name is None else _shown_attrs(self._outputs[0].node)

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """The attributes of every node that has any, by its name."""
        return {node.name: _shown_attrs(node) for node in ancestors(self._outputs) if node.attrs}

    def _set_attr(self, **attrs: str) -> None:
        """Set notes such as lr_mult on this node. MXNet scripts call it, despite its name."""
        if self.name is None:
            raise MXNetError("a group has no attributes")
        node = self._outputs[0].node
        node.attrs = {**node.attrs, **as_notes(attrs, node.is_variable)}

    def infer_shape(self, *args: Any, **kwargs: Any) -> Inferred:
        """The shapes of the arguments, outputs and auxiliary states, given some of them."""
        inventory = Inventory(self._outputs)
        shapes = infer_shapes(inventory.nodes, inventory.given(args, kwargs, as_partial_shape))
        if inventory.warn_if_undecided("shape", lambda entry: is_known(shapes.get(entry))):
            return None, None, None
        return inventory.report(shapes.get)

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        """Like `infer_shape`, with () for an unknown shape and 0 for an unknown dimension."""
        inventory = Inventory(self._outputs)
        shapes = infer_shapes(inventory.nodes, inventory.given(args, kwargs, as_partial_shape))
        return inventory.report(lambda entry: shapes.get(entry, ()))

    def infer_type(self, *args: Any, **kwargs: Any) -> Inferred:
        inventory = Inventory(self._outputs)
        dtypes = infer_types(inventory.nodes, inventory.given(args, kwargs, as_dtype))
        if inventory.warn_if_undecided("type", dtypes.__contains__):
            return None, None, None
        return inventory.report(lambda entry: dtypes[entry].type)

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        inventory = Inventory(self._outputs)
        dtypes = infer_types(inventory.nodes, inventory.given(args, kwargs, as_dtype))
        return inventory.report(lambda entry: dtypes[entry].type if entry in dtypes else None)

    def infer_storage_type(self, *args: Any, **kwargs: Any) -> Inferred:
        """Like `infer_shape`, for storage types. A variable that is given none is dense."""
        inventory = Inventory(self._outputs)
        given = inventory.given(args, kwargs, as_storage_type)
        return inventory.report(infer_storage_types(inventory.nodes, given).get)

    def bind(
        self,
        ctx: Context,
        args: binding.Arrays,
        args_grad: binding.Arrays | None = None,
        grad_req: binding.Requests = "write",
        aux_states: binding.Arrays | None = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_exec: Executor | None = None,
        *,
        options: BindOptions | None = None,
    ) -> Executor:
        """An executor that reads and writes the given arrays, each a list or a dict by name."""
        ctx = binding.sole_context(ctx, group2ctx)
        arrays = binding.bind(Inventory(self._outputs), ctx, args, args_grad, grad_req, aux_states)
        return Executor(self, arrays, options, shared_exec)

    def simple_bind(
        self,
        ctx: Context,
        grad_req: binding.Requests = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_arg_names: Sequence[str] | None = None,
        shared_exec: Executor | None = None,
        shared_buffer: dict[str, NDArray] | None = None,
        *,
        options: BindOptions | None = None,
        **kwargs: Any,
    ) -> Executor:
        """An executor with new arrays of zeros, given the shapes of some of the arguments."""
        ctx = binding.sole_context(ctx, group2ctx)
        inventory = Inventory(self._outputs)
        specs = binding.infer_specs(inventory, kwargs, type_dict or {}, stype_dict or {})
        roles = ("arg", "grad", "aux") if shared_exec else ()
        lent = {role: getattr(shared_exec, f"{role}_dict") for role in roles}
        sharing = binding.Sharing(shared_arg_names or (), lent, shared_buffer)
        arrays = binding.simple_bind(inventory, ctx, specs, grad_req, sharing)
        return Executor(self, arrays, options, shared_exec)

    def eval(self, ctx: Context | None = None, **kwargs: NDArray) -> list[NDArray]:
        """Bind to the arrays given by name, run forward, and return the outputs."""
        return self.bind(as_context(ctx), kwargs).forward()

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """The graph as text, by default without its amp_cast and amp_multicast nodes."""
        outputs = symbol_json.without_amp_casts(self._outputs) if remove_amp_cast else self._outputs
        return symbol_json.dumps(outputs)

    def save(self, fname: PathLike, remove_amp_cast: bool = True) -> None:
        write_files({fname: [self.tojson(remove_amp_cast).encode()]})

    def debug_str(self) -> str:
        lines = [f"Symbol outputs: {', '.join(self.list_outputs())}"]
        for node in ancestors(self._outputs):
            settings = [*(entry.name for entry in node.inputs), *map("=".join, node.attrs.items())]
            kind = "Variable" if node.is_variable else node.op.name
            lines.append(f"{node.name} = {kind}({', '.join(settings)})")
        return "\n".join(lines) + "\n"

    def to_networkx(self) -> networkx.MultiDiGraph:
        """The graph, with its nodes numbered as in `tojson(remove_amp_cast=False)`.

        A node has `name`, `op` ("null" for a variable) and `attrs`. An edge has `output` and
        `input`, the positions at its two ends. The graph's `outputs` are (node, position) pairs.
        In a file such as GraphML, `attrs` and `outputs` become JSON text.
        """
        from minigraph.symbol.export import to_networkx

        return to_networkx(self._outputs)

    @classmethod
    def _call(cls, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return make_function(API, name, lookup(name))(*args, **kwargs)


Symbol._family = Symbol


def load_json(json_str: str | bytes) -> Symbol:
    require_type(json_str, str | bytes, "json_str", "the text of a symbol")
    return Symbol(symbol_json.loads(json_str))


def as_notes(attrs: Mapping[str, Any], on_variable: bool) -> dict[str, str]:
    """Attributes as they are saved. On an operator, MXNet reads a plain key as a parameter."""
    return {
        stored_key(key) if on_variable or is_hidden(key) else f"__{key}__": format_value(value)
        for key, value in attrs.items()
    }


def _shown_attrs(node: Node) -> dict[str, str]:
    """As in MXNet, lr_mult and its like are also listed without their underscores."""
    plain = {key: node.attrs[f"__{key}__"] for key in HIDDEN_KEYS if f"__{key}__" in node.attrs}
    return {**node.attrs, **plain}


def _single_output(symbol: Symbol) -> Entry:
    require_type(symbol, Symbol, "an input", "a Symbol")
    if len(symbol) != 1:
        raise MXNetError(f"{symbol!r} has {len(symbol)} outputs", "choose one, as in symbol[0]")
    return symbol._outputs[0]


def _apply(
    called: str,
    operator: type[Op],
    inputs: Mapping[str, Symbol],
    attrs: dict[str, Any],
    name: str | None,
    attr: Mapping[str, str] | None,
    out: None,
) -> Symbol:
    require_type(name or "", str, f"{called}: name", "a string")
    name = naming.current().get(name, called.lower())
    scoped = attribute.current().get(attr)
    known = parameters(operator)
    attrs = {**{key: value for key, value in scoped.items() if key in known}, **attrs}
    notes = {key: value for key, value in scoped.items() if key not in known}
    notes = as_notes({**notes, **{k: v for k, v in attrs.items() if is_hidden(k)}}, False)
    try:
        op, ordered = configure(operator, inputs, attrs)
        entries = [
            _single_output(symbol)
            if symbol is not None
            else Entry(
                Node.named(Variable(), (), f"{name}_{slot}", {**op.input_attrs(slot), **notes})
            )
            for slot, symbol in zip(op.input_names(), ordered, strict=True)
        ]
    except MXNetError as error:
        raise error.at(Origin(name, operator.name)) from None
    saved = {key: format_value(value) for key, value in attrs.items() if not is_hidden(key)}
    return Symbol(Node.named(op, entries, name, {**saved, **notes}).visible_entries)


API = Api("minigraph.symbol", Symbol, ("name", "attr", "out"), _apply)
