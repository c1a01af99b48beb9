"""Write this folder's checkpoint. Run it here, under MXNet 1.9.1."""

import mxnet as mx


def generate(length):
    scaled = mx.sym.broadcast_mul(mx.sym.var("data"), mx.sym.var("weight", shape=(1,)))
    return scaled + length, ["data"], None


module = mx.mod.BucketingModule(generate, 3)
module.bind([("data", (1, 3))], for_training=False)
module.set_params({"weight": mx.nd.array([10])}, {})
module.switch_bucket(2, [("data", (1, 2))])
module.save_checkpoint("net", 1)
