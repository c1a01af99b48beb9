"""What the tape records, refuses and frees. MXNet's values are in recorded/areas/autograd.py."""

import gc
import pickle
import sys
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.taped import variable

import minigraph as mx
from minigraph import autograd, nd
from minigraph.runtime import trace


@pytest.fixture(autouse=True)
def on_numpy(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def check_by_differences(function, *shapes):
    """The function's first and second derivatives, each along one random direction."""
    values = [np.random.uniform(0.5, 1.5, shape) for shape in shapes]
    steps = [np.random.standard_normal(shape) for shape in shapes]

    def measure(distance):
        arrays = [variable(x + distance * d, "float64") for x, d in zip(values, steps, strict=True)]
        with autograd.record():
            y = function(*[x * 1 for x in arrays])
            total = (y * y * nd.arange(1, y.size + 1, dtype="float64").reshape(y.shape)).sum()
            slope = along(autograd.grad(total, arrays, create_graph=True))
        total.backward(retain_graph=True)
        assert_allclose(along([x.grad for x in arrays]).asscalar(), slope.asscalar())
        slope.backward()
        return np.array([x.asscalar() for x in (total, slope, along([x.grad for x in arrays]))])

    def along(gradients):
        pairs = zip(gradients, steps, strict=True)
        return sum((x * nd.array(step, dtype="float64")).sum() for x, step in pairs)

    assert_allclose(measure(0)[1:], (measure(1e-6) - measure(-1e-6))[:2] / 2e-6, 1e-6, 1e-6)


KEYS = [
    *(1, slice(1, None), (2, 1), (slice(None), 1), (Ellipsis, slice(None, None, -2)), slice(None)),
    *([0, 2, 0], ([0, 2, 0], [1, 1, 1]), (None, slice(1, 3), [3, 0]), np.eye(3, 4, dtype=bool)),
]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_reading_a_subscript(key):
    check_by_differences(lambda x: x[key], (3, 4))
    x = variable(np.arange(12).reshape(3, 4))
    with autograd.record():
        assert_array_equal(x[key].asnumpy(), np.atleast_1d(x.asnumpy()[key]), strict=True)


@pytest.mark.parametrize("key", KEYS, ids=str)
@pytest.mark.parametrize("value", ["alike", "broadcast", "number"])
def test_assigning_to_a_subscript(key, value):
    shape = np.atleast_1d(np.zeros((3, 4))[key]).shape

    def assign(x, new):
        before = x.sum() + new.sum()
        x[key] = 3 if value == "number" else new
        return x + before

    check_by_differences(assign, (3, 4), shape if value == "alike" else shape[-1:])


def _in_place(x, w):
    x *= w
    x += x
    x /= w * w
    return nd.tanh(x, out=x)


def _through_a_view(x, w):
    flat, row = x.reshape(-1), x[1]
    row *= w[0]
    x[0][1:] = w[1, :2]
    x[1] += w[1]
    return flat * flat + nd.concat(row, row, dim=0)


def _into_a_constant(x, w):
    buffer = nd.zeros((3, 2, 3), dtype="float64")
    whole = buffer.reshape(6, 3)
    buffer[0], buffer[2][1] = x, w[0]
    (x * w).copyto(buffer[1])
    return whole


@pytest.mark.parametrize("function", [_in_place, _through_a_view, _into_a_constant])
def test_writes_are_recorded(function):
    check_by_differences(function, (2, 3), (2, 3))


def test_an_overwritten_array_and_its_views_lose_their_history():
    x, w = variable([[1, 2], [3, 4]]), variable([5, 6])
    with autograd.record():
        y = x * 2
        row = y[0]
        y[:] = 3
        total = row * w + x[1]
    total.backward()
    assert_array_equal(x.grad.asnumpy(), [[0, 0], [1, 1]])
    assert_array_equal(w.grad.asnumpy(), [3, 3])


def test_a_variable_takes_new_values_but_no_history():
    x = variable([1, 2])
    with autograd.record():
        with pytest.raises(mx.MXNetError, match="cannot be overwritten with a recorded value"):
            x += 1
        with pytest.raises(mx.MXNetError, match="cannot be overwritten with a recorded value"):
            x[0][:] = x[1]
        assert_array_equal(x.asnumpy(), [1, 2])
        x[:] = 3
        x[1] = 4
        y = x * x
    y.backward()
    assert_array_equal(x.grad.asnumpy(), [6, 8])


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.__setitem__(0, 5),
        lambda x: x.__iadd__(1),
        lambda x: nd.ones(2).copyto(x),
        lambda x: x.detach().reshape(2, 1).__imul__(2),
        lambda x: nd.sgd_update(x, nd.ones(2), lr=1, out=x),
        lambda x: mx.optimizer.SGD().update(0, x, nd.ones(2), None),
    ],
)
def test_overwriting_what_backward_needs_is_an_error(write):
    x, other = variable([1, 2]), nd.array([3, 4])
    other._label = "scale"
    with autograd.record():
        product, exponential, total = x * other, x.exp(), x + other
    write(other)
    write(exponential)
    with pytest.raises(mx.MXNetError, match=r"elemwise_mul needs its input 'rhs' \('scale', float"):
        product.backward()
    with pytest.raises(mx.MXNetError, match=r"exp needs its output \(float32\[2\]\)"):
        exponential.backward()
    total.backward()
    assert_array_equal(x.grad.asnumpy(), [1, 1])


