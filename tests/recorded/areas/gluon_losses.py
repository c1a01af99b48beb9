"""Gluon's losses, its utilities and the contributed layers, forward and backward."""

import functools
import warnings

import numpy as np
from recorded.operators import Draw


def _real(*shape, low=-2, high=2):
    return lambda random: random.uniform(low, high, shape)


def _among(values, *shape):
    return lambda random: random.choice(values, shape)


def _given(*values):
    return lambda random: np.array(values)


def _chance(*shape):
    return _real(*shape, low=0.05, high=0.95)


PRED, SIGNS, ROWS = _real(4, 3), _among([-1, 1], 4, 3), _chance(4, 1)
CTC_LABELS = _given([0, 1, -1], [2, 2, 1])
# A block's class, its arguments and its inputs. Gradients are taken for the first of those.
LOSSES = {
    "L1": ("L1Loss", {}, PRED, _real(12)),
    "L1 weighted": ("L1Loss", {"weight": 0.3, "batch_axis": 1}, PRED, PRED, ROWS),
    "L2": ("L2Loss", {}, _real(4, 1), _real(4)),
    "L2 of a vector": ("L2Loss", {}, _real(4), _real(4)),
    "L2 weighted": ("L2Loss", {"weight": 3}, PRED, PRED, ROWS),
    "Huber": ("HuberLoss", {"rho": 1.5}, PRED, PRED, ROWS),
    "hinge": ("HingeLoss", {"margin": 0.5}, PRED, SIGNS),
    "squared hinge": ("SquaredHingeLoss", {"weight": 2}, PRED, SIGNS, ROWS),
    "logistic": ("LogisticLoss", {}, _real(4, 3, low=-200, high=200), SIGNS),
    "logistic binary": ("LogisticLoss", {"label_format": "binary"}, PRED, _among(2, 4, 3)),
    "BCE": ("SigmoidBCELoss", {}, PRED, _chance(4, 3)),
    "BCE weighted": ("SigmoidBCELoss", {}, PRED, _among(2, 4, 3), ROWS, _chance(1, 3)),
    "BCE of chances": ("SigmoidBCELoss", {"from_sigmoid": True}, _chance(4, 3), _among(2, 4, 3)),
    "BCE of chances, weighted": (
        *("SigmoidBCELoss", {"from_sigmoid": True}),
        *(_chance(4, 3), _chance(4, 3), ROWS, _chance(1, 3)),
    ),
    "softmax": ("SoftmaxCELoss", {}, PRED, _among(3, 4), ROWS),
    "softmax of pixels": ("SoftmaxCELoss", {"axis": 1}, _real(2, 3, 4, 5), _among(3, 2, 4, 5)),
    "softmax dense": ("SoftmaxCELoss", {"sparse_label": False}, PRED, _chance(4, 3)),
    "softmax of logs": ("SoftmaxCELoss", {"from_logits": True}, PRED, _among(3, 4, 1)),
    "KL": ("KLDivLoss", {}, PRED, _among([0, 0.5], 4, 3)),
    "KL of scores": ("KLDivLoss", {"from_logits": False, "axis": 0}, PRED, _chance(4, 3), ROWS),
    "CTC": ("CTCLoss", {}, _real(2, 6, 4), CTC_LABELS),
    "CTC by time": (
        *("CTCLoss", {"layout": "TNC", "label_layout": "TN", "weight": 2}),
        *(_real(6, 2, 4), _among(3, 3, 2), _given(5, 6), _given(2, 3), _chance(2)),
    ),
    "CTC with lengths": ("CTCLoss", {}, _real(2, 6, 4), CTC_LABELS, _given(4, 6)),
    "triplet": ("TripletLoss", {"margin": 2, "weight": 0.5}, PRED, PRED, _real(12)),
    "Poisson": ("PoissonNLLLoss", {}, PRED, _among(5, 4, 3), ROWS),
    "Poisson of rates": ("PoissonNLLLoss", {"from_logits": False}, _chance(4, 3), _among(5, 4, 3)),
    "cosine": ("CosineEmbeddingLoss", {"margin": -0.2}, PRED, PRED, _given(1, -1, -1, 1), ROWS),
    "SDML": ("SDMLLoss", {"smoothing_parameter": 0.2}, PRED, PRED),
}
LAYERS = {
    "shuffle 1": ("PixelShuffle1D", {"factor": 3}, _real(2, 6, 4)),
    "shuffle 2": ("PixelShuffle2D", {"factor": (2, 3)}, _real(1, 12, 3, 2)),
    "shuffle 3": ("PixelShuffle3D", {"factor": (2, 1, 3)}, _real(1, 12, 2, 3, 2)),
    "shuffle 3 evenly": ("PixelShuffle3D", {"factor": 2}, _real(1, 8, 1, 2, 3)),
    "sync": ("SyncBatchNorm", {"num_devices": 1, "momentum": 0.5}, _real(3, 2, 4, 4)),
}


