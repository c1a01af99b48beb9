"""What a memory plan tells its reader: names, layouts, reasons and the summary."""

import pytest

import minigraph as mx
from minigraph.inspection.report import report

S = mx.sym


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")


def dense(data, name):
    return S.FullyConnected(data, num_hidden=8, name=name)


def plan_of(net, grad_req="null", shape=(4, 8)):
    return net.simple_bind(mx.cpu(), grad_req, x=shape).memory_plan


@pytest.mark.parametrize("grad_req", ["null", "write"])
def test_the_reason_for_not_running_in_place_names_the_real_reader(grad_req):
    first = dense(S.Variable("x"), "fc1")
    second = dense(S.relu(first, name="relu"), "fc2")
    plan = plan_of(dense(S.elemwise_add(second, first, name="skip"), "fc3"), grad_req)
    assert plan.not_inplace == {"relu": "'skip' reads its input later, in the step 'fc2+skip'"}


def test_the_real_reader_is_found_in_a_fused_map_and_behind_a_reshape(backend):
    value = S.transpose(S.Variable("x"))
    turned = S.transpose(S.relu(value, name="relu"))
    late = S.elemwise_mul(S.exp(turned, name="exp"), S.reshape(value, (4, 8)), name="product")
    reason = plan_of(S.tanh(late, name="tanh")).not_inplace["relu"]
    assert reason == "'product' reads its input later, in the step 'exp+product+tanh'"


def test_sums_that_are_an_output_are_the_reason():
    first = dense(S.Variable("x"), "fc1")
    plan = plan_of(S.Group([first, dense(S.relu(first, name="relu"), "fc2")]))
    assert plan.not_inplace["relu"].endswith("is an output")


def two_convolutions():
    net = S.Convolution(S.Variable("x"), kernel=(3, 3), num_filter=4, name="first")
    net = S.Pooling(S.relu(S.BatchNorm(net, name="bn")), kernel=(2, 2), name="pool")
    return S.Convolution(net, kernel=(3, 3), num_filter=5, name="second")


@pytest.mark.parametrize("grad_req", ["null", "write"])
def test_packed_weights_are_named_after_their_weights(grad_req):
    plan = plan_of(two_convolutions(), grad_req, (2, 3, 9, 9))
    packing = [step for step in plan.steps if step.kernel == "PackWeights"]
    names = {plan.tensors[step.writes[0]].name.partition(".")[0] for step in packing}
    assert names == {"first_weight_packed", "second_weight_packed"}
    assert len({tensor.name for tensor in plan.tensors}) == len(plan.tensors)


def test_images_with_their_channels_last_are_marked(backend):
    plan = plan_of(two_convolutions(), "write", (2, 3, 9, 9))
    images = {(2, 9, 9, 3), (2, 7, 7, 4), (2, 6, 6, 4), (2, 4, 4, 5)}
    assert {tensor.shape for tensor in plan.tensors if tensor.channels_last} == images
    assert all(tensor.channels_last for tensor in plan.tensors if tensor.shape in images)


def test_the_text_opens_with_the_peak_and_what_is_alive_there():
    plan = plan_of(two_convolutions(), "write", (2, 3, 9, 9))
    alive, lines = plan.alive_at(plan.peak_step), str(plan).splitlines()
    assert sum(-(-tensor.size // 64) * 64 for tensor in alive) == plan.lower_bound
    assert lines[2].startswith("Peak: ") and f"step {plan.peak_step} of" in lines[2]
    start = next(at for at, line in enumerate(lines) if line.startswith("Alive at the peak"))
    largest = max(alive, key=lambda tensor: tensor.size)
    assert f"{len(alive)} values" in lines[start] and largest.name in lines[start + 1]


@pytest.mark.parametrize("width", [50, 80])
def test_the_text_fits_its_width_and_loses_no_name(width):
    with mx.name.Prefix("a-long_prefix_" * 5):
        plan = plan_of(two_convolutions(), "write", (2, 3, 9, 9))
    text = report(plan, width=width)
    assert max(map(len, text.splitlines())) <= width
    assert all(x.name in "".join(text.split()) for x in plan.tensors if x.home == "arena")
