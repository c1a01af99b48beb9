"""What the RNN operator costs as its sequence grows. These count, and never time."""

import sys

import numpy as np
import pytest

import minigraph as mx
from minigraph.families.contraction import Contraction
from minigraph.families.copy import PackWeights
from minigraph.families.scan import Scan
from minigraph.runtime.backend import Backend


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")


def bound(steps, grad_req):
    net = mx.sym.RNN(mx.sym.Variable("data"), mode="lstm", state_size=16, num_layers=2, name="rnn")
    requests = {"data": grad_req, "rnn_parameters": grad_req}
    return net.simple_bind(mx.cpu(), requests, data=(steps, 4, 16))


def costs(steps, grad_req):
    """The calls that binding makes, the arena, and a pass's writes, arithmetic and chunks."""
    calls = [0]
    sys.setprofile(lambda *_: calls.__setitem__(0, calls[0] + 1))
    try:
        executor = bound(steps, grad_req)
    finally:
        sys.setprofile(None)
    plan, program = executor.memory_plan, executor._execution.main.program
    written = sum(plan.tensors[number].size for step in plan.steps for number in step.writes)
    nodes = [step.node for step in program.steps]
    flops = sum(node.op.flops([x.spec for x in node.inputs], node.specs) for node in nodes)
    chunks = getattr(program.code, "_chunks", [len(nodes)])[-1]
    return np.array([calls[0], plan.arena_size, written, flops, chunks])


@pytest.mark.parametrize("grad_req", ["null", "write"])
def test_ten_times_the_steps_cost_about_ten_times_as_much_at_most(grad_req):
    bound(2, grad_req)  # compiling the kernels would hide the rest
    small, large = costs(100, grad_req), costs(1000, grad_req)
    assert (large <= 10.5 * small).all(), large / small


@pytest.mark.parametrize(("grad_req", "each_layer"), [("null", (1, 2)), ("write", (4, 4))])
def test_weights_are_packed_and_multiplied_once_for_all_steps(grad_req, each_layer):
    ops = [step.node.op for step in bound(50, grad_req)._execution.main.program.steps]
    for kind, count in zip((Contraction, PackWeights), each_layer, strict=True):
        assert sum(isinstance(op, kind) for op in ops) == 2 * count


def test_inference_keeps_no_gates_or_cell_states():
    one_sequence = 1000 * 4 * 16 * 4
    assert bound(1000, "null").memory_plan.arena_size < 5.1 * one_sequence


def test_the_unrolled_form_that_a_gpu_runs_grows_linearly_too(monkeypatch):
    def lower(self, node, options):
        return node.op.unrolled(node.inputs) if isinstance(node.op, Scan) else None

    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    monkeypatch.setattr(Backend, "lower", lower)
    small, large = costs(10, "write"), costs(100, "write")
    assert (large <= 11 * small).all(), large / small
