"""The RNN operator on random parameters. This runs under MXNet too."""

import functools
import os

import numpy as np
from recorded.operators import Draw, scenarios

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}


def with_mkldnn(scenarios):
    """MXNet's RNN fails with MKLDNN switched off. It reads the switch once, so record these in a
    process of their own."""

    def run(scenario, mx):
        if mx.__name__ == "mxnet":
            os.environ["MXNET_MKLDNN_ENABLED"] = "1"
        return scenario(mx)

    return {name: functools.partial(run, scenario) for name, scenario in scenarios.items()}


def _rnn(mode, layers, bidirectional, projection=None):
    def recipe(S, d):
        steps, batch, features, units = d.int(1, 5), d.int(1, 3), d.int(2, 4), d.int(3, 5)
        sides, size, rows = 1 + bidirectional, projection or units, GATES[mode] * units
        widths = [features] + [sides * size] * (layers - 1)
        count = sides * sum(rows * (n + size + 2) + (projection or 0) * units for n in widths)
        inputs = [d.var((steps, batch, features)), d.var((count,), -0.6, 0.6)]
        inputs += [d.var((layers * sides, batch, n)) for n in [size, units][: 1 + (mode == "lstm")]]
        return S.RNN(
            *inputs,
            mode=mode,
            state_size=units,
            num_layers=layers,
            bidirectional=bidirectional,
            projection_size=projection,
            state_outputs=d.pick(True, True, bool(projection)),
        )

    return recipe


def _projected(layers, bidirectional):
    """MXNet runs a projection only in inference, and crashes without state_outputs."""

    def scenario(mx):
        d = Draw(mx, f"projected {layers} {bidirectional}")
        net = _rnn("lstm", layers, bidirectional, projection=2)(mx.sym, d)
        arrays = {name: mx.nd.array(value) for name, value in d.values.items()}
        return [each.asnumpy() for each in net.bind(mx.current_context(), arrays).forward()]

    return scenario


def _shapes(mx):
    """The sizes of joined weights follow from the data, in both directions at once."""
    S = mx.sym
    shapes = {"l_i2h": (12, 0), "l_h2h": (12, 3), "r_i2h": (12, 0), "r_h2h": (12, 3), "bias": (48,)}
    parts = [S.var(name, shape=shape).reshape(-1) for name, shape in shapes.items()]
    joined, state = S._internal._rnn_param_concat(*parts, dim=0), S.zeros((2, 0, 3))
    attrs = {"state_size": 3, "num_layers": 1, "bidirectional": True, "state_outputs": True}
    net = S.RNN(S.var("data"), joined, state, mode="lstm", name="rnn", **attrs)
    arguments, outputs, _ = net.infer_shape(data=(5, 2, 7))
    attrs["num_layers"] = 3
    deep = S.RNN(S.var("data"), mode="lstm", projection_size=2, **attrs).infer_shape(data=(5, 2, 7))
    found = net.list_arguments(), net.list_outputs(), *arguments, *outputs, *deep[0], *deep[1]
    return [np.array(each) for each in found]


RECIPES = {
    **{
        f"{mode} {layers} {'both ways' if bidirectional else 'one way'}": _rnn(
            mode, layers, bidirectional
        )
        for mode in GATES
        for layers, bidirectional in [(1, False), (3, False), (1, True), (2, True)]
    },
    "param_concat": lambda S, d: S._internal._rnn_param_concat(d.var((3,)), d.var((5,)), dim=0),
}
SCENARIOS = with_mkldnn(
    {
        **scenarios(RECIPES, draws=2),
        **{f"projected {n} {both}": _projected(n, both) for n in (1, 2) for both in (False, True)},
        "shapes": _shapes,
    }
)
