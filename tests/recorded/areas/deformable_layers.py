"""Gluon's deformable layers: their names, their results and their gradients."""

import functools
import importlib

import numpy as np

PLAIN = {"channels": 3, "kernel_size": 3, "padding": 1}
GROUPED = {"channels": 2, "kernel_size": (2, 3), "strides": (2, 1), "dilation": (2, 1)}
GROUPED |= {"groups": 2, "num_deformable_group": 2, "in_channels": 4, "activation": "tanh"}
GROUPED |= {"use_bias": False, "offset_use_bias": False}


def run(mx, kind, settings, hybridized):
    """MXNet's CPU build has no gradient for the modulated layer, and prints it as any block."""
    random, is_plain = np.random.RandomState(0), kind == "DeformableConvolution"
    with mx.name.NameManager():
        layer = getattr(importlib.import_module(f"{mx.__name__}.gluon.contrib.cnn"), kind)(
            **settings
        )
        names = layer(mx.sym.var("data")).get_internals().list_outputs()
    layer.initialize(mx.init.One())
    layer.hybridize(hybridized)
    x = mx.nd.array(random.randn(1, 4, 5, 4))
    results = [layer(x)]
    parameters = layer.collect_params()
    for parameter in parameters.values():
        parameter.set_data(mx.nd.array(random.uniform(-0.3, 0.3, parameter.shape)))
    x.attach_grad()
    with mx.autograd.record():
        results.append(layer(x))
    words = [*names, *parameters.keys(), *layer._collect_params_with_prefix()]
    if is_plain:
        results[-1].backward(mx.nd.array(random.randn(*results[-1].shape)))
        results += [x.grad, *(parameter.grad() for parameter in parameters.values())]
        words.append(repr(layer))
    return [np.array(words), *(result.asnumpy() for result in results)]


SCENARIOS = {
    f"{kind} {name}": functools.partial(run, kind=kind, settings=settings, hybridized=hybridized)
    for kind in ("DeformableConvolution", "ModulatedDeformableConvolution")
    for name, settings, hybridized in (("eager", PLAIN, False), ("hybridized", GROUPED, True))
}