def test_memory_that_numpy_shares_is_copied_for_backward():
    x, values = variable([1, 2]), np.array([3, 4], "float32")
    with autograd.record():
        y = x * nd.from_numpy(values)
    values[:] = 0
    y.backward()
    assert_array_equal(x.grad.asnumpy(), [3, 4])


@pytest.mark.parametrize("request_, expected", [("write", [4, 8]), ("add", [5, 10])])
def test_a_gradient_array_may_be_read_by_its_own_backward(request_, expected):
    x = variable([3, 3], grad_req=request_)
    x.grad[:] = nd.array([1, 2])
    with autograd.record():
        y = (x * x.grad + x * 3 * x.grad).reshape(2)
    y.backward()
    assert_array_equal(x.grad.asnumpy(), expected)


def test_a_head_gradient_is_left_as_it_was():
    x, head = variable([1, 2]), nd.array([3, 4], dtype="float64")
    for given in head, head.astype("float32"):
        with autograd.record():
            y = x * 1
            z = y + y + y + y[0]
        z.backward(given)
        assert_array_equal(x.grad.asnumpy(), [16, 12])
        assert_array_equal(given.asnumpy(), [3, 4])


def test_a_variable_that_no_gradient_reaches_gets_zeros():
    x, w = variable([1, 2]), variable([3, 4])
    w.grad[:] = 7
    with autograd.record():
        y = x * nd.BlockGrad(w.log()) + w.astype("int32").astype("float32") + w.argmax(0)
    assert not w._fresh_grad
    y.backward()
    assert w._fresh_grad
    assert_array_equal(w.grad.asnumpy(), [0, 0])


def test_an_operator_with_no_gradient_fails_only_in_backward():
    @mx.extend.register("_test_no_gradient")
    class Doubled(mx.extend.NumPyOp):
        def forward(self, x):
            return 2 * x

    x = variable([1, 2])
    try:
        with autograd.record():
            y = nd._test_no_gradient(x)
            detached = x * y.detach()
    finally:
        del mx.graph.registry.OPERATORS["_test_no_gradient"]
    detached.backward()
    assert_array_equal(x.grad.asnumpy(), [2, 4])
    with pytest.raises(mx.MXNetError, match=r"_test_no_gradient.*no gradient.*detach"):
        y.backward()


def test_mistakes_are_named():
    x, other = variable([1, 2]), variable([1, 2])
    with pytest.raises(mx.MXNetError, match="was not recorded"):
        (x * 2).backward()
    with autograd.record():
        trunk = x.exp()
        first, second = trunk * 2, trunk * 3
    with pytest.raises(mx.MXNetError, match=r"has shape \(2,\), but its gradient has shape \(3,\)"):
        first.backward(nd.ones(3))
    with pytest.raises(ValueError, match="2 head_grads were given for 1 heads"):
        autograd.backward(first, [None, None])
    with pytest.raises(TypeError, match="each of the heads must be an NDArray, not float"):
        autograd.backward([first, 1.0])
    with pytest.raises(mx.MXNetError, match="not recorded from variable 1"):
        autograd.grad(first, [x, other])
    first.backward()
    for head in first, second:
        with pytest.raises(mx.MXNetError, match=r"freed.*retain_graph=True"):
            head.backward()
    with pytest.raises(ValueError, match="grad_req cannot be 'ad'"):
        x.attach_grad("ad")
    with pytest.raises(mx.MXNetError, match=r"its gradient \(3,\)"):
        autograd.mark_variables(x, nd.ones(3))
    assert not autograd.is_recording() and not autograd.is_training()


