"""Parameter: one weight, with its copies on each context and their gradients."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from minigraph import autograd
from minigraph import ndarray as nd
from minigraph import symbol as sym
from minigraph.base import MXNetError, as_dtype, is_floating, require_choice, require_type
from minigraph.context import Context, cpu, current_context
from minigraph.graph.spec import Shape, as_storage_type, is_known, merge_shapes
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime.context import as_context
from minigraph.symbol.symbol import Symbol
from minigraph.train import initializer
from minigraph.train.kvstore import _some_rows

Contexts = Context | Sequence[Context] | None


class DeferredInitializationError(MXNetError):
    """A parameter's values were asked for before a first batch had decided its shape."""


class ParameterError(MXNetError, AssertionError, ValueError):
    """A parameter does not fit, or has no values. Scripts catch this by any of MXNet's types."""


class Parameter:
    """A weight, with a copy and a gradient on each of its contexts.

    A 0 in `shape` is a size that the first batch decides, if `allow_deferred_init` is set.
    """

    _trainer = None  # it needs none, but subclasses that wrap a parameter copy this

    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: Any = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        self._shape, self._dtype = _as_shape(shape), dtype
        self._stype, self._grad_stype = as_storage_type(stype), as_storage_type(grad_stype)
        self._allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        self._var: Symbol | None = None
        self._data: list[NDArray] | None = None
        self._grad: list[NDArray] | None = None
        self._ctx_list: list[Context] = []
        self._ctx_map: dict[tuple[bool, int], int] = {}  # the position of each device's copy
        # All of a sparse parameter. Its copies hold only the rows that were last asked for.
        self._whole: NDArray | None = None
        # While it waits for its shape: the initializer, contexts, default initializer and values.
        self._deferred_init: tuple[Any, ...] = ()
        self._grad_req = "null"
        self.grad_req = grad_req

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self.dtype})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._mark()  # a copied array has forgotten where its gradient goes

    @property
    def grad_req(self) -> str:
        return self._grad_req

    @grad_req.setter
    def grad_req(self, req: str) -> None:
        require_choice(req, ("write", "add", "null"), "grad_req")
        if self._differentiable and req != self._grad_req:
            self._grad_req = req
            self._init_grad()

    @property
    def dtype(self) -> Any:
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def shape(self) -> Any:
        return self._shape

    @shape.setter
    def shape(self, new_shape: Any) -> None:
        self._shape = self._merged(new_shape)

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts = None,
        default_init: Any = None,
        force_reinit: bool = False,
    ) -> None:
        """Fill it by `init`, or else by its own, or else by `default_init` or uniform draws."""
        if self._data is not None and not force_reinit:
            warnings.warn(
                f"Parameter {self.name!r} is already initialized, and keeps its values. "
                "To fix: pass force_reinit=True.",
                stacklevel=2,
            )
            return
        default = initializer.create(default_init or "uniform")
        init, contexts = initializer.create(init or self.init or default), _as_contexts(ctx)
        for each in init, default:
            require_type(each, Callable, "init", "an initializer or its name")
        if is_known(self.shape) or not self._allow_deferred_init:
            self._init_impl(self._first_values(init, default), contexts)
        else:
            self._deferred_init = init, contexts, default, None

    def data(self, ctx: Context | None = None) -> NDArray:
        """The copy on `ctx`. By default that is the only copy, or else the current context's."""
        array: NDArray = self._check_and_get(self.list_data(), ctx)
        return array

    def list_data(self) -> list[NDArray]:
        if self._stype != "default":
            raise MXNetError(f"Parameter {self.name!r} is {self._stype}", "use row_sparse_data")
        return self._data or self._copies()

    def row_sparse_data(self, row_id: NDArray) -> NDArray:
        """The copy on `row_id`'s context, holding only those rows."""
        return self._pull_rows(row_id, everywhere=False)[0]

    def list_row_sparse_data(self, row_id: NDArray) -> list[NDArray]:
        return self._pull_rows(row_id, everywhere=True)

    def grad(self, ctx: Context | None = None) -> NDArray:
        array: NDArray = self._check_and_get(self.list_grad(), ctx)
        return array

    def list_grad(self) -> list[NDArray]:
        self._copies()
        if self._grad is None:
            raise MXNetError(f"Parameter {self.name!r} has no gradient, as its grad_req is 'null'")
        return self._grad

    def list_ctx(self) -> list[Context]:
        if self._deferred_init:
            return list(self._deferred_init[1])
        self._copies()
        return list(self._ctx_list)

    def set_data(self, data: Any) -> None:
        """Write these values into the copy on every context."""
        self.list_ctx()
        self.shape = data.shape
        with autograd.pause():
            if self._data is None:
                self._deferred_init = *self._deferred_init[:3], nd.array(data, dtype=self.dtype)
            else:
                for array in self._data if self._whole is None else [self._whole]:
                    array[:] = data

    def zero_grad(self) -> None:
        with autograd.pause():
            for grad in self._grad or ():
                nd.zeros(grad.shape, grad.context, grad.dtype, grad.stype, out=grad)

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move it to other contexts."""
        if self._deferred_init:
            init, _, *rest = self._deferred_init
            self._deferred_init = init, _as_contexts(ctx), *rest
        else:
            self._init_impl(self._reduce(), _as_contexts(ctx))

    def cast(self, dtype: Any) -> None:
        as_dtype(dtype)
        self._dtype, self._var = dtype, None
        with autograd.pause():
            self._data = self._data and [array.astype(dtype) for array in self._data]
            self._grad = self._grad and [array.astype(dtype) for array in self._grad]
            self._whole = None if self._whole is None else self._whole.astype(dtype)
        self._mark()

    def var(self) -> Symbol:
        """The variable that stands for it in a graph."""
        if self._var is None:
            init = self.init if isinstance(self.init, str | initializer.Initializer) else None
            self._var = sym.var(
                self.name,
                None,
                self.shape,
                self.lr_mult,
                self.wd_mult,
                self.dtype,
                init,
                self._stype,
            )
        return self._var

    def _merged(self, shape: Any) -> Shape | None:
        try:
            return merge_shapes(self._shape, _as_shape(shape))
        except MXNetError:
            raise ParameterError(
                f"Parameter {self.name!r} has shape {self._shape}, not {shape}"
            ) from None

    def _copies(self) -> list[NDArray]:
        if self._deferred_init:
            raise DeferredInitializationError(
                f"Parameter {self.name!r} has no values yet, as its initialization is deferred",
                "pass a batch through the network first, or give the layer in_units or in_channels",
            )
        if self._data is None:
            raise ParameterError(
                f"Parameter {self.name!r} has not been initialized",
                "call the network's initialize or load_parameters",
            )
        return self._data

    def _check_and_get(self, arr_list: Any, ctx: Any) -> Any:
        """Of its copies or gradients, the one on `ctx`, or all of them if `ctx` is `list`."""
        arrays = arr_list or self._copies()
        if ctx is list:
            return arrays
        if ctx is None and len(arrays) == 1:
            return arrays[0]
        if (index := self._ctx_map.get(_device(ctx := as_context(ctx)))) is not None:
            return arrays[index]
        raise MXNetError(
            f"Parameter {self.name!r} was not initialized on {ctx}, but on {self._ctx_list}",
            "move the data with as_in_context, or the parameters with reset_ctx",
        )

    def _pull_rows(self, row_id: NDArray, everywhere: bool) -> list[NDArray]:
        require_type(row_id, NDArray, "row_id", "an NDArray")
        copies = self._copies()
        if self._whole is None or self._stype != "row_sparse":
            raise MXNetError(f"Parameter {self.name!r} is not row_sparse", "use data")
        rows = _some_rows(self._whole, row_id)
        with autograd.pause():
            wanted = copies if everywhere else [self._check_and_get(copies, row_id.context)]
            return [rows.copyto(array) for array in wanted]

    def _finish_deferred_init(self) -> None:
        if self._deferred_init:
            init, contexts, default, data = self._deferred_init
            self._init_impl(self._first_values(init, default) if data is None else data, contexts)

    def _first_values(self, init: Any, default: Any) -> NDArray:
        if not is_known(self.shape):
            raise ParameterError(
                f"Parameter {self.name!r} cannot be initialized with the shape {self.shape}",
                "give it all its sizes, such as a layer's in_units or in_channels",
            )
        data = nd.zeros(self.shape, cpu(), self.dtype)
        with autograd.pause():
            if isinstance(init, initializer.Initializer):  # the default may log it, or overrule it
                attrs: dict[str, Any] = {"__init__": init}
                default(initializer.InitDesc(self.name, attrs, default), data)
            else:
                init(initializer.InitDesc(self.name), data)
        return data

    def _init_impl(self, data: NDArray, ctx_list: Sequence[Context]) -> None:
        with autograd.pause():
            data = data.astype(self.dtype or data.dtype, copy=False)
            data = data if data.stype == self._stype else data.tostype(self._stype)
            self._data = [data.copyto(ctx) for ctx in ctx_list]
            self._whole = None if self._stype == "default" else data.copyto(ctx_list[0])
        self._ctx_list, self._deferred_init = list(ctx_list), ()
        self._ctx_map = {_device(ctx): index for index, ctx in enumerate(ctx_list)}
        self._init_grad()

    def _init_grad(self) -> None:
        if self._data is not None and self._grad_req == "null":
            self._data, self._grad = [array.detach() for array in self._data], None
        elif self._data is not None:
            stype = self._grad_stype
            self._grad = [nd.zeros(x.shape, x.context, x.dtype, stype) for x in self._data]
        self._mark()

    def _mark(self) -> None:
        for array in self._data or ():
            array._label = self.name
        if self._data and self._grad:
            autograd.mark_variables(self._data, self._grad, self._grad_req)

    def _reduce(self) -> NDArray:
        """A copy on the CPU. It is the mean over the contexts, whose running statistics differ."""
        first, *others = self._copies() if self._whole is None else [self._whole]
        if others and is_floating(np.dtype(first.dtype)):
            total = sum((array.asnumpy() for array in others), first.asnumpy().astype(np.float64))
            return nd.array(total / (1 + len(others)), cpu(), first.dtype)
        with autograd.pause():
            return first.copyto(cpu())

    def _check_fit(self, data: NDArray, cast_dtype: bool) -> None:
        self._merged(data.shape)
        if self.dtype is not None and not cast_dtype and np.dtype(self.dtype) != data.dtype:
            own, saved = np.dtype(self.dtype), np.dtype(data.dtype)
            raise ParameterError(
                f"Parameter {self.name!r} has type {own}, not {saved}", "pass cast_dtype=True"
            )

    def _load_init(
        self, data: NDArray, ctx: Contexts, cast_dtype: bool = False, dtype_source: str = "current"
    ) -> None:
        require_choice(dtype_source, ("current", "saved"), "dtype_source")
        self._check_fit(data, cast_dtype)
        self.shape = data.shape
        if self.dtype is None or (dtype_source == "saved" and np.dtype(self.dtype) != data.dtype):
            self.cast(data.dtype)
        is_placed = self._data is not None or self._deferred_init
        contexts = self.list_ctx() if ctx is None and is_placed else _as_contexts(ctx)
        if self._data is not None and set(contexts) == set(self._ctx_list):
            self.set_data(data)
        else:
            self._init_impl(data, contexts)


class Constant(Parameter):
    """A parameter that always starts from `value`, and is never trained."""

    def __init__(self, name: str, value: Any) -> None:
        self.value = value = value if isinstance(value, NDArray) else nd.array(value)
        init = functools.partial(_fill, value)
        super().__init__(name, "null", value.shape, value.dtype, init=init, differentiable=False)


def _fill(value: NDArray, name: str, array: NDArray) -> None:
    value.copyto(array)


def _as_shape(shape: Any) -> Shape | None:
    if shape is None:
        return None
    sizes: Any = [shape] if isinstance(shape, Real) else shape
    return tuple(0 if size == -1 else int(size) for size in sizes)


def _device(ctx: Context) -> tuple[bool, int]:
    return ctx.device_type == "gpu", ctx.device_id  # pinned and shared memory count as the CPU's


def _as_contexts(ctx: Contexts) -> list[Context]:
    listed: Any = ctx if isinstance(ctx, list | tuple) else [ctx]
    return list(dict.fromkeys(map(as_context, listed))) or [current_context()]
