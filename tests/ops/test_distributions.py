"""Random operators, by their distributions. The seed is fixed, so no test fails by chance."""

import itertools

import numpy as np
import pytest
from scipy import stats
from support import array, bind

import minigraph as mx

S, nd = mx.sym, mx.nd
COUNT, UNLIKELY = 4000, 1e-4
# The function's name, its parameters, and SciPy's distribution for them.
LAWS = {
    "uniform": ([(-1, 3), (5, 6)], lambda low, high: stats.uniform(low, high - low)),
    "normal": ([(1, 2), (-5, 0.1)], stats.norm),
    "exponential": ([(4,), (0.25,)], lambda scale: stats.expon(0, scale)),
    "gamma": ([(0.3, 2), (40, 0.5)], lambda alpha, beta: stats.gamma(alpha, 0, beta)),
    "poisson": ([(0.5,), (300,)], stats.poisson),
    "negative_binomial": ([(3, 0.25), (20, 0.75)], stats.nbinom),
    "generalized_negative_binomial": (
        [(2, 0.5), (7, 0)],
        lambda mu, a: stats.nbinom(1 / a, 1 / (1 + a * mu)) if a else stats.poisson(mu),
    ),
}


def assert_drawn_from(draws, law):
    """A discrete draw is spread over its step of the distribution function, to make it uniform."""
    values = draws.asnumpy().ravel().astype(float)
    levels = law.cdf(values)
    if hasattr(law, "pmf"):
        assert (values % 1 == 0).all()
        levels -= law.pmf(values) * np.random.rand(len(values))
    assert stats.kstest(levels, "uniform").pvalue > UNLIKELY
    assert stats.pearsonr(levels[1:], levels[:-1]).pvalue > UNLIKELY


@pytest.mark.parametrize("name", LAWS)
def test_numbers_as_parameters(name):
    settings, law = LAWS[name]
    for each in settings:
        assert_drawn_from(getattr(mx.random, name)(*each, COUNT), law(*each))
    assert_drawn_from(getattr(S.random, name)(*each, COUNT).eval()[0], law(*each))


@pytest.mark.parametrize("name", LAWS)
def test_arrays_and_symbols_as_parameters(name):
    settings, law = LAWS[name]
    given = {f"x{n}": array(column) for n, column in enumerate(zip(*settings, strict=True))}
    net = getattr(S.random, name)(*map(S.var, given), shape=(2, COUNT // 2))
    eager = getattr(nd.random, name)(*given.values(), shape=(2, COUNT // 2))
    for draws in eager, *S.load_json(net.tojson()).eval(**given):
        assert draws.shape == (2, 2, COUNT // 2)
        for row, each in zip(draws, settings, strict=True):
            assert_drawn_from(row, law(*each))


@pytest.mark.parametrize("name", LAWS)
def test_draws_like_an_array(name):
    (each, _), law = LAWS[name]
    parameters = [1 / each[0]] if name == "exponential" else each
    draws = getattr(mx.random, f"{name}_like")(nd.zeros((2, COUNT), dtype="float64"), *parameters)
    assert (draws.shape, draws.dtype) == ((2, COUNT), np.float64)
    assert_drawn_from(draws, law(*each))


def test_draws_follow_from_the_key_alone(monkeypatch):
    def two_of_each():
        yield from (getattr(S.random, name)(*LAWS[name][0][0], COUNT) for name in LAWS)
        yield S.random.shuffle(S.arange(COUNT))
        yield S.random.multinomial(S.ones(9), COUNT, False)

    net, runs = S.Group([*two_of_each(), *two_of_each()]), []
    for backend in "native", "numpy":
        monkeypatch.setenv("MINIGRAPH_CPU", backend)
        mx.random.seed(5)
        executor = net.bind(mx.cpu(), {})
        runs.append([x.asnumpy() for _ in range(2) for x in executor.forward()])
    np.testing.assert_allclose(*runs, 1e-6)
    assert len({x.tobytes() for x in runs[0]}) == len(runs[0])


def test_shapes_types_and_out():
    pair, out = array([1, 2], "float64"), nd.zeros((2, 3), dtype="float16")
    assert nd.random.gamma().shape == nd.random.multinomial(pair).shape == (1,)
    assert (nd.random.gamma(pair, 3).shape, nd.random.gamma(pair, 3).dtype) == ((2,), np.float32)
    assert nd.random.normal(pair, 3).dtype == np.float64
    assert nd.random.uniform(nd.zeros(2), nd.ones((3, 1)), 4).shape == (3, 2, 4)
    assert nd.sample_poisson(pair, 3).dtype == np.float32
    assert nd.random.poisson(50, out=out) is out and out.asnumpy().all()
    assert nd.random.poisson(pair * 0, 3, out=out) is out and not out.asnumpy().any()
    assert S.random.randn(2, 3, loc=7, scale=0).eval()[0].asnumpy().tolist() == [[7] * 3] * 2
    assert nd.random.poisson(1e30, dtype="float64").asscalar() == pytest.approx(1e30)


def test_parameters_outside_their_range():
    with pytest.raises(mx.MXNetError, match=r"k=1 and p=1\.5.*p in \(0, 1\]"):
        S.random.negative_binomial(1, 1.5, 2)
    with pytest.raises(ValueError, match="scale must be positive"):
        nd.random.exponential(0)
    for draw in nd.random.gamma, nd.random.poisson, nd.random.exponential:
        assert np.isnan(draw(array([-1, 1, np.nan])).asnumpy()).tolist() == [True, False, True]
    for weights in [0, 0], [2, -1], [np.nan, 1]:
        with pytest.raises(mx.MXNetError, match="probabilities must be"):
            nd.random.multinomial(array(weights))


def test_no_gradient_reaches_the_parameters():
    x = S.var("x")
    executor = bind(S.random.gamma(x, 2) + S.random.normal(x), {"x": np.ones(3)})
    executor.forward(is_train=True)
    executor.backward(nd.ones(3))
    assert not executor.grad_dict["x"].asnumpy().any()


def test_multinomial():
    weights = np.array([[0, 0.1, 0.2, 0, 0.7, 0], [0.5, 0, 0, 0.25, 0, 0.25]], "float32")
    executor = bind(S.random.multinomial(S.var("p"), COUNT), {"p": weights})
    classes, logs = (each.asnumpy() for each in executor.forward(is_train=True))
    counts = np.array([np.bincount(row, minlength=6) for row in classes])
    possible = weights > 0
    assert classes.dtype == np.int32 and not counts[~possible].any()
    assert stats.chisquare(counts[possible], COUNT * weights[possible], 1).pvalue > UNLIKELY
    np.testing.assert_allclose(logs, np.log(np.take_along_axis(weights, classes, 1)), 1e-6)
    executor.backward([nd.zeros(logs.shape), nd.ones(logs.shape)])
    wanted = counts / np.where(possible, weights, 1)
    np.testing.assert_allclose(executor.grad_dict["p"].asnumpy(), wanted, 1e-4)


def test_every_order_is_as_likely_from_shuffle():
    rows = nd.arange(6).reshape(3, 2)
    counts = dict.fromkeys(itertools.permutations([(0, 1), (2, 3), (4, 5)]), 0)
    for _ in range(300):
        counts[tuple(map(tuple, nd.random.shuffle(rows).asnumpy()))] += 1
    assert stats.chisquare([*counts.values()]).pvalue > UNLIKELY
    values = nd.arange(50)
    assert mx.random.shuffle(values, out=values) is values
    assert sorted(values.asnumpy()) == [*range(50)] != values.asnumpy().tolist()
