"""Gluon's recurrent layers and cells, and a language model. This runs under MXNet too."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from recorded.areas.gluon import STEPS, weights
from recorded.areas.rnn import with_mkldnn

LENGTH, BATCH = 3, 2


def noise(mx, random, shape):
    return mx.nd.array(random.uniform(-0.7, 0.7, shape))


def randomise(mx, net, random):
    for param in net.collect_params().values():
        param.set_data(noise(mx, random, param.shape))


def description(mx, make, net):
    """Its names and printed form, and the bytes of its file, which a twin must be able to load."""
    with tempfile.TemporaryDirectory() as folder, mx.name.NameManager():
        path, twin = f"{folder}/net.params", make(mx.gluon)
        net.save_parameters(path)
        twin.load_parameters(path)
        saved = np.frombuffer(Path(path).read_bytes(), "uint8")
    words = [*net.collect_params(), repr(net), repr(net.state_info(BATCH))]
    return [np.array(words), saved, weights(twin)]


def flat(values):
    if isinstance(values, (list, tuple)):
        return [each for value in values for each in flat(value)]
    return [values]


def differentiate(mx, net, call, inputs, random):
    """The results, and the gradients of the inputs and of the parameters."""
    for each in inputs:
        each.attach_grad()
    with mx.autograd.record():
        results = flat(call())
    mx.autograd.backward(results, [noise(mx, random, each.shape) for each in results])
    gradients = [each.grad for each in inputs] + [x.grad() for x in net.collect_params().values()]
    return [each.asnumpy() for each in results + gradients]


def layer(mx, make, hybrid):
    random = np.random.RandomState(0)
    with mx.name.NameManager():
        net = make(mx.gluon)
    net.initialize()
    net.hybridize(hybrid)
    data = noise(mx, random, (BATCH, LENGTH, 4) if "NTC" in repr(net) else (LENGTH, BATCH, 4))
    net(data)
    randomise(mx, net, random)
    states = [noise(mx, random, info["shape"]) for info in net.state_info(BATCH)]
    found = [net(data)]
    net.hybridize(hybrid)  # or MXNet would go on leaving the states out
    found += flat(net(data, states))
    found = description(mx, make, net) + [each.asnumpy() for each in found]
    if any("h2r" in name for name in net.collect_params()):
        return found  # MXNet has no gradient for a projection on a CPU
    return found + differentiate(mx, net, lambda: net(data, states), [data, *states], random)


def cell(mx, make, shape, hybrid):
    random = np.random.RandomState(0)
    with mx.name.NameManager():
        net = make(mx.gluon)
    net.initialize()
    net.hybridize(hybrid)
    data, lengths = noise(mx, random, (BATCH, LENGTH, *shape)), mx.nd.array([2, 3])
    net.unroll(LENGTH, data)
    randomise(mx, net, random)
    states = [noise(mx, random, info["shape"]) for info in net.state_info(BATCH)]
    forms = [
        net.unroll(LENGTH, data),
        net.unroll(LENGTH, list(data.swapaxes(0, 1)), states, merge_outputs=True),
        net.unroll(LENGTH, data.swapaxes(0, 1), states, "TNC", False),
    ]
    found = description(mx, make, net) + [each.asnumpy() for each in flat(forms)]
    return found + differentiate(
        mx, net, lambda: net.unroll(LENGTH, data, states, "NTC", hybrid, lengths), [data], random
    )


def stack(gluon, kind="HybridSequentialRNNCell"):
    net = getattr(gluon.rnn, kind)()
    with net.name_scope():
        net.add(gluon.rnn.LSTMCell(4))
        net.add(gluon.rnn.DropoutCell(0.0))
        net.add(gluon.rnn.ResidualCell(gluon.rnn.GRUCell(4)))
    return net


def unfused(gluon):
    return gluon.rnn.GRU(3, 2)._unfuse()


def language_model(mx, hybrid):
    """Its decoder shares the embedding's weights, and its states go from batch to batch."""
    gluon, random, words, units = mx.gluon, np.random.RandomState(1), 11, 6

    class Model(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            with self.name_scope():
                self.encoder = gluon.nn.Embedding(words, units)
                self.rnn = gluon.rnn.LSTM(units, 2, input_size=units)
                self.decoder = gluon.nn.Dense(words, in_units=units, params=self.encoder.params)

        def hybrid_forward(self, F, inputs, states):
            output, states = self.rnn(self.encoder(inputs), states)
            return self.decoder(output.reshape((-1, units))), states

    net = Model()
    net.initialize()
    randomise(mx, net, random)
    net.hybridize(hybrid)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1.0})
    states, losses = net.rnn.begin_state(4), []
    for _ in range(STEPS):
        text = mx.nd.array(random.randint(0, words, (6, 4)))
        with mx.autograd.record():
            scores, states = net(text[:-1], [state.detach() for state in states])
            # MKLDNN's log_softmax is biased by about 1e-6, and ten steps would add that up.
            loss = -scores.softmax().pick(text[1:].reshape(-1)).log().mean()
        loss.backward()
        gluon.utils.clip_global_norm([x.grad() for x in net.collect_params().values()], 0.25)
        trainer.step(1)
        losses.append(loss.asnumpy())
    return [np.array(losses), weights(net), *(state.asnumpy() for state in states)]


