"""BucketingModule: what its buckets share, and its checkpoints."""

import numpy as np
import pytest
from support.samples import SAMPLES

import minigraph as mx

BATCH = 4


def generate(length):
    words = mx.sym.Embedding(mx.sym.var("data"), input_dim=5, output_dim=3)
    outputs, _ = mx.rnn.RNNCell(3).unroll(length, words, merge_outputs=True)
    scores = mx.sym.FullyConnected(outputs, num_hidden=5, flatten=False)
    net = mx.sym.SoftmaxOutput(scores, preserve_shape=True, name="softmax")
    return net, ["data"], ["softmax_label"]


def batch(length, size=BATCH):
    """It does not describe its arrays."""
    data, label = map(mx.nd.array, np.random.RandomState(length).randint(0, 5, (2, size, length)))
    return mx.io.DataBatch([data], [label], bucket_key=length)


def bound(module, length=4, **settings):
    module.bind([("data", (BATCH, length))], [("softmax_label", (BATCH, length))], **settings)
    module.init_params(mx.init.Uniform(1))
    return module


def ready(generator=generate, **settings):
    module = bound(mx.mod.BucketingModule(generator, 4, **settings))
    module.init_optimizer(optimizer="adam")
    return module


def train(module, *lengths):
    for length in lengths:
        module.forward_backward(batch(length))
        module.update()
    return {name: array.asnumpy() for name, array in module.get_params()[0].items()}


def predict(module, length, size=BATCH):
    module.forward(batch(length, size), is_train=False)
    return module.get_outputs()[0].asnumpy()


def test_all_buckets_share_one_arena_and_one_of_every_array():
    module = ready()
    weights = train(module, 2, 4, 3, 2)
    predict(module, 1)
    executors = [each._exec_group.execs[0] for each in module._buckets.values()]
    calls = [call for executor in executors for call in executor._execution._calls.values()]
    assert len(executors) == 4
    (arena,) = {call.arena for call in calls}
    assert arena.size == max(executor.memory_plan.arena_size for executor in executors)
    storages = {
        tuple(
            x._tensor.storage
            for x in (*each.arg_arrays, *each.grad_arrays, *each.outputs)
            if x is not None
        )
        for each in executors
    }
    assert len(storages) == 1
    (updater,) = {each._updater for each in module._buckets.values()}
    assert len(updater.states) == len(weights)
    assert set(updater.optimizer._index_update_count.values()) == {4}


@pytest.mark.parametrize("length, size", [(2, BATCH), (6, BATCH), (4, 7), (3, 1)])
def test_a_bucket_of_any_size_predicts_as_a_module_does(length, size):
    module = ready()
    train(module, 3)
    plain = bound(mx.mod.Module(generate(length)[0]), length)
    plain.set_params(*module.get_params())
    predict(module, length)
    np.testing.assert_array_equal(predict(module, length, size), predict(plain, length, size))


def test_preparing_the_next_batch_leaves_this_ones_outputs():
    module = ready()
    outputs = predict(module, 3)
    module.prepare(batch(2))
    assert (module._curr_bucket_key, sorted(module._buckets)) == (3, [2, 3, 4])
    np.testing.assert_array_equal(module.get_outputs()[0].asnumpy(), outputs)


def test_gradients_add_up_over_buckets():
    def gradient(*lengths):
        mx.random.seed(0)
        module = bound(mx.mod.BucketingModule(generate, 4), grad_req="add")
        for length in lengths:
            module.forward_backward(batch(length))
        return module._curr_module._exec_group.execs[0].grad_dict["rnn_h2h_weight"].asnumpy()

    np.testing.assert_allclose(gradient(2, 3), gradient(2) + gradient(3), atol=1e-6)


def test_two_contexts_train_as_one_does():
    results = []
    for context in mx.cpu(), [mx.cpu(0), mx.cpu(1)]:
        mx.random.seed(0)
        results.append(train(ready(context=context), 2, 4, 3))
    for name, wanted in results[0].items():
        np.testing.assert_allclose(results[1][name], wanted, atol=1e-5)


def test_two_contexts_score_steps_that_come_first_as_one_does():
    def generator(length):
        scores = mx.sym.one_hot(mx.sym.var("data"), 6).reshape((-1, 6))
        label = mx.sym.var("softmax_label").reshape((-1,))
        return mx.sym.SoftmaxOutput(scores, label, name="softmax"), ["data"], ["softmax_label"]

    batches = mx.rnn.BucketSentenceIter([[n] * 3 for n in range(1, 5)], 4, None, 0, layout="TN")
    module = mx.mod.BucketingModule(generator, 3, context=[mx.cpu(0), mx.cpu(1)])
    module.bind(batches.provide_data, batches.provide_label, for_training=False)
    module.init_params()
    right, wrong = np.e / (np.e + 5), 1 / (np.e + 5)
    ((_, found),) = module.score(batches, mx.metric.Perplexity(None))
    assert found == pytest.approx((right * right * wrong) ** (-1 / 3))


def test_states_pass_from_one_bucket_to_the_next():
    def summing(length):
        state = mx.sym.var("total", shape=(BATCH,))
        return state + mx.sym.var("data").sum(axis=1), ["data"], None

    module = mx.mod.BucketingModule(summing, 4, state_names=["total"])
    module.bind([("data", (BATCH, 4))], for_training=False)
    module.init_params()
    module.set_states(value=1)
    for length in 2, 4, 3:
        module.forward(batch(length))
        module.set_states(module.get_outputs())
    wanted = 1 + sum(batch(length).data[0].asnumpy().sum(1) for length in (2, 4, 3))
    np.testing.assert_array_equal(module.get_states()[0].asnumpy(), wanted)


