"""Rates, factors, precision, and the one program that updates all of a Module's weights."""

import types
import warnings

import numpy as np
import pytest
from support import ROOT, array, assert_same_bits

import minigraph as mx
from minigraph.runtime import cache

S, schedulers = mx.sym, mx.lr_scheduler
RULES = {
    "sgd": ("sgd", {}),
    "momentum": ("sgd", {"momentum": 0.9}),
    "nag": ("nag", {"momentum": 0.9}),
    "adam": ("adam", {}),
    "rmsprop": ("rmsprop", {}),
    "centred": ("rmsprop", {"centered": True}),
    "adagrad": ("adagrad", {}),
    "adadelta": ("adadelta", {}),
}


def make(rule, **settings):
    name, own = RULES[rule]
    return mx.optimizer.create(name, **own, **settings)


def layer(optimizer, dtype="float32", shared=None, name="fc", **weight):
    """A dense layer of ones. With zero data its gradients are zero, and only decay moves it."""
    net = S.FullyConnected(
        S.Variable("data"), S.Variable(f"{name}_weight", **weight), num_hidden=1, name=name
    )
    module = mx.mod.Module(S.LinearRegressionOutput(net, name="out"), label_names=["out_label"])
    shapes = [[mx.io.DataDesc(*pair, dtype)] for pair in [("data", (1, 2)), ("out_label", (1, 1))]]
    module.bind(*shapes, shared_module=shared)
    module.set_params({f"{name}_weight": np.ones((1, 2)), f"{name}_bias": np.ones(1)}, {})
    if shared is None:
        module.init_optimizer(optimizer=optimizer)
    return module


def step(module, data=(0, 0)):
    """The first weight and the bias, after one more step."""
    module.forward_backward(mx.io.DataBatch([array([data])], [array([[1]])]))
    module.update()
    return [float(value.asnumpy().flat[0]) for value in module.get_params()[0].values()]


def decaying(**settings):
    return mx.optimizer.SGD(learning_rate=0.5, wd=0.5, **settings)


@pytest.mark.parametrize(
    "variable, expected",
    [({}, [0.75, 1]), ({"lr_mult": 0}, [1, 1]), ({"wd_mult": 2}, [0.5, 1])],
)
def test_an_optimizer_object_gets_the_factors_and_the_rule_of_decay(variable, expected):
    assert step(layer(decaying(), **variable)) == expected
    assert step(layer(decaying(param_idx2name={0: "fc_weight"}), **variable)) == expected


def test_factors_that_the_user_set_come_before_the_symbols():
    called, assigned = decaying(), decaying()
    called.set_lr_mult({"fc_weight": 2})
    called.set_wd_mult({1: 1})
    assigned.lr_mult["fc_weight"], assigned.wd_mult = 2, {"fc_bias": 1}
    assert step(layer(called, lr_mult=0)) == step(layer(assigned, lr_mult=0)) == [0.5, 0.75]


def test_an_optimizer_follows_each_module_that_uses_it():
    optimizer = decaying()
    assert step(layer(optimizer, lr_mult=0)) == [1, 1]
    assert step(first := layer(optimizer)) == [0.75, 1]
    assert step(layer(None, shared=first, name="other", wd_mult=2)) == [0.5, 1]


def test_param_dict_gives_factors():
    factors = {0: types.SimpleNamespace(lr_mult=0.5, wd_mult=4)}
    assert step(layer(decaying(param_dict=factors), lr_mult=0)) == [0.5, 1]


@pytest.mark.parametrize("rule", RULES)
def test_a_default_rate_gives_way_only_to_one_that_was_chosen(rule):
    default = make(rule).learning_rate
    assert default == (0.001 if RULES[rule][0] in ("adam", "rmsprop") else 0.01)
    assert make(rule, lr_scheduler=schedulers.FactorScheduler(9)).learning_rate == default
    for rate in 0.3, 0.01:
        scheduler = schedulers.FactorScheduler(9, base_lr=rate)
        assert make(rule, lr_scheduler=scheduler).learning_rate == rate


