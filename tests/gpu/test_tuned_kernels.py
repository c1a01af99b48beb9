"""Each variant of each tuned kernel, at its edges, gives the CPU's bytes."""

import itertools
from functools import partial

import numpy as np
import pytest
from support import FLOATS, array, assert_same_bits, train_step, with_specials
from support.gpu import (
    GPU,
    assert_close,
    assert_like_the_cpu,
    bind_on,
    kernels_of,
    launches_of,
    normal,
    run_on,
    side_by_side,
    values_for,
    whole_numbers,
)

import minigraph as mx
from minigraph.cuda import backend, lowering, sums, tiles
from minigraph.cuda.launch import divisor

S = mx.sym
pytestmark = pytest.mark.filterwarnings("error:.*runs on the host")
HALF_AND_SINGLE = ["float16", "float32"]


def specials(shape, dtype):
    return with_specials(shape, dtype, 0.02, np.random.randint(1000))


def cancelling(shape, dtype):
    """Huge terms of both signs among small ones, so that even float64 totals show their order."""
    huge = 3e4 if dtype == np.float16 else 1e18
    small = np.random.standard_normal(shape) * (1e-6 if dtype == np.float16 else 1)
    return np.where(
        np.random.rand(*shape) < 0.2, np.random.choice([-huge, huge], shape), small
    ).astype(dtype)


def sources_of(executor):
    return "\n".join(launch.kernel.source for launch in launches_of(executor))


def test_a_divisor_is_exact_for_every_index():
    sizes = [*range(1, 70), 3136, 65535, 65536, 65537, 10**9 + 7, 2**30, 2**30 + 1, 2**31 - 1]
    for size in sizes:
        by, last = divisor(size), (2**31 - 1) // size * size
        for n in 0, 1, size - 1, size, last - 1, last, 2**31 - 1:
            total = (n * by.magic >> 32) + n
            assert total < 2**32 and total >> by.shift == n // size


# The data's shape and the other input's. Most have whole blocks of packs and then a tail.
BROADCASTS = [
    ((4, 40, 32), (4, 40, 32)),
    ((8192,), (8192,)),  # no tail
    ((5,), (5,)),  # nothing but a tail
    ((9, 19, 32), (1, 1, 1)),
    ((9, 19, 32), (1, 1, 32)),
    ((9, 19, 32), (9, 1, 32)),  # two runs
    ((9, 611, 3), (1, 1, 3)),  # the last axis is no whole pack
    ((3, 37, 49), (1, 37, 1)),  # a pack meets two values
    ((3, 211, 8), (1, 211, 1)),  # stretched by exactly float16's pack
    ((3, 611, 3), (1, 611, 1)),  # by less than a pack
    ((3, 5, 7, 3, 17), (3, 1, 7, 1, 17)),  # three runs
    ((2, 3, 2, 3, 2, 3, 2, 3, 2, 9), (2, 1, 2, 1, 2, 1, 2, 1, 2, 1)),  # five
]


@pytest.mark.parametrize("misaligned", [False, True])
@pytest.mark.parametrize("dtype", [*FLOATS, "uint8", "int64"])
def test_maps(dtype, misaligned):
    pairs = [(S.Variable(f"x{n}"), S.Variable(f"y{n}")) for n in range(len(BROADCASTS))]
    # With one broadcast input a thread takes two packs, and with two it takes one.
    net = S.Group([S.broadcast_mul(x, y) for x, y in pairs])
    twice = S.Group([S.broadcast_add(S.broadcast_mul(x, y), y * y) for x, y in pairs])
    make = specials if dtype in FLOATS else whole_numbers
    values = {
        f"{letter}{number}": make(shape, dtype)
        for number, shapes in enumerate(BROADCASTS)
        for letter, shape in zip("xy", shapes, strict=True)
    }
    executor = assert_like_the_cpu(S.Group([net, twice]), values, "null", misaligned=misaligned)
    assert kernels_of(executor) == {"map"}
    for variant in "one_value", "along_last<3>", "stretched<5>", "PACKS = 1", "PACKS = 2":
        assert variant in sources_of(executor)


@pytest.mark.parametrize("dtype", HALF_AND_SINGLE)
def test_maps_add_to_their_targets_and_know_their_indices(dtype):
    net = side_by_side([S.tanh, S.Dropout, S.relu])
    values = values_for(net, [(4100,), (3, 2900), (3,)], specials, dtype)
    assert kernels_of(assert_like_the_cpu(net, values, "add")) == {"map"}


