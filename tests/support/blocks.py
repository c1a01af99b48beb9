"""A small Gluon network, and ways to train, save and load it. This runs under MXNet too."""

import numpy as np

from support import mx

IMAGES = np.random.RandomState(0).randn(4, 2, 5, 5).astype("float32")


def network(prefix="net_"):
    nn = mx.gluon.nn
    net = nn.HybridSequential(prefix=prefix)
    with net.name_scope():
        net.add(nn.Conv2D(3, 3, use_bias=False), nn.BatchNorm(), nn.Dense(4, "relu"))
        net.add(nn.Dense(4, in_units=4))
        net.add(nn.Dense(4, in_units=4, params=net[3].params))
    return net


def take_steps(net, trainer, count, images=IMAGES):
    for _ in range(count):
        with mx.autograd.record():
            loss = net(mx.nd.array(images)).square()
        loss.backward()
        trainer.step(len(images))


def values_of(net):
    params = net.collect_params().values()
    return np.concatenate([param._reduce().asnumpy().ravel() for param in params])


def save_each_way(net, folder):
    """Return the output that each file should give."""
    net.hybridize()
    output = net(mx.nd.array(IMAGES)).asnumpy()
    net.save_parameters(f"{folder}/net.params")
    net.save_parameters(f"{folder}/deduplicated.params", deduplicate=True)
    net.save_params(f"{folder}/old.params")
    net.export(f"{folder}/net", 7)
    net.save(f"{folder}/net")
    return output


def load_each_way(folder):
    nets = [network("other_"), network("other_"), network("other_"), network()]
    nets[0].load_parameters(f"{folder}/net.params")
    nets[1].load_parameters(f"{folder}/deduplicated.params")
    nets[2].load_params(f"{folder}/old.params")
    nets[3].load(f"{folder}/net")
    files = f"{folder}/net-symbol.json", "data", f"{folder}/net-0007.params"
    nets.append(mx.gluon.SymbolBlock.imports(*files))
    return [net(mx.nd.array(IMAGES)).asnumpy() for net in nets]
