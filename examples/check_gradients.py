"""Check gradients against finite differences: a kink is no alarm, and a fault is."""

import numpy as np

import minigraph as mx

x = mx.sym.Variable("x")
on_the_kink = {"x": np.array([-1.0, 0.0, 1e-9, 2.0])}
mx.test_utils.check_numeric_gradient(mx.sym.relu(x), on_the_kink)
print("relu is right, at 0 too.")

try:  # half of this square's gradient is blocked
    mx.test_utils.check_numeric_gradient(x * mx.sym.BlockGrad(x), on_the_kink)
except AssertionError as error:
    print(f"Caught: {error}")

mx.test_utils.check_operator("Pooling", (2, 9, 9, 3), kernel=(3, 3), stride=(2, 2), layout="NHWC")
print("Pooling is right on every back end, in every type.")