def test_float32_parameters_leave_float16_its_whole_packs():
    net = side_by_side([partial(S.BatchNorm, axis=axis, use_global_stats=True) for axis in (1, 3)])
    values = values_for(net, [(3, 16, 7, 7), (3, 7, 7, 16)], lambda *x: abs(normal(*x)), "float16")
    executor = assert_like_the_cpu(net, values, "null")
    large = [launch for launch in launches_of(executor) if launch.args.size > 16]
    assert len(large) == 2 and all("WIDTH = 8;" in launch.kernel.source for launch in large)


def window(kernel, stride, pad, **attrs):
    pairs = [each if isinstance(each, tuple) else (each, each) for each in (kernel, stride, pad)]
    return dict(zip(("kernel", "stride", "pad"), pairs, strict=True), **attrs)


# A window, and the channels, height and width that it is tried on.
POOLINGS = [
    (window(3, 2, 1), (16, 10, 16)),  # whole packs in both layouts
    (window(3, 2, 1, count_include_pad=False), (3, 7, 9)),  # in neither
    (window(2, 2, 0), (8, 5, 32)),  # a last row that no window reads
    (window(3, 1, 1), (8, 3, 16)),
    (window(3, 2, 0, pooling_convention="full"), (8, 8, 16)),  # windows past the edge
    (window(1, 2, 0, pooling_convention="full"), (8, 4, 8)),  # and wholly outside
    (window((2, 3), (1, 3), (1, 2)), (8, 1, 5)),
    ({"kernel": (3,), "stride": (2,), "pad": (1,)}, (8, 48)),
]


WHOLE_IMAGES = [(window(7, 1, 0), (3, 7, 7, 8)), (window(4, 3, 1), (3, 3, 4, 5))]


def pooling_network(kind):
    makers, shapes = [], []
    for (attrs, (channels, *sizes)), last in itertools.product(POOLINGS, (False, True)):
        layout = ("N{}C" if last else "NC{}").format("HW"[-len(sizes) :])
        makers.append(partial(S.Pooling, pool_type=kind, layout=layout, **attrs))
        shapes.append((3, *sizes, channels) if last else (3, channels, *sizes))
    for attrs, shape in WHOLE_IMAGES:
        makers.append(partial(S.Pooling, pool_type=kind, layout="NHWC", **attrs))
        shapes.append(shape)
    return side_by_side(makers), shapes


@pytest.mark.parametrize("kind", ["max", "avg", "sum"])
@pytest.mark.parametrize("dtype", HALF_AND_SINGLE)
def test_pooling(dtype, kind):
    net, shapes = pooling_network(kind)
    values = values_for(net, shapes, specials, dtype)
    for each in values.values():
        each[1] = -np.inf  # padding must not win a window of these
    for grad_req in "write", "add", *["null"] * (kind == "max"):
        executor = assert_like_the_cpu(net, values, grad_req)
        assert kernels_of(executor) <= {"pool", "unpool"}
    for variant in "PACKED = 1", "DOWN = 2", f"LANES = {16 // np.dtype(dtype).itemsize}":
        assert variant in sources_of(executor)


# A shape, whose middle axis is summed, and the kernel that starts the sum.
SUMS = [
    ((72, 49, 1), "sum_short_rows"),  # a last block that is not full
    ((8, 64, 1), "sum_short_rows"),
    ((8, 2, 1), "sum_short_rows"),
    ((3, 49, 1), "sum_long_rows"),  # the tensor is no whole number of packs
    ((9, 65, 1), "sum_long_rows"),
    ((2, 16500, 1), "sum_long_rows"),  # in spans, with a short last one
    ((3, 7, 12), "sum_columns_alone"),
    ((3, 8, 1101), "sum_columns_alone"),
    ((16, 9, 4096), "sum_columns_alone"),
    ((2, 49, 36), "sum_columns_staged"),  # a last group of one pack
    ((2, 65, 3), "sum_columns_staged"),
    ((1, 300, 8), "sum_columns_staged"),  # one long span
    ((2, 1030, 5), "sum_columns_staged"),
]


@pytest.mark.parametrize("dtype", FLOATS)
def test_sums_keep_the_order_of_the_cpu(dtype):
    net = side_by_side([partial(S.sum, axis=1, keepdims=True)] * len(SUMS))
    executor = assert_like_the_cpu(
        net, values_for(net, [x for x, _ in SUMS], cancelling, dtype), "null", disable="folding"
    )
    first = {}
    for launch in launches_of(executor):
        first.setdefault(launch.operands[0].slot, launch.kernel.entry)
    found = [entry for slot, entry in first.items() if slot]  # slot 0 is the arena
    # So float16 is read as it lies, with no map in front to widen it.
    assert found == [
        "reduce_rows" if dtype == "float64" and shape[2] == 1 else entry for shape, entry in SUMS
    ]


def normalised(x):
    return S.relu(S.BatchNorm(x, axis=1, fix_gamma=False))


NORMALISED = [(7, 8), (200, 36), (300, 3), (1100, 8), (256 * 257 + 3, 2)]


