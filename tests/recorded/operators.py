"""Operators that the conformance corpus leaves out, on random parameters.

A recipe takes `mx.sym` and a Draw, and returns a symbol. This runs under MXNet too.
"""

import functools
import zlib

import numpy as np

DRAWS = 3


class Draw:
    def __init__(self, mx, name):
        self.mx, self.values, self.differentiate = mx, {}, True
        self.random = np.random.RandomState(zlib.crc32(name.encode()))

    def int(self, low, high):
        return int(self.random.randint(low, high + 1))

    def pick(self, *options):
        return options[self.random.randint(len(options))]

    def shape(self, rank, low=2, high=4):
        return tuple(self.int(low, high) for _ in range(rank))

    def given(self, values, dtype="float32"):
        name = f"x{len(self.values)}"
        self.values[name] = np.asarray(values, dtype)
        return self.mx.sym.Variable(name)

    def var(self, shape=3, low=-2, high=2):
        shape = self.shape(shape) if isinstance(shape, int) else shape
        return self.given(self.random.uniform(low, high, shape))

    def whole(self, shape, low, high, dtype="float32"):
        self.differentiate = False
        return self.given(self.random.randint(low, high + 1, shape), dtype)

    def forward_only(self, symbol):
        self.differentiate = False
        return symbol

    def boxes(self):
        classes, scores = self.random.randint(0, 2, (2, 12, 1)), self.random.rand(2, 12, 1)
        corner, size = self.random.rand(2, 12, 2), self.random.uniform(0.5, 1, (2, 12, 2))
        return self.given(np.concatenate([classes, scores, corner, corner + size], -1))

    def with_nan(self):
        values = self.random.uniform(0.5, 1.5, self.shape(3))
        return self.given(np.where(self.random.rand(*values.shape) < 0.2, np.nan, values))


def _unary(name, low, high):
    return lambda S, d: getattr(S, name)(d.var(2, low, high))


def _of_halves(name):
    return lambda S, d: getattr(S, name)(d.whole((3, 5), -6, 6) / 4)


def _binary(name):
    return lambda S, d: getattr(S, name)(
        d.var((3, 1, 4), -5, 5), d.var((2, 4), 0.5, 2) * d.pick(1, -1)
    )


def _logical(name):
    return lambda S, d: getattr(S, name)(d.whole((3, 4), -1, 1), d.whole((1, 4), -1, 1))


def _reduction(name):
    return lambda S, d: getattr(S, name)(
        d.with_nan() if "nan" in name else d.var(),
        axis=d.pick(0, -1, (0, 2)),
        keepdims=d.pick(False, True),
    )


def _integer(dtype):
    def recipe(S, d):
        a, b = d.whole((3, 4), 0, 9, dtype), d.whole((3, 4), 1, 9, dtype)
        results = [
            a + b,
            a - b,
            a * b,
            a / b,
            a % b,
            a > b,
            a * 3,
            S.maximum(a, b),
            S.clip(a, 2, 5),
        ]
        return S.Group(
            [*results, S.max(a, axis=0), S.transpose(a), S.concat(a, b), S.cast(a, "float16")]
        )

    return recipe


def _deconvolution(S, d):
    size, stride = d.shape(2, 3, 5), d.shape(2, 2, 3)
    target = tuple((n - 1) * s + 3 - d.int(0, 2) for n, s in zip(size, stride, strict=True))
    return S.Deconvolution(
        d.var((2, 2, *size)),
        d.var((2, 3, 3, 3)),
        kernel=(3, 3),
        stride=stride,
        num_filter=3,
        target_shape=target,
    )


def _resize(mode):
    scales = {"scale_height": 1.5, "scale_width": 0.75}
    sizes = {"size": {"height": 7, "width": 2}, "scale": scales, "odd_scale": scales}.get(mode, {})

    def recipe(S, d):
        inputs = [d.var((1, 2, *d.shape(2, 3, 8))) for _ in range(1 + (mode == "like"))]
        d.differentiate = mode != "like"
        attrs = {"mode": "size" if mode == "scale" else mode, "align_corners": d.pick(True, False)}
        return S.contrib.BilinearResize2D(*inputs, **attrs, **sizes)

    return recipe


