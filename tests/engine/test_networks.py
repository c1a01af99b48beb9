"""The passes for whole networks: each changes the plan, and none changes a bit."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import array, assert_same_bits, bind, train_step

import minigraph as mx
from minigraph.extend import Elementwise, register
from minigraph.runtime.backend import backend_for
from minigraph.test_utils import check_memory_plan

S = mx.sym
x = S.Variable("x")
EXACT = ("epilogues", "sums", "concat", "slices")


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")


def conv(data, filters, kernel=3, **attrs):
    window = {"kernel": (kernel, kernel), "pad": (kernel // 2, kernel // 2)}
    return S.Convolution(data, num_filter=filters, **window, **attrs)


def norm_relu(data):
    return S.relu(S.BatchNorm(data, fix_gamma=False))


def resnet(units, channels=32):
    net = conv(x, channels)
    for _ in range(units):
        net = net + conv(norm_relu(conv(norm_relu(net), channels)), channels, 1)
    return S.FullyConnected(S.Pooling(norm_relu(net), global_pool=True), num_hidden=5)


def values_for(net, shape, dtype="float32", **dtypes):
    random, values = np.random.RandomState(0), {}
    arguments, _, states = net.infer_shape(x=shape)
    types = net.infer_type(x=dtype, **dtypes)
    names = net.list_arguments() + net.list_auxiliary_states()
    for name, each, kind in zip(names, arguments + states, types[0] + types[2], strict=True):
        noise = random.standard_normal(each) / (np.prod(each[1:]) ** 0.5 if name != "x" else 1)
        values[name] = (abs(noise) + 0.5 if name.endswith("var") else noise).astype(kind)
    return values


def kernels(executor, phase="forward"):
    return [step.kernel for step in executor.memory_plan.steps if step.phase == phase]


def results(executor):
    return [output.asnumpy() for output in executor.forward()]


def slice_at(monkeypatch, size):
    monkeypatch.setattr(backend_for(mx.cpu()), "slice_bytes", size)


MOVES = [
    lambda a, b: conv(a, 32),
    lambda a, b: conv(a, 32, 1, no_bias=True),
    lambda a, b: conv(a, 32, num_group=32),
    lambda a, b: norm_relu(conv(a, 32, 1, num_group=2)),
    lambda a, b: norm_relu(a),
    lambda a, b: S.BatchNorm(a, use_global_stats=True),
    lambda a, b: S.LeakyReLU(a, act_type="prelu"),
    lambda a, b: S.tanh(a),
    lambda a, b: a + b,
    lambda a, b: S.Dropout(a),
    lambda a, b: S.Pooling(a, (3, 3), pad=(1, 1)),
    lambda a, b: S.concat(S.relu(conv(a, 12, 1)), conv(b, 20)),
    lambda a, b: conv(S.concat(conv(a, 7, 1), b, S.relu(conv(b, 32))), 32, 1),
    lambda a, b: S.broadcast_mul(a, S.sigmoid(S.Pooling(b, global_pool=True, pool_type="avg"))),
    lambda a, b: S.softmax(a, axis=1),
    lambda a, b: S.broadcast_sub(a, S.mean(b, axis=0, keepdims=True)),  # samples meet here
    lambda a, b: S.reverse(a, axis=0) + b,
    lambda a, b: S.Deconvolution(
        conv(a, 4, stride=(2, 2)), kernel=(2, 2), stride=(2, 2), num_filter=32
    ),
]


@st.composite
def networks(draw):
    values = [conv(x, 32)]
    recent = st.integers(1, 3).map(lambda back: values[-min(back, len(values))])
    for _ in range(draw(st.integers(2, 9))):
        values.append(draw(st.sampled_from(MOVES))(draw(recent), draw(recent)))
    last = S.FullyConnected(values[-1], num_hidden=3)
    return S.Group([last, *draw(st.lists(st.sampled_from(values), max_size=1))])


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(networks(), st.sampled_from(["null", "write", "add"]), st.sampled_from([1, 5, 7]))
def test_no_pass_changes_a_bit(monkeypatch, net, grad_req, batch):
    slice_at(monkeypatch, 30_000)
    values, found = values_for(net, (batch, 3, 8, 12)), []
    for switches in (
        {"recompute": "none", "disable": EXACT},
        {"poison": True},
        {"recompute": "all", "poison": True},
    ):
        executor = bind(net, values, grad_req, **switches)
        check_memory_plan(executor)
        mx.random.seed(1)
        found.append(results(executor) + train_step(executor) + results(executor))
        assert_same_bits(found[0], found[-1])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_network_agrees_with_numpy(dtype, monkeypatch):
    net = resnet(1)
    values = values_for(net, (3, 3, 15, 14), dtype)
    native = train_step(bind(net, values))
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    reference = train_step(bind(net, values))
    names = ["output", *net.list_arguments()]
    sizes = {name: float(abs(each).max()) for name, each in zip(names, reference, strict=True)}
    for name, found, wanted in zip(names, native, reference, strict=True):
        is_convolution, size = name.startswith("convolution"), sizes[name]
        if is_convolution and name.endswith("bias"):
            # BatchNorm cancels a bias, so this gradient is 0 but for rounding. The weight's
            # gradient sums the same terms, times inputs near 1, and so gives their size.
            wanted, size = np.zeros_like(found), sizes[name.replace("bias", "weight")]
        if dtype == "float16":
            epsilons = 2  # sums are taken in float32, so only the rounding of edges differs
        elif is_convolution:
            epsilons = 2 * (3 * 15 * 14) ** 0.5  # a sum's error grows as the root of its length
        else:
            epsilons = 32
        tolerance = epsilons * float(np.finfo(dtype).eps) * size
        np.testing.assert_allclose(found, wanted, 0, tolerance, err_msg=name)


@pytest.mark.parametrize("grad_req", ["null", "write"])
def test_the_number_of_threads_changes_no_bit(grad_req, monkeypatch):
    net = conv(S.concat(resnet(1).get_internals()["convolution0_output"], x), 35, num_group=35)
    net = S.Group([resnet(1, 64), net])
    values, found = values_for(net, (4, 3, 30, 30)), []
    for threads in "1", "2", "7":
        monkeypatch.setenv("MINIGRAPH_NUM_THREADS", threads)
        found.append(train_step(bind(net, values, grad_req)))
        assert_same_bits(found[0], found[-1])


def test_inference_is_one_step_for_each_convolution():
    executor = resnet(2).simple_bind(mx.cpu(), "null", x=(1, 3, 16, 16))
    convolutions = ["Convolve", *["Winograd", "Convolve"] * 2]
    assert kernels(executor) == ["Copy", *convolutions, "Reduce", "Convolve"]


def test_training_sums_inside_its_maps_and_never_leaves_c():
    executor = resnet(2).simple_bind(mx.cpu(), x=(4, 3, 16, 16))
    assert kernels(executor).count("ColumnSums") == 5
    assert kernels(executor, "backward").count("ColumnSums") == 5
    assert "numpy" not in executor.debug_str()


def test_convolutions_write_straight_into_a_concat():
    first = conv(x, 8, 1)
    joined = S.concat(S.relu(conv(first, 5)), conv(first, 9, 1), name="join")
    for disable, copies in ((), 0), (["concat"], 1):
        plan = bind(net := conv(joined, 4), values_for(net, (1, 3, 6, 6)), "null", disable=disable)
        assert sum(step.name == "join" for step in plan.memory_plan.steps) == copies


@pytest.mark.parametrize("shared", [False, True])
def test_batch_norm_is_folded_into_weights_that_nothing_else_needs(shared, backend):
    first = conv(x, 6, name="conv")
    net = S.BatchNorm(S.BatchNorm(first, fix_gamma=False, name="bn"), name="twice")
    net = S.BatchNorm(S.FullyConnected(net + first if shared else net, num_hidden=4))
    values = values_for(net, (2, 3, 5, 5))
    folded, plain = (bind(net, values, "null", disable=names) for names in ((), ["folding"]))
    np.testing.assert_allclose(results(folded), results(plain), 1e-5, 1e-5)
    assert not kernels(plain, "prologue")
    scaled = [each for each in folded.memory_plan.tensors if each.shape == (6, 3, 3, 3)]
    assert len(scaled) == (1 if shared else 2)


def test_a_concat_takes_columns_from_an_input_that_seldom_changes():
    parts = [S.FullyConnected(each, num_hidden=5) for each in (S.Variable("side", shape=(1, 4)), x)]
    net = S.Group([x, S.FullyConnected(S.concat(*parts), num_hidden=2)])
    values = values_for(net, (1, 7), side="float32")
    assert_same_bits(*(results(bind(net, values, "null", disable=off)) for off in ((), EXACT)))


@register("wide_sum")
class WideSum(Elementwise):
    """One map of all its inputs, where add_n takes a few at a time."""

    variadic = True

    num_args: int

    def scalar(self, *terms):
        return sum(terms[1:], terms[0])

    def derivative(self, grad, *values):
        return (grad,) * self.num_args


@pytest.mark.parametrize("count, wanted", [(4, ("add", "total")), (40, ("total",))])
def test_a_map_of_very_many_inputs_stays_apart(count, wanted):
    """A map of a few inputs joins the sum that follows it, so it is the count that decides."""
    terms = [S.FullyConnected(x, num_hidden=5) for _ in range(count)]
    net = S.sum(S.wide_sum(*terms, name="add"), axis=0, name="total")
    values = values_for(net, (3, 7))
    fused, plain = (bind(net, values, disable=off) for off in ((), EXACT))
    assert [step.nodes for step in fused.memory_plan.steps if "total" in step.nodes] == [wanted]
    assert_same_bits(train_step(fused), train_step(plain))


def test_folded_values_follow_every_later_write():
    net = resnet(1)
    values = values_for(net, (2, 3, 8, 8))
    executor = bind(net, values, "null")
    assert "Map" in kernels(executor, "prologue")
    for name, bound in {**executor.arg_dict, **executor.aux_dict}.items():
        before = results(executor)
        values[name] += 0.25
        bound.reshape(-1)[:] += 0.25  # through a view
        assert_same_bits(results(executor), results(bind(net, values, "null", disable=EXACT)))
        assert not np.array_equal(before[0], results(executor)[0]), name


def test_the_arena_stops_growing_with_the_batch(backend, monkeypatch):
    slice_at(monkeypatch, 1 << 17)
    net = resnet(1)
    plans = [net.simple_bind(mx.cpu(), "null", x=(n, 3, 16, 16)).memory_plan for n in (4, 64, 1024)]
    assert [max(step.runs for step in plan.steps) for plan in plans] == [1, 16, 256]
    assert max(plan.arena_size for plan in plans) < 1.1 * plans[0].arena_size

    values = values_for(net, (11, 3, 16, 16))
    sliced, whole = (bind(net, values, "null", disable=names) for names in ((), ["slices"]))
    np.testing.assert_allclose(results(sliced), results(whole), 1e-5)
    flops = [sum(step.flops for step in each.profile(1)) for each in (sliced, whole)]
    assert flops[0] / flops[1] == pytest.approx(12 / 11, 0.01)  # the last slice repeats a sample


def test_heavy_weights_are_read_once_for_the_whole_batch(monkeypatch):
    slice_at(monkeypatch, 1 << 16)
    net = S.Pooling(conv(conv(x, 32), 32), (4, 4), stride=(4, 4))
    net = S.FullyConnected(net, num_hidden=512, name="heavy")
    steps = net.simple_bind(mx.cpu(), "null", x=(8, 3, 16, 16)).memory_plan.steps
    assert steps[-1].name == "heavy" and [step.runs for step in steps[-2:]] == [4, 1]


def test_recomputing_halves_the_arena_and_checkpoints_take_its_root(backend):
    def arena(units, recompute):
        options = mx.BindOptions(recompute=recompute)
        executor = resnet(units).simple_bind(mx.cpu(), options=options, x=(16, 3, 32, 32))
        steps = executor.memory_plan.steps
        assert recompute == "none" or any("_again" in step.name for step in steps)
        return executor.memory_plan.arena_size

    assert arena(16, "cheap") < 0.6 * arena(16, "none")
    assert arena(16, "all") < 0.5 * arena(16, "cheap")
    assert arena(64, "all") < 2.2 * arena(16, "all")


def test_recomputing_does_not_read_an_input_that_backward_has_no_need_of():
    executor = bind(S.tanh(x) * 2, {"x": np.ones((4, 4), "f4")}, recompute="cheap")
    wanted = train_step(executor)[1]
    executor.forward(is_train=True)
    executor.arg_dict["x"][:] = 0
    executor.backward(array(np.random.RandomState(1).standard_normal((4, 4))))
    np.testing.assert_array_equal(executor.grad_dict["x"].asnumpy(), wanted)


@pytest.mark.parametrize(
    "switches, mend", [({"recompute": "al"}, "'all'"), ({"disable": "winogard"}, "'winograd'")]
)
def test_a_misspelt_switch_is_named(switches, mend):
    with pytest.raises(ValueError, match=mend):
        mx.BindOptions(**switches)
