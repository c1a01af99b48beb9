"""Scripts against MXNet's interfaces. Each takes `mx` and a RandomState, and yields values."""

import functools
import os
import tempfile

import numpy as np

SCRIPTS = {}


def script(function):
    SCRIPTS[function.__name__] = function
    return function


def network(mx, dtype="float32"):
    data = mx.sym.cast(mx.sym.Variable("data"), dtype)
    weight = mx.sym.Variable("conv_weight", lr_mult=0.5, wd_mult=2)
    net = mx.sym.Convolution(data, weight, kernel=(3, 3), num_filter=4, no_bias=True, name="conv")
    net = mx.sym.tanh(mx.sym.BatchNorm(net, fix_gamma=False, name="bn"))
    net = mx.sym.FullyConnected(net, num_hidden=3, name="fc")
    return mx.sym.SoftmaxOutput(mx.sym.cast(net, "float32"), name="softmax")


def parameters(mx, net, random):
    names = net.list_arguments()[1:-1]
    shapes = net.infer_shape(data=(8, 2, 5, 5))[0][1:-1]
    args = {
        name: mx.nd.array(random.uniform(-0.5, 0.5, shape))
        for name, shape in zip(names, shapes, strict=True)
    }
    return args, {"bn_moving_mean": mx.nd.zeros(4), "bn_moving_var": mx.nd.ones(4)}


def samples(random, count):
    return random.randn(count, 2, 5, 5).astype("f4"), random.randint(0, 3, count).astype("f4")


def twenty_steps(mx, random, optimizer, **settings):
    net = network(mx)
    module, batches = mx.mod.Module(net), mx.io.NDArrayIter(*samples(random, 80), 8)
    schedule = mx.lr_scheduler.FactorScheduler(6, 0.7)
    settings = {"learning_rate": 0.02, "wd": 0.01, "lr_scheduler": schedule, **settings}
    args, aux = parameters(mx, net, random)
    module.fit(
        batches,
        optimizer=optimizer,
        optimizer_params=settings,
        arg_params=args,
        aux_params=aux,
        num_epoch=2,
    )
    for group in module.get_params():
        yield from (group[name] for name in sorted(group))


for _optimizer, _settings in [
    ("sgd", {}),
    ("sgd", {"momentum": 0.9}),
    ("nag", {"momentum": 0.8}),
    ("adam", {"beta1": 0.8}),
    ("rmsprop", {}),
    ("rmsprop", {"centered": True, "clip_weights": 0.45, "learning_rate": 0.002}),
    ("adagrad", {}),
    ("adadelta", {}),
]:
    for _more in {}, {"clip_gradient": 0.05}:
        SCRIPTS[" ".join([_optimizer, *_settings, *_more])] = functools.partial(
            twenty_steps, optimizer=_optimizer, **_settings, **_more
        )


@script
def multi_precision(mx, random):
    for name, settings in (
        ("sgd", {}),
        ("sgd", {"momentum": 0.9}),
        ("nag", {"momentum": 0.9}),
        ("adam", {}),
    ):
        updater = mx.optimizer.get_updater(
            mx.optimizer.create(name, multi_precision=True, learning_rate=1e-4, **settings)
        )
        weight = mx.nd.array(random.uniform(1, 2, 50), dtype="float16")
        for _ in range(20):
            updater(0, mx.nd.array(random.uniform(0, 1, 50), dtype="float16"), weight)
        yield weight


@script
def prediction(mx, random):
    net, (data, label) = network(mx), samples(random, 21)
    args, aux = parameters(mx, net, random)
    module = mx.mod.Module(net, context=[mx.cpu(0), mx.cpu(1)])
    module.bind([("data", (8, 2, 5, 5))], [("softmax_label", (8,))], inputs_need_grad=True)
    module.set_params(args, aux)
    batches = mx.io.NDArrayIter(data, label, 8)
    yield module.predict(batches)
    yield [value for _, value in module.score(batches, ["acc", "ce"])]
    module.forward_backward(mx.io.DataBatch([mx.nd.array(data[:6])], [mx.nd.array(label[:6])]))
    yield from module.get_outputs() + module.get_input_grads()
    module.init_optimizer()
    module.update()
    yield module.get_params()[1]["bn_moving_var"]
    with tempfile.TemporaryDirectory() as folder:
        prefix = os.path.join(folder, "net")
        module.save_checkpoint(prefix, 3)
        loaded = mx.mod.Module.load(prefix, 3, label_names=None)
        loaded.bind([("data", (1, 2, 5, 5))], for_training=False)
        yield loaded.predict(mx.nd.array(data[:1]))
        yield mx.model.FeedForward.load(prefix, 3, numpy_batch_size=4).predict(data)
        mx.model.save_checkpoint(prefix, 0, net.get_internals()["fc_output"], args, aux)
        block = mx.gluon.SymbolBlock.imports(
            f"{prefix}-symbol.json", ["data"], f"{prefix}-0000.params"
        )
        yield from (block(mx.nd.array(data[:count])) for count in (2, 5))


