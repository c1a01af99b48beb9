"""The engine's own operators: their hooks, their NumPy references, and the batch."""

import numpy as np
import pytest
from support import bind, train_step

import minigraph as mx
from minigraph.graph.op import Op, Primitive
from minigraph.native.backend import _NativeCode

S = mx.sym
x = S.Variable("x")


def subclasses(kind):
    return {kind}.union(*map(subclasses, kind.__subclasses__()))


def test_only_primitives_have_hooks():
    """On any other operator the passes would take no notice of one."""
    hooks = {name for name in vars(Primitive) if not name.startswith("_")} - {"name"}
    assert hooks and not hooks & set(dir(Op))
    ours = [kind for kind in subclasses(Op) if kind.__module__.startswith("minigraph")]
    assert all(issubclass(kind, Primitive) for kind in ours if hooks & set(vars(kind)))


def conv(data, filters, size=3, **attrs):
    return S.Convolution(
        data, num_filter=filters, kernel=(size, size), pad=(size // 2,) * 2, **attrs
    )


@pytest.mark.parametrize("grad_req", ["null", "write"])
def test_numpy_can_run_every_step_of_a_native_program(grad_req, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    net = S.tanh(conv(S.tanh(S.BatchNorm(conv(x, 32, no_bias=True), fix_gamma=False)), 32))
    net = S.concat(S.tanh(conv(net, 7, 1)), net, S.tanh(conv(net, 32, num_group=32)))
    net = conv(S.Pooling(net, (2, 2), "avg"), 6, stride=(2, 2))
    shapes = net.infer_shape(x=(2, 3, 16, 16))
    names = net.list_arguments() + net.list_auxiliary_states()
    values = {
        name: (np.random.rand(*shape) - 0.5 * (len(shape) > 1)).astype("float32") / len(shape) ** 2
        for name, shape in zip(names, shapes[0] + shapes[2], strict=True)
    }
    executor = bind(net, values, grad_req)
    kinds = {type(step.node.op).__name__ for step in executor._execution.main.program.steps}
    assert {"Direct", "Winograd", "Depthwise"} <= kinds
    if grad_req == "null":
        assert "CopyInto" in kinds
    else:
        assert {"ColumnSums", "DirectParts", "WinogradParts", "DepthwiseParts"} <= kinds
    compiled = [executor.forward()[0].asnumpy(), *train_step(executor)]
    monkeypatch.setattr(_NativeCode, "has_kernel", lambda self, index: False)
    executor = bind(net, values, grad_req)
    for found, wanted in zip(
        [executor.forward()[0].asnumpy(), *train_step(executor)], compiled, strict=True
    ):
        np.testing.assert_allclose(found, wanted, 0, 1e-4 * abs(wanted).max())


@pytest.mark.parametrize(
    "make, shapes, batch",
    [
        (
            lambda: S.Embedding(S.Variable("words"), input_dim=9, output_dim=4),
            {"words": (5,)},
            "words",
        ),
        (lambda: S.Embedding(x, S.Variable("table"), input_dim=9, output_dim=4), {"x": (5,)}, "x"),
        (lambda: S.take(S.Variable("emb_weight"), x), {"emb_weight": (9, 4), "x": (5,)}, "x"),
        (lambda: S.broadcast_mul(x, S.Variable("data")), {"x": (1, 4), "data": (5, 4)}, "data"),
        (lambda: S.ones((5, 4)) + x, {"x": (5, 4)}, "x"),
    ],
)
def test_the_batch_is_decided_before_expansion(make, shapes, batch):
    net = S.FullyConnected(make(), num_hidden=3, name="fc")
    executor = net.simple_bind(mx.cpu(), "null", **shapes)
    assert net.list_arguments()[executor._execution.graph.batch] == batch
    plan = executor.memory_plan
    prepared = {
        plan.tensors[n].name for step in plan.steps if step.phase == "prologue" for n in step.reads
    }
    assert batch not in prepared
