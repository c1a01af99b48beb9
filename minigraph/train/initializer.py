"""`mx.init`: the first values of parameters. Draws follow `mx.random.seed`."""

from __future__ import annotations

import json
import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from minigraph import random
from minigraph.base import require_choice
from minigraph.formats.files import PathLike
from minigraph.ndarray.ndarray import NDArray
from minigraph.ndarray.stored import load_named, without_prefixes
from minigraph.train.catalogue import Catalogue
from minigraph.train.packed_weights import Packing

__all__ = [
    "Bilinear",
    "Constant",
    "FusedRNN",
    "InitDesc",
    "Initializer",
    "LSTMBias",
    "Load",
    "MSRAPrelu",
    "Mixed",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Xavier",
    "Zero",
    "alias",
    "create",
    "register",
]

Fill = Callable[[str, NDArray], None]
_catalogue: Catalogue[Initializer] = Catalogue("initializer")
register, alias, create = _catalogue.register, _catalogue.alias, _catalogue.create


class InitDesc(str):
    """A parameter's name, with its variable's attributes."""

    attrs: Mapping[str, str]
    global_init: Any

    def __new__(
        cls, name: str, attrs: Mapping[str, str] | None = None, global_init: Any = None
    ) -> Self:
        self = super().__new__(cls, name)
        self.attrs, self.global_init = attrs or {}, global_init
        return self


class Initializer:
    """Override `_init_weight`. Other parameters are told by their names' endings."""

    _describe: Callable[[NDArray], Any] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __eq__(self, other: object) -> bool:
        """Of one class and with the same settings. One that has recorded none equals no other."""
        if not isinstance(other, Initializer) or not hasattr(self, "_kwargs"):
            return NotImplemented
        return self is other or (type(self) is type(other) and self.dumps() == other.dumps())

    def __hash__(self) -> int:
        return hash(type(self))

    def set_verbosity(
        self, verbose: bool = False, print_func: Callable[[NDArray], Any] | None = None
    ) -> Self:
        """Log `print_func` of each array that it fills, by default the root mean square."""
        self._describe = (print_func or _root_mean_square) if verbose else None
        return self

    def dumps(self) -> str:
        settings = getattr(self, "_kwargs", {})
        return json.dumps(
            [type(self).__name__.lower(), settings], default=lambda x: np.asarray(x).tolist()
        )

    def __call__(self, desc: str, arr: NDArray) -> None:
        """Fill `arr`. A variable's own `init` comes before this initializer."""
        if isinstance(desc, InitDesc) and not isinstance(desc.global_init, Initializer):
            desc = InitDesc(desc, desc.attrs, self)  # the one that Mixed or Load has chosen
        kind, fill = self._rule(desc)
        fill(desc, arr)
        if self._describe:
            logging.info("Initialized %s as %s: %s", desc, kind, self._describe(arr))

    def _rule(self, desc: str) -> tuple[str, Fill]:
        if own := getattr(desc, "attrs", {}).get("__init__"):
            return own, create(own)._init_weight
        endings = {
            "weight": self._init_weight,
            "bias": self._init_bias,
            "gamma": self._init_gamma,
            "beta": self._init_beta,
            **dict.fromkeys(["moving_mean", "running_mean", "moving_avg"], self._init_zero),
            **dict.fromkeys(["moving_inv_var", "min"], self._init_zero),
            **dict.fromkeys(["moving_var", "running_var", "max"], self._init_one),
        }
        if not isinstance(desc, InitDesc):  # MXNet's older rules, which go by the start as well
            if desc.startswith("upsampling"):
                return "bilinear", self._init_bilinear
            if desc.startswith("stn_loc"):
                endings.update(weight=self._init_zero, bias=self._init_loc_bias)
        rules = (rule for rule in endings.items() if desc.endswith(rule[0]))
        return next(rules, ("default", self._init_default))

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight")

    def _init_zero(self, name: str, arr: NDArray) -> None:
        arr[:] = 0

    def _init_one(self, name: str, arr: NDArray) -> None:
        arr[:] = 1

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_bilinear(self, name: str, arr: NDArray) -> None:
        Bilinear()._init_weight(name, arr)

    def _init_loc_bias(self, name: str, arr: NDArray) -> None:
        arr[:] = np.eye(2, 3).ravel()  # a spatial transformer starts as the identity

    def _init_default(self, name: str, arr: NDArray) -> None:
        raise ValueError(
            f"cannot tell how to initialize {str(name)!r}. To fix: end its name in weight, bias, "
            "gamma or beta, give its variable an init, or list it in data_names or label_names."
        )


def _root_mean_square(arr: NDArray) -> float:
    return float(np.sqrt(np.square(arr.asnumpy(), dtype=np.float64).mean()))


@register
class Constant(Initializer):
    """A number, or an array that broadcasts."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = self.value


class Zero(Initializer):
    _init_weight = Initializer._init_zero


class One(Initializer):
    _init_weight = Initializer._init_one


register(Zero, "zeros")
register(One, "ones")


@register
class Uniform(Initializer):
    """Draws from [-scale, scale)."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        random.uniform(-self.scale, self.scale, out=arr)


