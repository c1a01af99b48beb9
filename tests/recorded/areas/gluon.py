"""Gluon's layers, names and printed forms, and ten steps of training. This runs under MXNet too."""

import contextlib
import functools
import io
import json
import warnings

import numpy as np

STEPS = 10


def randomise(mx, net, *inputs, ctx=None):
    """The same weights under either library."""
    random = np.random.RandomState(0)
    net.initialize(ctx=ctx)
    net(*inputs)
    for name, param in net._collect_params_with_prefix().items():
        if name.endswith(("gamma", "var")):
            values = random.uniform(0.5, 1.5, param.shape)
        else:
            values = random.randn(*param.shape) / np.sqrt(max(np.prod(param.shape[1:]), 9))
        param.set_data(mx.nd.array(values))
    return net


def sequence(mx, *layers):
    net = mx.gluon.nn.HybridSequential()
    net.add(*layers)
    return net


def weights(net, select=None):
    params = net.collect_params(select).values()
    return np.concatenate([x.asnumpy().ravel() for param in params for x in param.list_data()])


def cross_entropy(scores, labels):
    return -scores.log_softmax().pick(labels)


def classify(mx, net, shape, hybrid, optimizer, settings):
    random = np.random.RandomState(1)
    randomise(mx, net, mx.nd.ones(shape)).hybridize(hybrid)
    trainer, losses = mx.gluon.Trainer(net.collect_params(), optimizer, settings), []
    for _ in range(STEPS):
        data, labels = mx.nd.array(random.randn(*shape)), random.randint(0, 3, shape[0])
        with mx.autograd.record():
            loss = cross_entropy(net(data), mx.nd.array(labels))
        loss.backward()
        trainer.step(shape[0])
        losses.append(loss.asnumpy())
    return [np.array(losses), weights(net), net(data).asnumpy()]


def mlp(mx, hybrid):
    nn = mx.gluon.nn
    net = sequence(mx, nn.Dense(8, "relu"), nn.Dense(8, "relu"), nn.Dense(3))
    net[0].weight.lr_mult, net[1].bias.wd_mult = 0.5, 0
    settings = {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.01}
    settings["lr_scheduler"] = mx.lr_scheduler.FactorScheduler(4, 0.5)
    return classify(mx, net, (6, 5), hybrid, "sgd", settings)


def resnet(mx, hybrid):
    nn = mx.gluon.nn

    def normalised(channels, size, stride=1):
        return nn.Conv2D(channels, size, stride, size // 2, use_bias=False), nn.BatchNorm()

    class Residual(nn.HybridBlock):
        def __init__(self, channels, stride):
            super().__init__()
            with self.name_scope():
                first, second = normalised(channels, 3, stride), normalised(channels, 3)
                self.body = sequence(mx, *first, nn.Activation("relu"), *second)
                self.shortcut = sequence(mx, *normalised(channels, 1, 2)) if stride > 1 else None

        def hybrid_forward(self, F, x):
            return F.relu(self.body(x) + (self.shortcut(x) if self.shortcut else x))

    stem = *normalised(4, 3), nn.Activation("relu"), nn.MaxPool2D(3, 2, 1)
    net = sequence(mx, *stem, Residual(4, 1), Residual(8, 2), nn.GlobalAvgPool2D(), nn.Dense(3))
    settings = {"learning_rate": 0.05, "momentum": 0.9, "wd": 0.01}
    return classify(mx, net, (6, 3, 12, 12), hybrid, "sgd", settings)


def dcgan(mx, hybrid):
    nn, random = mx.gluon.nn, np.random.RandomState(1)
    generator = sequence(
        mx,
        *(nn.Conv2DTranspose(6, 4, use_bias=False), nn.BatchNorm(), nn.Activation("relu")),
        *(nn.Conv2DTranspose(2, 4, 2, 1, use_bias=False), nn.Activation("tanh")),
    )
    critic = sequence(
        mx,
        *(nn.Conv2D(6, 4, 2, 1, use_bias=False), nn.BatchNorm(), nn.LeakyReLU(0.2)),
        *(nn.Conv2D(1, 4, use_bias=False), nn.Flatten()),
    )
    trainers = []
    for net, shape in (generator, (5, 3, 1, 1)), (critic, (5, 2, 8, 8)):
        randomise(mx, net, mx.nd.ones(shape)).hybridize(hybrid)
        settings = {"learning_rate": 0.002, "beta1": 0.5}
        trainers.append(mx.gluon.Trainer(net.collect_params(), "adam", settings))

    def surprise(scores):
        return mx.nd.Activation(scores, act_type="softrelu")

    losses = []
    for _ in range(STEPS):
        real, noise = map(mx.nd.array, (random.rand(5, 2, 8, 8), random.randn(5, 3, 1, 1)))
        with mx.autograd.record():
            fake = generator(noise)
            critics_loss = surprise(-critic(real)) + surprise(critic(fake.detach()))
        critics_loss.backward()
        trainers[1].step(5)
        with mx.autograd.record():
            generators_loss = surprise(-critic(fake))
        generators_loss.backward()
        trainers[0].step(5)
        losses.append([critics_loss.asnumpy(), generators_loss.asnumpy()])
    # MXNet moves running statistics in backward, so it meets the critic's batches in reverse.
    learnt = weights(critic, ".*(weight|gamma|beta)")
    return [np.array(losses), weights(generator), learnt, generator(noise).asnumpy()]


def on_two_contexts(mx, halves=False, **settings):
    """Each context keeps its own running statistics, and sums gradients over two batches."""
    nn, random, contexts = mx.gluon.nn, np.random.RandomState(1), [mx.cpu(0), mx.cpu(1)]
    net = sequence(mx, nn.Dense(8, use_bias=False), nn.BatchNorm(), nn.Dense(3))
    randomise(mx, net, mx.nd.ones((6, 5), contexts[1]), ctx=contexts).hybridize()
    params = net.collect_params(".*(weight|bias|gamma|beta)")
    params.setattr("grad_req", "add")
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.01}, **settings)
    for _ in range(3):
        params.zero_grad()
        for ctx in contexts * 2:
            data, labels = (mx.nd.array(x, ctx) for x in (random.randn(6, 5), [0, 1, 2] * 2))
            with mx.autograd.record():
                loss = cross_entropy(net(data), labels)
            loss.backward()
        if halves:
            trainer.allreduce_grads()
            for grad in net[2].weight.list_grad():
                grad[0] = 0
            trainer.update(24)
        else:
            trainer.step(24)
    grads = [grad.asnumpy() for grad in net[2].weight.list_grad()]
    return [weights(net), *grads, net[1].running_var._reduce().asnumpy()]


