"""Any damage to a file gives a value that works, or an MXNetError. The examples are seeded."""

import contextlib
import io
import json
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.operators import BUILT_IN
from support.samples import ARRAYS, STATE, SYMBOL

import minigraph as mx
from minigraph.formats.table import read_table
from minigraph.graph.attributes import parameters
from minigraph.graph.registry import OPERATORS

pytestmark = pytest.mark.filterwarnings("error")
many = settings(max_examples=250)

EDGES = [0, 1, 2, 3, -1, 33, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63)]
PATCHES = st.binary(max_size=3) | st.sampled_from(
    [struct.pack("<q", edge)[:size] for edge in EDGES for size in (4, 8)]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=4) | st.sampled_from(EDGES),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=5,
)


@st.composite
def damaged(draw, content):
    """Bytes overwritten, put in or cut out."""
    result = bytearray(content)
    for _ in range(draw(st.integers(1, 3))):
        at, patch = draw(st.integers(0, len(content))), draw(PATCHES)
        result[at : at + draw(st.sampled_from([len(patch)] * 5 + [0, 9, 10**6]))] = patch
    return bytes(result)


@st.composite
def altered(draw, text):
    """Sound JSON, with one part replaced or removed."""
    document = parent = json.loads(text)
    while True:
        key = draw(st.sampled_from(list(parent if type(parent) is dict else range(len(parent)))))
        if type(parent[key]) not in (dict, list) or not parent[key] or not draw(st.integers(0, 4)):
            break
        parent = parent[key]
    parent[key] = draw(VALUES)
    if not draw(st.integers(0, 9)):
        del parent[key]
    return json.dumps(document).encode()


@st.composite
def any_operator(draw):
    """A graph of one operator, with any values for its attributes and its inputs' shapes."""
    name = draw(st.sampled_from([x for x in BUILT_IN if parameters(OPERATORS[x])]))
    plausible = st.integers(-1, 4) | st.lists(st.integers(-1, 4), max_size=4)
    keys = st.sampled_from(list(parameters(OPERATORS[name])))
    attrs = draw(st.dictionaries(keys, plausible | VALUES, max_size=4))
    shapes = draw(st.lists(plausible, min_size=1, max_size=3))
    nodes = [
        {"op": "null", "name": f"x{n}", "attrs": {"__shape__": shape}}
        for n, shape in enumerate(shapes)
    ]
    inputs = [[n, 0] for n in range(len(nodes))]
    nodes.append({"op": name, "name": "y", "attrs": attrs, "inputs": inputs})
    return json.dumps({"nodes": nodes, "heads": [[len(inputs), 0]]}).encode()


@many
@given(damaged(SYMBOL.encode()) | altered(SYMBOL) | any_operator())
def test_symbol_json(content):
    try:
        net = mx.sym.load_json(content)
    except mx.MXNetError:
        return
    assert mx.sym.load_json(net.tojson().encode()).tojson() == net.tojson()
    with contextlib.suppress(mx.MXNetError):
        assert len(net.infer_shape_partial()[1]) == len(net.infer_type_partial()[1]) == len(net)


@many
@given(damaged(ARRAYS))
def test_params(content):
    try:
        arrays = mx.nd.load_frombuffer(content)
    except mx.MXNetError:
        return
    for value in arrays.values() if isinstance(arrays, dict) else arrays:
        assert value.stype != "default" or value.size <= len(content)
        assert max(value.size, *value.shape, 0) > 10**6 or value.asnumpy().shape == value.shape


FIRST, HEADER, REST = STATE.split(b"\n", 2)


@given(damaged(STATE) | altered(HEADER).map(lambda line: b"\n".join([FIRST, line, REST])))
def test_optimizer_state(content):
    updater = mx.optimizer.get_updater(mx.optimizer.Adam())
    try:
        updater.set_states(content)
    except mx.MXNetError:
        return
    assert updater.optimizer.num_update >= 0 and 0 <= np.random.rand() < 1


@many
@given(damaged(b'a;b\r\n1,5;2\r\n"3";4e1\r\n') | st.text('01.,;\t \n"#e-').map(str.encode))
def test_tables(content):
    with contextlib.suppress(mx.MXNetError):
        assert read_table(io.BytesIO(content), 2).shape[1:] == (2,)