@script
def schedules(mx, random):
    kinds, warm = mx.lr_scheduler, {"base_lr": 0.5, "warmup_steps": 4, "warmup_begin_lr": 0.1}
    for schedule in (
        kinds.FactorScheduler(3, 0.5, 0.01, **warm),
        kinds.MultiFactorScheduler([6, 9], 0.1, warmup_mode="constant", **warm),
        kinds.PolyScheduler(20, pwr=3, final_lr=0.02, **warm),
        kinds.CosineScheduler(20, final_lr=0.02, **warm),
    ):
        yield [schedule(update) for update in range(25)]


@script
def metrics(mx, random):
    kinds = mx.metric
    classifying = [
        kinds.create("acc"),
        kinds.TopKAccuracy(2),
        kinds.CrossEntropy(),
        kinds.Perplexity(1),
        kinds.Loss(),
    ]
    classifying += [kinds.np(lambda label, pred: float(pred.max())), kinds.create(["acc", "ce"])]
    for group, width in (
        (classifying, 4),
        ([kinds.F1(), kinds.F1(average="micro")], 2),
        ([kinds.MAE(), kinds.MSE(), kinds.RMSE()], 1),
    ):
        for size in 9, 5:
            label, scores = (
                random.randint(0, max(width, 2), size),
                random.uniform(0.1, 1, (size, width)),
            )
            for metric in group:
                metric.update([mx.nd.array(label)], [mx.nd.array(scores)])
        for metric in group:
            yield from zip(*metric.get_name_value(), strict=True)


@script
def iterators(mx, random):
    data = {"b": np.arange(7.0), "a": np.arange(14).reshape(7, 2)}
    for handling in "pad", "discard", "roll_over":
        batches = mx.io.NDArrayIter(data, [np.arange(7)], 3, last_batch_handle=handling)
        yield [desc.name for desc in batches.provide_data + batches.provide_label]
        for _ in range(3):
            yield [
                [*batch.data[1].asnumpy(), *batch.label[0].asnumpy(), batch.pad]
                for batch in batches
            ]
            batches.reset()
    longer = mx.io.PrefetchingIter(mx.io.ResizeIter(mx.io.NDArrayIter(np.arange(4.0), None, 2), 5))
    yield [batch.data[0].asnumpy() for batch in longer]


@script
def files(mx, random):
    with tempfile.TemporaryDirectory() as folder:
        paths = [os.path.join(folder, name) for name in ("table", "images", "labels")]
        np.savetxt(paths[0], random.randn(5, 6), delimiter=",")
        for path, shape in (paths[1], (5, 2, 3)), (paths[2], (5,)):
            with open(path, "wb") as file:
                file.write(bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes())
                file.write(random.randint(0, 256, shape).astype("u1").tobytes())
        for batches in (
            mx.io.CSVIter(data_csv=paths[0], data_shape=(2, 3), batch_size=2),
            mx.io.MNISTIter(image=paths[1], label=paths[2], batch_size=2, shuffle=False),
        ):
            for batch in batches:
                yield from (batch.data[0], batch.label[0], batch.pad)


@script
def initializers(mx, random):
    mixed = mx.init.Mixed(["up", ".*"], [mx.init.Bilinear(), mx.init.Constant(3)])
    for name in "up_weight", "a_weight", "a_bias", "a_gamma", "a_beta":
        array = mx.nd.full((2, 1, 4, 4), 9)
        mixed(mx.init.InitDesc(name), array)
        yield array
    yield mx.init.Xavier(magnitude=2).dumps()


@script
def arrays(mx, random):
    x = mx.nd.array(random.randn(2, 3, 4))
    yield from (
        x[1, ::-1, None],
        x[:, [2, 0], [1, 3]],
        x[mx.nd.array([1, 0, 1])],
        x[1, 2, 3],
        x[..., 1],
    )
    yield from (
        x.T,
        x.sum(axis=1),
        x.max(),
        x.clip(0, 1),
        x.flatten(),
        x.swapaxes(0, 2),
        x.reshape((0, -1)),
    )
    yield from (
        x % 0.5,
        2 % (abs(x) + 1),
        mx.nd.logical_and(x > 0, x < 1),
        mx.nd.moveaxis(x, 0, -1),
    )
    yield from (
        mx.nd.concatenate([x, x], axis=1),
        *x.split(num_outputs=2, axis=2),
        x.astype("int32"),
    )
    x.expand_dims(0, inplace=True)[0, 1] = 5
    x.flatten(inplace=True)[:, 0] = mx.nd.array([7, 8])
    x[:, 1:, ::2] *= 2
    x[[0, 1], [1, 2]] = np.arange(4)
    yield x.copy()
