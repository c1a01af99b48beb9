"""Sizes that are left free: the model is right at other sizes, or the export is refused."""

import itertools

import numpy as np
import pytest
from support.exported import check_export, noise, random_params

import minigraph as mx
from minigraph.extend import Composed, Elementwise, Op, apply, expr, register

S = mx.sym
X = S.var("data")
IMAGES = [(1, 4, 8, 12), (3, 4, 9, 7), (2, 4, 14, 13), (1, 4, 6, 6)]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    return tmp_path / "model.onnx"


def halved(x):
    return S.Pooling(x, kernel=(2, 2), stride=(2, 2), pooling_convention="full")


def resized(**attrs):
    return S.contrib.BilinearResize2D(X, **attrs)


NETWORKS = {
    "codes": lambda: S.Group(
        [
            S.reshape(X, shape=codes)
            for codes in (
                *((0, -1), (-1, 2), (0, 2, -1, 0), (0, -3, -2), (-3, -3), (-2, 1)),
                *((0, -4, -1, 2, 0, 0), (-4, 1, -1, -2), (0, 0, -4, -1, 1, 0)),
            )
        ]
    ),
    "reversed codes": lambda: S.reshape(X, shape=(-1, 0, 0), reverse=True),
    "old codes": lambda: S.Reshape(X, target_shape=(7, 2, 0), keep_highest=True),
    "reshape_like": lambda: S.reshape_like(S.flatten(X), X, lhs_begin=1, rhs_begin=1),
    "crop": lambda: S.Group(
        [
            S.Crop(S.UpSampling(halved(X), scale=2, sample_type="nearest"), X),
            S.Crop(X, halved(X), center_crop=True),
            S.Crop(X, h_w=(3, 2), center_crop=True),
            S.Crop(X, halved(X), offset=(1, 2)),
        ]
    ),
    "slice_like": lambda: S.slice_like(X, halved(X), axes=(2, -1)),
    "slices": lambda: S.slice(
        X, begin=(None, 1, -2, 10), end=(None, 3, None, 1), step=(1, 1, -1, -2)
    ),
    "a slice that stops short": lambda: S.mean(S.slice(X, begin=(0, 0, 0), end=(2, 4, 7)), axis=2),
    "slices of an axis": lambda: S.Group(
        [
            S.GroupNorm(S.slice_axis(X, axis=2, begin=begin, end=end), name=f"norm{begin}{end}")
            for begin, end in ((1, 3), (-3, -1), (-2, None), (1, -1), (2, None))
        ]
    ),
    "padding before a maximum": lambda: S.Pooling(
        S.Pad(X - 3, mode="constant", pad_width=(0, 0, 0, 0, 1, 1, 1, 1)), kernel=(2, 2)
    ),
    "upsampling": lambda: S.Group(
        [
            S.UpSampling(X, scale=3, sample_type="nearest"),
            S.UpSampling(X, X, scale=7, sample_type="nearest", multi_input_mode="sum"),
            S.UpSampling(X, scale=2, sample_type="bilinear", num_filter=4, num_args=2),
        ]
    ),
    "resizing": lambda: S.Group(
        [
            resized(scale_height=1.7, scale_width=0.6),
            resized(scale_height=2, scale_width=0.5, mode="odd_scale", align_corners=False),
            resized(height=1, width=5, align_corners=False),
            S.contrib.BilinearResize2D(halved(X), X, mode="like"),
            *(resized(mode=f"to_{a}_{b}") for a in ("even", "odd") for b in ("down", "up")),
            S.contrib.AdaptiveAvgPooling2D(X, output_size=(4, 3)),
        ]
    ),
    "deconvolution": lambda: S.Deconvolution(
        X, kernel=(3, 4), stride=(2, 3), pad=(1, 0), adj=(1, 2), num_filter=2
    ),
    "broadcasts": lambda: S.Group(
        [
            S.broadcast_like(S.max(X, axis=(2, 3), keepdims=True), X),
            S.repeat(X, repeats=2, axis=2),
            S.zeros_like(X),
            S.SoftmaxOutput(X),
            S.SoftmaxOutput(X, multi_output=True),
            S.SoftmaxOutput(X, preserve_shape=True),
        ]
    ),
    "zeros of the batch's size": lambda: S.concat(S.zeros((0, 2)), S.sum(X, axis=(2, 3))),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_right_at_other_sizes(name, path):
    check_export(path, NETWORKS[name](), *IMAGES)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("operator", ["Pooling", "Pooling_v1"])
def test_pooling_has_the_same_windows_and_divisors(operator, free, path):
    """All the data is negative, so that padding with zeros would show in a maximum."""
    kinds = [{"pool_type": kind} for kind in ("max", "avg", "sum")]
    kinds.append({"pool_type": "avg", "count_include_pad": False})
    windows = [(3, 2, 0), (3, 2, 1), (2, 2, 1), (2, 3, 0), (3, 3, 2), (1, 2, 0)]
    outputs = [
        getattr(S, operator)(X, kernel=k, stride=s, pad=p, pooling_convention=convention, **kind)
        for (k, s, p), kind, convention in itertools.product(
            windows, kinds, ("valid", "full", "same")
        )
        if not (p and convention == "same")
    ]
    # An empty window has the maximum -inf here, and the lowest float in ONNX Runtime.
    net = S.Group([S.maximum(output, -9) for output in outputs])
    data = [noise((2, 2, size), size, -3, -1) for size in (5, 6, 7)]
    for cases in [data] if free else [[each] for each in data[1:]]:
        check_export(path, net, *cases, free=free)


def classifier(pooled):
    net = S.Convolution(X, kernel=(3, 3), num_filter=2, name="conv")
    net = S.Pooling(net, global_pool=True) if pooled else net
    return S.FullyConnected(net, num_hidden=3, name="fc")


@pytest.mark.parametrize("pooled, shape", [(True, (0, 4, 0, 0)), (False, (0, 4, 8, 8))])
def test_by_default_every_size_that_can_be_is_free(pooled, shape, path):
    net = classifier(pooled)
    params = random_params(net, data=(1, 4, 8, 8))
    mx.onnx.export_model(net, params, [(1, 4, 8, 8)], onnx_file_path=path, dynamic=True)
    assert mx.onnx.get_model_metadata(path) == {
        "input_tensor_data": [("data", shape, 1)],
        "output_tensor_data": [("fc", (0, 3))],
    }


@pytest.mark.parametrize(
    "net, message",
    [
        (lambda: classifier(False), r"axis 2 of 'data' cannot be left free.*'fc'.*size at 8"),
        (lambda: S.reshape(X, shape=(1, 384)), "axis 0 of 'data' cannot be left free"),
        (lambda: S.squeeze(X, name="s"), r"squeeze \(node 's': it needs fixed sizes.*leave fewer"),
        (lambda: S.zeros((0, 0, 0, 0), name="z") + halved(X), r"_zeros \(node 'z': it needs fixed"),
    ],
)
def test_a_size_that_cannot_be_free_is_refused(net, message, path):
    with pytest.raises(mx.MXNetError, match=message):
        check_export(path, net(), *IMAGES)
    assert not path.exists()


def test_inputs_that_share_a_batch_are_freed_together(path):
    net = S.concat(X, S.transpose(S.var("other"))) * S.var("third")
    shapes = [{"data": (n, 2), "other": (1, n), "third": (n, 3)} for n in (1, 4)]
    check_export(path, net, *shapes)


def test_a_network_that_takes_only_multiples_of_its_stride(path):
    net = X + S.UpSampling(halved(halved(X)), scale=4, sample_type="nearest")
    check_export(path, net, (1, 1, 4, 8), (2, 1, 12, 4))


@register("onnx_capped")
class Capped(Elementwise):
    cap: float

    def scalar(self, x):
        return expr.where(x > self.cap, self.cap, x * expr.tanh(expr.softplus(x)))


@register("onnx_gated")
class Gated(Composed):
    def define(self, data, gamma, beta, moving_mean, moving_var):
        normal = S.BatchNorm(data, gamma, beta, moving_mean, moving_var, fix_gamma=False)
        value, gate = S.split(normal, num_outputs=2)
        return [S.onnx_capped(value, cap=0.5) * S.sigmoid(gate), S.reshape(gate, shape=(0, -1))]


@register("onnx_shuffle")
class Shuffle(Op):
    def expand(self, inputs, mode):
        batch, channels, height, width = inputs[0].shape
        groups = apply("Reshape", inputs[0], shape=(batch, 2, channels // 2, height, width))
        return [apply("Reshape", apply("SwapAxis", groups, dim1=1, dim2=2), shape=inputs[0].shape)]


@register("onnx_per_pixel")
class PerPixel(Op):
    def expand(self, inputs, mode):
        return [apply("_div_scalar", inputs[0], scalar=inputs[0].shape[2] * inputs[0].shape[3])]


def test_users_operators_export_from_their_expressions_and_definitions(path):
    check_export(path, S.onnx_gated(S.onnx_shuffle(X)), *IMAGES)


def test_a_definition_that_has_a_size_built_in_keeps_only_that_size_fixed(path):
    net = S.onnx_per_pixel(X, name="p")
    check_export(path, net, (1, 2, 3, 4), (5, 2, 3, 4))
    with pytest.raises(mx.MXNetError, match=r"onnx_per_pixel \(node 'p': it needs fixed sizes"):
        check_export(path, net, *IMAGES)


def test_a_subclass_does_not_inherit_a_row_of_the_table(path):
    @register("onnx_doubled_activation")
    class Doubled(type(S.Activation(X, act_type="relu")._outputs[0].node.op)):
        def scalar(self, x):
            return 2 * super().scalar(x)

    session = check_export(path, S.onnx_doubled_activation(X, act_type="relu"), (2,))
    assert session.run(None, {"data": np.array([-1, 3], "float32")})[0].tolist() == [0, 6]
