"""Agreement with MXNet's interface, and with NumPy, DLPack and NetworkX."""

import io
import json
import operator

import networkx
import numpy as np
import pytest

import minigraph as mx

X = mx.sym.Variable("x")


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
@pytest.mark.parametrize("other", [np.array([1.0, 3.0]), [1.0, 3.0], (1.0, 3.0)], ids=type)
def test_equality_with_numpy_is_never_a_bare_false(compare, other):
    """MXNet raises TypeError too. A False would pass for an accuracy of 0."""
    ours = mx.nd.array([1, 2])
    for pair in (ours, other), (other, ours):
        with pytest.raises(TypeError, match="use asnumpy"):
            compare(*pair)
    assert ours not in (None, "text") and ours in {ours}


def test_from_dlpack_shares_with_a_producer_of_unversioned_capsules():
    """NumPy marks what comes from one as read-only, which must not make it a silent copy."""
    values = np.zeros(2, np.float32)

    class Producer:
        def __dlpack__(self, stream=None):
            return values.__dlpack__()

        def __dlpack_device__(self):
            return 1, 0

    shared = mx.nd.from_dlpack(Producer())
    values[0] = 5
    assert shared.asnumpy()[0] == 5


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="it has no versions")
def test_a_read_only_capsule_is_not_written_through():
    values = np.zeros(2, np.float32)
    values.flags.writeable = False
    mx.nd.from_dlpack(values.__dlpack__(max_version=(1, 0)))[:] = 1
    assert not values.any()


@pytest.mark.parametrize("write", [networkx.write_graphml, networkx.write_graphml_xml])
def test_networkx_can_write_an_exported_symbol(write):
    graph = mx.sym.FullyConnected(X, num_hidden=2).to_networkx()
    for each in graph, graph.copy():
        assert each.nodes[3]["attrs"] == {"num_hidden": "2"}
        file = io.BytesIO()
        write(each, file)
        read = networkx.parse_graphml(file.getvalue())
        assert json.loads(read.nodes["3"]["attrs"]) == {"num_hidden": "2"}
        assert json.loads(read.graph["outputs"]) == [[3, 0]]


@pytest.mark.parametrize(
    "name, dtype", [("uniform", "float64"), ("normal", np.float16), ("randint", "int64")]
)
def test_a_random_symbol_takes_its_type_fourth(name, dtype):
    """It may also follow a context, as it does in the operator."""
    draw = getattr(mx.sym.random, name)
    for net in draw(0, 1, (2,), dtype), draw(0, 1, (2,), mx.cpu(), dtype):
        assert net.infer_type()[1] == [np.dtype(dtype)]
    assert draw(0, 1, (2,), mx.cpu()).infer_shape()[1] == [(2,)]


def test_broadcast_like_adds_leading_axes():
    """The method does so in MXNet, though the operator does not."""
    row, other = mx.nd.array([1, 2, 3]), mx.nd.ones((2, 3))
    for result in row.broadcast_like(other), row.broadcast_like(rhs=other):
        assert result.asnumpy().tolist() == [[1, 2, 3]] * 2
    assert mx.nd.ones(1).broadcast_like(other, lhs_axes=0, rhs_axes=1).shape == (3,)


def test_keywords_that_mxnet_takes():
    for make in mx.nd.zeros, mx.nd.ones, mx.nd.random.uniform, mx.nd.random.normal:
        assert make(shape=2, name="values").shape == (2,)
    assert mx.nd.random.randint(3, 4, name="values").asscalar() == 3
    assert mx.nd.power(base=2, exp=mx.nd.array([3])).asscalar() == 8
    assert mx.sym.pow(base=X, exp=2).eval(x=mx.nd.array([3]))[0].asscalar() == 9


def test_sparse_zeros_fill_out():
    out = mx.nd.ones((2, 2)).tostype("csr")
    assert mx.nd.zeros((2, 2), stype="csr", out=out) is out and not out.asnumpy().any()


def test_draws_with_arrays_for_parameters_go_to_the_context():
    low = mx.nd.zeros(2)
    for draw in mx.nd.random.uniform, mx.nd.random.normal:
        assert draw(low, low + 1, ctx=mx.cpu(1)).context == mx.cpu(1)


def test_reshape_refuses_two_shapes():
    with pytest.raises(ValueError, match="two shapes"):
        mx.nd.ones(4).reshape(2, 2, shape=(4,))


@pytest.mark.parametrize("bounds", [(2**62 + 1, 2**62 + 6, 2), (5, -2, -3), (3, 1, 1)])
def test_a_range_of_int64_is_exact(bounds):
    assert mx.nd.arange(*bounds, dtype="int64").asnumpy().tolist() == list(range(*bounds))


def test_hybridize_warns_of_a_keyword_that_mxnet_lacks():
    with pytest.warns(UserWarning, match="use 'static_alloc'") as said:
        mx.gluon.SymbolBlock(X + 1, [X]).hybridize(static_shape=True, static_aloc=True)
    assert len(said) == 1