def test_warm_up_rises_to_the_optimizers_rate():
    scheduler = schedulers.MultiFactorScheduler([9], warmup_steps=4)
    mx.optimizer.SGD(learning_rate=2, lr_scheduler=scheduler)
    assert [scheduler(count) for count in range(6)] == [0, 0.5, 1, 1.5, 2, 2]


@pytest.mark.parametrize(
    "scheduler, used",
    [
        (lambda: schedulers.FactorScheduler(9, base_lr=0.3), 2),
        (lambda: schedulers.CosineScheduler(9), 0.01),
        (lambda: schedulers.PolyScheduler(9, base_lr=0.3), 0.3),
    ],
)
def test_a_chosen_rate_is_not_dropped_in_silence(scheduler, used):
    with pytest.warns(UserWarning, match="base_lr"):
        assert mx.optimizer.SGD(learning_rate=2, lr_scheduler=scheduler()).learning_rate == used


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rule", RULES)
def test_float16_steps_are_those_of_float32(rule, backend):
    """Squares of these gradients underflow or overflow in float16."""
    half, single = (mx.optimizer.get_updater(make(rule, learning_rate=1e-3)) for _ in range(2))
    for scale in 1, 1, 1, 0, 1:
        gradient = array(np.array([2e-3, -2e-3, 1e-5, 2e4]) * scale, "float16")
        moved, reference = mx.nd.zeros(4, dtype="float16"), mx.nd.zeros(4)
        half(0, gradient, moved)
        single(0, gradient.astype("float32"), reference)
        assert_same_bits([moved.asnumpy()], [reference.asnumpy().astype("float16")])


def test_float16_adam_moves_by_about_its_rate():
    class Wrapped(mx.optimizer.Adam):
        def update(self, *args):
            super().update(*args)

    for kind in mx.optimizer.Adam, Wrapped:
        update, weight = mx.optimizer.get_updater(kind()), mx.nd.zeros(2, dtype="float16")
        for gradient in [0.002] * 3 + [0.0]:
            update(0, array([gradient, -gradient], "float16"), weight)
        np.testing.assert_allclose(weight, [-0.0038, 0.0038], 0.02)


def test_a_users_own_rule_gets_states_of_the_weights_type():
    class Own(mx.optimizer.SGD):
        def update(self, index, weight, grad, state):
            state += grad
            weight -= state

    weight = mx.nd.ones(1, dtype="float16")
    mx.optimizer.get_updater(Own(momentum=0.5))(0, array([3], "float16"), weight)
    assert weight.asscalar() == -2


def test_float16_states_of_an_older_file_resume():
    """They follow three gradients of [0.002, 1], and the first one's squares have underflowed."""
    update, weight = mx.optimizer.get_updater(mx.optimizer.Adam()), mx.nd.zeros(2, dtype="float16")
    update.set_states((ROOT / "tests/samples/adam-float16-v1.states").read_bytes())
    update(0, array([0, 1], "float16"), weight)
    assert -0.001 < weight[0].asscalar() < 0
    assert weight[1].asscalar() == pytest.approx(-0.001, 0.01)
    assert update.optimizer.num_update == 4 and update.states[0][1].dtype == np.float32


def test_an_update_with_float32_states_is_one_kernel_in_place():
    dtypes = {"w": "float16", "n": "float32"}
    net = S.rmsprop_update(S.Variable("w"), n=S.Variable("n"), lr=0.1)
    plan = net.simple_bind(mx.cpu(), "null", dtypes, w=(7,)).memory_plan
    assert (len(plan.steps), plan.arena_size) == (1, 0)


