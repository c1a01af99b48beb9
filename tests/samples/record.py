"""Write the sample files with real MXNet 1.9.1, from this folder."""

import mxnet as mx
import numpy as np

dense = mx.nd.array([[0, -1, 2], [0, 0, 0], [3, 0, -4]])
arrays = {
    name: dense.abs().astype(name)
    for name in ("float16", "float64", "uint8", "int8", "int32", "int64")
}
for stype in "csr", "row_sparse":
    arrays[stype] = dense.tostype(stype)
    arrays[f"empty {stype}"] = mx.nd.sparse.zeros(stype, (3, 3))
mx.nd.save("arrays.params", arrays)

net = mx.sym.Convolution(
    mx.sym.Variable("data"), kernel=(2, 2), num_filter=2, workspace=64, name="conv"
)
net = mx.sym.SoftmaxOutput(mx.sym.flatten(mx.sym.relu(net) * 0.5), name="softmax")
args = {"conv_weight": mx.nd.arange(8).reshape(2, 1, 2, 2) / 8, "conv_bias": mx.nd.array([1, -1])}
mx.model.save_checkpoint("net", 1, net, args, {})
(output,) = net.eval(data=dense.reshape(1, 1, 3, 3), softmax_label=mx.nd.zeros(1), **args)
np.save("net-output.npy", output.asnumpy())
