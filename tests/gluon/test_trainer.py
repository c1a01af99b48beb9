"""Trainer: its steps, its checks and its saved state. The recorded tests compare it with MXNet."""

import numpy as np
import pytest
from support import array
from support.blocks import network, take_steps, values_of
from support.samples import SAMPLES
from support.training import on_two_ranks

import minigraph as mx
from minigraph import autograd
from minigraph.gluon import Parameter, Trainer
from minigraph.ndarray.updates import JointUpdate

pytestmark = pytest.mark.filterwarnings("error")
TWO = [mx.cpu(0), mx.cpu(1)]
PLAIN = "sgd", {"learning_rate": 1}


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")


def zeros(names, ctx=None, **settings):
    params = [Parameter(name, shape=1, **settings) for name in names]
    for param in params:
        param.initialize("zeros", ctx)
    return params


def give(param, slope, ctx=None):
    with autograd.record():
        y = param.data(ctx) * slope
    y.backward()


def values(params):
    return [x.asscalar() for param in params for x in param.list_data()]


def loaded(optimizer="adam", **settings):
    net = network()
    net.load_parameters(SAMPLES / "gluon/net.params")
    return net, Trainer(net.collect_params(), optimizer, settings)


def test_all_weights_are_updated_by_one_program_whatever_the_rate(monkeypatch):
    built, build = [], JointUpdate._build
    monkeypatch.setattr(JointUpdate, "_build", lambda *args: (built.append(args), build(*args)))
    net, trainer = loaded()
    for rate in 0.1, 0.2:
        trainer.set_learning_rate(rate)
        take_steps(net, trainer, 1)
    assert [len(updates) for _, updates, _ in built] == [7]
    assert trainer.learning_rate == trainer.optimizer.lr == 0.2


def test_a_stale_gradient_is_an_error_or_is_left_out():
    a, b = params = zeros("ab")
    trainer = Trainer([a, b, a], *PLAIN)
    give(a, 4), give(b, 2)
    trainer.step(2)
    give(a, 4)
    for step in trainer.step, trainer.update:
        with pytest.raises(UserWarning, match=r"gradient of 'b' on cpu\(0\)"):
            step(2)
    assert values(params) == [-2, -1]
    trainer.step(1, ignore_stale_grad=True)
    assert values(params) == [-6, -1]


@pytest.mark.parametrize("keeps_sums", [False, True])
def test_a_context_without_a_batch_adds_nothing(keeps_sums):
    a, b = params = zeros("ab", TWO)
    trainer = Trainer(params, *PLAIN, update_on_kvstore=not keeps_sums)
    for ctx in TWO:
        give(a, 1, ctx), give(b, 1, ctx)
    trainer.step(1)
    give(a, 5, TWO[1])
    trainer.step(1, ignore_stale_grad=True)
    assert values(params) == [-7, -7, -2, -2]


def test_values_that_are_set_between_steps_count():
    (a,) = params = zeros("a", TWO)
    trainer = Trainer(params, *PLAIN)
    for start in 0, 10:
        a.set_data(array([start]))
        give(a, 1, TWO[0]), give(a, 2, TWO[1])
        trainer.step(1)
        assert values(params) == [start - 3] * 2


def test_float16_weights_can_have_a_float32_master():
    params = zeros("a", TWO, dtype="float16")
    params[0].set_data(array([2048]))
    trainer = Trainer(params, "sgd", {"learning_rate": 1, "multi_precision": True})
    for _ in range(4):
        give(params[0], 0.125, TWO[0]), give(params[0], 0.125, TWO[1])
        trainer.step(1)
    assert values(params) == [2047, 2047]


