"""mx.rnn's cells, its iterator, and training in buckets."""

import functools
import random
import warnings

import numpy as np

STEPS, BATCH, WIDTH = 3, 2, 4
IMAGE = (BATCH, 2, 5, 4)


def stack(R, *cells):
    result = R.SequentialRNNCell()
    for cell in cells:
        result.add(cell)
    return result


def fused(mode, bidirectional):
    return lambda R: R.FusedRNNCell(3, 2, mode, bidirectional, get_next_state=True)


CELLS = {
    "simple": lambda R: R.RNNCell(3, "relu"),
    "lstm": lambda R: R.LSTMCell(3, forget_bias=2.0),
    "gru": lambda R: R.GRUCell(3),
    "stack": lambda R: stack(
        R, R.LSTMCell(WIDTH), R.DropoutCell(0.5), R.ResidualCell(R.GRUCell(WIDTH))
    ),
    "both ways": lambda R: R.ResidualCell(R.BidirectionalCell(R.LSTMCell(2), R.GRUCell(2))),
    "zoneout": lambda R: R.ZoneoutCell(R.LSTMCell(3), zoneout_states=0.5),
    "unfused": lambda R: R.FusedRNNCell(2, 2, "gru", True, dropout=0.5).unfuse(),
    "conv simple": lambda R: R.ConvRNNCell(IMAGE, 2, h2h_dilate=(2, 1), i2h_stride=(2, 1)),
    "conv lstm": lambda R: R.ConvLSTMCell(IMAGE, 2, (1, 3), i2h_pad=(0, 0)),
    "conv gru": lambda R: R.ConvGRUCell(IMAGE, 2, activation="tanh"),
    "fused lstm": fused("lstm", True),
    "fused gru": fused("gru", False),
    "fused simple": fused("rnn_tanh", True),
}


def flat(values):
    return [y for x in values for y in flat(x)] if isinstance(values, list) else [values]


def unrolled(mx, name, layout, merge):
    """Every node's name, the outputs and the unpacked weights; and gradients, if nothing draws."""
    draw = np.random.RandomState(0)
    sizes = [STEPS, BATCH] if layout == "TNC" else [BATCH, STEPS]
    shape = (*sizes, *(IMAGE[1:] if "conv" in name else [WIDTH]))
    with mx.name.NameManager(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "NTC layout")
        cell = CELLS[name](mx.rnn)
        made = flat(list(cell.unroll(STEPS, mx.sym.var("data"), None, layout, merge)))
        # The last output is a state too, and MXNet loses a gradient of an output that it has twice.
        net = mx.sym.Group([each * 2 for each in made])
    executor = mx.sym.load_json(net.tojson()).simple_bind(mx.current_context(), data=shape)
    for key in net.list_arguments():
        executor.arg_dict[key][:] = draw.uniform(-1, 1, executor.arg_dict[key].shape)
    trains = name not in ("stack", "zoneout", "unfused")
    results = [x.asnumpy().ravel() for x in executor.forward(is_train=trains)]
    if trains:
        executor.backward([mx.nd.array(draw.randn(*x.shape)) for x in executor.outputs])
        results += [x.asnumpy().ravel() for x in executor.grad_arrays]
    parts = sorted(cell.unpack_weights(executor.arg_dict).items())
    return [
        np.array(" ".join(net.get_internals().list_outputs() + [each.name for each in made])),
        np.array(" ".join(f"{key}{value.shape}" for key, value in parts)),
        np.concatenate(results),
        np.concatenate([value.asnumpy().ravel() for _, value in parts]),
    ]


def sentences(mx, layout, buckets):
    draw = np.random.RandomState(0)
    text = [draw.choice(list("abcdef"), draw.randint(2, 8)).tolist() for _ in range(30)]
    numbers, _ = mx.rnn.encode_sentences(text, invalid_label=0, start_label=0)
    random.seed(0)
    np.random.seed(0)
    return mx.rnn.BucketSentenceIter(numbers, 4, buckets, invalid_label=0, layout=layout)


def batches(mx, layout, buckets):
    iterator = sentences(mx, layout, buckets)
    seen = list(iterator)
    iterator.reset()
    seen += list(iterator)
    return [
        np.array(repr([(x.bucket_key, x.pad, x.provide_data, x.provide_label) for x in seen])),
        np.concatenate([each.asnumpy().ravel() for x in seen for each in x.data + x.label]),
    ]


def training(mx, make_cell):
    cell, draw = make_cell(mx.rnn), np.random.RandomState(0)

    def generate(length):
        words = mx.sym.Embedding(mx.sym.var("data"), input_dim=7, output_dim=WIDTH)
        outputs, _ = cell.unroll(length, words, layout="TNC", merge_outputs=True)
        scores = mx.sym.FullyConnected(outputs.reshape((-3, -1)), num_hidden=7)
        label = mx.sym.var("softmax_label").reshape((-1,))
        return mx.sym.SoftmaxOutput(scores, label, name="softmax"), ["data"], ["softmax_label"]

    iterator = sentences(mx, "TN", [3, 5, 7])
    module = mx.mod.BucketingModule(generate, 7, context=mx.current_context())
    module.bind(iterator.provide_data, iterator.provide_label)
    module.init_params()
    shapes = sorted((key, value.shape) for key, value in module.get_params()[0].items())
    module.set_params({key: mx.nd.array(draw.uniform(-1, 1, x)) for key, x in shapes}, {})
    settings = {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.01}
    module.fit(
        iterator, eval_metric=mx.metric.Perplexity(0), optimizer_params=settings, num_epoch=2
    )
    score = module.score(iterator, mx.metric.Perplexity(0))[0][1]
    return [np.array(score), *(module.get_params()[0][key].asnumpy() for key, _ in shapes)]


def initial_values(mx):
    cell = stack(mx.rnn, mx.rnn.FusedRNNCell(2, 2, bidirectional=True, forget_bias=3.0))
    cell.add(mx.rnn.LSTMCell(2, "top_", forget_bias=2.0))
    net = cell.unroll(STEPS, mx.sym.var("data"), layout="TNC", merge_outputs=True)[0]
    module = mx.mod.Module(net, label_names=None, context=mx.current_context())
    module.bind([("data", (STEPS, BATCH, WIDTH))])
    module.init_params(mx.init.Mixed(["lstm", ".*"], [mx.init.Constant(5), mx.init.One()]))
    return [value.asnumpy() for _, value in sorted(module.get_params()[0].items())]


SCENARIOS = {
    **{
        f"{name} {layout}": functools.partial(unrolled, name=name, layout=layout, merge=merge)
        for name in CELLS
        for layout, merge in [("NTC", None), ("TNC", True)]
    },
    "batches": functools.partial(batches, layout="NT", buckets=None),
    "batches by time": functools.partial(batches, layout="TN", buckets=[6, 1, 3]),
    "training": functools.partial(training, make_cell=lambda R: R.LSTMCell(3)),
    "fused training": functools.partial(training, make_cell=fused("lstm", False)),
    "fused initial values": initial_values,
}
