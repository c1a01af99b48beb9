"""Inference with models that Gluon exported. Blocks and autograd are not offered."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import Any

from minigraph import symbol as sym
from minigraph.base import MXNetError, suggest
from minigraph.compat.paths import complete
from minigraph.context import Context
from minigraph.formats.files import PathLike
from minigraph.frontend.names import name_some
from minigraph.graph.names import is_label
from minigraph.ndarray.ndarray import NDArray
from minigraph.ndarray.stored import load_named, without_prefixes
from minigraph.runtime.context import as_context
from minigraph.symbol.executor import Executor
from minigraph.symbol.symbol import Symbol

__all__ = ["SymbolBlock"]

_HYBRIDIZE_HINTS = (
    *("backend", "backend_opts", "clear", "static_alloc", "static_shape", "inline_limit"),
    *("forward_bulk_size", "backward_bulk_size"),
)


class SymbolBlock:
    """A loaded model. Call it on its inputs, of any size, to get its outputs."""

    def __init__(self, outputs: Symbol, inputs: Symbol | Sequence[Symbol]) -> None:
        self._symbol, self._input_names = outputs, [str(each.name) for each in inputs]
        self._params: dict[str, NDArray] = {}
        self._executor: Executor | None = None

    @staticmethod
    def imports(
        symbol_file: PathLike,
        input_names: str | Sequence[str],
        param_file: PathLike | None = None,
        ctx: Context | Sequence[Context] | None = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> SymbolBlock:
        names = [input_names] if isinstance(input_names, str) else input_names
        block = SymbolBlock(sym.load(symbol_file), [sym.Variable(name) for name in names])
        if param_file is not None:
            block.load_parameters(param_file, ctx, allow_missing, ignore_extra)
        return block

    def load_parameters(
        self,
        filename: PathLike,
        ctx: Context | Sequence[Context] | None = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> None:
        arrays = without_prefixes(load_named(filename))
        wanted = [name for name in self._symbol.list_inputs() if name not in self._input_names]
        missing = [name for name in wanted if name not in arrays and not is_label(name)]
        if missing and not allow_missing:
            raise MXNetError(f"{filename} lacks {name_some(missing)}", "check input_names")
        if (extra := sorted(set(arrays) - set(wanted))) and not ignore_extra:
            raise MXNetError(f"{filename} also has {name_some(extra)}", "pass ignore_extra=True")
        place = as_context(ctx[0] if isinstance(ctx, Sequence) else ctx)
        self._params.update(
            {name: arrays[name].as_in_context(place) for name in wanted if name in arrays}
        )
        self._executor = None

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """It always runs as a planned graph, so MXNet's settings change nothing."""
        for key in sorted(kwargs.keys() - set(_HYBRIDIZE_HINTS)):
            mend = suggest(key, _HYBRIDIZE_HINTS)
            warnings.warn(f"hybridize ignores the keyword {key!r}. To fix: {mend}.", stacklevel=2)

    def __call__(self, *inputs: NDArray) -> NDArray | list[NDArray]:
        if len(inputs) != len(self._input_names):
            raise TypeError(f"the model takes {self._input_names}, but got {len(inputs)} inputs")
        given, executor = dict(zip(self._input_names, inputs, strict=True)), self._executor
        if executor is None or any(
            (executor.arg_dict[name].shape, executor.arg_dict[name].dtype) != (x.shape, x.dtype)
            for name, x in given.items()
        ):
            self._executor = executor = self._bind(given)
        outputs = [output.copy() for output in executor.forward(is_train=False, **given)]
        return outputs[0] if len(outputs) == 1 else outputs

    forward = __call__

    def _bind(self, given: dict[str, NDArray]) -> Executor:
        known = {**self._params, **given}
        names = self._symbol.list_inputs()
        if missing := [name for name in names if name not in known and not is_label(name)]:
            raise MXNetError(f"there are no values for {name_some(missing)}", "load the parameters")
        self._symbol.infer_shape_partial(**{name: x.shape for name, x in given.items()})
        return self._symbol.simple_bind(
            next(iter(given.values())).context,
            "null",
            {name: x.dtype for name, x in known.items()},
            shared_buffer=dict(self._params),
            **{name: x.shape for name, x in known.items()},  # type: ignore[arg-type]
        )


complete(sys.modules[__name__])
