"""NDArray: values on a device, and operators that run at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from minigraph.base import Array, DType, MXNetError, as_dtype, require_choice, require_type
from minigraph.families.copy import Copy, Piece, Region, broadcast_strides
from minigraph.frontend.arithmetic import BINARY, Arithmetic
from minigraph.frontend.functions import Api, make_function
from minigraph.graph.attributes import make_op, parse_shape
from minigraph.graph.formula import cast_array
from minigraph.graph.op import Op
from minigraph.graph.registry import lookup
from minigraph.graph.sparse import SparseValue
from minigraph.graph.spec import Shape, StorageType, TensorSpec, as_storage_type, check_shape
from minigraph.ndarray import dlpack
from minigraph.ndarray.backward import backward
from minigraph.ndarray.calls import apply_operator, run_operator, zero_tensor
from minigraph.ndarray.imperative import configured, copy_tensor, invoke
from minigraph.ndarray.indexing import basic_part, flat_positions, plain_key
from minigraph.ndarray.moves import copy, note_assignment, note_write, source_of_copy, take_flat
from minigraph.ndarray.tape import Leaf, Record, Source, Value, leaf_of, link_view, modes, source_of
from minigraph.ndarray.updates import update_rows
from minigraph.ndarray.zero_size import reshaped_shape
from minigraph.ops.reshape import resolve_shape
from minigraph.ops.update_rule import Update
from minigraph.runtime.backend import allocate, synchronize
from minigraph.runtime.context import Context, as_context, require_one_device
from minigraph.runtime.tensor import SparseTensor, Tensor


def _in_place(name: str) -> Any:
    return lambda self, other: self._combine(name, self, other, out=self)


def _equality(compare: Any) -> Any:
    """Python answers False where a comparison declines, and that would pass for a result."""

    def method(self: NDArray, other: Any) -> Any:
        if isinstance(other, np.ndarray | list | tuple | range):
            raise TypeError(
                f"an NDArray cannot be compared with a {type(other).__name__}. "
                "To fix: use asnumpy on the one, or mx.nd.array on the other."
            )
        return compare(self, other)

    return method


class NDArray(Arithmetic, Value):
    """A contiguous array. Make one with `mx.nd.array`, `zeros` and the like."""

    __slots__ = ("__weakref__",)
    _by_storage: ClassVar[dict[str, type[NDArray]]] = {}

    @property
    def shape(self) -> Shape:
        return self._tensor.spec.shape

    @property
    def size(self) -> int:
        return self._tensor.spec.size

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return self._tensor.spec.dtype.type

    @property
    def stype(self) -> StorageType:
        return self._tensor.spec.stype

    @property
    def context(self) -> Context:
        return self._tensor.storage.ctx

    ctx = context

    @property
    def T(self) -> NDArray:
        return self if self.ndim < 2 else self.transpose()

    def asnumpy(self) -> Array:
        """A copy of the values."""
        tensor = self._tensor
        return tensor.read() if tensor.storage.host is None else tensor.read().copy()

    def asscalar(self) -> Any:
        if self.size != 1:
            raise ValueError(f"an array of shape {self.shape} is not a scalar")
        return self._tensor.read().reshape(-1)[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(
                "an NDArray is copied on its way to NumPy; numpy.from_dlpack shares it"
            )
        return np.asarray(self.asnumpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        """A capsule that shares the memory. On a GPU, `stream` is made to wait for the values."""
        return dlpack.export(self._tensor, **options)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._is_on_gpu:
            raise AttributeError("only a dense array on a GPU has a CUDA array interface")
        tensor = self._tensor
        tensor.storage.shared = True
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": tensor.spec.dtype.str,
            "data": (tensor.address if self.size else 0, False),
            "strides": None,
            "stream": tensor.storage.stream,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self.context)

    def to_dlpack_for_read(self) -> Any:
        self.wait_to_read()  # nobody has said on which stream the capsule will be read
        return self.__dlpack__()

    to_dlpack_for_write = to_dlpack_for_read

    def wait_to_read(self) -> None:
        synchronize()

    def attach_grad(self, grad_req: str = "write", stype: StorageType | None = None) -> None:
        """Make this a variable, whose gradient `backward` writes or adds to `grad`."""
        spec = self._tensor.spec._replace(stype=as_storage_type(stype or self.stype))
        mark(self, wrap(zero_tensor(self.context, spec)), grad_req)

    @property
    def grad(self) -> Any:
        """A variable's gradient array, or None for any other array."""
        leaf = leaf_of(self)
        return leaf and leaf.grad

    @property
    def _fresh_grad(self) -> bool:
        """`backward` sets this, and a trainer clears it once it has used the gradient."""
        leaf = leaf_of(self)
        return leaf is not None and leaf.is_fresh

    @_fresh_grad.setter
    def _fresh_grad(self, state: bool) -> None:
        if leaf := leaf_of(self):
            leaf.is_fresh = bool(state)

    def backward(
        self, out_grad: NDArray | None = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """Store this array's gradient in the `grad` of each variable that it was recorded from."""
        require_type(out_grad, NDArray | None, "out_grad", "an NDArray")
        backward([self], [out_grad], retain_graph, train_mode)

    def detach(self) -> NDArray:
        """The same memory without a history, so that no gradient goes back through it."""
        return wrap(self._tensor)

    def copy(self) -> NDArray:
        return self.copyto(self.context)

    def copyto(self, other: NDArray | Context) -> NDArray:
        """Copy into an array of the same shape, converting the type, or to a device."""
        if isinstance(other, Context):
            other = wrap(allocate(other, self._tensor.spec))
        elif not isinstance(other, NDArray):
            raise TypeError(f"copyto takes an NDArray or a Context, not {type(other).__name__}")
        if other.shape != self.shape:
            raise MXNetError(f"shape {self.shape} cannot be copied to shape {other.shape}")
        if modes.recording and other is not self:
            note_write(other, source_of_copy(self))
        copy_tensor(self._tensor, other._tensor)
        return other

    def as_in_context(self, context: Context) -> NDArray:
        return self if context == self.context else self.copyto(context)

    as_in_ctx = as_in_context

    def astype(self, dtype: Any, copy: bool = True) -> NDArray:
        spec = self._tensor.spec._replace(dtype=as_dtype(dtype))
        if not copy and spec == self._tensor.spec:
            return self
        return self.copyto(wrap(allocate(self.context, spec)))

    def tostype(self, stype: StorageType) -> NDArray:
        result: NDArray = self._call("cast_storage", self, stype=stype)
        return result

    def reshape(self, *sizes: Any, shape: Any = None, reverse: bool = False) -> NDArray:
        """A view with another shape, which may use Reshape's codes."""
        codes = parse_shape(shape if shape is not None else sizes[0] if len(sizes) == 1 else sizes)
        if sizes and codes != parse_shape(sizes[0] if len(sizes) == 1 else sizes):
            raise ValueError(f"reshape was given two shapes, {sizes} and {shape}")
        if not self.size:
            return self._view(reshaped_shape(self.shape, codes, reverse))
        return self._view(resolve_shape(self.shape, codes, reverse))

    def broadcast_like(self, other: Any = None, *args: Any, **kwargs: Any) -> NDArray:
        """Stretch to the shape of `other`. Unlike the operator, this also adds leading axes."""
        other = kwargs.pop("rhs") if other is None and "rhs" in kwargs else other
        require_type(other, NDArray, "other", "an NDArray")
        source, missing = self, other.ndim - self.ndim
        if missing > 0 and not args and kwargs.keys().isdisjoint(("lhs_axes", "rhs_axes")):
            source = self.tostype("default") if self.stype != "default" else self
            source = source._view((1,) * missing + self.shape)
        result: NDArray = self._call("broadcast_like", source, other, *args, **kwargs)
        return result

    def expand_dims(self, axis: int, inplace: bool = False) -> NDArray:
        return self._reshaped("expand_dims", inplace, axis=axis)

    def flatten(self, inplace: bool = False) -> NDArray:
        return self._reshaped("flatten", inplace)

    def squeeze(self, axis: Any = None, inplace: bool = False) -> NDArray:
        return self._reshaped("squeeze", inplace, axis=axis)

    def _reshaped(self, name: str, inplace: bool, **attrs: Any) -> NDArray:
        """A copy, or with `inplace` a view."""
        if inplace:
            return self._view(
                make_op(lookup(name), attrs).result_specs([self._tensor.spec])[0].shape
            )
        result: NDArray = self._call(name, self, **attrs)
        return result

    def _view(self, shape: Shape, start: int = 0) -> NDArray:
        spec = self._tensor.spec
        part = TensorSpec(check_shape(shape), spec.dtype)
        result = NDArray(self._tensor.view(part, start * spec.dtype.itemsize))
        if modes.recording:
            link_view(result, self)
        return result

    def __getitem__(self, key: Any) -> NDArray:
        """A view if the elements are contiguous, else a copy. One element has the shape (1,)."""
        key = plain_key(key)
        part = basic_part(self.shape, key)
        if part and (part.is_contiguous or not all(part.shape)):
            return self._view(part.shape or (1,) * bool(self.shape), part.offset)
        is_recorded = modes.recording and source_of(self) is not None
        if part and (is_recorded or self._is_on_gpu):
            piece = Piece(0, part, Region.whole(part.shape))
            return _as_array(apply_operator(Copy(part.shape, (piece,)), self))
        if is_recorded and (positions := flat_positions(self.shape, key)).size:
            return _as_array(take_flat(self, np.atleast_1d(positions)))
        return from_host(np.atleast_1d(self._tensor.read()[key]), self.context)

    def __setitem__(self, key: Any, value: Any) -> None:
        key = plain_key(key)
        part = basic_part(self.shape, key)
        if part and not all(part.shape):
            return
        if modes.recording:
            note_assignment(self, key, value)
        tensor = self._tensor
        contiguous = part is not None and part.is_contiguous
        if part and contiguous and part.shape != self.shape:
            tensor = self._view(part.shape, part.offset)._tensor
        if part and contiguous and isinstance(value, NDArray) and value.shape == part.shape:
            copy_tensor(value._tensor, tensor)
        elif part and self._is_on_gpu and (isinstance(value, NDArray) or not contiguous):
            self._place(part, value)
        elif contiguous:
            tensor.write(_as_values(value, tensor.spec.dtype))
        else:
            whole = tensor.read()
            whole[key] = _as_values(value, tensor.spec.dtype)
            tensor.write(whole)

    @property
    def _is_on_gpu(self) -> bool:
        return self.context.device_type == "gpu" and self.stype == "default"

    def _place(self, part: Region, value: Any) -> None:
        """Assign on the device. The value is copied first, as it may be part of this array."""
        dtype = self._tensor.spec.dtype
        if isinstance(value, NDArray):
            source = allocate(self.context, TensorSpec(value.shape, dtype))
            copy_tensor(value._tensor, source)
        else:
            source = from_host(_as_values(value, dtype), self.context)._tensor
        shape = source.spec.shape
        while len(shape) > len(part.shape) and shape[0] == 1:
            shape = shape[1:]
        if np.broadcast_shapes(shape, part.shape) != part.shape:
            raise ValueError(f"shape {source.spec.shape} cannot be assigned to shape {part.shape}")
        piece = Piece(0, Region(part.shape, broadcast_strides(shape, part.shape)), part)
        invoke(Copy(self.shape, (piece,), None), [source], self.context, [self._tensor])

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[NDArray]:
        return (self[number] for number in range(len(self)))

    def __bool__(self) -> bool:
        if self.size > 1:
            raise ValueError("the truth of an NDArray with several elements is ambiguous")
        return bool(self.size and self.asscalar())

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __repr__(self) -> str:
        return f"\n{self._tensor.read()}\n{self._caption()}"

    def _caption(self) -> str:
        return f"<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.context}>"

    def __reduce__(self) -> tuple[Any, ...]:
        tensor = self._tensor
        values = tensor.value if isinstance(tensor, SparseTensor) else self.asnumpy()
        return from_host, (values, self.context)

    __iadd__, __isub__ = _in_place("add"), _in_place("subtract")
    __imul__, __itruediv__ = _in_place("multiply"), _in_place("divide")
    __imod__ = _in_place("modulo")
    __eq__, __ne__ = _equality(Arithmetic.__eq__), _equality(Arithmetic.__ne__)
    __hash__ = object.__hash__

    @classmethod
    def _call(cls, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return make_function(API, name, lookup(name))(*args, **kwargs)

    @classmethod
    def _combine(cls, name: str, left: Any, right: Any, **extras: Any) -> Any:
        """Two arrays that are alike need none of the checks, which outlast a small kernel."""
        if type(left) is type(right) is NDArray and not (extras or modes.recording):
            first, second = left._tensor, right._tensor
            ctx = first.storage.ctx
            if first.spec == second.spec and ctx == second.storage.ctx:
                operator = lookup(BINARY[name].same_shape)
                op, spelling, _ = configured(operator, operator.arguments, {})
                return wrap(invoke(op, (first, second), ctx, (), modes.training, spelling)[0])
        return super()._combine(name, left, right, **extras)

    def _needs_broadcast(self, other: Self) -> bool:
        return self.shape != other.shape


NDArray._family = NDArray._by_storage["default"] = NDArray


def wrap(tensor: Tensor, source: Source | None = None) -> NDArray:
    return NDArray._by_storage[tensor.spec.stype](tensor, source)


def _as_array(value: Value) -> NDArray:
    return wrap(value._tensor, value._source)


def mark(variable: NDArray, grad: NDArray, request: str) -> None:
    """Start a new history for an array, with its gradient in `grad`."""
    require_choice(request, ("write", "add", "null"), "grad_req")
    if grad.shape != variable.shape:
        raise MXNetError(f"a variable has shape {variable.shape}, but its gradient {grad.shape}")
    require_one_device(variable.context, [grad.context])
    variable._source, variable._base = (Leaf(grad, request), 0), None


def from_host(values: Array | SparseValue, ctx: Context) -> NDArray:
    """A new array with these values."""
    if isinstance(values, SparseValue):
        return wrap(SparseTensor(ctx, values))
    tensor = allocate(ctx, TensorSpec(values.shape, as_dtype(values.dtype)))
    tensor.write(values)
    return NDArray(tensor)


def _as_values(value: Any, dtype: DType) -> Array:
    """What is being assigned, on the host and in the array's type."""
    values = value._tensor.read() if isinstance(value, NDArray) else np.asarray(value)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"an NDArray holds real numbers, not {values.dtype}")
    with np.errstate(all="ignore"):
        return cast_array(values.reshape(()) if values.size == 1 else values, dtype)


def _apply(
    called: str,
    operator: type[Op],
    inputs: Mapping[str, NDArray],
    attrs: dict[str, Any],
    out: NDArray | list[NDArray] | None,
    name: str | None,
) -> Any:
    targets = targets_of(out)
    contexts = [array._tensor.storage.ctx for array in (*inputs.values(), *targets)]
    ctx = contexts[0] if contexts else as_context(attrs.get("ctx"))
    try:
        op, spelling, order = configured(operator, tuple(inputs), attrs)
        require_one_device(ctx, contexts)
    except MXNetError as error:
        raise error.at(called) from None
    values: list[Value] = [inputs[slot] for slot in order]
    if not targets:
        return deliver(called, *run_operator(op, values, ctx, spelling), out, targets)
    if modes.recording and any(map(source_of, values)):
        # The gradient may need an input that the result is about to replace.
        doomed = [target._tensor.storage for target in targets]
        values = [copy(x) if x._tensor.storage in doomed else x for x in values]
        return deliver(called, *run_operator(op, values, ctx, spelling), out, targets)
    tensors, places = [x._tensor for x in values], [target._tensor for target in targets]
    if (
        isinstance(op, Update)
        and places == tensors[:1]
        and op.is_lazy([t.spec.stype for t in tensors])
    ):
        update_rows(op, tensors)
        results = places
    else:
        results = invoke(op, tensors, ctx, places, modes.training, spelling)
    return deliver(called, results, None, out, targets)


def targets_of(out: Any) -> list[NDArray]:
    targets = [] if out is None else list(out) if isinstance(out, list | tuple) else [out]
    for target in targets:
        require_type(target, NDArray, "out", "an NDArray, or a list of them")
    return targets


def deliver(
    called: str, results: list[Tensor], record: Record | None, out: Any, targets: list[NDArray]
) -> Any:
    """A call's results as new arrays, or else in `out`."""
    if out is None:
        if len(results) == 1:
            return wrap(results[0], (record, 0) if record else None)
        return [wrap(tensor, (record, at) if record else None) for at, tensor in enumerate(results)]
    shapes = [tensor.spec.shape for tensor in results]
    if shapes != [target.shape for target in targets]:
        given = [target.shape for target in targets]
        raise MXNetError(f"{called}: out has the shapes {given}, but the results have {shapes}")
    for at, (result, target) in enumerate(zip(results, targets, strict=True)):
        if modes.recording:
            note_write(target, source_of_copy(Value(result, (record, at) if record else None)))
        copy_tensor(result, target._tensor)
    return out


API = Api("minigraph.ndarray", NDArray, ("out", "name"), _apply)
