"""Build a symbol, bind it, and fit a line by gradient descent."""

import numpy as np

import minigraph as mx

x, y = mx.sym.Variable("x"), mx.sym.Variable("y")
loss = mx.sym.mean((mx.sym.FullyConnected(x, num_hidden=1, name="line") - y) ** 2)
learned = ["line_weight", "line_bias"]
executor = loss.simple_bind(mx.cpu(), grad_req=dict.fromkeys(learned, "write"), x=(50, 1))

points = np.linspace(-1, 1, 50).reshape(50, 1)
for _ in range(100):
    executor.forward(is_train=True, x=points, y=3 * points - 2)
    executor.backward(mx.nd.ones(1))
    for name in learned:
        executor.arg_dict[name] -= 0.3 * executor.grad_dict[name]

slope, intercept = (executor.arg_dict[name].asscalar() for name in learned)
print(f"y = {slope:.2f} x {intercept:+.2f}")
