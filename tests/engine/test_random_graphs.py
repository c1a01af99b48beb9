"""On random graphs, no switch changes a bit, and no plan lets two live values overlap."""

import itertools

import networkx
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import FLOATS, assert_same_bits, bind, train_step, with_specials

import minigraph as mx
from minigraph.graph.liveness import live_bytes
from minigraph.planning import offsets

S = mx.sym
SHAPE = (2, 3, 5, 6)
WINDOW = {"kernel": (3, 3), "pad": (1, 1)}
MOVES = [
    *(
        lambda a, b, k=k: S.Activation(a, k)
        for k in ("relu", "sigmoid", "tanh", "softrelu", "softsign")
    ),
    *(
        lambda a, b, k=k: S.LeakyReLU(a, act_type=k)[0]
        for k in ("leaky", "elu", "selu", "gelu", "rrelu")
    ),
    *(
        lambda a, b, k=k, layout=layout: S.Pooling(
            a, pool_type=k, p_value=2, layout=layout, **WINDOW
        )
        for k in ("max", "avg", "lp")
        for layout in ("NCHW", "NHWC")
    ),
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a * 0.5,
    S.maximum,
    lambda a, b: S.where(a > 0, a, b),
    lambda a, b: S.BlockGrad(a) + b,
    lambda a, b: S.reshape(S.relu(S.flatten(a)), SHAPE),
    lambda a, b: S.broadcast_mul(a, S.Pooling(b, global_pool=True)),
]


@st.composite
def graphs(draw):
    values = [S.Variable("x"), S.Variable("y")]
    recent = st.integers(1, 4).map(lambda back: values[-min(back, len(values))])
    for _ in range(draw(st.integers(2, 12))):
        values.append(draw(st.sampled_from(MOVES))(draw(recent), draw(recent)))
    return S.Group([values[-1], *draw(st.lists(st.sampled_from(values), max_size=2))])


def assert_live_values_are_apart(plan):
    """Values conflict if each is made before the other's last reader, by NetworkX's account."""
    flow = plan.to_networkx()
    assert networkx.is_directed_acyclic_graph(flow)
    handed_over = {pair for step in plan.steps for pair in step.overwrites}
    placed = {n: tensor for n, tensor in enumerate(plan.tensors) if tensor.offset is not None}
    steps = {n: [at for _, at in networkx.all_neighbors(flow, ("tensor", n))] for n in placed}
    for (m, a), (n, b) in itertools.combinations(placed.items(), 2):
        together = min(steps[m]) <= max(steps[n]) and min(steps[n]) <= max(steps[m])
        if together and a.offset < b.offset + b.size and b.offset < a.offset + a.size:
            assert (m, n) in handed_over and max(steps[m]) == min(steps[n])


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    graphs(),
    st.sampled_from(FLOATS),
    st.lists(st.sampled_from(["write", "add", "null"]), min_size=2, max_size=2),
)
def test_switches_change_no_bit(backend, net, dtype, requests):
    values = {name: with_specials(SHAPE, dtype, 0.01, seed) for seed, name in enumerate("xy")}
    grad_req = dict(zip("xy", requests, strict=True))
    results = []
    for inplace, reuse, fusion in itertools.product([False, True], repeat=3):
        executor = bind(
            net, values, grad_req, inplace=inplace, reuse=reuse, fusion=fusion, poison=inplace
        )
        mx.random.seed(1)
        results.append(train_step(executor))
        assert_same_bits(results[0], results[-1])
        assert_same_bits(
            [x.asnumpy() for x in executor.arg_arrays], map(values.get, executor.arg_dict)
        )
        mx.test_utils.check_memory_plan(executor)
        assert_live_values_are_apart(executor.memory_plan)
        plan = executor.memory_plan
        assert plan.lower_bound <= plan.arena_size <= plan.size_without_reuse


@pytest.mark.parametrize("count", [300, offsets.MAX_BLOCKS_BY_SIZE + 1])
def test_both_ways_of_choosing_offsets_keep_blocks_apart(count):
    sizes, lives = np.random.randint(1, 50, count) * 64, np.random.randint(0, 30, count)
    blocks = [offsets.Block(int(sizes[at]), at, at + int(lives[at])) for at in range(count)]
    starts = offsets.assign_offsets(blocks, reuse=True)
    for at, a in enumerate(blocks):
        for b in blocks[at + 1 : a.last + 1]:
            assert starts[a] + a.size <= starts[b] or starts[b] + b.size <= starts[a]
    arena = max(starts[block] + block.size for block in blocks)
    assert arena < 1.5 * max(live_bytes(blocks, count + 30))