def test_grad_leaves_the_gradient_arrays_alone_and_takes_any_recorded_value():
    x = variable([1, 2])
    with autograd.record():
        middle = x * 3
        y = middle * middle
    found = autograd.grad(y, [middle, x], nd.array([1, 10]))
    assert_array_equal([each.asnumpy() for each in found], [[6, 120], [18, 360]])
    assert_array_equal(x.grad.asnumpy(), [0, 0])


def test_a_label_out_of_range_is_refused_as_an_executor_refuses_it():
    with autograd.record():
        chances = nd.SoftmaxOutput(variable([[1, 2]]), nd.array([2]))
    with pytest.raises(mx.MXNetError, match=r"SoftmaxOutput.*label"):
        chances.backward()


@pytest.mark.parametrize(
    "reader, bears_error",
    [
        (lambda y: y, False),
        (lambda y: (y * 2).reshape(-1).square().sqrt(), False),
        (lambda y: y.relu() + y, False),
        (lambda y: (y * 2).reshape(-1).relu().sqrt(), True),
    ],
)
def test_gradients_use_winograd_where_an_executor_would(reader, bears_error, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    x, w = (variable(np.random.rand(*shape)) for shape in ((1, 32, 12, 12), (32, 32, 3, 3)))
    steps = []
    monkeypatch.setitem(trace.LISTENERS, "imperative", lambda node, *_: steps.append(node.op.name))
    with autograd.record():
        y = nd.Convolution(x, w, kernel=(3, 3), pad=(1, 1), num_filter=32, no_bias=True)
        head = reader(y)
    assert not any("Winograd" in name for name in steps)
    head.backward(retain_graph=True)
    assert sum("Winograd" in name for name in steps) == 2 * bears_error
    found = [x.grad.asnumpy(), w.grad.asnumpy()]
    y.backward(autograd.grad(head, y, retain_graph=True)[0])
    for ours, exact in zip(found, (x.grad.asnumpy(), w.grad.asnumpy()), strict=True):
        assert_allclose(ours, exact, 0, 1e-5 * abs(exact).max())


def test_empty_arrays_are_recorded():
    x, w = variable(np.ones((0, 3))), variable(np.ones((2, 3)))
    with autograd.record():
        y = nd.FullyConnected(x * 2, w, num_hidden=2, no_bias=True).sum() + w[:0].sum()
        y = y + nd.concat(x, w, dim=0).sum() + w[[]].sum()
    y.backward()
    assert_array_equal(w.grad.asnumpy(), np.ones((2, 3)))


def test_a_third_derivative():
    x = variable([2, 3])
    with autograd.record():
        y = x**4
        for _ in range(2):
            (y,) = autograd.grad(y, x, create_graph=True)
    y.backward()
    assert_allclose(x.grad.asnumpy(), [48, 72], 1e-6)


def test_dropout_follows_the_mode_and_backward_uses_the_same_mask():
    x = variable(np.ones(200))
    assert nd.Dropout(x).min() == 1
    with autograd.train_mode():
        assert nd.Dropout(x).min() == 0
    with autograd.record():
        y, other = nd.Dropout(x), nd.Dropout(x)
        with autograd.predict_mode():
            assert nd.Dropout(x).min() == 1 and autograd.is_recording()
    (again,) = autograd.grad(y, x, create_graph=True)
    y.backward()
    assert (y != other).sum() > 0
    assert_array_equal([x.grad.asnumpy(), again.asnumpy()], [y.asnumpy()] * 2)


def test_sparse_gradients_are_summed_and_added():
    table = nd.ones((6, 2))
    table.attach_grad("add", "row_sparse")
    for row in 1, 4:
        with autograd.record():
            y = sum(nd.Embedding(nd.array([x]), table, 6, 2, sparse_grad=True) for x in (row, 5))
        y.backward()
    assert_array_equal(table.grad.indices.asnumpy(), [1, 4, 5])
    assert_array_equal(table.grad.data.asnumpy()[:, 0], [1, 1, 2])
    with autograd.record():
        y = table[0] + table.sum(0)
    y.backward()
    assert_array_equal(table.grad.asnumpy()[:, 0], [2, 2, 1, 1, 2, 3])


@pytest.mark.parametrize(
    "stype, take", [("csr", lambda x: x[1]), ("row_sparse", lambda x: x.retain(nd.array([1])))]
)
def test_taking_rows_of_a_sparse_array_is_recorded(stype, take):
    x = nd.array([[1, 0], [0, 2], [3, 0]]).tostype(stype)
    x.attach_grad()
    with autograd.record():
        y = take(x) * 3
    y.backward()
    assert x.grad.stype == stype
    assert_array_equal(x.grad.asnumpy(), [[0, 0], [3, 3], [0, 0]])


@mx.operator.register("test_tape_square")
class SquareProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        class Square(mx.operator.CustomOp):
            """It keeps its input in the instance, as many do."""

            def forward(self, is_train, req, in_data, out_data, aux):
                assert not autograd.is_recording()
                self.kept = in_data[0].copy()
                self.assign(out_data[0], req[0], in_data[0] ** 2)

            def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
                self.assign(in_grad[0], req[0], 2 * self.kept * out_grad[0])

        return Square()


@pytest.mark.parametrize("is_cached", [False, True])
def test_each_recorded_call_of_a_custom_operator_has_its_own_instance(is_cached):
    block = nd.CachedOp(mx.sym.Custom(mx.sym.var("data"), op_type="test_tape_square"))
    square = block if is_cached else lambda x: nd.Custom(x, op_type="test_tape_square")
    x = variable([1, 2])
    for _ in range(2):
        with autograd.record():
            y = square(x) + square(x * 10)
        y.backward()
        assert_array_equal(x.grad.asnumpy(), [202, 404])
    with autograd.record(), pytest.raises(mx.MXNetError, match="create_graph cannot go through"):
        autograd.grad(square(x), x, create_graph=True)


class Exponential(autograd.Function):
    def forward(self, x):
        self.save_for_backward(x.exp())
        return self.saved_tensors[0]

    def backward(self, head):
        head *= self.saved_tensors[0]
        return head


def test_a_function():
    x, function = variable([0, 1]), Exponential()
    with autograd.record():
        y = function(x)
        total = y + x
        with pytest.raises(mx.MXNetError, match="has been called already"):
            function(x)
    total.backward(retain_graph=True)
    assert_allclose(x.grad.asnumpy(), [2, np.e + 1], 1e-6)
    with pytest.raises(mx.MXNetError, match="create_graph cannot go through Exponential"):
        autograd.grad(total, x, create_graph=True)
    y[:] = 0
    with pytest.raises(mx.MXNetError, match="Exponential needs its saved tensor 0"):
        total.backward()


@pytest.mark.parametrize("ending", ["backward", "dropping"])
@pytest.mark.parametrize("step", [nd.exp, lambda x: Exponential()(x)])
def test_saved_values_are_freed_at_once(ending, step, no_collector):
    x = variable([1, 2])
    with autograd.record():
        unneeded = x + 1
        saved = step(unneeded + 1)
        y = saved.sum()
    unneeded, saved = (weakref.ref(each._tensor.storage.host) for each in (unneeded, saved))
    assert unneeded() is None and saved() is not None
    if ending == "backward":
        y.backward()
    else:
        del y
    assert saved() is None


def test_a_long_tape_does_not_recurse():
    x = variable([1])
    for runs_backward in False, True:
        with autograd.record():
            y = x
            for _ in range(5000):
                y = y + x
        if runs_backward:
            y.backward()
    assert x.grad.asscalar() == 5001


def test_each_thread_has_its_own_modes_and_tape():
    together, results = threading.Barrier(2, timeout=30), {}

    def work(value):
        x, modes = variable([value]), [autograd.is_recording()]
        with autograd.record(train_mode=value == 2):
            together.wait()
            y = x * x
            modes.append(autograd.is_training())
            together.wait()
        y.backward()
        results[value] = *modes, x.grad.asscalar()

    threads = [threading.Thread(target=work, args=(value,)) for value in (2, 3)]
    with autograd.record():
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert results == {2: (False, True, 4), 3: (False, False, 6)}


def test_a_pickled_array_has_no_history():
    with autograd.record():
        y = variable([1, 2]) * 2
    assert pickle.loads(pickle.dumps(y))._source is None


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_thousand_steps_leak_nothing(hybridized, no_collector, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Dense(4, "relu"), mx.gluon.nn.Dense(1))
    net.initialize()
    net.hybridize(hybridized)
    trainer, data = mx.gluon.Trainer(net.collect_params(), "sgd"), nd.ones((2, 3))

    def train(steps):
        for _ in range(steps):
            with autograd.record():
                loss = net(data).square()
                net(data)  # a tape that is dropped
            loss.backward()
            trainer.step(2)

    train(200)
    before = sys.getallocatedblocks()
    train(1000)
    assert sys.getallocatedblocks() - before < 300  # Python's own free lists take a few
