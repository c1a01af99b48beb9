"""Scripts for the rarer parts of training. Each takes `mx` and a RandomState, and yields values.

To record training.npz, under real MXNet and from tests/: python -m recorded.training
"""

import functools
import inspect
import os
import zlib
from pathlib import Path

import numpy as np
from recorded.scripts import network, parameters, samples

PATH = Path(__file__).with_name("training.npz")
SCRIPTS = {}


def script(function):
    SCRIPTS[function.__name__] = function
    return function


def run(mx, name):
    values = SCRIPTS[name](mx, np.random.RandomState(zlib.crc32(name.encode())))
    return [value.asnumpy() if hasattr(value, "asnumpy") else np.array(value) for value in values]


def steps(mx, random, name, shape=(4, 3), stype="default", **settings):
    """Seven updates of a weight and a bias, by default at a rate that keeps changing."""
    names = {0: "fc_weight", 1: "fc_bias"}
    if name != "ftrl":  # MXNet's does not give its rate to a scheduler
        settings["lr_scheduler"] = mx.lr_scheduler.FactorScheduler(2, 0.7, base_lr=0.1)
    optimizer = mx.optimizer.create(
        name, param_idx2name=names, wd=0.05, rescale_grad=0.5, learning_rate=0.1, **settings
    )
    update = mx.optimizer.get_updater(optimizer)
    weights = [mx.nd.array(random.randn(*shape)).tostype(stype) for _ in names]
    for _ in range(7):
        gradients = [random.randn(*shape) for _ in names]
        if stype != "default":
            gradients = [each * (random.rand(len(each), 1) < 0.6) for each in gradients]
        update([0, 1], [mx.nd.array(each).tostype(stype) for each in gradients], weights)
    yield from weights


for _name, _settings in [
    ("adamax", {}),
    ("adamax", {"beta1": 0.5, "beta2": 0.7}),
    ("nadam", {}),
    ("nadam", {"beta1": 0.5, "beta2": 0.7, "epsilon": 0.1, "schedule_decay": 0.5}),
    ("ftml", {}),
    ("ftml", {"beta1": 0.5, "beta2": 0.7, "epsilon": 0.1}),
    ("ftrl", {}),
    ("ftrl", {"lamda1": 0.4, "beta": 0.5}),
    ("ftrl", {"stype": "row_sparse"}),
    ("signum", {}),
    ("signum", {"momentum": 0}),
    ("signum", {"wd_lh": 0.2}),
    ("dcasgd", {"lamda": 2}),
    ("ccsgd", {"momentum": 0.9}),
    ("test", {}),
    ("lamb", {}),
    ("lamb", {"bias_correction": False, "upper_bound": 2, "epsilon": 0.1}),
    ("lamb", {"lower_bound": 5}),
    ("lars", {"eta": 0.5}),
    ("lars", {"eta": 0.5, "momentum": 0.9, "eps": 0.1}),
    ("lars", {"eta": 0.5, "momentum": 0.9, "momentum_correction": False}),
    ("lars", {"eta": 0.5, "momentum": 0.9, "stype": "row_sparse"}),
    ("lbsgd", {"momentum": 0.9}),
    *(
        ("lbsgd", {"warmup_strategy": each, "batch_scale": 2, "updates_per_epoch": 1})
        for each in ("linear", "power2", "sqrt", "lars")
    ),
    ("lbsgd", {"batch_scale": 3, "updates_per_epoch": 2, "begin_epoch": 1, "momentum": 0.5}),
]:
    for _more in {}, {"clip_gradient": 0.3}:
        SCRIPTS[f"{_name} {_settings | _more}"] = functools.partial(
            steps, name=_name, **_settings, **_more
        )


@script
def defaults(mx, random):
    for name in "Adamax Nadam FTML Ftrl Signum DCASGD LAMB LARS LBSGD".split():  # noqa: SIM905
        made, taken = getattr(mx.optimizer, name)(), inspect.signature(getattr(mx.optimizer, name))
        yield made.learning_rate
        yield [
            f"{x.name}={x.default}" if x.name != "learning_rate" else x.name
            for x in taken.parameters.values()
        ]


