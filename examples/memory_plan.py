"""Test a memory plan: ReLU runs in place because its backward pass reads its output."""

import minigraph as mx

net = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=256, name="fc1")
net = mx.sym.FullyConnected(mx.sym.relu(net, name="relu"), num_hidden=256, name="fc2")
net = mx.sym.FullyConnected(mx.sym.softsign(net, name="softsign"), num_hidden=1, name="fc3")
executor = net.simple_bind(mx.cpu(), data=(1024, 64))

mx.test_utils.check_memory_plan(executor)
mx.test_utils.assert_inplace(executor, "relu")
mx.test_utils.assert_not_inplace(executor, "softsign")
print(executor.memory_plan)
