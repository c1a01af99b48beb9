"""One step of training with Gluon. minigraph and MXNet run the same code."""

from __future__ import annotations

from typing import Any

import numpy as np
from cases import Case

from peers import Prepared

# So small a rate keeps the values ordinary, however many steps are timed.
OPTIMIZER = {"learning_rate": 1e-4, "momentum": 0.9, "wd": 1e-4}


def _network(mx: Any, name: str, classes: int) -> Any:
    if name != "mlp":
        return mx.gluon.model_zoo.vision.get_model(name, classes=classes, prefix="net_")
    net, dense = mx.gluon.nn.HybridSequential("net_"), mx.gluon.nn.Dense
    with net.name_scope():
        net.add(dense(128, "relu"), dense(64, "relu"), dense(classes))
    return net


def prepare_training(mx: Any, case: Case) -> Prepared:
    """The case's symbol is the name of a network, and its group is the way to run it."""
    size, classes = case.output_shape
    data = mx.nd.array(case.values()["data"])
    label = mx.nd.array(np.arange(size) % classes)
    net, measure = _network(mx, case.symbol, classes), mx.gluon.loss.SoftmaxCrossEntropyLoss()
    net.initialize()
    net(data)
    parameters = net.collect_params()
    shapes = {name: list(each.shape) for name, each in parameters.items()}
    for name, value in case._replace(shapes=shapes).values().items():
        parameters[name].set_data(mx.nd.array(value))
    losses = []

    if case.group == "module":
        symbol = mx.sym.MakeLoss(measure(net(mx.sym.var("data")), mx.sym.var("label")))
        module = mx.mod.Module(symbol, label_names=["label"])
        module.bind([("data", data.shape)], [("label", label.shape)])
        values = {name: each.data() for name, each in parameters.items()}
        states = {name: values.pop(name) for name in symbol.list_auxiliary_states()}
        module.set_params(values, states)
        module.init_optimizer(optimizer_params=OPTIMIZER)
        batch = mx.io.DataBatch([data], [label])

        def step() -> Any:
            module.forward_backward(batch)
            module.update()
            return module.get_outputs()[0]
    else:
        if case.group == "hybridized":
            for block in net, measure:
                block.hybridize(static_alloc=True, static_shape=True)  # MXNet's fastest way
        trainer = mx.gluon.Trainer(parameters, "sgd", OPTIMIZER)

        def step() -> Any:
            with mx.autograd.record():
                loss = measure(net(data), label)
            loss.backward()
            trainer.step(size)
            return loss

    def run() -> None:
        losses[:] = [step()]
        mx.nd.waitall()

    def results() -> list[Any]:
        """The loss after one step has been taken, so that the gradients count too."""
        run()
        return [losses[0].asnumpy()]

    return run, results
