"""The model zoo: every network's layers and names, and the outputs of small ones of each kind.

tests/clients/compare_vision.py compares the outputs of all the networks, at their full size.
"""

import functools
import hashlib

import numpy as np

NAMES = [
    *("alexnet", "inceptionv3", "squeezenet1.0", "squeezenet1.1"),
    *(f"densenet{depth}" for depth in (121, 161, 169, 201)),
    *(f"mobilenet{version}{x}" for version in ("", "v2_") for x in (1.0, 0.75, 0.5, 0.25)),
    *(f"resnet{depth}_v{version}" for depth in (18, 34, 50, 101, 152) for version in (1, 2)),
    *(f"vgg{depth}{norm}" for depth in (11, 13, 16, 19) for norm in ("", "_bn")),
]
# With the size of an image. These are the families whose blocks have a forward of their own.
SMALL = {
    "basic 1": (lambda V: V.ResNetV1(V.BasicBlockV1, [1, 2], [4, 4, 8], 3), 16),
    "bottleneck 1": (lambda V: V.ResNetV1(V.BottleneckV1, [1, 2], [4, 8, 16], 3, True), 8),
    "basic 2": (lambda V: V.ResNetV2(V.BasicBlockV2, [1, 2], [4, 4, 8], 3, True), 8),
    "bottleneck 2": (lambda V: V.ResNetV2(V.BottleneckV2, [1, 2], [4, 8, 16], 3), 16),
    "dense": (lambda V: V.DenseNet(4, 2, [2, 1], 2, 0.1, 3), 56),
    "mobile 2": (lambda V: V.MobileNetV2(0.125, 3), 32),
}


def randomise(mx, net, seed=0):
    """Give values that keep a signal alive to the parameters, whose shapes must be known."""
    random = np.random.default_rng(seed)
    for name, param in net.collect_params().items():
        if isinstance(param, mx.gluon.Constant):
            continue
        values = random.random(param.shape, "float32") * 2 - 1
        if name.endswith("weight"):
            values *= np.sqrt(5 / np.prod(param.shape[1:]), dtype="float32")
        else:
            values = {"gamma": 0.8, "var": 1.2}.get(name.rpartition("_")[2], 0) + values / 4
        param.set_data(mx.nd.array(values))


def _digest(lines):
    return hashlib.sha1("\n".join(lines).encode()).hexdigest()


def _structure(mx, name):
    """Digests, as the text of all the networks takes megabytes."""
    with mx.name.NameManager():
        net = mx.gluon.model_zoo.vision.get_model(name, classes=7)
    params, blocks = net._collect_params_with_prefix(), []
    net.apply(blocks.append)
    starts = {
        key: type(x.init).__name__ if callable(x.init) else x.init for key, x in params.items()
    }
    found = (
        [f"{key} {x.name} {x.shape} {x.grad_req} {starts[key]}" for key, x in params.items()],
        [f"{type(block).__name__} {block.prefix}" for block in blocks],
        repr(net).splitlines(),
    )
    return [np.array([_digest(lines) for lines in found])]


def _output(mx, name):
    make, size = SMALL[name]
    net = make(mx.gluon.model_zoo.vision)
    images = mx.nd.array(np.random.RandomState(0).randn(2, 3, size, size))
    net.initialize()
    net.hybridize()
    net(images)
    randomise(mx, net)
    return [net(images).asnumpy()]


SCENARIOS = {
    **{name: functools.partial(_structure, name=name) for name in NAMES},
    **{name: functools.partial(_output, name=name) for name in SMALL},
}