@script
def metrics(mx, random):
    for name, settings, classes in [
        ("mcc", {}, 2),
        ("mcc", {"average": "micro"}, 2),
        ("pcc", {}, 5),
        ("nll_loss", {}, 3),
        ("pearsonr", {}, 0),
        ("pearsonr", {"average": "micro"}, 0),
        ("torch", {}, 2),
        ("caffe", {}, 2),
    ]:
        metric = mx.metric.create(name, **settings)
        for size in 9, 20, 14:
            if size == 14 and name != "pearsonr":  # MXNet's keeps no global value
                metric.reset_local()
            labels = random.randint(0, classes, size) if classes else random.randn(size) + 50
            scores = (
                random.dirichlet([1] * classes, size) if classes else random.randn(size) + labels
            )
            metric.update([mx.nd.array(labels)], [mx.nd.array(scores)])
            yield from metric.get()
        if name != "pearsonr":
            yield metric.get_global()[1]
    for metric in mx.metric.Accuracy(axis=2), mx.metric.NegativeLogLikelihood(0.5), mx.metric.PCC():
        yield str(sorted(metric.get_config().items()))


@script
def initializers_by_name(mx, random):
    fill = mx.init.Constant(7)
    for name, shape in [
        ("upsampling0_weight", (1, 1, 4, 4)),
        ("stn_loc_weight", (6, 2)),
        ("stn_loc_bias", (6,)),
        ("range_min", (1,)),
        ("range_max", (1,)),
    ]:
        for given in name, mx.init.InitDesc(name):
            fill(given, array := mx.nd.full(shape, 3))
            yield array
    yield [
        fill == mx.init.Constant(7),
        fill == mx.init.Constant(8),
        mx.init.One() == mx.init.Zero(),
    ]
    yield mx.init.create({"initializer": "normal", "sigma": 2}).sigma


@script
def store(mx, random):
    def draw():
        return mx.nd.array(random.randn(4, 2))

    kv, out = mx.kv.create("local"), [draw(), draw()]
    kv.init([3, 5], [draw(), draw()])
    kv.pull([3, 5], out)
    yield from (each.copy() for each in out)
    kv.push([3, 5, 3], [draw(), [draw(), draw()], draw()])
    kv.pull([3, 5], out=out)
    yield from (each.copy() for each in out)

    kv = mx.kv.create()  # after a plain push, MXNet's next sum would overwrite the stored value
    kv.init([3, 5], out)
    kv._set_updater(lambda key, total, stored: stored.__iadd__(total * key))
    kv.pushpull(5, out)
    yield from (each.copy() for each in out)
    kv.set_optimizer(mx.optimizer.SGD(learning_rate=0.1, momentum=0.9))
    kv.broadcast(7, draw(), out)
    for _ in range(3):
        kv.pushpull([3, 7], [[draw(), draw()], draw()], out=out)
    yield from out

    kv, out = mx.kv.create("device"), [mx.nd.zeros((4, 2), stype="row_sparse") for _ in range(2)]
    kv.init("table", draw().tostype("row_sparse"))
    kv.set_optimizer(mx.optimizer.Adam(0.1))
    kv.push("table", [mx.nd.sparse.row_sparse_array(([[1, 2]], [n]), (4, 2)) for n in (0, 2)])
    kv.row_sparse_pull("table", out, row_ids=[mx.nd.array([2, 1, 2]), mx.nd.array([0])])
    yield from (part.copy() for each in out for part in (each, each.indices))
    kv.row_sparse_pull("table", out, row_ids=mx.nd.array([3]))
    yield from out


def dense(mx, data, name):
    return mx.sym.FullyConnected(mx.sym.Variable(data), num_hidden=3, name=name)