@pytest.mark.parametrize(
    "dtype, tolerance", [("float16", 2e-3), ("float32", 1e-5), ("float64", 1e-13)]
)
def test_maps_with_column_sums(dtype, tolerance):
    """These take the faster order, which neither fusion nor alignment changes."""
    net = side_by_side([normalised] * len(NORMALISED))
    values = values_for(net, NORMALISED, normal, dtype)
    executor = bind_on(GPU, net, values)
    fused = train_step(executor)
    assert {"sum_columns_alone", "sum_columns_split"} <= kernels_of(executor)
    assert "DOWN = 128" in sources_of(executor) and "SUMS = 2" in sources_of(executor)
    assert_close(fused, run_on(mx.cpu(), net, values), tolerance)
    assert_same_bits(fused, run_on(GPU, net, values, disable="sums"))


def test_a_fused_sum_that_must_keep_its_order_does():
    shapes = [(300, 12), (1100, 12), (5, 12)]
    net = side_by_side([partial(S.LeakyReLU, act_type="prelu")] * len(shapes))
    executor = assert_like_the_cpu(net, values_for(net, shapes, cancelling))
    assert "ColumnSums" in executor.debug_str() and "sum_columns_split" not in kernels_of(executor)


def test_batchnorm_and_relu_read_their_data_twice_going_backward():
    executor = normalised(S.Variable("x")).simple_bind(GPU, x=(4096, 8))
    plan = executor.memory_plan
    reads = [
        plan.tensors[n].name for step in plan.steps if step.phase == "backward" for n in step.reads
    ]
    assert reads.count("x") == 2


# A window, and the channels, height and width that it is tried on.
DEPTHWISE = [
    (window(3, 1, 1), (36, 9, 7)),  # a last group of one pack, and tiles past both edges
    (window(3, 2, 1), (8, 10, 9)),
    (window(3, 2, 0), (6, 8, 8)),  # single channels, and inputs that no window reads
    (window(5, 2, 2), (4, 9, 5)),
    (window(1, 1, 0), (4, 2, 3)),
    (window((2, 3), (2, 1), (1, 2)), (4, 1, 1)),
    (window(3, 1, 1), (4, 40, 30)),  # the weights' gradient has many parts
    ({"kernel": (3,), "stride": (2,), "pad": (1,)}, (8, 21)),
]


def depthwise_network(rows):
    makers = [
        partial(
            S.Convolution,
            num_filter=channels,
            num_group=channels,
            layout="NHWC" if len(sizes) == 2 else "NWC",
            **attrs,
        )
        for attrs, (channels, *sizes) in rows
    ]
    return side_by_side(makers), [(2, *sizes, channels) for _, (channels, *sizes) in rows]


def exact_step(executor):
    """With whole numbers for head gradients too, every sum is exact."""
    random, outputs = np.random.RandomState(1), executor.forward(is_train=True)
    executor.backward([array(random.randint(-1, 2, y.shape), y.dtype, y.context) for y in outputs])
    return [x.asnumpy() for x in (*outputs, *executor.grad_arrays)]


@pytest.mark.parametrize("dtype", HALF_AND_SINGLE)
def test_depthwise_convolution(dtype):
    net, shapes = depthwise_network(DEPTHWISE)
    values = values_for(net, shapes, whole_numbers, dtype)
    for grad_req in "write", "add":
        on_gpu, on_cpu = (bind_on(ctx, net, values, grad_req) for ctx in (GPU, mx.cpu()))
        assert_same_bits(exact_step(on_gpu), exact_step(on_cpu))
    assert on_gpu.debug_str().count(": Depthwise ") == 3 * len(DEPTHWISE)


def test_a_depthwise_tile_past_the_edge_turns_no_infinity_into_nan():
    net, shapes = depthwise_network([(window(3, 1, 1), (4, 3, 3))])
    values = values_for(net, shapes, np.ones)
    values["x0"][0, 1, 2] = np.inf
    executor = bind_on(GPU, net, values)
    executor.backward([mx.nd.ones(executor.forward(is_train=True)[0].shape, GPU)])
    gradient = executor.grad_arrays[1].asnumpy()
    assert np.isinf(gradient).any() and not np.isnan(gradient).any()


