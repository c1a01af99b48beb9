"""`check_operator` on every registered operator. One that needs parameters has rows here."""

import numpy as np
import pytest

import minigraph as mx
from minigraph.graph.registry import OPERATORS

RANDOM = np.random.RandomState(0)
POSITIVE = RANDOM.uniform(0.5, 2, (3, 4, 5))
IMAGE = (2, 4, 6, 7)


def row(*inputs, **attrs):
    return inputs, attrs


def labels(shape, classes):
    return RANDOM.randint(0, classes, shape).astype(float)


ROWS = {
    "Activation": [
        row(act_type=kind) for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign")
    ],
    "LeakyReLU": [
        *(row(act_type=kind) for kind in ("prelu", "rrelu", "selu", "gelu")),
        *(row(act_type=kind, slope=slope) for kind in ("leaky", "elu") for slope in (0.3, 0, -0.5)),
        row((2, 3, 4), (2, 3), act_type="prelu"),
        row((2, 3, 4), (1,), act_type="prelu"),
        row(act_type="rrelu", lower_bound=-0.5, upper_bound=0.5),
    ],
    "Pooling": [
        *(
            row(IMAGE, pool_type=kind, p_value=2, layout=layout, **window)
            for kind in ("max", "avg", "sum", "lp")
            for layout in ("NCHW", "NHWC")
            for window in (
                {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)},
                {"global_pool": True},
            )
        ),
        row(POSITIVE, pool_type="lp", p_value=3, kernel=2, stride=2, pooling_convention="full"),
        row(IMAGE, pool_type="avg", kernel=(3, 2), stride=(2, 2), pooling_convention="same"),
    ],
    "Convolution": [
        row(
            IMAGE,
            kernel=(3, 2),
            num_filter=6,
            num_group=2,
            stride=(2, 3),
            pad=(1, 2),
            dilate=(2, 1),
        ),
        row(IMAGE, kernel=(3, 3), num_filter=5, layout="NHWC", no_bias=True),
        row((2, 3, 9), kernel=2, num_filter=2, stride=4),
        row((1, 2, 3, 4, 5), kernel=(2, 2, 2), num_filter=3, pad=(1, 0, 1)),
    ],
    "FullyConnected": [row(num_hidden=7), row(num_hidden=3, flatten=False, no_bias=True)],
    "SoftmaxOutput": [
        row((4, 5), labels(4, 5), normalization="valid", use_ignore=True, ignore_label=1),
        row((2, 3, 4), labels((2, 4), 3), multi_output=True, out_grad=True),
    ],
    "softmax": [
        row(axis=1, temperature=2),
        row((3, 5), np.array([5, 2, 0], "int32"), use_length=True),
    ],
    "Reshape": [row(shape=(0, -3, -1))],
    "slice_axis": [row(axis=2, begin=1, end=-1)],
    "Cast": [row(dtype="float64")],
    "cast_storage": [row(stype="default")],
    "clip": [row(a_min=-0.5, a_max=0.75)],
    "add_n": [row((3, 4), (3, 4), (3, 4))],
    "where": [row(np.array([0, 2, 0], "int32"), (3, 4), (3, 4))],
    "BlockGrad": [row(differentiate=False)],
    **{name: [row(POSITIVE)] for name in ("log", "sqrt", "_rdiv_scalar")},
    **{
        name: [row(POSITIVE, POSITIVE[::-1])]
        for name in ("_power", "broadcast_power", "elemwise_div")
    },
    "broadcast_div": [row((3, 1, 5), POSITIVE[:1])],
    "_power_scalar": [row(POSITIVE, scalar=1.5), row(scalar=2), row(scalar=3)],
    "_rpower_scalar": [row(scalar=1.5)],
    **{name: [row(), row(axis=(0, 2), keepdims=True)] for name in ("sum", "mean", "max", "min")},
}


def rows_for(name):
    default = row((3, 1, 5), (4, 1)) if name.startswith("broadcast_") else row()
    return ROWS.get(name, [default])


# Custom has no meaning of its own; test_extending.py tries it.
BUILT_IN = sorted(
    {op.name for op in OPERATORS.values() if op.__module__.startswith("minigraph.")} - {"Custom"}
)


@pytest.mark.parametrize(
    "name, inputs, attrs",
    [
        pytest.param(name, *each, id=f"{name}-{number}")
        for name in BUILT_IN
        for number, each in enumerate(rows_for(name))
    ],
)
def test_operator(name, inputs, attrs):
    mx.test_utils.check_operator(name, *inputs, **attrs)