LAYERS = {
    "RNN": lambda g: g.rnn.RNN(3),
    "RNN tanh": lambda g: g.rnn.RNN(3, 2, "tanh", "NTC"),
    "LSTM": lambda g: g.rnn.LSTM(3, 2, bidirectional=True),
    "LSTM projected": lambda g: g.rnn.LSTM(3, 2, projection_size=2, input_size=4),
    "GRU": lambda g: g.rnn.GRU(3, layout="NTC", bidirectional=True, prefix="words_"),
}
CELLS = {
    "RNNCell": (lambda g: g.rnn.RNNCell(3, "relu"), (4,)),
    "LSTMCell": (lambda g: g.rnn.LSTMCell(3, activation="softsign"), (4,)),
    "GRUCell": (lambda g: g.rnn.GRUCell(3, input_size=4), (4,)),
    "SequentialRNNCell": (functools.partial(stack, kind="SequentialRNNCell"), (3,)),
    "HybridSequentialRNNCell": (stack, (3,)),
    "BidirectionalCell": (
        lambda g: g.rnn.BidirectionalCell(g.rnn.LSTMCell(3), g.rnn.GRUCell(2)),
        (4,),
    ),
    "unfused": (unfused, (4,)),
    "ZoneoutCell": (lambda g: g.rnn.ZoneoutCell(g.rnn.GRUCell(3)), (4,)),
    "VariationalDropoutCell": (lambda g: g.contrib.rnn.VariationalDropoutCell(stack(g)), (3,)),
    "LSTMPCell": (lambda g: g.contrib.rnn.LSTMPCell(3, 2), (4,)),
    "Conv1DGRUCell": (lambda g: g.contrib.rnn.Conv1DGRUCell((2, 6), 2, 2, 3, 1, 2, 2), (2, 6)),
    "Conv2DLSTMCell": (lambda g: g.contrib.rnn.Conv2DLSTMCell((1, 4, 3), 2, 2, (3, 1)), (1, 4, 3)),
    "Conv3DRNNCell": (lambda g: g.contrib.rnn.Conv3DRNNCell((1, 2, 2, 2), 2, 1, 3), (1, 2, 2, 2)),
}


def _scenarios(hybrid):
    bind, suffix = functools.partial, ", hybridized" * hybrid
    found = {name: bind(layer, make=make) for name, make in LAYERS.items()}
    found |= {name: bind(cell, make=make, shape=shape) for name, (make, shape) in CELLS.items()}
    found["language model"] = language_model
    return {name + suffix: bind(each, hybrid=hybrid) for name, each in found.items()}


SCENARIOS = with_mkldnn({**_scenarios(False), **_scenarios(True)})
