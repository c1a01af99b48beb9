"""The built-in operators, with rows of inputs and parameters for each that needs them."""

import importlib
import pkgutil

import numpy as np

from minigraph.graph.registry import OPERATORS
from support import rows
from support.rows import row

RANDOM = np.random.RandomState(0)
POSITIVE = RANDOM.uniform(0.5, 2, (3, 4, 5))
INDICES = np.array([[0, 3, 3], [-1, 9, 1]], "int32")
WIDE = ["float32", "float64"]
NO_INPUT = {"differentiate": False, "special_values": False}
IMAGE = (2, 4, 6, 7)
PIXELS = (4, 5, 3)
IN_FLOAT32 = {"dtypes": ["float32"]}
IN_OPENCV = {"differentiate": False}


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
    "amp_cast": [row(dtype="float32")],
    "amp_multicast": [row((3, 4), (2,), num_outputs=2)],
    "Pooling_v1": [
        row(IMAGE, pool_type=kind, kernel=(3, 3), stride=(2, 2), pad=(1, 1), **more)
        for kind in ("max", "avg")
        for more in ({"pooling_convention": "full"}, {"layout": "NHWC"})
    ],
    "cast_storage": [row(stype="default")],
    "clip": [row(a_min=-0.5, a_max=0.75)],
    "add_n": [row((3, 4), (3, 4), (3, 4))],
    "where": [row(np.array([0, 2, 0], "int32"), (3, 4), (3, 4))],
    "Deconvolution": [
        row(
            IMAGE,
            kernel=(3, 2),
            num_filter=6,
            num_group=2,
            stride=(2, 3),
            dilate=(2, 2),
            adj=(1, 0),
        ),
        row(
            IMAGE,
            kernel=(3, 3),
            num_filter=2,
            stride=(2, 2),
            target_shape=(8, 12),
            layout="NHWC",
            no_bias=False,
        ),
        row((1, 2, 2, 3, 2), kernel=(2, 2, 3), num_filter=3, stride=(2, 1, 2), pad=(0, 0, 1)),
    ],
    "BatchNorm": [
        row(),
        row(dtypes=WIDE, fix_gamma=False, axis=-1, output_mean_var=True),
        row(dtypes=WIDE, fix_gamma=False, use_global_stats=True),
    ],
    "_contrib_SyncBatchNorm": [row(dtypes=WIDE, key="a")],
    "LayerNorm": [row(), row(axis=1, output_mean_var=True)],
    "L2Normalization": [row(mode=mode) for mode in ("instance", "channel", "spatial")],
    "LRN": [row(nsize=3, alpha=0.5)],
    "Dropout": [row(), row(p=0.25, axes=(0, 2))],
    "Concat": [row((2, 3), (2, 1), (2, 2))],
    "stack": [row((2, 3), (2, 3), axis=-1)],
    "SliceChannel": [row(num_outputs=3, squeeze_axis=True), row(num_outputs=2, axis=2)],
    "Pad": [
        row(mode=mode, pad_width=(0, 0, 0, 1, 2, 3, 1, 0))
        for mode in ("constant", "edge", "reflect")
    ],
    "Crop": [row(IMAGE, (1, 1, 3, 4), center_crop=True)],
    "slice": [row(begin=(None, 2, 1), end=(None, None, 4), step=(1, -1, 2))],
    "slice_like": [row((4, 5), (2, 9), axes=0)],
    "reshape_like": [row((4, 6), (3, 8))],
    "reverse": [row(axis=(0, -1))],
    "expand_dims": [row(axis=-2)],
    "SwapAxis": [row(dim1=1, dim2=3)],
    "depth_to_space": [row(IMAGE, block_size=2)],
    "space_to_depth": [row((1, 2, 4, 6), block_size=2)],
    "broadcast_to": [row((3, 1), shape=(2, 0, 20))],
    "broadcast_axis": [row((3, 1), axis=1, size=4)],
    "broadcast_like": [row((3, 1), (3, 4))],
    "repeat": [row(repeats=2), row(repeats=3, axis=1)],
    "tile": [row((2, 3), reps=(2, 1, 3))],
    "dot": [row((3, 4), (4, 2, 5)), row((4, 3), (5, 4), transpose_a=True, transpose_b=True)],
    "batch_dot": [row((2, 3, 3, 4), (2, 3, 4, 5))],
    "take": [row((3, 4, 2), INDICES, axis=1, mode=mode) for mode in ("clip", "wrap")],
    "Embedding": [row(INDICES, input_dim=4, output_dim=300)],
    "pick": [row((2, 3, 4), INDICES, mode="wrap")],
    "one_hot": [row(INDICES, depth=4, differentiate=False)],
    "UpSampling": [
        row((1, 2, 4, 2), (1, 3, 2, 1), scale=2, sample_type="nearest"),
        row(IMAGE, scale=3, sample_type="bilinear"),
    ],
    "_contrib_BilinearResize2D": [
        row(height=7, width=3, align_corners=corners) for corners in (0, 1)
    ],
    "_contrib_AdaptiveAvgPooling2D": [row(), row(output_size=(3, 7))],
    "_contrib_box_nms": [row(POSITIVE.reshape(2, 5, 6), in_format="center", overlap_thresh=0.2)],
    "_image_to_tensor": [row(PIXELS, **IN_FLOAT32)],
    "_image_normalize": [row(PIXELS, mean=(1, 2, 3, 4), std=0.5)],
    "_image_crop": [row(PIXELS, x=1, y=2, width=3, height=2)],
    "_image_resize": [row(PIXELS, size=(3, 7), **IN_OPENCV)],
    "_cvimresize": [row(PIXELS, w=3, h=2, interp=3, **IN_OPENCV)],
    "_cvcopyMakeBorder": [row(PIXELS, top=1, bot=0, left=2, right=3, value=4, **IN_OPENCV)],
    **{
        f"_image_random_{name}": [row(PIXELS, min_factor=0.5, max_factor=1.5, **IN_FLOAT32)]
        for name in ("brightness", "contrast", "saturation")
    },
    "_image_random_hue": [
        row(PIXELS, min_factor=0.1, max_factor=0.9, differentiate=False, **IN_FLOAT32)
    ],
    "_image_random_color_jitter": [
        row(PIXELS, brightness=0.5, contrast=0, saturation=0.5, hue=0, **IN_FLOAT32)
    ],
    "_image_adjust_lighting": [row(PIXELS, alpha=(0.01, 0.2, -0.3), **IN_FLOAT32)],
    "_image_random_lighting": [row(PIXELS, **IN_FLOAT32)],
    "topk": [row(k=2, ret_typ=kind) for kind in ("indices", "value", "both", "mask")],
    "norm": [row(), row(ord=1, axis=1)],
    "prod": [row(np.array([[0.0, 2, 3], [0, 0, 1], [1.5, 2, -1]]), axis=1)],
    **{name: [row(axis=1)] for name in ("argmax", "argmin", "nanprod")},
    **{
        name: [row(shape=(2, 3), **NO_INPUT)]
        for name in ("_zeros", "_ones", "_random_uniform", "_random_normal")
    },
    "_full": [row(shape=2, value=3, **NO_INPUT)],
    "_arange": [row(start=5, **NO_INPUT)],
    "_random_randint": [row(shape=9, low=-3, high=4, **NO_INPUT)],
    "_rmod_scalar": [row(scalar=5)],
    "_mod_scalar": [row(), row(scalar=-0.3)],
    "BlockGrad": [row(differentiate=False)],
    "_power_scalar": [row(scalar=power) for power in (1.5, 2, 3, -2, 0)],
    "_rpower_scalar": [row(scalar=1.5)],
    "smooth_l1": [row(), row(scalar=3)],
    **{
        name: [row(lr=0.1, wd=0.01, clip_gradient=2, differentiate=False)]
        for name in OPERATORS
        if name.endswith("_update")
    },
    **{name: [row(), row(axis=(0, 2), keepdims=True)] for name in ("sum", "mean", "max", "min")},
}
for _area in pkgutil.iter_modules(rows.__path__):
    ROWS.update(importlib.import_module(f"support.rows.{_area.name}").ROWS)


def rows_for(name):
    default = row((3, 1, 5), (4, 1)) if name.startswith("broadcast_") else row()
    return ROWS.get(name, [default])


# test_extending.py tries Custom.
BUILT_IN = sorted(
    {
        op.name
        for op in OPERATORS.values()
        if op.__module__.startswith("minigraph.ops.") or op.name in ("Cast", "cast_storage")
    }
)