@register
class Normal(Initializer):
    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        random.normal(0, self.sigma, out=arr)


@register
class Xavier(Initializer):
    """Draws of scale sqrt(magnitude / fan), where the fan is "in", "out" or their "avg"."""

    def __init__(
        self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3
    ) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        require_choice(rnd_type, ("uniform", "gaussian"), "rnd_type")
        require_choice(factor_type, ("avg", "in", "out"), "factor_type")
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, float(magnitude)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim < 2:
            raise ValueError(
                f"Xavier needs at least two axes, but {str(name)!r} has shape {arr.shape}"
            )
        fan_out, fan_in = (size * math.prod(arr.shape[2:]) for size in arr.shape[:2])
        fan = {"in": fan_in, "out": fan_out, "avg": (fan_in + fan_out) / 2}[self.factor_type]
        draw = Uniform if self.rnd_type == "uniform" else Normal
        draw(math.sqrt(self.magnitude / fan))._init_weight(name, arr)


@register
class MSRAPrelu(Xavier):
    """He's initialization, for rectifiers with the given negative slope."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Orthogonal(Initializer):
    """A matrix with orthogonal rows or columns, each of length `scale`."""

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        require_choice(rand_type, ("uniform", "normal"), "rand_type")
        self.scale, self.rand_type = scale, rand_type

    def _init_weight(self, name: str, arr: NDArray) -> None:
        shape = arr.shape[0], math.prod(arr.shape[1:])
        noise = (
            random.uniform(-1, 1, shape) if self.rand_type == "uniform" else random.randn(*shape)
        )
        left, _, right = np.linalg.svd(noise.asnumpy(), full_matrices=False)
        arr[:] = self.scale * (left if left.shape == shape else right).reshape(arr.shape)


@register
class Bilinear(Initializer):
    """The kernels with which a Deconvolution interpolates."""

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim != 4:
            raise ValueError(f"Bilinear needs four axes, but {str(name)!r} has shape {arr.shape}")
        factor = math.ceil(arr.shape[3] / 2)
        centre = (2 * factor - 1 - factor % 2) / (2 * factor)
        arr[:] = np.outer(*(1 - abs(np.arange(size) / factor - centre) for size in arr.shape[2:]))


@register
class LSTMBias(Initializer):
    """An LSTM's four biases in a row: `forget_bias` for the forget gate, and 0 for the others."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        size = len(arr) // 4
        arr[:] = 0
        arr[size : 2 * size] = self.forget_bias


@register
class FusedRNN(Initializer):
    """An `RNN`'s packed weights, each gate's from `init` or else from the module's initializer.

    Both biases of an LSTM's forget gates are `forget_bias`.
    """

    def __init__(
        self,
        init: Any,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        self._init = None if init is None else create(init)
        super().__init__(
            init=self._init and self._init.dumps(),
            num_hidden=num_hidden,
            num_layers=num_layers,
            mode=mode,
            bidirectional=bidirectional,
            forget_bias=forget_bias,
        )
        self._packing = Packing(num_hidden, num_layers, mode, bidirectional)
        self._forget_bias = forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        fill = self._init or getattr(name, "global_init", None)
        fill = fill._init if isinstance(fill, FusedRNN) else fill
        if fill is None:
            raise ValueError(f"FusedRNN has no initializer for {str(name)!r}. To fix: give init.")
        for part, values in self._packing.views(arr).items():
            if part.endswith("_f_bias"):
                values[:] = self._forget_bias
            else:
                fill(InitDesc(part, None, fill), values)

    _init_default = _init_weight


class Load:
    """Values from a .params file or a dict, and from `default_init` for the rest."""

    def __init__(
        self,
        param: PathLike | Mapping[str, NDArray],
        default_init: Fill | None = None,
        verbose: bool = False,
    ) -> None:
        self.param = without_prefixes(param if isinstance(param, Mapping) else load_named(param))
        self.default_init, self.verbose = default_init, verbose

    def __call__(self, name: str, arr: NDArray) -> None:
        if name in self.param:
            if self.param[name].shape != arr.shape:
                raise ValueError(
                    f"{str(name)!r} has shape {arr.shape}, "
                    f"but was loaded as {self.param[name].shape}"
                )
            arr[:] = self.param[name]
        elif self.default_init is None:
            raise ValueError(f"no value was loaded for {str(name)!r}. To fix: give a default_init.")
        else:
            self.default_init(name, arr)
        if self.verbose:
            source = "the loaded values" if name in self.param else "default_init"
            logging.info("%s was set from %s", name, source)


class Mixed:
    """For each parameter, the initializer of the first regular expression that it matches."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Fill]) -> None:
        self.map = list(zip(map(re.compile, patterns), initializers, strict=True))

    def __call__(self, name: str, arr: NDArray) -> None:
        for pattern, initializer in self.map:
            if pattern.match(name):
                initializer(name, arr)
                return
        raise ValueError(f"no pattern matches {str(name)!r}. To fix: end the patterns with '.*'.")