COPIES = [
    (partial(S.transpose, axes=(0, 2, 1)), (2, 70, 130)),  # squares, cut on both sides
    (partial(S.transpose, axes=(0, 2, 1)), (2, 3, 600)),
    (partial(S.transpose, axes=(0, 2, 1)), (2, 600, 3)),
    (partial(S.transpose, axes=(0, 2, 1)), (2, 9, 140)),
    (partial(S.transpose, axes=(0, 2, 1)), (2, 140, 9)),
    (S.transpose, (64, 64)),
    (partial(S.transpose, axes=(0, 2, 1)), (300, 2, 3)),  # too small for tiles
    (partial(S.transpose, axes=(1, 0, 2)), (5, 30, 32)),
    (partial(S.slice, begin=(0, 1, 0), end=(3, 9, 32), step=(1, 2, 1)), (3, 9, 32)),
    (partial(S.slice, begin=(0, 2), end=(70, 28)), (70, 32)),  # narrower packs
    (partial(S.slice, begin=(0, 1), end=(70, 17)), (70, 32)),
    (partial(S.reverse, axis=(0, 1)), (33, 32)),
    (partial(S.reverse, axis=0), (33, 32)),
    (lambda x: S.concat(x, x, dim=1), (40, 16)),
    (
        partial(S.pad, mode="constant", constant_value=3, pad_width=(0,) * 4 + (1, 2, 4, 4)),
        (2, 3, 5, 8),
    ),
]


@pytest.mark.parametrize("dtype", [*FLOATS, "uint8"])
def test_copies_and_transposes(dtype):
    net = side_by_side([make for make, _ in COPIES])
    values = values_for(
        net, [x for _, x in COPIES], lambda x, t: np.random.randint(0, 200, x).astype(t), dtype
    )
    executor = assert_like_the_cpu(net, values, "write" if dtype in FLOATS else "null")
    assert kernels_of(executor) <= {"copy", "transpose", "map"}
    for high, wide in (64, 64), (4, 512), (512, 4), (16, 128), (128, 16):
        assert f"ROWS = {high};\n    static constexpr int COLUMNS = {wide};" in sources_of(executor)


def embeddings(rows, dtype):
    net = side_by_side(
        [partial(S.Embedding, input_dim=n, output_dim=width, dtype=dtype) for n, width, _ in rows]
    )
    values = values_for(net, [(taken,) for *_, taken in rows], normal, dtype)
    for number, (count, _, taken) in enumerate(rows):
        # A few rows are frequent, and some positions are outside the table.
        values[f"x{number}"] = ((np.random.zipf(1.3, taken) % (count + 2)) - 1).astype("float32")
    return net, values


@pytest.mark.parametrize("dtype", FLOATS)
def test_scatter(dtype):
    net, values = embeddings([(1, 4, 9), (37, 516, 100), (5, 3, 2100), (1100, 8, 40)], dtype)
    assert "scatter" in kernels_of(assert_like_the_cpu(net, values))


def misaligned_cases():
    pool = partial(S.Pooling, **window(3, 2, 1))
    yield "pool", side_by_side([pool, partial(pool, layout="NHWC")]), [(2, 8, 6, 16)] * 2
    yield "sums", side_by_side([partial(S.sum, axis=1)] * 2), [(8, 49), (2, 49, 8)]
    yield "normalised", side_by_side([normalised]), [(100, 8)]
    yield "depthwise", *depthwise_network(DEPTHWISE[1:2])
    yield "copy", side_by_side([partial(S.reverse, axis=0)]), [(9, 8)]


@pytest.mark.parametrize("case", [*misaligned_cases()], ids=lambda case: case[0])
def test_a_misaligned_array_changes_no_bit(case):
    _, net, shapes = case
    values = values_for(net, shapes, normal)
    assert_same_bits(run_on(GPU, net, values, misaligned=True), run_on(GPU, net, values))


def test_scatter_into_a_misaligned_gradient():
    assert_like_the_cpu(*embeddings([(9, 8, 30)], "float32"), misaligned=True)


@pytest.mark.parametrize("dtype", HALF_AND_SINGLE)
def test_the_general_kernels_take_what_is_too_large_for_the_others(dtype, monkeypatch):
    for module in backend, lowering, sums, tiles:
        monkeypatch.setattr(module, "MOST_ITEMS", 0)
    net = side_by_side(
        [
            lambda x: S.broadcast_mul(x, S.sum(x, axis=1, keepdims=True)),
            lambda x: S.sum(x, axis=2),
            partial(S.Pooling, **window(3, 2, 1)),
            partial(S.transpose, axes=(0, 2, 1)),
            partial(S.Convolution, num_filter=4, num_group=4, no_bias=True, **window(3, 1, 1)),
        ]
    )
    shapes = [(3, 9, 40), (3, 9, 40), (2, 3, 8, 8), (2, 40, 70), (1, 4, 3, 3)]
    values = values_for(net, shapes, whole_numbers, dtype)
    on_gpu, on_cpu = (bind_on(ctx, net, values) for ctx in (GPU, mx.cpu()))
    assert_same_bits(exact_step(on_gpu), exact_step(on_cpu))
    assert all(name.endswith("*") for name in kernels_of(on_gpu))
