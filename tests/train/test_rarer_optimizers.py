"""The rarer optimizers fuse, keep float32 states, and resume, as the common ones do."""

import numpy as np
import pytest
from support import ROOT, array, assert_same_bits

import minigraph as mx
from minigraph.runtime import cache

RULES = {
    "adamax": {},
    "nadam": {},
    "ftml": {},
    "ftrl": {},
    "signum": {"wd_lh": 0.1},
    "dcasgd": {"momentum": 0.9},
    "lamb": {},
    "lars": {"momentum": 0.9, "eta": 0.5},
    "lbsgd": {"momentum": 0.9, "batch_scale": 2, "warmup_strategy": "lars"},
    "sgld": {},
}
STEADY = [name for name in RULES if name != "sgld"]


@pytest.fixture(autouse=True)
def numpy_back_end(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")


def make(name, **settings):
    schedule = mx.lr_scheduler.FactorScheduler(1, 0.8)
    settings = {"learning_rate": 0.05, "wd": 0.1, "lr_scheduler": schedule, **settings}
    names = {0: "fc_weight", 1: "fc_bias"}
    return mx.optimizer.create(name, param_idx2name=names, **RULES[name], **settings)


def layer(optimizer, dtype="float32"):
    net = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=2, name="fc")
    module = mx.mod.Module(mx.sym.MakeLoss(net * net), label_names=None)
    module.bind([mx.io.DataDesc("data", (1, 3), dtype)])
    module.set_params({"fc_weight": np.full((2, 3), 0.5), "fc_bias": np.ones(2)}, {})
    module.init_optimizer(optimizer=optimizer)
    return module


def train(module, rows):
    for row in rows:
        module.forward_backward(mx.io.DataBatch([array([row])]))
        module.update()
    return [value.asnumpy() for value in module.get_params()[0].values()]


@pytest.mark.parametrize("dtype, multi_precision", [("float32", False), ("float16", True)])
@pytest.mark.parametrize("name", STEADY)
def test_one_program_serves_every_step(name, dtype, multi_precision, monkeypatch):
    built, program = [], cache.Program
    monkeypatch.setattr(cache, "Program", lambda *args: built.append(args) or program(*args))
    module = layer(make(name, multi_precision=multi_precision), dtype)
    update = mx.optimizer.get_updater(make(name, multi_precision=multi_precision))
    weights = list(module.get_params()[0].values())
    for row in np.random.randn(4, 3):
        found = train(module, [row])
        update([0, 1], [each[0] for each in module._exec_group.grad_arrays], weights)
        assert_same_bits(found, [weight.asnumpy() for weight in weights])
    assert sum(not graph.outputs for graph, *_ in built) == 1 and (found[0] != 0.5).all()


@pytest.mark.parametrize("name", RULES)
def test_native_kernels_agree(name, monkeypatch):
    def moved():
        mx.random.seed(1)
        update, weight = mx.optimizer.get_updater(make(name)), array(values[0])
        for gradient in values[1:]:
            update(0, array(gradient), weight)
        return weight.asnumpy()

    values = np.random.randn(5, 37)
    reference = moved()
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    np.testing.assert_allclose(moved(), reference, 1e-5, 1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", STEADY)
def test_float16_weights_take_the_steps_of_float32(name):
    """Squares of these gradients underflow or overflow in float16."""
    half, single = (mx.optimizer.get_updater(make(name, learning_rate=1e-3)) for _ in range(2))
    moved = mx.nd.full(4, 2**-10, dtype="float16")
    for scale in 1, 1, 0, 1:
        gradient = array(np.array([2e-3, -2e-3, 1e-5, 3e2]) * scale, "float16")
        reference = moved.astype("float32")
        half(0, gradient, moved)
        single(0, gradient.astype("float32"), reference)
        assert_same_bits([moved.asnumpy()], [reference.asnumpy().astype("float16")])
    assert np.isfinite(moved.asnumpy()).all()


@pytest.mark.parametrize("name", RULES)
def test_a_resumed_run_ends_with_the_same_bytes(name, tmp_path):
    rows, first = np.random.randn(6, 3), layer(make(name))
    train(first, rows[:3])
    first.save_optimizer_states(tmp_path / "states")
    second = layer(make(name))
    second.set_params(*first.get_params())
    straight = train(first, rows[3:])
    second.load_optimizer_states(tmp_path / "states")
    assert_same_bits(train(second, rows[3:]), straight)


@pytest.mark.parametrize("name", ["nadam", "lars"])
def test_saved_progress_of_this_release_resumes(name):
    """Each sample follows two gradients of 1, for a weight that is 1 before every step."""
    fresh, resumed = (mx.optimizer.get_updater(make(name)) for _ in range(2))
    resumed.set_states((ROOT / f"tests/samples/{name}-v1.states").read_bytes())
    for _ in range(3):
        fresh(0, mx.nd.ones(2), wanted := mx.nd.ones(2))
    resumed(0, mx.nd.ones(2), found := mx.nd.ones(2))
    np.testing.assert_allclose(found, wanted, 1e-6)


@pytest.mark.parametrize("name", RULES)
def test_a_rate_of_zero_leaves_the_weight_and_spoils_no_later_step(name):
    optimizer, weight = make(name, lr_scheduler=None, learning_rate=0), array([1, 0])
    update = mx.optimizer.get_updater(optimizer)
    update(0, array([1, 0]), weight)
    assert weight.asnumpy().tolist() == [1, 0]
    optimizer.lr = 0.1
    update(0, array([1, 0]), weight)
    assert np.isfinite(weight.asnumpy()).all() and weight[0] != 1


def test_langevin_noise_has_the_rate_as_its_variance():
    weights = [mx.nd.full(20000, 2) for _ in range(2)]
    update = mx.optimizer.get_updater(mx.optimizer.SGLD(learning_rate=0.04, wd=0.5))
    update([0, 1], [mx.nd.full(20000, 9)] * 2, weights)
    first, second = (weight.asnumpy() for weight in weights)
    assert first.mean() == pytest.approx(2 - 0.02 * (9 + 1), abs=0.005)
    assert first.std() == pytest.approx(0.2, 0.02)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


def test_delay_compensation_with_momentum():
    """MXNet fails on this, so the reference is the rule itself."""
    optimizer = mx.optimizer.DCASGD(momentum=0.9, lamda=2, learning_rate=0.1)
    update, weight = mx.optimizer.get_updater(optimizer), mx.nd.ones(3)
    wanted, previous, velocity = np.ones(3), np.ones(3), 0
    for grad in np.random.randn(4, 3):
        update(0, array(grad), weight)
        velocity = 0.9 * velocity - 0.1 * (grad + 2 * grad * grad * (wanted - previous))
        wanted, previous = wanted + velocity, wanted
    np.testing.assert_allclose(weight, wanted, 1e-5)


def test_lars_corrects_the_momentum_of_every_weight():
    optimizer = mx.optimizer.LARS(momentum=0.5, learning_rate=1)
    update, names = mx.optimizer.get_updater(optimizer), [f"fc{n}_bias" for n in range(6)]
    weights = [mx.nd.zeros(1) for _ in names]
    for rate, gradient in (1, 1), (0.25, 0):
        optimizer.lr = rate
        update(names, [array([gradient])] * 6, weights)
    assert [weight.asscalar() for weight in weights] == [-1.125] * 6