def _batch_norm(S, d):
    d.differentiate = False
    states = [d.var((3,), 0.5, 2) for _ in range(4)]
    return S.BatchNorm(d.var((4, 3, 2)), *states, output_mean_var=True, fix_gamma=False)


RECIPES = {
    **{name: _unary(name, -0.9, 0.9) for name in ("arcsin", "arccos", "arctanh", "tan")},
    **{
        name: _unary(name, 1.1, 4)
        for name in ["arccosh", "log2", "log10", "log1p", "rsqrt", "rcbrt", "cbrt", "reciprocal"]
    },
    **{
        name: _unary(name, -3, 3)
        for name in [
            "sin",
            "cos",
            "arctan",
            "sinh",
            "cosh",
            "arcsinh",
            "expm1",
            "erf",
            "degrees",
            "radians",
            "identity",
            "hard_sigmoid",
            "softmin",
            "make_loss",
        ]
    },
    **{
        name: _of_halves(name)
        for name in [
            "sign",
            "floor",
            "ceil",
            "trunc",
            "fix",
            "round",
            "rint",
            "logical_not",
            "zeros_like",
            "ones_like",
        ]
    },
    **{name: _binary(name) for name in ("broadcast_mod", "broadcast_hypot")},
    **{
        f"broadcast_logical_{name}": _logical(f"broadcast_logical_{name}")
        for name in ("and", "or", "xor")
    },
    **{name: _reduction(name) for name in ("prod", "nansum", "nanprod")},
    **{dtype: _integer(dtype) for dtype in ("uint8", "int8", "int32", "int64")},
    **{
        f"resize {mode}": _resize(mode)
        for mode in [
            "size",
            "scale",
            "odd_scale",
            "like",
            "to_even_down",
            "to_even_up",
            "to_odd_down",
            "to_odd_up",
        ]
    },
    "mod scalar": lambda S, d: d.var() % d.pick(0.75, -0.75),
    "smooth_l1": lambda S, d: S.smooth_l1(d.var(), scalar=d.pick(1, 2, 0.5)),
    "norm": lambda S, d: S.norm(
        d.var(), ord=d.pick(1, 2), axis=d.pick(0, (1, 2)), keepdims=d.pick(False, True)
    ),
    "whole norm": lambda S, d: S.norm(d.var()),
    "argmin": lambda S, d: S.argmin(
        d.whole((4, 5), 0, 2), axis=d.int(-1, 1), keepdims=d.pick(False, True)
    ),
    "repeat": lambda S, d: S.repeat(d.var(), repeats=d.int(1, 3), axis=d.pick(None, 0, -1)),
    "tile": lambda S, d: S.tile(d.var(2), reps=d.shape(d.int(1, 3), 1, 3)),
    "stack": lambda S, d: S.stack(d.var((2, 3)), d.var((2, 3)), axis=d.int(-3, 2)),
    "flip": lambda S, d: S.flip(d.var(), axis=d.pick(0, (1, 2))),
    "reshape_like": lambda S, d: S.reshape_like(
        d.var((2, 6, 5)), d.var((3, 2, 9)), lhs_begin=1, lhs_end=2, rhs_end=-1
    ),
    "broadcast_like": lambda S, d: S.broadcast_like(
        d.var((1, 3)), d.var(), lhs_axes=0, rhs_axes=d.int(0, 2)
    ),
    "target_shape": lambda S, d: S.Reshape(
        d.var((2, 3, 4)), target_shape=d.pick((0, 12), (4, 0, 2)), keep_highest=d.pick(False, True)
    ),
    "depth_to_space": lambda S, d: S.depth_to_space(d.var((2, 8, *d.shape(2))), 2),
    "space_to_depth": lambda S, d: S.space_to_depth(d.var((2, d.int(1, 2), 6, 3)), 3),
    **{
        f"topk {kind}": lambda S, d, kind=kind: (
            d.forward_only if kind != "value" else lambda x: x
        )(
            S.topk(
                d.var(),
                axis=d.pick(None, 0, -1),
                k=d.int(1, 2),
                ret_typ=kind,
                is_ascend=d.pick(False, True),
            )
        )
        for kind in ("value", "indices", "mask", "both")
    },
    "sort": lambda S, d: S.sort(d.var(), axis=d.pick(0, -1), is_ascend=d.pick(False, True)),
    "argsort": lambda S, d: S.argsort(
        d.whole((3, 6), 0, 2),
        axis=d.pick(None, 0, -1),
        is_ascend=d.pick(False, True),
        dtype="int32",
    ),
    "adaptive": lambda S, d: S.contrib.AdaptiveAvgPooling2D(
        d.var((2, 2, *d.shape(2, 3, 9))), output_size=d.shape(d.int(1, 2), 1, 5)
    ),
    "box_nms": lambda S, d: S.contrib.box_nms(
        d.boxes(),
        overlap_thresh=0.3,
        valid_thresh=0.1,
        topk=d.pick(-1, 7),
        id_index=0,
        force_suppress=d.pick(False, True),
        background_id=d.pick(-1, 0),
    ),
    "box formats": lambda S, d: d.forward_only(
        S.contrib.box_nms(
            d.boxes(),
            overlap_thresh=0.6,
            **d.pick({"in_format": "center"}, {"out_format": "center"}),
        )
    ),
    "bilinear": lambda S, d: (
        lambda scale: S.UpSampling(
            d.var((1, 2, 3, 4)),
            d.var((2, 1, *[2 * scale - scale % 2] * 2)),
            scale=scale,
            sample_type="bilinear",
            num_filter=2,
            num_args=2,
        )
    )(d.int(2, 4)),
    "deconvolution": _deconvolution,
    "batch norm moments": _batch_norm,
    "layer norm moments": lambda S, d: d.forward_only(
        S.LayerNorm(d.var((2, 3, 4)), d.var((3,)), d.var((3,)), axis=1, output_mean_var=True)
    ),
    "prelu": lambda S, d: d.forward_only(
        S.LeakyReLU(d.var((2, 3, 4, 2)), d.var((2, 3)), act_type="prelu")
    ),
    "length": lambda S, d: S.softmax(
        d.var((3, 5)),
        d.given(d.shape(3, 1, 5), "int32"),
        use_length=True,
        temperature=d.pick(1.0, 2.0),
    ),
    "preserve_shape": lambda S, d: S.SoftmaxOutput(
        d.var((2, 3, 4)),
        d.given(d.random.randint(0, 4, (2, 3))),
        preserve_shape=True,
        normalization=d.pick("batch", "valid"),
    ),
    "constants": lambda S, d: d.var((2, 4)) * S.ones((0, 4)) + S.zeros((2, 0)) + S.full((2, 4), 3),
    "arange": lambda S, d: S.broadcast_add(
        d.var((1,)), S.arange(d.int(1, 3), 6, d.pick(1, 0.75), d.int(1, 2))
    ),
}


def scenarios(recipes, draws=DRAWS):
    return {
        f"{name} {number}": functools.partial(run, recipe=recipe, seed=f"{name} {number}")
        for name, recipe in recipes.items()
        for number in range(draws)
    }


def run(mx, recipe, seed):
    """The outputs' names and values, and then the gradients."""
    d = Draw(mx, seed)
    with mx.name.NameManager():
        net = mx.sym.load_json(recipe(mx.sym, d).tojson())
    arrays = {key: mx.nd.array(value, dtype=value.dtype) for key, value in d.values.items()}
    wanted = [
        key for key in net.list_arguments() if d.differentiate and d.values[key].dtype.kind == "f"
    ]
    gradients = {key: mx.nd.zeros(arrays[key].shape) for key in wanted}
    executor = net.bind(mx.current_context(), arrays, gradients or None, aux_states=arrays)
    outputs = executor.forward(is_train=True)
    results = [np.array(net.list_outputs()), *(output.asnumpy() for output in outputs)]
    if gradients:
        executor.backward([mx.nd.array(d.random.randn(*output.shape)) for output in outputs])
    return results + [gradient.asnumpy() for gradient in gradients.values()]
