"""The table of element types agrees with NumPy, with MXNet's files and with the C header."""

import json

import numpy as np
import pytest

import minigraph as mx
from minigraph.base import DTYPES, ELEMENT_TYPES, is_floating
from minigraph.codegen.render import HEADERS

MXNET_CODES = ["float32", "float64", "float16", "uint8", "int32", "int8", "int64"]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_row_describes_its_type(dtype):
    row = ELEMENT_TYPES[dtype]
    assert is_floating(dtype) == np.issubdtype(dtype, np.floating)
    assert is_floating(row.working) and np.can_cast(dtype, row.working)
    assert is_floating(row.accumulator) == row.is_floating and np.can_cast(dtype, row.accumulator)
    assert f" {row.c_name};" in (HEADERS / "scalar.h").read_text()


@pytest.mark.parametrize("code, name", list(enumerate(MXNET_CODES)))
def test_a_variable_saves_its_type_under_mxnets_number(code, name):
    text = mx.sym.Variable("x", dtype=name).tojson()
    assert json.loads(text)["nodes"][0]["attrs"]["__dtype__"] == str(code)
    assert mx.sym.load_json(text).infer_type()[0] == [np.dtype(name)]


def test_an_unknown_number_is_refused():
    with pytest.raises(mx.MXNetError, match="__dtype__ cannot be '99'"):
        mx.sym.Variable("x", __dtype__="99").infer_type()
