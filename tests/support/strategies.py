"""Hypothesis strategies that draw layers, with shapes that fit them."""

from hypothesis import assume
from hypothesis import strategies as st

import minigraph as mx

x = mx.sym.Variable("x")
LAYOUTS = {1: ["NCW", "NWC"], 2: ["NCHW", "NHWC"], 3: ["NCDHW", "NDHWC"]}


@st.composite
def images(draw, channels):
    rank = draw(st.sampled_from([1, 2, 2, 3]))
    layout = draw(st.sampled_from(LAYOUTS[rank]))
    sizes = [draw(st.integers(1, top)) for top in {1: [700], 2: [40, 90], 3: [5, 9, 40]}[rank]]
    lead = [draw(st.integers(1, 2)), channels]
    return layout, tuple([lead[0], *sizes, channels] if layout[-1] == "C" else lead + sizes)


def per_axis(draw, layout, low, high):
    return tuple(draw(st.integers(low, high)) for _ in layout[2:])


@st.composite
def poolings(draw):
    layout, shape = draw(images(draw(st.sampled_from([1, 3, 16, 21, 64, 83]))))
    net = mx.sym.Pooling(
        x,
        layout=layout,
        pool_type=draw(st.sampled_from(["max", "avg"])),
        kernel=per_axis(draw, layout, 1, 5),
        stride=per_axis(draw, layout, 1, 3),
        pad=per_axis(draw, layout, 0, 3),
        pooling_convention=draw(st.sampled_from(["valid", "full"])),
        count_include_pad=draw(st.booleans()),
    )
    assume_fits(net, shape)
    return net, shape


def assume_fits(net, shape):
    try:
        return net.infer_shape(x=shape)[0]
    except mx.MXNetError:
        return assume(False)


@st.composite
def convolutions(draw):
    groups = draw(st.sampled_from([1, 1, 1, 2, 3, 19, 83]))
    depthwise = groups > 3
    layout, shape = draw(images(groups * draw(st.sampled_from([1] if depthwise else [1, 3, 20]))))
    net = mx.sym.Convolution(
        x,
        name="conv",
        layout=layout,
        num_group=groups,
        num_filter=groups * draw(st.sampled_from([1] if depthwise else [1, 10, 28, 48, 70])),
        kernel=per_axis(draw, layout, 1, 3),
        stride=per_axis(draw, layout, 1, 3),
        pad=per_axis(draw, layout, 0, 2),
        dilate=per_axis(draw, layout, 1, 2),
    )
    return net, dict(zip(net.list_arguments(), assume_fits(net, shape), strict=True))
