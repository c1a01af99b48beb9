"""What the tests of plots, pages and their commands share."""

import json
import shutil
from xml.etree import ElementTree

import pytest

import minigraph as mx

S = mx.sym
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def texts(svg):
    return [x.text for x in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def small_net():
    net = S.Convolution(S.Variable("data"), kernel=(3, 3), pad=(1, 1), num_filter=4, name="conv")
    return S.FullyConnected(S.relu(net * 2, name="act"), num_hidden=5, name="fc")


def save_with_missing_operators(path):
    """data, fc, boxes (an unknown operator with two outputs), sum, and mine (a Custom)."""
    net = S.FullyConnected(S.Variable("data"), num_hidden=4, name="fc")
    halves = S.split(net, num_outputs=2, name="boxes")
    document = json.loads(S.relu(S.elemwise_add(*halves, name="sum"), name="mine").tojson())
    nodes = {node["name"]: node for node in document["nodes"]}
    nodes["boxes"].update(op="_contrib_Regions", attrs={"ratios": "(0.5, 1)"})
    nodes["mine"].update(op="Custom", attrs={"op_type": "not_registered"})
    path.write_text(json.dumps(document))
    return path
