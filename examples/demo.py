"""A tour: bind a small network, run it both ways, check it, see its memory, and train it."""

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

# Each picture is noise with a faint stripe, whose row is its class.
labels = np.random.randint(0, 10, 2400)
pictures = np.random.normal(0, 1, (2400, 3, 12, 12))
pictures[np.arange(2400), :, labels + 1] += 1
train = mx.io.NDArrayIter(pictures[:2000], labels[:2000], batch_size=50, shuffle=True)
held_out = mx.io.NDArrayIter(pictures[2000:], labels[2000:], batch_size=50)
mx.random.seed(0)
module = mx.mod.Module(mx.sym.SoftmaxOutput(net, name="softmax"))
module.fit(train, optimizer="adam", initializer=mx.init.Xavier(), num_epoch=3)
((_, accuracy),) = module.score(held_out, "acc")
print(f"\nAfter training for three epochs, it finds {accuracy:.0%} of new stripes.")