def fitted(mx, random, module, shapes):
    batches = mx.io.NDArrayIter(random.randn(22, 4), random.randint(0, 3, 22), 8)
    start = {name: mx.nd.array(random.randn(*shape)) for name, shape in shapes.items()}
    settings = {"learning_rate": 0.3, "momentum": 0.9}
    module.fit(batches, optimizer_params=settings, arg_params=start, num_epoch=2)
    yield from (module.get_params()[0][name] for name in shapes)
    yield module.predict(batches)
    yield module.score(batches, "acc")[0][1]
    yield str([module.output_shapes, module.data_names, module.output_names])


FIRST = {"a_weight": (3, 4), "a_bias": (3,)}


@script
def sequence_of_modules(mx, random):
    chain = mx.mod.SequentialModule()
    chain.add(mx.mod.Module(mx.sym.tanh(dense(mx, "data", "a")), label_names=None))
    last = mx.sym.SoftmaxOutput(dense(mx, "hidden", "b"), name="softmax")
    chain.add(mx.mod.Module(last, ["hidden"]), take_labels=True, auto_wiring=True)
    yield from fitted(mx, random, chain, {**FIRST, "b_weight": (3, 3), "b_bias": (3,)})


@script
def loss_in_python(mx, random):
    def gradient(scores, labels):
        return scores.asnumpy() - np.eye(3)[labels.asnumpy().astype(int)]

    chain = mx.mod.SequentialModule().add(mx.mod.Module(dense(mx, "data", "a"), label_names=None))
    chain.add(mx.mod.PythonLossModule(grad_func=gradient), take_labels=True, auto_wiring=True)
    yield from fitted(mx, random, chain, FIRST)


@script
def numpy_operators(mx, random):
    class Square(mx.operator.NumpyOp):
        def forward(self, in_data, out_data):
            np.square(in_data[0], out=out_data[0])

        def backward(self, out_grad, in_data, out_data, in_grad):
            in_grad[0][:] = 2 * in_data[0] * out_grad[0]

    class Softmax(mx.operator.NumpyOp):
        def list_arguments(self):
            return ["data", "label"]

        def infer_shape(self, in_shape):
            return [in_shape[0], (in_shape[0][0],)], [in_shape[0]]

        def forward(self, in_data, out_data):
            y = out_data[0]
            y[:] = np.exp(in_data[0] - in_data[0].max(1, keepdims=True))
            y /= y.sum(1, keepdims=True)

        def backward(self, out_grad, in_data, out_data, in_grad):
            in_grad[0][:] = out_data[0]
            in_grad[0][np.arange(len(in_data[1])), in_data[1].astype(int)] -= 1

    net = Softmax(need_top_grad=False)(data=Square()(dense(mx, "data", "a")) * 0.1, name="softmax")
    yield net.list_arguments()
    yield from fitted(mx, random, mx.mod.Module(net), FIRST)


def batch_of(mx, random, count):
    return mx.io.DataBatch(*([mx.nd.array(each)] for each in samples(random, count)))


SHAPES = [("data", (8, 2, 5, 5))], [("softmax_label", (8,))]


@script
def insides_of_a_module(mx, random):
    net = network(mx)
    module = mx.mod.Module(net, context=[mx.cpu(0), mx.cpu(1)], fixed_param_names=["bn_beta"])
    module.bind(*SHAPES, inputs_need_grad=True)
    module.set_params(*parameters(mx, net, random))
    group = module._exec_group
    module._arg_params["fc_bias"][:] = 2
    group.set_params(module._arg_params, module._aux_params)
    module.init_optimizer()
    module.forward_backward(batch_of(mx, random, 8))
    yield str([group.param_names, group.aux_names, group.slices, group.batch_size])
    yield str([module._data_shapes, module._label_shapes, module._output_names])
    yield str([sorted(group.grad_req.items()), group.data_layouts, group.get_output_shapes()])
    for blocks in group.param_arrays, group.grad_arrays, group.aux_arrays, group.input_grad_arrays:
        yield from (-1 if x is None else x.copy() for block in blocks for x in block)
    yield from (x.copy() for each in group.data_arrays + group.label_arrays for _, x in each)
    for block in group.grad_arrays:  # as scripts clip their gradients
        for gradient in block if block[0] is not None else ():
            gradient *= 0.5
    module.update()
    module._sync_params_from_devices()
    yield from (x[name] for x in (module._arg_params, module._aux_params) for name in sorted(x))
    group.reshape([mx.io.DataDesc("data", (4, 2, 5, 5))], [mx.io.DataDesc("softmax_label", (4,))])
    group.forward(batch_of(mx, random, 4), False)
    yield from group.get_outputs()


