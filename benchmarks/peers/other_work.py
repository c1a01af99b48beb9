"""The work that is not a convolutional network. minigraph and MXNet run the same code."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from cases import CALLS, HEADS, Case, new_shape

from peers import Prepared
from peers.symbolic import prepare_symbolic

Arrays = dict[str, Any]


def _add(mx: Any, given: Arrays) -> Callable[[], Any]:
    data = given["data"]
    return lambda: [data + data for _ in range(CALLS)][-1]


def _new_shapes(mx: Any, given: Arrays) -> Callable[[], Any]:
    shapes = map(new_shape, itertools.count())
    return lambda: [mx.nd.relu(mx.nd.ones(next(shapes))) for _ in range(CALLS)][-1]


def _trained(
    mx: Any, net: Any, given: Arrays, optimizer: str, **settings: float
) -> Callable[[], Any]:
    """A step of Module's training. The outputs are returned as they were before the update."""
    parameters = {name: x for name, x in given.items() if name not in ("data", "label")}
    module = mx.mod.Module(net, label_names=["label"])
    module.bind([("data", given["data"].shape)], [("label", given["label"].shape)])
    module.set_params(parameters, {})
    module.init_optimizer(kvstore=None, optimizer=optimizer, optimizer_params=settings)
    batch = mx.io.DataBatch([given["data"]], [given["label"]])

    def step() -> Any:
        module.forward_backward(batch)
        module.update()
        return module.get_outputs()[0]

    return step


def _mlp(mx: Any, given: Arrays) -> Callable[[], Any]:
    net = mx.sym.Variable("data")
    for layer in "first", "second", "last":
        net = mx.sym.FullyConnected(net, num_hidden=len(given[f"{layer}_bias"]), name=layer)
        net = net if layer == "last" else mx.sym.relu(net)
    net = mx.sym.SoftmaxOutput(net, mx.sym.Variable("label"))
    return _trained(mx, net, given, "sgd", learning_rate=1e-4, momentum=0.9)


def _embedding(mx: Any, given: Arrays) -> Callable[[], Any]:
    rows, width = given["table_weight"].shape
    words = mx.sym.Variable("data")
    net = mx.sym.Embedding(words, input_dim=rows, output_dim=width, sparse_grad=True, name="table")
    net = mx.sym.LinearRegressionOutput(net, mx.sym.Variable("label"))
    return _trained(mx, net, given, "adam", learning_rate=1e-5)


_WORK: dict[str, Callable[[Any, Arrays], Callable[[], Any]]] = {
    "add": _add,
    "new shapes": _new_shapes,
    "softmax": lambda mx, given: lambda: mx.nd.softmax(given["data"]),
    "topk": lambda mx, given: lambda: mx.nd.topk(given["data"], k=5, ret_typ="value"),
    "dense": lambda mx, x: lambda: mx.nd.FullyConnected(**x, num_hidden=len(x["bias"])),
    "mlp": _mlp,
    "embedding": _embedding,
}


def encoder_layer(mx: Any, shapes: dict[str, list[int]]) -> Any:
    """A Transformer's layer, with the attention products that GluonNLP uses."""
    S, data = mx.sym, mx.sym.Variable("data")

    def dense(x: Any, name: str) -> Any:
        return S.FullyConnected(x, num_hidden=shapes[f"{name}_bias"][0], flatten=False, name=name)

    projected = dense(data, "qkv")
    scores = S.contrib.interleaved_matmul_selfatt_qk(projected, heads=HEADS)
    mixed = S.contrib.interleaved_matmul_selfatt_valatt(projected, S.softmax(scores), heads=HEADS)
    middle = S.LayerNorm(data + dense(mixed, "out"), name="first")
    return S.LayerNorm(middle + dense(S.relu(dense(middle, "up")), "down"), name="second")


def prepare_other(mx: Any, case: Case) -> Prepared:
    if case.symbol == "encoder":
        symbol = encoder_layer(mx, case.shapes).tojson()
        return prepare_symbolic(mx, case._replace(symbol=symbol), gpu=False)
    work = _WORK[case.symbol](mx, {name: mx.nd.array(x) for name, x in case.values().items()})
    found = []

    def run() -> None:
        found[:] = [work()]
        mx.nd.waitall()

    def results() -> list[Any]:
        """Of a second call, so that an update counts too."""
        run()
        return [found[0].asnumpy()]

    return run, results
