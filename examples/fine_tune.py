"""Give the checkpoint from train_lenet.py a new last layer, which tells odd digits from even."""

import numpy as np
from train_lenet import digits

import minigraph as mx

np.random.seed(0)
mx.random.seed(0)
lenet, args, states = mx.model.load_checkpoint("lenet", 5)
features = lenet.get_internals()["features_output"]
net = mx.sym.SoftmaxOutput(
    mx.sym.FullyConnected(features, num_hidden=2, name="odd"), name="softmax"
)

frozen = [name for name in net.list_arguments() if name.startswith("conv")]
train, held_out = digits(classes=2)
module = mx.mod.Module(net, fixed_param_names=frozen)
module.fit(train, arg_params=args, aux_params=states, allow_missing=True, num_epoch=2)

tuned, _ = module.get_params()
if all(np.array_equal(tuned[name], args[name]) for name in frozen):
    print("The early layers are unchanged.")
print(f"Held-out accuracy: {module.score(held_out, 'acc')[0][1]:.1%}")