def sparse_gradients(mx, hybrid):
    """Rows that a batch does not use are neither decayed nor moved by momentum."""
    net = sequence(mx, mx.gluon.nn.Embedding(7, 2, sparse_grad=True), mx.gluon.nn.Dense(3))
    randomise(mx, net, mx.nd.ones((3, 1))).hybridize(hybrid)
    settings = {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.1}
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", settings)
    for words in [0, 1, 1], [1, 4, 5], [0, 0, 4]:
        with mx.autograd.record():
            loss = cross_entropy(net(mx.nd.array(words).reshape(3, 1)), mx.nd.arange(3))
        loss.backward()
        trainer.step(3)
    return [weights(net), net[0].weight.grad().indices.asnumpy()]


SEQUENCES, IMAGES, VOLUMES = (2, 4, 7), (2, 4, 7, 6), (2, 4, 5, 6, 5)
# By the shape of their input.
LAYERS = {
    SEQUENCES: """
        Dense(3); Dense(3, 'tanh', False, False, in_units=7); Dropout(0.5, (1,)); Dropout(0)
        Embedding(9, 3); Embedding(9, 3, 'float64', 'ones', True); Flatten()
        BatchNorm(); BatchNorm(-1, 0.5, 0.1, False, False, True, in_channels=7); BatchNormReLU()
        InstanceNorm(); InstanceNorm(2, 0.1, False, True); LayerNorm(); LayerNorm(1, 0.1, False)
        GroupNorm(); GroupNorm(2, 0.1, True, False); HybridLambda('tanh')
        HybridLambda(lambda F, x: F.exp(x), 'e_'); Activation('softsign'); LeakyReLU(0.1)
        PReLU(); PReLU(in_channels=4); ELU(0.5); SELU(); GELU(); Swish(2.0)
        Conv1D(6, 3); Conv1D(6, [2], 2, 1, 2, 2, 'NCW', 'relu', False, 'ones', in_channels=4)
        Conv1DTranspose(6, 3, 2, 1, 1, 2); MaxPool1D(); MaxPool1D(3, 2, 1, 'NWC', True)
        AvgPool1D(3, 2, 1, 'NCW', True, False); GlobalMaxPool1D(); GlobalAvgPool1D('NWC')
    """,
    IMAGES: """
        Conv2D(6, 3); Conv2D(6, (3, 1), (2, 1), (0, 1), groups=2, activation='relu')
        Conv2D(3, 2, layout='NHWC', in_channels=6); Conv2DTranspose(6, 3, activation='relu')
        Conv2DTranspose(6, 3, 2, 1, (1, 0), 2, 2, 'NCHW', None, False, in_channels=4)
        MaxPool2D(); MaxPool2D(3, 2, 1, 'NHWC', True); AvgPool2D(3, 2, 1, True, 'NCHW', False)
        AvgPool2D((2, 3)); GlobalMaxPool2D(); GlobalAvgPool2D(layout='NHWC'); ReflectionPad2D(2)
    """,
    VOLUMES: """
        Conv3D(6, 2, dilation=2); Conv3DTranspose(2, 2, 2); MaxPool3D(2, None, 0, True, 'NDHWC')
        AvgPool3D(); GlobalMaxPool3D(); GlobalAvgPool3D()
    """,
}


