"""Mistakes are refused at once, in a few lines that name the cause. Other files have more."""

import functools

import numpy as np
import pytest
from support import array
from support.indexing import check_wild_indices
from support.operators import BUILT_IN, rows_for
from support.training import SHAPES, digits, network, ready_module

import minigraph as mx
from minigraph.graph.attributes import parameters
from minigraph.graph.registry import OPERATORS

S, nd, CPU, Module, Batch = mx.sym, mx.nd, mx.cpu(), mx.mod.Module, mx.io.DataBatch
x, y = S.Variable("x"), S.Variable("y")
fc = S.FullyConnected(x, num_hidden=2, name="fc")
A = nd.ones((2, 3))
DEEP = functools.reduce(lambda inner, _: [inner], range(5000), [])


def dense(**settings):
    return fc.simple_bind(CPU, x=(2, 3), **settings)


def fit(data=None, **settings):
    Module(network()).fit(digits() if data is None else data, num_epoch=1, **settings)


def images(count):
    return nd.ones((count, 1, 6, 6))


MISTAKES = {
    mx.MXNetError: {
        "'c' .Convolution.: kernel .* at least 1": lambda: S.Convolution(
            x, kernel=(0, 3), num_filter=1, name="c"
        ),
        "pad .* at least 0": lambda: S.Pooling(x, kernel=3, pad=-1),
        "with loc=0 and scale=-1": lambda: nd.random.normal(scale=-1),
        "negative size": lambda: nd.sparse.zeros("row_sparse", (-1, 2)),
        "give .data, indices": lambda: nd.sparse.csr_matrix(([1],)),
        "the shapes: .*use 'fc_weight'": lambda: dense(fc_wieght=(5, 3)),
        "type_dict: .*use 'fc_bias'": lambda: dense(type_dict={"fc_bais": "float16"}),
        "grad_req: .*use 'fc_weight'": lambda: dense(grad_req={"fc_weights": "write"}),
        "args: .*use 'fc_weight'": lambda: fc.bind(CPU, {"x": A, "fc_wieght": A}),
        "out_grads: .*use 'fc_output'": lambda: dense().backward({"fc_outpt": A}),
        "'x' is empty.*at least one sample": lambda: S.relu(x).eval(x=nd.ones((0, 3))),
        "batch is empty: 'data'": lambda: ready_module().forward(Batch([images(0)])),
        "no batch axis": lambda: Module(network()).bind([("data", ())]),
        "had no 'softmax_label'": lambda: ready_module().forward_backward(Batch([images(12)])),
        "use load_json": lambda: S.load(fc.tojson()),
        "with mx.sym.load": lambda: S.load_json("net-symbol.json"),
        "rrr ... rrr": lambda: S.Activation(x, act_type="r" * 10**6),
        # The limits.
        "33 dimensions": lambda: nd.zeros((1,) * 33),
        "34 dimensions": lambda: A.reshape((1,) * 33 + (6,)),
        "35 dimensions": lambda: S.Variable("x", shape=(1,) * 35),
        "36 dimensions": lambda: nd.from_numpy(np.ones((1,) * 36)),
        "'t' .take.: .*39 dim": lambda: S.take(x, x, name="t").infer_shape(x=(1,) * 20),
        r"\(0, 1152921504606846976\) is over the limit": lambda: nd.zeros((0, 2**60)),
        r"'t' .tile.: .*limit of 2\^56": lambda: S.tile(x, 2**60, name="t").infer_shape(x=(2,)),
        "range is endless": lambda: nd.arange(np.inf),
        "out of memory": lambda: nd.zeros(2**55),
        "limit of 64 bits": lambda: S.FullyConnected(x, num_hidden=10**400),
        r"\(8192, 8192\) is over the limit of 2\^24": lambda: S.Pooling(x, kernel=(8192, 8192)),
        "stride .* over the limit": lambda: S.Pooling(x, kernel=2, stride=2**31 - 1),
        r"LRN.*limit of 2\^24": lambda: S.LRN(x, nsize=2**31 - 1),
        "limit of 65536 items": lambda: S.reshape(x, range(10**12)),
        "nested over the limit": lambda: S.relu(x, __note__=DEEP),
        "must be a tuple": lambda: S.Pooling(x, kernel=DEEP),
        "num_args is 1000000000000": lambda: S.Concat(x, y, num_args=10**12),
    },
    TypeError: {
        "relu: name must be a string": lambda: S.relu(x, name=3),
        "attr must be a dict": lambda: S.relu(x, attr=3),
        "not the class Xavier": lambda: S.Variable("x", init=mx.init.Xavier),
        "unpack it with": lambda: S.Concat([x, y]),
        "a shape must be a tuple of integers": lambda: nd.zeros((2.5, 3)),
        "a Symbol has no values": lambda: nd.array(x),
        "out must be an NDArray": lambda: nd.relu(A, out=np.ones((2, 3))),
        "must be an NDArray, not ndarray": lambda: nd.concatenate([np.ones(2)]),
        "fname must be a path": lambda: nd.save(A, "file"),
        "what is saved must be": lambda: nd.save("file", np.ones(2)),
        "symbol must be a Symbol or None": lambda: mx.model.save_checkpoint("m", 1, {}, fc, {}),
        "epoch must be an integer": lambda: mx.model.load_params("m", "1"),
        "type_dict must be a dict": lambda: dense(type_dict="float16"),
        "grad_req must be a string": lambda: dense(grad_req=None),
        "args_grad must be a list": lambda: S.relu(x).bind(CPU, [A], A),
        "give arrays by name": lambda: dense().forward(A),
        "'x' must be an array": lambda: dense().copy_params_from({"x": [1]}),
        "symbol must be a Symbol, not str": lambda: Module("net"),
        r"write \['data'\]": lambda: Module(network(), data_names="data"),
        "must be a Context": lambda: Module(network(), context="gpu"),
        r"list of \(name, shape\) pairs": lambda: Module(network()).bind(SHAPES[0][0]),
        "train_data must be an iterator": lambda: fit(np.ones((2, 1, 6, 6))),
        "eval_data must be an iterator": lambda: fit(eval_data=np.ones(3)),
        "not the class SGD": lambda: fit(optimizer=mx.optimizer.SGD),
        "not the class Accuracy": lambda: fit(eval_metric=mx.metric.Accuracy),
        "not the class Normal": lambda: fit(initializer=mx.init.Normal),
        "learning_rate must be a number": lambda: mx.optimizer.SGD(learning_rate="0.1"),
        "must be an mx.io.DataBatch": lambda: ready_module().forward(images(12)),
        "pass lists to numpy.array": lambda: mx.io.NDArrayIter([[1, 2], [3, 4]], [0, 1]),
        "must be an Executor": lambda: mx.viz.plot_memory(fc),
        "shape must be a dict": lambda: mx.viz.plot_network(fc, shape=(2, 3)),
    },
    ValueError: {
        "positive work load": lambda: Module(network(), context=[CPU] * 2, work_load_list=[0, 0]),
        "batch_size must be at least 1": lambda: mx.io.NDArrayIter(np.ones(4), batch_size=0),
        "frequent must be at least 1": lambda: mx.callback.Speedometer(1, 0),
        "use 'micro'": lambda: mx.metric.F1(average="mikro"),
        "Bilinear needs four axes": lambda: mx.init.Bilinear()("a_weight", A),
    },
    IndexError: {
        "no output 5": lambda: S.Group([x, y])[5],
        "takes none": lambda: S.Group([x, y])[5:],
        "cannot be NaN": lambda: A[array([np.nan])],
    },
}


