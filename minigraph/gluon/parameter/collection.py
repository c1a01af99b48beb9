"""ParameterDict: parameters by name, as a block owns, shares, saves and loads them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import MXNetError
from minigraph.context import Context
from minigraph.formats.files import PathLike
from minigraph.frontend.names import name_some
from minigraph.gluon.parameter.base import Constant, Contexts, Parameter, ParameterError
from minigraph.ndarray.ndarray import NDArray
from minigraph.ndarray.stored import load_named, without_prefixes
from minigraph.train import initializer


class ParameterDict:
    """Parameters by their full names. `get` takes one from `shared` before it makes a new one."""

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        self._prefix, self._shared = prefix, shared
        self._params: dict[str, Parameter] = OrderedDict()

    def __repr__(self) -> str:
        lines = "\n".join(f"  {param}" for param in self.values())
        return f"{self._prefix}{' ' * bool(self._prefix)}(\n{lines}\n)"

    def __getitem__(self, key: str) -> Parameter:
        return self._params[key]

    def __contains__(self, key: object) -> bool:
        return key in self._params

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def items(self) -> ItemsView[str, Parameter]:
        return self._params.items()

    def keys(self) -> KeysView[str]:
        return self._params.keys()

    def values(self) -> ValuesView[Parameter]:
        return self._params.values()

    @property
    def prefix(self) -> str:
        return self._prefix

    def get(self, name: str, **kwargs: Any) -> Parameter:
        """The parameter `prefix + name`. If it exists, it must agree with these settings."""
        name = self._prefix + name
        if (param := self._get_impl(name)) is None:
            return self._params.setdefault(name, Parameter(name, **kwargs))
        param.shape = kwargs.pop("shape", None)
        for key, wanted in kwargs.items():
            if (own := getattr(param, key, None)) is None:
                setattr(param, key, wanted)
            elif wanted is not None and wanted != (np.dtype(own) if key == "dtype" else own):
                raise ParameterError(
                    f"Parameter {name!r} exists with the {key} {own}, not {wanted}"
                )
        return param

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        name = self._prefix + name
        if (param := self._get_impl(name)) is None:
            if value is None:
                raise KeyError(f"there is no constant {name!r}. To fix: give it a value.")
            return self._params.setdefault(name, Constant(name, value))
        if value is not None and not (
            isinstance(param, Constant)
            and np.array_equal(param.value, np.asarray(value, param.value.dtype))
        ):
            raise ParameterError(
                f"Parameter {name!r} exists, and is not a constant with this value"
            )
        return param

    def update(self, other: ParameterDict | Mapping[str, Parameter]) -> None:
        own = self._params
        if clashes := [name for name, x in other.items() if own.get(name, x) is not x]:
            raise ParameterError(
                f"different parameters have the same name: {name_some(clashes)}",
                "give their blocks different prefixes, or share them with params=",
            )
        own.update(other.items())

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """`init` fills the parameters that have no initializer of their own."""
        init = initializer.create(init or "uniform")
        if verbose:
            init.set_verbosity(True)
        for param in self.values():
            param.initialize(None, ctx, init, force_reinit)

    def zero_grad(self) -> None:
        for param in self.values():
            param.zero_grad()

    def reset_ctx(self, ctx: Contexts) -> None:
        for param in self.values():
            param.reset_ctx(ctx)

    def list_ctx(self) -> list[Context]:
        return list(dict.fromkeys(ctx for param in self.values() for ctx in param.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute of every parameter, such as grad_req or lr_mult."""
        for param in self.values():
            setattr(param, name, value)

    def save(self, filename: PathLike, strip_prefix: str = "") -> None:
        named = self._without(strip_prefix)
        nd.save(filename, {name: param._reduce() for name, param in named.items()})

    def load(
        self,
        filename: PathLike,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        options = allow_missing, ignore_extra, restore_prefix, filename, cast_dtype, dtype_source
        self.load_dict(load_named(filename), ctx, *options)

    def load_dict(
        self,
        param_dict: Mapping[str, NDArray],
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: PathLike | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Take values by name. If any does not fit, no parameter changes."""
        named, arrays = self._without(restore_prefix), without_prefixes(dict(param_dict))
        source, found = filename or "param_dict", {named[x] for x in arrays if x in named}
        missing = [name for name, param in named.items() if param not in found]
        extra = [name for name in arrays if name not in named]
        if missing and not allow_missing:
            instead = f", and has {name_some(extra)} instead" * bool(extra)
            mend = "check that it is for this network, or pass allow_missing=True"
            raise ParameterError(f"{source} lacks {name_some(missing)}{instead}", mend)
        if extra and not ignore_extra:
            raise ParameterError(f"{source} also has {name_some(extra)}", "pass ignore_extra=True")
        pairs = [(named[name], array) for name, array in arrays.items() if name in named]
        for param, array in pairs:
            try:
                param._check_fit(array, cast_dtype)
            except MXNetError as error:
                raise error.at(source) from None
        for param, array in pairs:
            param._load_init(array, ctx, cast_dtype, dtype_source)

    def _get_impl(self, name: str) -> Parameter | None:
        if name not in self._params and self._shared is not None and name in self._shared:
            self._params[name] = self._shared[name]
        return self._params.get(name)

    def _without(self, prefix: str) -> dict[str, Parameter]:
        if strangers := [name for name in self if not name.startswith(prefix)]:
            raise ParameterError(
                f"the prefix {prefix!r} is not on {name_some(strangers)}",
                "make child blocks inside `with self.name_scope()`, or use save_parameters",
            )
        return {name.removeprefix(prefix): param for name, param in self.items()}