def _run(mx, name, hybrid):
    kind, arguments, *makers = {**LOSSES, **LAYERS}[name]
    random = Draw(mx, name).random
    with mx.name.NameManager():
        block = getattr(mx.gluon.loss if name in LOSSES else mx.gluon.contrib.nn, kind)(**arguments)
    block.initialize()
    # MXNet cannot hybridize this one, and so gives its eager results for both.
    block.hybridize(hybrid and (kind != "SDMLLoss" or mx.__name__ != "mxnet"))
    inputs = [mx.nd.array(make(random)) for make in makers]
    inputs[0].attach_grad()
    with mx.autograd.record():
        output = block(*inputs)
    output.backward(mx.nd.array(random.randn(*output.shape)))
    params = block.collect_params()
    arrays = output, inputs[0].grad, *(each.data() for each in params.values())
    return [np.array([block.name, repr(block), *params]), *(each.asnumpy() for each in arrays)]


def _stirling(mx):
    """MXNet can neither record nor hybridize it."""
    loss = mx.gluon.loss.PoissonNLLLoss(compute_full=True)
    return [loss(mx.nd.array([[0.5, -1, 2]]), mx.nd.array([[1, 2, 7]])).asnumpy()]


def _concurrent(mx, kind):
    nn, random = mx.gluon.nn, Draw(mx, "concurrent").random
    net = getattr(mx.gluon.contrib.nn, kind)(axis=0)
    net.add(nn.Activation("tanh"), mx.gluon.contrib.nn.Identity(), nn.Activation("relu"))
    net.hybridize(kind != "Concurrent")  # MXNet loses the gradient of a lone hybridized Identity
    x = mx.nd.array(random.randn(2, 3))
    x.attach_grad()
    with mx.autograd.record():
        y = net(x)
    y.backward(mx.nd.array(random.randn(6, 3)))
    return [y.asnumpy(), x.grad.asnumpy()]


def _sparse_embedding(mx):
    layer = mx.gluon.contrib.nn.SparseEmbedding(6, 2, prefix="words_")
    layer.initialize(mx.init.Constant(0.5))
    trainer = mx.gluon.Trainer(layer.collect_params(), "sgd", {"learning_rate": 0.1, "wd": 0.5})
    for words in [4, 1, 4], [1, 2, 0]:
        with mx.autograd.record():
            y = layer(mx.nd.array(words))
        y.backward(mx.nd.arange(6).reshape((3, 2)))
        gradient = layer.weight.grad().copy()
        trainer.step(1)
    arrays = y, gradient, gradient.indices, layer(mx.nd.arange(6))
    return [np.array([repr(layer), gradient.stype]), *(each.asnumpy() for each in arrays)]


def _split(mx):
    data, utils = mx.nd.arange(56).reshape((7, 4, 2)), mx.gluon.utils
    parts = utils.split_data(data, 3, even_split=False) + utils.split_data(data, 2, batch_axis=1)
    parts += utils.split_and_load(data.asnumpy(), [mx.cpu(0), mx.cpu(1)], batch_axis=2)
    return [np.array([str(x.context) for x in parts[-2:]]), *(x.asnumpy() for x in parts)]


def _clip(mx, max_norm, check):
    random = Draw(mx, "clip").random
    arrays = [mx.nd.array(random.randn(*shape)) for shape in ((3, 4), (5,), (2, 3, 2))]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        norm = mx.gluon.utils.clip_global_norm(arrays, max_norm, check)
    return [np.array(norm) if check else norm.asnumpy(), *(x.asnumpy() for x in arrays)]


SCENARIOS = {
    **{
        f"{name} {mode}": functools.partial(_run, name=name, hybrid=mode == "hybridized")
        for name in (*LOSSES, *LAYERS)
        for mode in ("eager", "hybridized")
    },
    **{x: functools.partial(_concurrent, kind=x) for x in ("Concurrent", "HybridConcurrent")},
    **{
        f"clip to {limit}, {check}": functools.partial(_clip, max_norm=limit, check=check)
        for limit in (2, 20)
        for check in (True, False)
    },
    "sparse embedding": _sparse_embedding,
    "Poisson in full": _stirling,
    "split": _split,
}