@pytest.mark.parametrize(
    "error, message", [(error, message) for error in MISTAKES for message in MISTAKES[error]]
)
def test_a_mistake_is_named_briefly(error, message, monkeypatch, tmp_path):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message) as caught:
        MISTAKES[error][message]()
    assert len(str(caught.value)) < 1500


def test_a_name_that_is_only_left_over_is_let_pass():
    net = S.FullyConnected(x, num_hidden=2, name="fc1")
    requests = {"fc2_weight": "write", "fc1_bias": "write"}
    executor = net.simple_bind(CPU, requests, x=(2, 3), softmax_label=(2,), y=(1,))
    assert [name for name, grad in executor.grad_dict.items() if grad is not None] == ["fc1_bias"]


ODD_VALUES = [0, -7, 2**62, 1e300, np.nan, None, "x", (), (-1, -1), (2**62,) * 2, (1,) * 40]
ODD_SHAPES = [(1,), (2, 3), (1, 2, 1, 2, 1, 2)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", BUILT_IN)
def test_odd_attributes_ranks_and_types_run_or_name_the_node(name, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    given, attrs = rows_for(name)[0]
    known = parameters(OPERATORS[name])
    attrs = {key: value for key, value in attrs.items() if key in known}
    given = given or [(2, 3, 4, 5)][: len(OPERATORS[name].arguments)]
    inputs = [(getattr(each, "shape", each), "float32") for each in given]
    cases = [(inputs, {**attrs, key: value}) for key in known for value in ODD_VALUES]
    for at, (shape, dtype) in enumerate(inputs):
        for odd in (shape, "int32"), *((other, dtype) for other in ODD_SHAPES):
            cases.append(([*inputs[:at], odd, *inputs[at + 1 :]], attrs))
    for specs, settings in cases:
        variables = [S.var(f"x{n}", shape=s, dtype=t) for n, (s, t) in enumerate(specs)]
        try:
            net = getattr(S, name)(*variables, name="odd", **settings)
            outputs = net.simple_bind(CPU).forward(is_train=True)
        except mx.MXNetError as error:
            assert "'odd" in str(error), settings
        else:
            assert [output.shape for output in outputs] == net.infer_shape()[1], settings


def test_wild_indices_stay_inside_their_arrays(backend):
    check_wild_indices(CPU)
