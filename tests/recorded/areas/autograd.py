"""Short programs with `mx.autograd`. Each takes `mx` and a function that draws a variable."""

import functools
import zlib

import numpy as np


def _layers(mx, var):
    """A residual block, for three steps of descent with the statistics moving."""
    nd, data = mx.nd, var(4, 3, 6, 6)
    weights = kernel, bias, gamma, beta, dense = var(3, 3, 3, 3), var(3), var(3), var(3), var(5, 27)
    mean, variance, label = nd.zeros(3), nd.ones(3), nd.array([0, 4, 2, 2])
    for _ in range(3):
        with mx.autograd.record():
            x = nd.Convolution(data, kernel, bias, kernel=(3, 3), pad=(1, 1), num_filter=3)
            x = nd.relu(nd.BatchNorm(x, gamma, beta, mean, variance, fix_gamma=False) + data)
            x = nd.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="max")
            x = nd.FullyConnected(x, dense, num_hidden=5, no_bias=True)
            loss = -nd.pick(nd.log_softmax(x), label)
        loss.backward()
        for weight in weights:
            weight -= weight.grad * 0.01
    return [loss, mean, variance, data.grad, *weights]


def _modes(mx, var):
    nd, autograd = mx.nd, mx.autograd
    x, gamma, beta, results = var(5, 3), var(3), var(3), []
    mean, variance = nd.zeros(3), nd.ones(3)
    for training in True, False:
        with autograd.record(training):
            y = nd.BatchNorm(x, gamma, beta, mean, variance, fix_gamma=False) * x
            with autograd.pause():
                results.append(nd.Dropout(x, p=0.5))
        y.backward(train_mode=training)
        results += [y, x.grad.copy(), gamma.grad.copy(), mean.copy()]
    return results


def _subscripts(mx, var):
    x, results = var(4, 3, 5), []
    rows = mx.nd.array([3, 0, 3], dtype="int32")
    for key in (
        *(2, slice(1, 3), (1, 2), (1, 2, -1), (slice(None), 1), (Ellipsis, slice(None, None, -2))),
        *((slice(None), None, 0), [0, 0, 2], rows, (rows, [1, 1, 1]), (slice(1, 3), [2, 0], 1)),
    ):
        with mx.autograd.record():
            y = x[key] * x[key]
        y.backward()
        results += [y, x.grad.copy()]
    return results


def _views_and_copies(mx, var):
    x = var(2, 3, 4)
    with mx.autograd.record():
        y = x.reshape((0, -1)).T.expand_dims(0).flatten().astype("float64").copy()
        y = y.copyto(mx.cpu(1)).as_in_context(x.context).astype("float32") * x.reshape((1, -1))
        total = y.sum() + sum(row.max() for row in x) + (x * x.detach()).mean()
    total.backward()
    return [total, x.grad]


def _several_heads(mx, var):
    x, w, unused = var(4, 6), var(4, 2), var(2)
    unused.grad[:] = 7
    with mx.autograd.record():
        first, second, _ = mx.nd.split(x, 3)
        heads = [first * w, mx.nd.concat(second, w * mx.nd.BlockGrad(first))]
    mx.autograd.backward(heads, [var(4, 2), None])
    return [x.grad, w.grad, unused.grad]


def _added_and_retained(mx, var):
    x, w, frozen = var(3), var(3), var(3)
    w.attach_grad("add")
    frozen.attach_grad("null")
    with mx.autograd.record():
        y = mx.nd.tanh(x * w) * w * frozen
    y.backward(retain_graph=True)
    y.backward(var(3))
    return [x.grad, w.grad]


def _carried_state(mx, var):
    """A state that comes from a freed tape is a constant."""
    w, state, results = var(3, 3), var(2, 3), []
    for _ in range(2):
        with mx.autograd.record():
            for _ in range(3):
                state = mx.nd.tanh(mx.nd.dot(state, w))
        state.backward()
        results.append(w.grad.copy())
    return results


def _loss_layers(mx, var):
    x = var(4, 3)
    with mx.autograd.record():
        chances = mx.nd.SoftmaxOutput(x * 2, mx.nd.array([0, 2, 1, 1]))
        errors = mx.nd.LinearRegressionOutput(x, mx.nd.ones((4, 3)))
    mx.autograd.backward([chances, errors])
    return [chances, x.grad]


def _sparse_embedding(mx, var):
    table, results = var(9, 2), []
    table.attach_grad(stype="row_sparse")
    for rows in [[1, 7], [7, 4]], [[0, 0], [0, 2]]:
        with mx.autograd.record():
            y = mx.nd.Embedding(mx.nd.array(rows), table, 9, 2, sparse_grad=True).square()
        y.backward()
        results += [table.grad.indices.copy(), table.grad.data.copy()]
    return results


def _sparse_product(mx, var):
    w, rows = var(4, 2), mx.nd.array([[0, 2, 0, 0], [1, 0, 0, 3]]).tostype("csr")
    with mx.autograd.record():
        y = mx.nd.sparse.dot(rows, w).square()
    y.backward()
    return [y, w.grad]


def _higher_orders(mx, var):
    """MXNet gets a dense layer's wrong, so differences check the others."""
    x = var(2, 3)
    with mx.autograd.record():
        y = mx.nd.sin(mx.nd.sigmoid(x))
        (slope,) = mx.autograd.grad(y, x, create_graph=True)
    slope.backward()
    return [slope, x.grad]


def _function(mx, var):
    class Scaled(mx.autograd.Function):
        def forward(self, x, w):
            self.save_for_backward(x, w)
            return x * w, x + 1

        def backward(self, first, second):
            x, w = self.saved_tensors
            return first * w * 10 + second, first * x

    x, w = var(3), var(3)
    with mx.autograd.record():
        first, second = Scaled()(x * 2, w)
        y = first * second
    y.backward()
    return [y, x.grad, w.grad]


def _cached(mx, var):
    """One block, called three times before backward."""
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, no_bias=True, name="fc")
    block = mx.nd.CachedOp(mx.sym.tanh(net))
    x, w = var(2, 3), var(3, 3)
    with mx.autograd.record():
        y = block(block(block(x, w), w), w)
    y.backward()
    return [y, x.grad, w.grad, block(x, w)]


def _old_interface(mx, var):
    gradients, result = mx.contrib.autograd.grad_and_loss(lambda a, b: a * b + a)(var(3), var(3))
    return [*gradients, result, *mx.contrib.autograd.grad(lambda a, b: a / b, 1)(var(3), var(3))]


def _run(program, mx):
    random = np.random.RandomState(zlib.crc32(program.__name__.encode()))

    def var(*shape):
        array = mx.nd.array(random.uniform(-1, 1, shape))
        array.attach_grad()
        return array

    return [array.asnumpy() for array in program(mx, var)]


SCENARIOS = {
    program.__name__.lstrip("_"): functools.partial(_run, program)
    for program in (
        *(_layers, _modes, _subscripts, _views_and_copies, _several_heads, _added_and_retained),
        *(_carried_state, _loss_layers, _sparse_embedding, _sparse_product, _higher_orders),
        *(_function, _cached, _old_interface),
    )
}