def training_by_hand(mx, random, on_store):
    """What a copy of MXNet's Module does, with the helpers that it imports."""
    net, helpers = network(mx), mx.module.base_module
    helpers._check_input_names(net, ["data"], "data", True)
    shapes = helpers._parse_data_desc(["data"], ["softmax_label"], *SHAPES)
    args, aux = parameters(mx, net, random)
    group = mx.module.executor_group.DataParallelExecutorGroup(
        net, [mx.cpu(0), mx.cpu(1)], [1, 3], *shapes, list(args), True, False
    )
    group.set_params(args, aux)
    optimizer, metric = mx.optimizer.SGD(learning_rate=0.05, momentum=0.9), mx.metric.create("ce")
    kv, is_on_store = mx.model._create_kvstore("local", 2, args)
    yield [is_on_store, mx.model._create_kvstore("local", 1, args) == (None, False)]
    if on_store:
        kv.set_optimizer(optimizer)
    mx.model._initialize_kvstore(kv, group.param_arrays, args, list(args), on_store)
    updater = mx.optimizer.get_updater(optimizer)
    for _ in range(3):
        group.forward(batch := batch_of(mx, random, 8))
        group.backward()
        group.update_metric(metric, batch.label, False)
        arrays = group.param_arrays, group.grad_arrays
        if on_store:
            mx.model._update_params_on_kvstore(*arrays, kv, group.param_names)
        else:
            mx.model._update_params(*arrays, updater, 2, kv, group.param_names)
    group.get_params(args, aux)
    yield from (*args.values(), *aux.values(), metric.get()[1])


SCRIPTS["by hand, on the store"] = functools.partial(training_by_hand, on_store=True)
SCRIPTS["by hand, with an updater"] = functools.partial(training_by_hand, on_store=False)


@script
def splitting_a_batch(mx, random):
    for size, loads in (10, [1] * 4), (7, [1, 1]), (5, [1, 3]), (11, [1, 1, 1]):
        yield str(mx.executor_manager._split_input_slice(size, loads))
    targets = [(slice(0, 1), mx.nd.zeros((1, 2))), (slice(1, 3), mx.nd.zeros((2, 2)))]
    mx.executor_manager._load_general([mx.nd.array(random.randn(3, 2))], [targets])
    yield from (array for _, array in targets)


MODULES = """
    nd nd.op nd.contrib nd._internal nd.sparse nd.random sym sym.op sym.contrib sym._internal
    sym.sparse sym.random random io mod optimizer init metric callback operator kv model test_utils
    context executor lr_scheduler mon viz name attribute util log profiler contrib executor_manager
    gluon
"""


def public_names(mx):
    """The classes and functions that each of MXNet's modules defines, and all its operators."""
    for path in MODULES.split():
        module = functools.reduce(getattr, path.split("."), mx)
        for name, value in vars(module).items():
            home = "" if inspect.ismodule(value) else str(getattr(value, "__module__", ""))
            is_shown = name[0] != "_" or (path.endswith("_internal") and name[1] != "_")
            is_operator = inspect.isfunction(value) and value.__code__.co_filename == "<string>"
            if is_shown and (home.startswith(module.__name__) or is_operator):
                yield f"{path}.{name}"


if __name__ == "__main__":
    os.environ.update(
        MXNET_MKLDNN_ENABLED="0", MXNET_SUBGRAPH_BACKEND="NONE", MXNET_ENGINE_TYPE="NaiveEngine"
    )
    import mxnet

    results = {}
    for key in SCRIPTS:
        with mxnet.name.NameManager():
            results |= {f"{key}/{number}": x for number, x in enumerate(run(mxnet, key))}
    np.savez_compressed(PATH, names=np.array(sorted(public_names(mxnet)), "S"), **results)