def each_layer(mx):
    for shape, lines in LAYERS.items():
        for source in lines.strip().replace("\n", ";").split(";"):
            yield source.strip(), eval(source.strip(), dict(vars(mx.gluon.nn))), shape


def nodes_of(symbol):
    """Each node, with its attributes as values, since their spelling varies."""
    return [
        (node["op"], node["name"], [entry[:2] for entry in node["inputs"]], settings)
        for node in json.loads(symbol.tojson())["nodes"]
        for settings in [{k: _value(x) for k, x in sorted(node.get("attrs", {}).items())}]
    ]


def _value(text):
    return "".join(text.replace("[", "(").replace("]", ")").replace(",)", ")").split())


def layers(mx):
    """A layer does no arithmetic of its own, so its graph says what it computes."""
    for source, layer, shape in each_layer(mx):
        before, symbol = repr(layer), layer(mx.sym.var("data"))
        layer.infer_shape(mx.nd.zeros(shape))
        requests = [(name, x.grad_req) for name, x in layer._collect_params_with_prefix().items()]
        facts = before, layer, layer.collect_params(), requests, nodes_of(symbol)
        yield "\n".join(map(str, (source, *facts, symbol.infer_shape(data=shape)[1])))


def names(mx):
    nn = mx.gluon.nn

    class Pair(nn.HybridBlock):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.outside = nn.Dense(2)
            with self.name_scope():
                self.first, self.named = nn.Dense(2), nn.Dense(2, prefix="named_")
                self.tied = nn.Dense(2, params=self.first.params)
                self.bare = nn.HybridSequential(prefix="")
                with self.bare.name_scope():
                    self.bare.add(nn.Dense(2, "relu"), nn.BatchNorm(), nn.MaxPool1D(1))
                self.scale = self.params.get_constant("factor", np.array([2, 3]))

        def hybrid_forward(self, F, x, pair, nothing, scale):
            x = self.bare[:2](self.tied(self.named(self.first(self.outside(x)))))
            return F.broadcast_mul(x, scale.reshape((1, 2))), [pair[0] + pair[1], x * 2]

    first = Pair()
    with mx.name.Prefix("outer_"):
        prefixed = Pair()
    for net in first, Pair(prefix="p"), Pair(prefix=""), Pair(params=first.params), prefixed:
        blocks = []
        net.apply(blocks.append)
        yield str([(block.name, block.prefix, block.params.prefix) for block in blocks])
        yield str([list(net.collect_params(x)) for x in (None, ".*named|.*gamma")])
        yield str(list(net._collect_params_with_prefix()))
    x = mx.nd.ones((3, 2))
    first.initialize()
    first(x, [x, x], None)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        first.summary(x, [x, x], None)
    yield from (printed.getvalue(), repr(first), repr(first.collect_params()))
    first.hybridize()
    first(x, [x, x], None)
    inputs, graph = first._cached_graph
    yield str((inputs, first._in_format, first._out_format, [x[:3] for x in nodes_of(graph)]))
    imported = mx.gluon.SymbolBlock(graph, inputs)
    yield str([(name, x.grad_req) for name, x in imported._collect_params_with_prefix().items()])


def _run(scenario, mx, **settings):
    with mx.name.NameManager(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # MXNet warns of unused inputs, and a GPU of sparse ones
        return [np.array(value) for value in scenario(mx, **settings)]


SCENARIOS = {
    **{
        f"{scenario.__name__}, {mode}": functools.partial(_run, scenario, hybrid=mode != "eager")
        for scenario in (mlp, resnet, dcgan, sparse_gradients)
        for mode in ("eager", "hybridized")
    },
    **{
        f"two contexts, {name}": functools.partial(_run, on_two_contexts, **settings)
        for name, settings in {
            "by default": {},
            "keeping the sums": {"update_on_kvstore": False},
            "in two halves": {"update_on_kvstore": False, "halves": True},
            "apart": {"kvstore": None},
        }.items()
    },
    **{scenario.__name__: functools.partial(_run, scenario) for scenario in (layers, names)},
}
