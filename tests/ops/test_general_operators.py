"""Limits, mistakes and meanings that the recorded results of the area `general` do not show."""

import numpy as np
import pytest
from scipy import special
from support import array, bind, train_step

import minigraph as mx

S, nd, x = mx.sym, mx.nd, mx.sym.var("x")
POSITIVES = np.geomspace(1e-30, 30, 200)
NEGATIVES = -np.arange(0.0625, 30, 0.375)
FRACTIONS = np.concatenate([np.geomspace(1e-30, 0.9, 300), 1 - np.geomspace(2**-24, 0.1, 99)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name, points",
    [
        ("gamma", np.concatenate([POSITIVES, NEGATIVES, [0, -0.0, -3, 200, np.inf, -np.inf]])),
        ("gammaln", np.concatenate([POSITIVES, NEGATIVES, [0, -3, 1e30, np.inf, np.nan]])),
        ("erfinv", np.concatenate([FRACTIONS, -FRACTIONS, [0, 1, -1, 1.5, np.nan, 1 - 2**-53]])),
    ],
)
def test_special_functions_over_their_range(name, points, dtype, backend):
    points, error = points.astype(dtype), 16 * np.finfo(dtype).eps
    wanted = getattr(special, name)(points.astype(float))
    found = getattr(nd, name)(array(points, dtype)).asnumpy()
    np.testing.assert_allclose(found, wanted.astype(dtype), error, error * (name == "gammaln"))


def test_the_slope_of_gammaln(backend):
    points = np.concatenate([POSITIVES, NEGATIVES, [1e300, -1e9 - 0.25]])
    executor = bind(S.gammaln(x), {"x": points})
    executor.forward(is_train=True)
    executor.backward(array(np.ones_like(points), "float64"))
    np.testing.assert_allclose(executor.grad_dict["x"].asnumpy(), special.psi(points), 1e-14, 1e-14)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda a: nd.gather_nd(a, array([[0], [3]])),
        lambda a: nd.gather_nd(a, array([[-3]])),
        lambda a: nd.scatter_nd(a, array([[0, 4]]), (4, 3)),
        lambda a: nd.contrib.index_copy(a, array([0, 2]), a),
        lambda a: nd.fill_element_0index(a, array([1, 1]), array([0, 3])),
        lambda a: nd.softmax_cross_entropy(a, array([0, -1])),
    ],
)
def test_an_index_out_of_range_is_named(mistake):
    with pytest.raises(mx.MXNetError, match=r"index -?\d is out of range for an axis of size"):
        mistake(nd.ones((2, 3)))


def test_a_label_outside_the_classes_of_an_svm():
    executor = S.SVMOutput(x, name="svm").simple_bind(mx.cpu(), x=(2, 3))
    with pytest.raises(mx.MXNetError, match="label 3 is outside"):
        executor.forward(is_train=True, svm_label=array([0, 3]))
        executor.backward()


def test_of_two_writes_to_one_place_the_later_stays(backend):
    values = array([2**62 + 1, 5, 7], "int64")
    found = nd.scatter_nd(values, array([[0, 2, 2]]), (4,))
    assert found.asnumpy().tolist() == [2**62 + 1, 0, 7, 0]


def test_a_position_that_its_type_cannot_hold_is_refused():
    places, shape = [[4097], [1]], (5000, 4096)
    assert nd.ravel_multi_index(array(places, "int32"), shape).asscalar() == 4097 * 4096 + 1
    with pytest.raises(mx.MXNetError, match="does not fit in float32"):
        nd.ravel_multi_index(array(places), shape)


def test_the_cross_entropy_of_a_hopeless_guess_is_not_capped():
    assert nd.softmax_cross_entropy(array([[0, -200], [0, -np.inf]]), array([1, 0])) == 200


def test_group_norm_with_a_value_for_each_channel(backend):
    data, gamma, beta = np.random.randn(2, 6, 5), np.random.randn(6), np.random.randn(6)
    groups = data.reshape(2, 2, -1)
    standard = (groups - groups.mean(2, keepdims=True)) / groups.std(2, keepdims=True)
    net = S.GroupNorm(x, S.var("gamma"), S.var("beta"), 2, eps=0)
    values = {"x": data, "gamma": gamma, "beta": beta}
    wanted = standard.reshape(data.shape) * gamma[:, None] + beta[:, None]
    np.testing.assert_allclose(train_step(bind(net, values))[0], wanted)
    mx.test_utils.check_numeric_gradient(net, values, dtype="float64")


def test_the_moments_of_equal_values(backend):
    mean, variance, gradient = train_step(bind(S.moments(x), {"x": np.full(7, 3e38, "float32")}))
    assert (mean, variance) == (np.float32(3e38), 0) and np.isfinite(gradient).all()


def test_batch_norm_with_relu_is_the_two_in_turn():
    values = {"x": np.random.randn(4, 3), "b_gamma": np.random.randn(3), "b_beta": np.zeros(3)}
    values |= {"b_moving_mean": np.zeros(3), "b_moving_var": np.ones(3)}
    attrs = {"fix_gamma": False, "name": "b"}
    nets = S.contrib.BatchNormWithReLU(x, **attrs), S.relu(S.BatchNorm(x, **attrs))
    np.testing.assert_equal(*(train_step(bind(net, values)) for net in nets))


def test_a_histogram_puts_a_value_on_an_edge_in_the_bin_above():
    edges = nd.linspace(0, 1, 11)
    counts, found = nd.histogram(nd.concat(edges, array([np.nan, 2]), dim=0), 10, (0, 1))
    assert counts.asnumpy().tolist() == [1] * 9 + [2]
    np.testing.assert_array_equal(found.asnumpy(), edges.asnumpy())


def test_all_finite_can_keep_an_earlier_answer():
    out = nd.ones(1)
    for values, wanted in ([1], 1), ([np.inf], 0), ([1], 0):
        assert nd.all_finite(array(values), init_output=False, out=out) is out and out == wanted
    assert nd.all_finite(array([1]), out=out) == 1
    with pytest.raises(mx.MXNetError, match="only for arrays"):
        S.all_finite(x, init_output=False)


def test_mistakes_in_the_functions():
    with pytest.raises(ValueError, match="3 equal parts"):
        nd.split_v2(nd.ones(4), 3)
    with pytest.raises(ValueError, match="needs a range"):
        S.histogram(x, 3)
    with pytest.raises(mx.MXNetError, match=r"must have \(4,\)"):
        nd.contrib.boolean_mask(nd.ones(4), nd.ones(3))


def test_a_state_of_a_cell_can_be_made_from_its_description():
    assert nd.zeros(**mx.gluon.rnn.GRUCell(4).state_info(2)[0]).shape == (2, 4)
