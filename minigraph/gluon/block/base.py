"""Block: parameters, children, hooks and files.

Subclasses choose their attributes' names freely, so blocks keep to the private names that MXNet's
have, and other helpers are functions.
"""

from __future__ import annotations

import os
import re
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, Self

from minigraph import ndarray as nd
from minigraph.base import MXNetError, require_type
from minigraph.formats.files import PathLike, write_files
from minigraph.gluon.block import structure
from minigraph.gluon.block.hooks import HookHandle
from minigraph.gluon.block.scope import _BlockScope
from minigraph.gluon.block.summary import summarise
from minigraph.gluon.parameter import Contexts, Parameter, ParameterDict
from minigraph.ndarray.stored import load_named, serialise, without_prefixes
from minigraph.runtime.context import Context
from minigraph.runtime.options import BindOptions
from minigraph.symbol.executor import Executor


class Block:
    """A layer or a network. Override `forward`.

    Blocks and parameters that are assigned to its attributes become its own. Make them inside
    `with self.name_scope():`, so that their names start with its prefix. With `params`, it shares
    another block's parameters.
    """

    _is_only_a_container = False  # and so has no row in a summary

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        self._empty_prefix = prefix == ""
        self._prefix, self._params = _BlockScope.create(prefix, params, self._alias())
        self._name = self._prefix.removesuffix("_")
        self._scope = _BlockScope(self)
        self._children: dict[str, Any] = OrderedDict()
        self._reg_params: dict[str, Parameter] = {}
        self._forward_hooks: dict[HookHandle, Callable[..., Any]] = OrderedDict()
        self._forward_pre_hooks: dict[HookHandle, Callable[..., Any]] = OrderedDict()

    def __repr__(self) -> str:
        return outline(self, {key: x for key, x in vars(self).items() if isinstance(x, Block)})

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if isinstance(old, Block | Parameter) and not isinstance(value, type(old)):
            kinds = type(old).__name__, type(value).__name__
            raise TypeError(
                f"the attribute {name!r} is a {kinds[0]}, and cannot become a {kinds[1]}"
            )
        if isinstance(value, Block | Parameter) and "_children" not in vars(self):
            raise AttributeError(f"{name!r} is set too early. To fix: call super().__init__ first.")
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter) and self._reg_params.setdefault(name, value) is not value:
            raise MXNetError(
                f"the parameter {name!r} cannot be replaced",
                "share it with params=, or use set_data",
            )
        super().__setattr__(name, value)

    def __call__(self, *args: Any) -> Any:
        for hook in list(self._forward_pre_hooks.values()):
            hook(self, args)
        outputs = self.forward(*args)
        for hook in list(self._forward_hooks.values()):
            hook(self, args, outputs)
        return outputs

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    @property
    def prefix(self) -> str:
        return self._prefix

    @property
    def name(self) -> str:
        return self._name

    @property
    def params(self) -> ParameterDict:
        """Its own parameters, without its children's."""
        return self._params

    def name_scope(self) -> _BlockScope:
        return self._scope

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """Its own and its descendants' parameters, or those whose names match a pattern."""
        for key, value in vars(self).items():
            if key != "_children" and _hides_a_block(value, self):
                warnings.warn(
                    f"{type(self).__name__}.{key} holds blocks that are not registered, and so "
                    "will not be trained or saved. To fix: use register_child, or a Sequential.",
                    stacklevel=2,
                )
        found = ParameterDict(self._params.prefix)
        found.update({key: x for key, x in self.params.items() if re.match(select or "", key)})
        for child in self._children.values():
            found.update(child.collect_params(select=select))
        return found

    def register_child(self, block: Block, name: str | None = None) -> None:
        require_type(block, Block, "a child", "a Block")
        self._children[str(len(self._children)) if name is None else name] = block

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(block, inputs)` before each `forward`, until the handle is detached."""
        (handle := HookHandle()).attach(self._forward_pre_hooks, hook)
        return handle

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(block, inputs, outputs)` after each `forward`."""
        (handle := HookHandle()).attach(self._forward_hooks, hook)
        return handle

    def register_op_hook(self, callback: Callable[..., Any], monitor_all: bool = False) -> None:
        """Call `callback(name, operator, array)` for each result inside a hybridized block.

        With `monitor_all`, it also sees each operator's inputs.
        """
        for child in self._children.values():
            child.register_op_hook(callback, monitor_all)

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every descendant, children first, and then on this block."""
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Make each HybridBlock inside it run as one compiled graph."""
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    def cast(self, dtype: Any) -> None:
        for each in *self._children.values(), *self.params.values():
            each.cast(dtype)

    def summary(self, *inputs: Any) -> None:
        """Run on these inputs, and print each layer's output shape and number of parameters."""
        print(summarise(self, inputs))

    def simple_bind(
        self,
        ctx: Context,
        grad_req: str | Mapping[str, str] = "write",
        type_dict: Mapping[str, Any] | None = None,
        *,
        options: BindOptions | None = None,
        **shapes: Any,
    ) -> Executor:
        """An executor of its graph, on copies of its parameters, for the memory plan or profile.

        `shapes` are those of its inputs, in their order and by any names.
        """
        from minigraph.gluon import tracing  # which needs the subclasses

        return tracing.simple_bind(self, ctx, grad_req, type_dict, options, shapes)

    def save_parameters(self, filename: PathLike, deduplicate: bool = False) -> None:
        """Save by the attributes' names. With `deduplicate`, a shared parameter is saved once."""
        named = self._collect_params_with_prefix()
        if deduplicate:
            named = {name: param for param, name in {x: key for key, x in named.items()}.items()}
        nd.save(filename, {name: param._reduce() for name, param in named.items()})

    def save_params(self, filename: PathLike) -> None:
        """Save by the parameters' own names, less this block's prefix, as MXNet first did."""
        self.collect_params().save(filename, self.prefix)

    def load_parameters(
        self,
        filename: PathLike,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Load what `save_parameters`, `save_params` or `export` wrote.

        With `cast_dtype`, the type that is kept is the "current" or the "saved" one.
        """
        arrays = without_prefixes(load_named(filename))
        as_named_in(arrays, self).load_dict(
            arrays, ctx, allow_missing, ignore_extra, "", filename, cast_dtype, dtype_source
        )

    def load_params(
        self,
        filename: PathLike,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> None:
        self.load_parameters(filename, ctx, allow_missing, ignore_extra)

    def save(self, prefix: PathLike) -> None:
        """Write PREFIX-model.params, and in PREFIX-model.json which blocks are hybridized."""
        arrays = {name: x._reduce() for name, x in self._collect_params_with_prefix().items()}
        contents = {"json": [structure.dumps(self)], "params": serialise(arrays)}
        write_files({f"{os.fspath(prefix)}-model.{kind}": x for kind, x in contents.items()})

    def load(self, prefix: PathLike) -> None:
        """Read what `save` wrote, into a network that the same code has built."""
        structure.restore(self, f"{os.fspath(prefix)}-model.json")
        self.load_parameters(f"{os.fspath(prefix)}-model.params")

    def _alias(self) -> str:
        """What its prefix is made from."""
        return type(self).__name__.lower()

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """All parameters by their paths of attributes, such as features.0.weight."""
        prefix += "." * bool(prefix)
        found = {prefix + name: param for name, param in self._reg_params.items()}
        for name, child in self._children.items():
            found.update(child._collect_params_with_prefix(prefix + name))
        return found


def outline(block: Block, children: Mapping[str, Block]) -> str:
    lines = (f"  ({key}): {child!r}".replace("\n", "\n  ") for key, child in children.items())
    return "{}(\n{}\n)".format(type(block).__name__, "\n".join(lines))


def _hides_a_block(value: Any, owner: Block) -> bool:
    if not isinstance(value, list | tuple | dict):
        return False
    return any(
        item not in owner._children.values()
        if isinstance(item, Block)
        else _hides_a_block(item, owner)
        for item in (value.values() if isinstance(value, dict) else value)
    )


def as_named_in(arrays: Mapping[str, Any], block: Block) -> ParameterDict:
    """A block's parameters, under whichever of the three kinds of name fits a file best."""
    full = dict(block.collect_params().items())
    short = {name.removeprefix(block.prefix): param for name, param in full.items()}
    kinds = block._collect_params_with_prefix(), short, full
    named = ParameterDict()
    named.update(max(kinds, key=lambda kind: len(kind.keys() & arrays.keys())))
    return named