def test_a_users_optimizer_and_a_users_reduction():
    class Halves(mx.optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            weight -= grad * (self.rescale_grad * self._get_lr(index) / 2)

    class Doubles(Trainer):
        def _allreduce_grads(self):
            for param in self._params:
                param.list_grad()[0] *= 2

    params = zeros("a", lr_mult=3)
    give(params[0], 1)
    Doubles(params, Halves(learning_rate=1, rescale_grad=10), kvstore=None).step(2)
    assert values(params) == [-15]


def test_a_users_optimizer_may_count_a_list_of_indices():
    class Counts(mx.optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            self._update_count([index])
            weight[:] = self._index_update_count[index] * self._get_lrs([index])[0]

    params = zeros("ab")
    trainer = Trainer(params, Counts(learning_rate=2))
    for _ in range(3):
        give(params[0], 1), give(params[1], 1)
        trainer.step(1)
    assert values(params) == [6, 6]


def test_bad_arguments():
    with pytest.raises(TypeError, match="a dict or a list of Parameters, not HybridSequential"):
        Trainer(network(), "sgd")
    with pytest.raises(mx.MXNetError, match="has not been initialized"):
        Trainer(network().collect_params(), "sgd")
    with pytest.raises(mx.MXNetError, match=r"'b' is on \[cpu\(1\)\], but its Trainer is on"):
        Trainer(zeros("a") + zeros("b", TWO[1]), "sgd")
    trainer = Trainer(params := zeros("a"), "sgd")
    params[0].reset_ctx(TWO)
    with pytest.raises(mx.MXNetError, match=r"its Trainer is on \[cpu\(0\)\]"):
        trainer.step(1, ignore_stale_grad=True)
    with pytest.raises(mx.MXNetError, match="use 'local'"):
        Trainer(zeros("a"), "sgd", kvstore="locl")


def test_training_resumes_exactly(tmp_path):
    def settings():
        return {"learning_rate": 0.1, "lr_scheduler": mx.lr_scheduler.FactorScheduler(1, 0.5)}

    net, trainer = loaded(**settings())
    take_steps(net, trainer, 2)
    net.save_parameters(tmp_path / "a.params")
    trainer.save_states(tmp_path / "a.states")
    take_steps(net, trainer, 2)

    resumed = network("other_")
    resumed.initialize()
    trainer = Trainer(resumed.collect_params(), "adam", settings())
    trainer.load_states(tmp_path / "a.states")  # before the shapes are known
    resumed.load_parameters(tmp_path / "a.params")
    take_steps(resumed, trainer, 2)
    np.testing.assert_array_equal(values_of(resumed), values_of(net))


def test_the_frozen_state_resumes_with_its_settings():
    (net, trainer), (resumed, fresh) = loaded(learning_rate=0.01), loaded()
    take_steps(net, trainer, 2)
    resumed.collect_params().load_dict({name: x.data() for name, x in net.collect_params().items()})
    fresh.load_states(SAMPLES / "gluon/trainer-v1.states")
    take_steps(net, trainer, 1), take_steps(resumed, fresh, 1)
    np.testing.assert_allclose(values_of(resumed), values_of(net), atol=1e-5)
    with pytest.raises(mx.MXNetError, match=r"trainer-v1\.states: .* Adam, not SGD"):
        loaded("sgd")[1].load_states(SAMPLES / "gluon/trainer-v1.states")


def test_ranks_start_alike_and_sum_their_fresh_gradients(tmp_path):
    script = """
from minigraph.gluon import Parameter, Trainer
contexts = [mx.cpu(0), mx.cpu(1)]
a, b, c = params = [Parameter(name, shape=(2, 1)) for name in "abc"]
table = Parameter("table", shape=(2, 1), grad_stype="row_sparse")
for param in *params, table:
    param.initialize(mx.init.Constant(100 * store.rank), contexts)
trainer = Trainer([*params, table], "sgd", {"learning_rate": 1}, "dist_sync")
for ctx in contexts:
    with mx.autograd.record():
        word = mx.nd.array([store.rank], ctx)
        row = mx.nd.Embedding(word, table.data(ctx), 2, 1, sparse_grad=True)
        y = (a.data(ctx) + b.data(ctx) + c.data(ctx)) * (1 + store.rank) + row * (3 + store.rank)
    y.backward()
trainer.step(1)
with mx.autograd.record():
    y = params[store.rank].data(contexts[store.rank]) * 10
y.backward()
trainer.step(1, ignore_stale_grad=True)
np.save(str(store.rank), [x.asnumpy() for param in (*params, table) for x in param.list_data()])
"""
    result = on_two_ranks(script, tmp_path)
    assert result.returncode == 0, result.stderr
    wanted = np.repeat([[-16, -16], [-16, -16], [-6, -6], [-12, -16]], 2, 0)
    for rank in range(2):
        np.testing.assert_array_equal(np.load(tmp_path / f"{rank}.npy")[..., 0], wanted)
