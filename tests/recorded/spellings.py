"""Run each line of spellings.txt, and print what it gave as JSON.

To record, under real MXNet and from tests/: python recorded/spellings.py > recorded/spellings.json
"""

import copy
import inspect
import json
import pickle
import warnings
from pathlib import Path

import mxnet as mx
import numpy as np


def module():
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc")
    made = mx.mod.Module(mx.sym.SoftmaxOutput(net, name="softmax"))
    made.bind([("data", (2, 4))], [("softmax_label", (2,))])
    made.init_params()
    made.init_optimizer()
    made.forward_backward(mx.io.DataBatch([mx.nd.ones((2, 4))], [mx.nd.zeros(2)]))
    return made


def outcome(line):
    scope = {"mx": mx, "np": np, "copy": copy, "pickle": pickle, "module": module}
    scope["x"] = mx.nd.arange(6).reshape((2, 3))
    try:
        exec(line, scope)
    except Exception as error:
        is_lacking = "does not offer" in str(error) or "minigraph lacks" in str(error)
        return "not offered" if is_lacking else "an error"
    result = scope["r"]
    if "does not offer" in repr(result):
        return "not offered"
    if inspect.ismodule(result) or callable(result):
        return "a module" if inspect.ismodule(result) else "a function or class"
    return type(result).__name__ if " object at " in str(result) else str(result)[:70]


warnings.simplefilter("ignore")
lines = Path(__file__).with_name("spellings.txt").read_text().splitlines()
print(json.dumps([outcome(line) for line in lines], indent=0))
