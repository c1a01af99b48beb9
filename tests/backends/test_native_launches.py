"""What Python hands to the C kernels: structures, packed weights, and launches in portions."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest
from support import assert_same_bits, bind, train_step

import minigraph as mx
from minigraph.codegen.loader import Kernel
from minigraph.codegen.structures import i64, structure
from minigraph.families.copy import PackWeights
from minigraph.graph.op import Output, Req
from minigraph.native import arguments
from minigraph.native.backend import NativeBackend, load
from minigraph.native.convolution import Depthwise, Direct
from minigraph.native.weight_gradient import WinogradParts
from minigraph.native.winograd import TransformWeights, Winograd
from minigraph.runtime.backend import Frame, Operand, Step, allocate

S = mx.sym
x = S.Variable("x")


@pytest.fixture
def steps(monkeypatch):
    """The steps that the native back end is asked to compile."""
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    seen, compile = [], NativeBackend.compile
    monkeypatch.setattr(
        NativeBackend, "compile", lambda self, s: seen.extend(s) or compile(self, s)
    )
    return seen


def first_of(steps, kind):
    return next(step for step in steps if isinstance(step.node.op, kind))


def by_numpy(step, inputs):
    result = np.empty(*step.outputs[0].spec[:2])
    step.node.op.compute(inputs, [Output(result, Req.WRITE)])
    return result


def by_kernel(step, inputs):
    specs = [operand.spec for operand in (*step.inputs, *step.outputs)]
    operands, frame = [Operand(n, 0, spec) for n, spec in enumerate(specs)], Frame(len(specs), 1)
    for slot, spec in enumerate(specs):
        frame.fill(slot, allocate(mx.cpu(), spec))
    for slot, values in enumerate(inputs):
        frame.tensors[slot].write(values)
    load().compile([Step(step.node, operands[:-1], operands[-1:])]).launcher(range(1))(frame)
    return frame.tensors[len(inputs)].read()


def mixed_network():
    """It has a launch of every kind, with several chunks in most."""
    window = {"kernel": (3, 3), "pad": (1, 1), "num_filter": 32}
    net = S.Pooling(S.broadcast_mul(x, S.mean(x, axis=(2, 3), keepdims=True)), (2, 2))
    for groups in 1, 1, 32:
        net = S.relu(S.Convolution(net, num_group=groups, **window))
    net = S.take(S.Pooling(net, (2, 2), stride=(2, 2)), S.Variable("at", shape=(2,)))
    net = S.Group([net, S.sum(S.square(S.Variable("rows", shape=(700, 3))), axis=0)])
    shapes = zip(net.list_arguments(), net.infer_shape(x=(4, 3, 65, 65))[0], strict=True)
    return net, {name: np.random.randn(*shape).astype("float32") for name, shape in shapes}


@pytest.mark.parametrize("fields", [("pitch", "at"), ("at",), ("at", "rows")])
def test_a_structure_that_differs_from_its_twin_does_not_compile(fields):
    kernel = Kernel.from_file("kernel.h", "unused")
    assert load().compiler.compile([kernel.taking(arguments.Matrix)])
    with pytest.raises(mx.MXNetError, match=r"differently|rows"):
        load().compiler.compile([kernel.taking(structure("Matrix", **dict.fromkeys(fields, i64)))])


def test_every_launch_has_its_structure_checked(steps):
    bind(*mixed_network())
    S.topk(S.softmax(x)).simple_bind(mx.cpu(), "null", x=(2000, 1000))
    launches = [launch for step in steps for launch in load().launches_for(step)]
    launches += [part for launch in launches for part in launch.parts]
    for launch in launches:
        name = type(launch.args).__name__
        assert f"sizeof({name}) == {ctypes.sizeof(launch.args)} " in launch.kernel.source
    declared = {name for name in vars(arguments) if name.endswith("Args")} - {"PairArgs"}
    assert {type(launch.args).__name__ for launch in launches} | {"ConvolveArgs"} == declared


def test_portions_of_any_size_give_the_same_bits(steps, monkeypatch):
    net, values = mixed_network()
    whole = train_step(bind(net, values))
    monkeypatch.setattr("minigraph.native.backend._chunks_per_portion", lambda *_: 1)
    assert_same_bits(train_step(bind(net, values, poison=True)), whole)


@pytest.mark.parametrize(
    "kind, channels, filters, groups, kernel",
    [
        (Direct, 3, 70, 1, (2, 3)),
        (Direct, 6, 10, 2, (4,)),
        (Direct, 2, 3, 1, (2, 1, 3)),
        (Direct, 4200, 4, 2, (1, 2)),  # unpadded
        (Winograd, 33, 83, 1, (3, 3)),
        (Depthwise, 19, 19, 19, (2, 3)),
    ],
)
def test_plain_weights_undo_the_packing(kind, channels, filters, groups, kernel, steps):
    net = S.relu(S.Convolution(x, kernel=kernel, num_filter=filters, num_group=groups))
    net.simple_bind(mx.cpu(), "null", x=(1, channels, *[20] * len(kernel)))
    weights = np.random.randn(filters, channels // groups, *kernel).astype("float32")
    packed = by_numpy(first_of(steps, PackWeights), [weights])
    op = first_of(steps, kind).node.op
    if getattr(op, "is_transformed", False):
        points = by_kernel(first_of(steps, TransformWeights), [packed])
        np.testing.assert_allclose(op.plain_weights(points), weights, 0, 1e-5 * abs(weights).max())
        op = replace(op, is_transformed=False)
    np.testing.assert_array_equal(op.plain_weights(packed), weights)


def test_each_part_of_winograds_weight_gradient_matches_numpy(steps):
    net = S.relu(S.Convolution(x, kernel=(3, 3), pad=(1, 0), num_filter=32))
    net.simple_bind(mx.cpu(), x=(3, 32, 50, 45))
    step = first_of(steps, WinogradParts)
    inputs = [np.random.randn(*operand.spec.shape).astype("float32") for operand in step.inputs]
    wanted = by_numpy(step, inputs)
    assert len(wanted) > 1
    limit = 64 * np.finfo("float32").eps * abs(wanted).max()
    np.testing.assert_allclose(by_kernel(step, inputs), wanted, 0, limit)