def with_scale_from(shortest):
    def generator(length):
        data = mx.sym.broadcast_mul(mx.sym.var("data"), mx.sym.var("a_weight", shape=(1,)))
        if length >= shortest:
            data = mx.sym.broadcast_mul(mx.sym.var("b_weight", shape=(1,)), data)
        label = mx.sym.var("softmax_label")
        return mx.sym.LinearRegressionOutput(data, label), ["data"], ["softmax_label"]

    return generator


def test_a_bucket_may_lack_some_parameters():
    module = ready(with_scale_from(4))
    before, after = train(module, 4), train(module, 2)
    assert before["a_weight"] != after["a_weight"]
    assert before["b_weight"] == after["b_weight"]
    module = ready(with_scale_from(4), fixed_param_names=["b_weight"])
    assert train(module)["b_weight"] == train(module, 2, 4)["b_weight"]


def test_mistakes_are_named():
    with pytest.raises(mx.MXNetError, match="bucket 5 has 'b_weight', which the default bucket"):
        train(ready(with_scale_from(5)), 5)
    with pytest.raises(TypeError, match="sym_gen must return"):
        mx.mod.BucketingModule(lambda key: generate(key)[0], 4)
    with pytest.raises(ValueError, match="default_bucket_key"):
        mx.mod.BucketingModule(generate)
    with pytest.raises(mx.MXNetError, match="call bind first"):
        mx.mod.BucketingModule(generate, 4).forward(batch(2))
    module = ready()
    module.forward(batch(4))
    module.forward(batch(2))
    module.switch_bucket(4, None)
    with pytest.raises(mx.MXNetError, match="another bucket's"):
        module.backward()


def test_binding_again_keeps_the_parameters_and_the_optimizer():
    mx.random.seed(0)
    wanted = train(ready(), 2, 3, 2)
    mx.random.seed(0)
    train(module := ready(), 2, 3)
    np.testing.assert_equal(train(bound(module, force_rebind=True), 2), wanted)


def test_a_monitor_sees_buckets_that_come_later():
    module, monitor = ready(), mx.mon.Monitor(1, pattern="rnn_t5_out_output")
    module.install_monitor(monitor)
    monitor.tic()
    predict(module, 6)
    assert [name for _, name, _ in monitor.toc()] == ["rnn_t5_out_output"]


def test_a_checkpoint_resumes_exactly(tmp_path):
    module, prefix = ready(), tmp_path / "net"
    train(module, 2, 4)
    mx.callback.module_checkpoint(module, prefix, save_optimizer_states=True)(0)
    assert {path.name for path in tmp_path.iterdir()} == {
        *("net-0001.params", "net-0001.states", "net.buckets"),
        *("net-2-symbol.json", "net-4-symbol.json"),
    }
    loaded = mx.mod.BucketingModule.load(prefix, 1, generate, 4, load_optimizer_states=True)
    loaded.save_checkpoint(tmp_path / "again", 1)
    assert sorted(mx.nd.load(tmp_path / "again.buckets")[0].asnumpy()) == [2, 4]
    bound(loaded).init_optimizer(optimizer="adam")
    np.testing.assert_equal(train(loaded, 2, 3), train(module, 2, 3))


def test_keys_need_not_be_integers(tmp_path):
    def generator(key):
        return generate(key[0])

    module = bound(mx.mod.BucketingModule(generator, (4, "long")))
    module.save_checkpoint(tmp_path / "net", 1)
    loaded = bound(mx.mod.BucketingModule.load(tmp_path / "net", 1, generator, (4, "long")))
    np.testing.assert_equal(train(loaded), train(module))


def test_mxnets_checkpoint_loads_and_is_written_again_as_it_was(tmp_path):
    def names_only(length):
        return mx.sym.var("data"), ["data"], None

    module = mx.mod.BucketingModule.load(SAMPLES / "buckets/net", 1, names_only, 3)
    module.bind([("data", (1, 3))], for_training=False)
    module.forward(mx.io.DataBatch([mx.nd.array([[1, 2]])], bucket_key=2))
    assert module.get_outputs()[0].asnumpy().tolist() == [[12, 22]]
    module.save_checkpoint(tmp_path / "net", 1)
    for name in "net.buckets", "net-0001.params":
        assert (tmp_path / name).read_bytes() == (SAMPLES / "buckets" / name).read_bytes()


def test_buckets_take_turns_in_one_copy_of_the_prepared_weights():
    def generator(length):
        weight = mx.sym.var("weight", shape=(32, 1)) * length
        data = mx.sym.var("data").reshape((-1, 1))
        return mx.sym.FullyConnected(data, weight, num_hidden=32, no_bias=True), ["data"], None

    module = mx.mod.BucketingModule(generator, 4)
    module.bind([("data", (BATCH, 4))], for_training=False)
    module.init_params(mx.init.One())
    for length in 4, 2, 2, 4, 3, 2:
        wanted = batch(length).data[0].asnumpy().reshape(-1, 1).repeat(32, 1) * length
        np.testing.assert_array_equal(predict(module, length), wanted)
    calls = [each._exec_group.execs[0]._execution.main for each in module._buckets.values()]
    (tensors,) = {
        tuple(call.frame.tensors[slot] for _, slot in call.program.homes("prepared"))
        for call in calls
    }
    assert tensors
