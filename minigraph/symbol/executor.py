"""Executor: a symbol bound to arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minigraph.base import MXNetError, require_type, suggest
from minigraph.frontend.names import refuse_misspellings
from minigraph.graph.attributes import as_partial_shape
from minigraph.graph.infer import infer_shapes
from minigraph.graph.node import Entry
from minigraph.graph.spec import Shape
from minigraph.inspection.debug import describe_program
from minigraph.inspection.describe import describe_plan
from minigraph.inspection.plan import MemoryPlan
from minigraph.inspection.profile import Profile, profile
from minigraph.ndarray.creation import zeros
from minigraph.ndarray.imperative import copy_tensor
from minigraph.ndarray.ndarray import NDArray, wrap
from minigraph.runtime.backend import allocate
from minigraph.runtime.context import same_memory
from minigraph.runtime.options import BindOptions
from minigraph.runtime.tensor import Tensor
from minigraph.symbol.binding import BoundArrays, bind
from minigraph.symbol.execution import Binding, Execution


class Executor:
    """Made by `Symbol.bind` and `Symbol.simple_bind`. One thread at a time may use it."""

    def __init__(
        self, symbol: Any, arrays: BoundArrays, options: BindOptions | None, shared: Executor | None
    ) -> None:
        require_type(options, BindOptions | None, "options", "an mx.BindOptions")
        self._symbol, self._arrays = symbol, arrays  # plots and some scripts read the symbol
        inventory, ctx, arguments, gradients, requests, states, _ = arrays
        self._ctx = ctx
        self.arg_dict, self.arg_arrays = arguments, list(arguments.values())
        self.aux_dict, self.aux_arrays = states, list(states.values())
        # None stands for an argument that has no gradient.
        self.grad_dict: dict[str, Any] = {name: gradients.get(name) for name in arguments}
        self.grad_arrays = list(self.grad_dict.values())

        graph = arrays.graph(inventory.outputs)
        self.outputs = [arrays.output(n, entry.spec) for n, entry in enumerate(graph.outputs)]
        numbered = list(enumerate(requests.items()))
        binding = Binding(
            ctx,
            inputs=[array._tensor for array in (*self.arg_arrays, *self.aux_arrays)],
            outputs=[array._tensor for array in self.outputs],
            gradients={n: gradients[name]._tensor for n, (name, req) in numbered if req != "null"},
            added=frozenset(n for n, (_, req) in numbered if req == "add"),
            head_count=len(self.outputs),
            takes_turns=arrays.output_pool is not None,
        )
        lender = shared._execution if isinstance(shared, Executor) else None
        self._execution: Execution = Execution(graph, binding, options or BindOptions(), lender)
        self._gradient_storages = {id(t.storage) for t in binding.gradients.values()}
        self._losses = [
            (node, entry.owner.node.name)
            for node in graph.nodes
            if node.op.is_loss
            for slot, entry in zip(node.op.input_names(), node.inputs, strict=False)
            if slot == "label" and entry.node.is_variable
        ]
        self._monitor: Callable[[str, NDArray], object] | None = None
        self._watched: list[tuple[str, NDArray]] = []

    @property
    def _output_names(self) -> list[str]:
        return [entry.name for entry in self._arrays.inventory.outputs]

    @property
    def output_dict(self) -> dict[str, NDArray]:
        names = self._output_names
        if len(set(names)) < len(names):
            raise ValueError(f"some outputs have the same name: {names}. To fix: use outputs.")
        return dict(zip(names, self.outputs, strict=True))

    @functools.cached_property
    def memory_plan(self) -> MemoryPlan:
        """The plan for training if any gradient was requested, and otherwise for inference."""
        return describe_plan(self._execution.main.program, self._execution.graph.nodes)

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Copy in the arguments given by name, run, and return `outputs`, which it overwrites."""
        if not isinstance(is_train, bool):
            wanted = "True or False (give arrays by name, as in data=x)"
            require_type(is_train, int | np.generic | None, "is_train", wanted)
        for name, value in kwargs.items():
            self._check_argument(name, value)
        if is_train and self._losses and self._ctx.device_type == "gpu":
            self._check_labels({name: x for name, x in kwargs.items() if _is_on_host(x)})
        for name, value in kwargs.items():
            self.arg_dict[name][:] = value
        self._execution.forward(bool(is_train))
        if self._monitor:
            for name, array in self._watched:
                self._monitor(name, array)
        return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Compute the gradients of the last forward pass, in the mode that it ran in.

        `out_grads` has a gradient for each output: a list, a dict by name, or one array. Losses
        need none, and neither do outputs that no requested gradient depends on.
        """
        if isinstance(out_grads, Mapping):
            names = self._output_names
            refuse_misspellings("out_grads", out_grads, names)
            out_grads = [out_grads.get(name) for name in names]
        elif not isinstance(out_grads, list | tuple):
            out_grads = [] if out_grads is None else [out_grads]
        if len(out_grads) > len(self.outputs):
            raise MXNetError(
                f"{len(out_grads)} gradients were given for {len(self.outputs)} outputs"
            )
        # Reading a GPU's labels would make the host wait, so they are checked on their way there.
        if self._losses and self._ctx.device_type != "gpu":
            self._check_labels(self.arg_dict)
        self._execution.backward([self._head(*pair) for pair in enumerate(out_grads)])

    def copy_params_from(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copy values into the bound arrays. If any does not fit, none is copied."""
        copies = []
        for values, arrays in (arg_params, self.arg_dict), (aux_params or {}, self.aux_dict):
            require_type(values, Mapping, "the parameters", "a dict by name")
            for name, value in values.items():
                if name in arrays:
                    require_type(value, NDArray | np.ndarray, repr(name), "an array")
                    _check_shape(name, value.shape, arrays[name].shape)
                    copies.append((arrays[name], value))
                elif not allow_extra_params:
                    raise ValueError(
                        f"the executor has no array {name!r}. To fix: {suggest(name, arrays)}, "
                        "or pass allow_extra_params=True."
                    )
        for array, value in copies:
            array[:] = value

    def reshape(
        self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Any
    ) -> Executor:
        """A new executor for other input shapes, which shares every array that is large enough.

        `partial_shaping` lets arguments that are not named change shape too, and
        `allow_up_sizing` lets arrays grow, which makes new ones.
        """
        inventory = self._arrays.inventory
        found = infer_shapes(inventory.nodes, inventory.given((), kwargs, as_partial_shape))
        shapes = {node.name: found.get(Entry(node), ()) for node in inventory.variables}

        def fitted(name: str, array: NDArray) -> NDArray:
            shape = shapes[name] if shapes[name] and all(shapes[name]) else array.shape
            if shape == array.shape:
                return array
            change = f"{name!r} would go from shape {array.shape} to {shape}"
            if not partial_shaping and name not in kwargs:
                raise MXNetError(change, "name it too, or pass partial_shaping=True")
            if math.prod(shape) > array.size and not allow_up_sizing:
                raise MXNetError(change, "pass allow_up_sizing=True")
            if math.prod(shape) > array.size or array.stype != "default":
                return zeros(shape, self._ctx, array.dtype, array.stype)
            return array._view(shape)

        args, gradients, aux = (
            {name: fitted(name, array) for name, array in arrays.items() if array is not None}
            for arrays in (self.arg_dict, self.grad_dict, self.aux_dict)
        )
        arrays = bind(inventory, self._ctx, args, gradients, self._arrays.requests, aux)
        return Executor(self._symbol, arrays, self._execution.options, None)

    def set_monitor_callback(
        self, callback: Callable[[str, NDArray], object] | None, monitor_all: bool = False
    ) -> None:
        """After each forward pass, call `callback(name, array)` for every node's outputs.

        `monitor_all` adds the variables. The values are kept, so this costs memory; None stops it.
        """
        require_type(callback, Callable | None, "callback", "a function or None")
        inventory = self._arrays.inventory
        internals = (
            [x for node in inventory.nodes for x in node.visible_entries] if callback else ()
        )
        entries = [entry for entry in internals if monitor_all or not entry.node.is_variable]
        graph = self._arrays.graph([*inventory.outputs, *entries])
        count, old = len(self.outputs), self._execution
        extra = [allocate(self._ctx, entry.spec) for entry in graph.outputs[count:]]
        binding = old.binding._replace(outputs=[*old.binding.outputs[:count], *extra])
        self._execution = Execution(graph, binding, old.options, old)
        vars(self).pop("memory_plan", None)
        self._monitor = callback
        self._watched = [(e.name, wrap(tensor)) for e, tensor in zip(entries, extra, strict=True)]

    def profile(self, runs: int = 10) -> Profile:
        """Time each step of the plan, on the bound values. No bound array is changed."""
        return profile(self._execution.main, runs)

    def debug_str(self) -> str:
        """The steps, the kernel and memory of each, and the total memory."""
        return describe_program(self._execution.main.program)

    def _check_labels(self, arrays: Mapping[str, Any]) -> None:
        for node, name in self._losses:
            try:
                if name in arrays:
                    node.hooks.check_label(
                        np.asarray(arrays[name]), [entry.spec for entry in node.inputs]
                    )
            except MXNetError as error:
                raise error.at(f"{node}, input {name!r}") from None

    def _check_argument(self, name: str, value: Any) -> None:
        if name not in self.arg_dict:
            raise TypeError(
                f"there is no argument {name!r}. To fix: {suggest(name, self.arg_dict)}."
            )
        if not isinstance(value, NDArray | np.ndarray):
            raise ValueError(
                f"{name!r} must be an NDArray or a NumPy array, not {type(value).__name__}"
            )
        _check_shape(name, value.shape, self.arg_dict[name].shape)

    def _head(self, number: int, head: NDArray | None) -> Tensor | None:
        """A head gradient is read where it lies, unless it is unfit or may be written over."""
        if head is None:
            return None
        require_type(head, NDArray, "a head gradient", "an NDArray")
        tensor, spec = head._tensor, self.outputs[number]._tensor.spec
        if head.shape != spec.shape:
            raise MXNetError(
                f"output {number} has shape {spec.shape}, but its gradient {head.shape}"
            )
        if (
            tensor.spec == spec
            and same_memory(head.context, self._ctx)
            and id(tensor.storage) not in self._gradient_storages
        ):
            return tensor
        copy = allocate(self._ctx, spec)
        copy_tensor(tensor, copy)
        return copy


def _is_on_host(array: NDArray | np.ndarray[Any, Any]) -> bool:
    return not isinstance(array, NDArray) or array.context.device_type != "gpu"


def _check_shape(name: str, given: Shape, bound: Shape) -> None:
    if tuple(given) != bound:
        raise ValueError(
            f"{name!r} is bound with shape {bound}, but was given {tuple(given)}. "
            "To fix: bind or reshape the executor for that shape."
        )
