"""A tour: bind a small network, run it both ways, check its gradient, and see its memory."""

import numpy as np

import minigraph as mx

net = mx.sym.Variable("data")
for layer in 1, 2:
    net = mx.sym.Convolution(net, kernel=(3, 3), pad=(1, 1), num_filter=16, name=f"conv{layer}")
    net = mx.sym.Activation(net, act_type="relu", name=f"relu{layer}")
    net = mx.sym.Pooling(net, kernel=(2, 2), stride=(2, 2), pool_type="max", name=f"pool{layer}")
net = mx.sym.FullyConnected(net, num_hidden=10, name="scores")

np.random.seed(0)
executor = net.simple_bind(mx.cpu(), data=(32, 3, 32, 32))
for array in executor.arg_arrays:
    array[:] = np.random.normal(0, 0.1, array.shape)
(scores,) = executor.forward(is_train=True)
executor.backward(mx.nd.ones(scores.shape))
print(f"Forward gives scores of shape {scores.shape}.")
print(
    f"Backward gives conv1_weight a gradient of shape {executor.grad_dict['conv1_weight'].shape}."
)

shapes, _, _ = net.infer_shape(data=(2, 3, 8, 8))
values = [np.random.normal(0, 0.5, shape) for shape in shapes]
mx.test_utils.check_numeric_gradient(net, values, atol=1e-7, dtype=np.float64, samples=40)
print("The gradients agree with finite differences.\n")

print("in-place  reuse  planned memory")
for inplace, reuse in (False, False), (True, False), (False, True), (True, True):
    options = mx.BindOptions(inplace=inplace, reuse=reuse)
    plan = net.simple_bind(mx.cpu(), data=(32, 3, 32, 32), options=options).memory_plan
    switches = ["on" if switch else "off" for switch in (inplace, reuse)]
    print(f"{switches[0]:10}{switches[1]:7}{plan.arena_size / 2**20:5.1f} MiB")
print(f"\nThese run in place: {', '.join(plan.inplace)}")
