"""Write the samples in gluon/, from this folder.

Real MXNet 1.9.1 writes the network's files. With MX_MODULE=minigraph this writes trainer-v1.states
instead, and with a folder's name it checks that MXNet reads the network's files that are there.
"""

import sys

import numpy as np

sys.path.insert(0, "..")
from support import mx
from support.blocks import load_each_way, network, save_each_way, take_steps

if sys.argv[1:]:
    for output in load_each_way(sys.argv[1]):
        np.testing.assert_allclose(output, np.load("gluon/output.npy"), atol=1e-5)
elif mx.__name__ == "mxnet":
    net = network()
    net.initialize(mx.init.Xavier())
    take_steps(net, mx.gluon.Trainer(net.collect_params(), "sgd"), 3)
    np.save("gluon/output.npy", save_each_way(net, "gluon"))
else:
    net = network()
    net.load_parameters("gluon/net.params")
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.01})
    take_steps(net, trainer, 2)
    trainer.save_states("gluon/trainer-v1.states")