def test_an_operator_warns_of_float16_squares_and_takes_float32_ones():
    weight, gradient = mx.nd.zeros(3, dtype="float16"), mx.nd.full(3, 1e-4, dtype="float16")
    with pytest.warns(RuntimeWarning, match="make the states float32"):
        mx.nd.rmsprop_update(weight, gradient, weight.copy(), lr=1, gamma1=0.75, epsilon=1e-30)
    moved = mx.nd.rmsprop_update(weight, gradient, mx.nd.zeros(3), lr=1, gamma1=0.75, epsilon=0)
    assert moved.dtype == np.float16 and moved.asnumpy().tolist() == [-2] * 3


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_centred_rmsprop_with_a_steady_gradient(dtype, backend):
    update = mx.optimizer.get_updater(mx.optimizer.RMSProp(centered=True, epsilon=1e-20))
    weight, gradient = mx.nd.zeros(64, dtype=dtype), array(np.linspace(0.5, 3, 64), dtype)
    for _ in range(400):
        update(0, gradient, weight)
    assert (weight.asnumpy() < 0).all() and np.isfinite(weight.asnumpy()).all()


@pytest.mark.parametrize(
    "dtype, multi_precision", [("float32", False), ("float16", False), ("float16", True)]
)
@pytest.mark.parametrize("rule", RULES)
def test_one_program_gives_the_bits_of_separate_updates(
    rule, dtype, multi_precision, backend, monkeypatch
):
    built, program = [], cache.Program
    monkeypatch.setattr(cache, "Program", lambda *args: built.append(args) or program(*args))
    settings = {"wd": 0.1, "multi_precision": multi_precision, "learning_rate": 0.05}
    joint, separate = (
        make(
            rule,
            lr_scheduler=schedulers.FactorScheduler(1, 0.7),
            param_idx2name={0: "fc_weight", 1: "fc_bias"},
            **settings,
        )
        for _ in range(2)
    )
    module, update = layer(joint, dtype), mx.optimizer.get_updater(separate)
    weights, executor = module.get_params()[0], module._exec_group.execs[0]
    for data in np.random.randn(4, 2):
        step(module, data)
        for index, (name, weight) in enumerate(weights.items()):
            update(index, executor.grad_dict[name], weight)
            assert_same_bits([executor.arg_dict[name].asnumpy()], [weight.asnumpy()])
    joint_programs = [graph for graph, *_ in built if not graph.outputs]  # these only write states
    assert len(joint_programs) == 1 and joint.learning_rate < 0.02
    assert (weights["fc_weight"].asnumpy() != 1).all()


@pytest.mark.parametrize("method", ["update", "update_multi_precision"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("base", [mx.optimizer.SGD, mx.optimizer.Adam])
def test_a_subclass_sees_the_weight_that_it_has_just_updated(base, dtype, method):
    seen = []

    def watching(self, index, weight, grad, state):
        getattr(base, method)(self, index, weight, grad, state)
        seen.append(float(weight.astype(dtype).asnumpy().flat[0]))

    optimizer = type("Watching", (base,), {method: watching})(multi_precision=True)
    assert step(layer(optimizer, dtype), (1, 1)) == seen and max(seen) < 1


def test_dump_optimizer_saves_the_settings():
    optimizer = mx.optimizer.SGD(learning_rate=0.25, momentum=0.5, wd=0.125)
    optimizer.set_lr_mult({0: 2, "fc_bias": 3})
    update = mx.optimizer.get_updater(optimizer)
    update(0, mx.nd.ones(1), mx.nd.ones(1))
    frozen = (ROOT / "tests/samples/sgd-settings-v1.states").read_bytes()
    for content in update.get_states(dump_optimizer=True), frozen:
        resumed = mx.optimizer.get_updater(own := mx.optimizer.SGD())
        resumed.set_states(content)
        assert (own.lr, own.momentum, own.wd) == (0.25, 0.5, 0.125)
        assert own.lr_mult == {0: 2, "fc_bias": 3}
    resumed = mx.optimizer.get_updater(mx.optimizer.SGD())
    resumed.set_states(update.get_states())
    assert resumed.optimizer.lr == 0.01


def test_an_optimizer_is_made_by_keyword_and_from_json():
    assert isinstance(mx.optimizer.create(name="sgd"), mx.optimizer.SGD)
    with warnings.catch_warnings(action="error"):
        made = mx.optimizer.create('["adam", {"beta1": 0.5}]', rescale_grad=0.25)
    assert (made.beta1, made.rescale_grad) == (0.5, 0.25)
