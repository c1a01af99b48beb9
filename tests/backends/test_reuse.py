"""Work that is saved: sorting for topk, packing of dense weights, and plans for new shapes."""

import numpy as np
import pytest
from support import assert_same_bits, bind, with_specials
from support.kernels import on_both, whole_numbers

import minigraph as mx
from minigraph.runtime import cache

S = mx.sym
x = S.Variable("x")


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
@pytest.mark.parametrize("ascending", [False, True])
@pytest.mark.parametrize("k, axis", [(1, -1), (5, -1), (70, -1), (3, 0), (64, None)])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_topk_gives_the_start_of_a_stable_sort(k, axis, ascending, dtype, backend):
    values = with_specials((13, 333), dtype, share=0.02)
    values[3], values[4] = np.sort(values[3]), values[4, 0]
    values[5, 2:] = np.nan if dtype != "int64" else 0
    data, order = mx.nd.array(values, dtype=dtype), {"axis": axis, "is_ascend": ascending}
    found = mx.nd.topk(data, k=k, ret_typ="both", dtype="int32", **order)
    whole = mx.nd.sort(data, **order), mx.nd.argsort(data, dtype="int32", **order)
    assert_same_bits(
        [each.asnumpy() for each in found],
        [each.asnumpy().take(range(k), axis or 0) for each in whole],
    )


def test_topk_has_a_native_kernel(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    assert (
        "Select (FCompute, native)" in S.topk(x, k=5).simple_bind(mx.cpu(), x=(8, 99)).debug_str()
    )


@pytest.mark.parametrize(
    "net, shapes",
    [
        (S.FullyConnected(x, num_hidden=1030, name="fc"), {"fc_weight": (1030, 1027)}),
        (S.dot(x, S.Variable("w")), {"w": (1027, 1030)}),
    ],
)
def test_large_dense_weights_are_not_packed_at_every_step(net, shapes, monkeypatch):
    shapes = {"x": (7, 1027), **shapes, **({"fc_bias": (1030,)} if "fc_weight" in shapes else {})}
    values = whole_numbers(shapes, "float32")
    native, numpy = on_both(net, values)
    for found, wanted in zip(native, numpy, strict=True):
        np.testing.assert_allclose(found, wanted, 0, 1e-5 * abs(wanted).max())
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    plan = bind(net, values).memory_plan
    reads = [step for step in plan.steps if step.kernel == "PackWeights"]
    assert all(plan.tensors[n].size < 1 << 20 for step in reads for n in step.writes)
    assert any(s.kernel == "PackWeights" for s in bind(net, values, "null").memory_plan.steps)


def test_an_elementwise_operator_has_one_plan_for_all_shapes(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")

    def check(shape):
        first, second = np.random.randint(-9, 9, (2, *shape)).astype("float32")
        a, b = mx.nd.array(first), mx.nd.array(second)
        result = mx.nd.relu(a * b) * 3
        result += a
        wanted = np.maximum(first * second, 0) * 3 + first
        np.testing.assert_array_equal(result.asnumpy(), wanted, strict=True)

    check((2, 2))
    built = len(cache.programs)
    for shape in (1,), (7, 3), (1025,), (3, 11, 3001), (2, 1, 1, 5):
        check(shape)
    assert len(cache.programs) == built
