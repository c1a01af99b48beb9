"""Compare the model zoo's and GluonCV's networks with MXNet, on weights that MXNet saves.

    python -m minigraph tests/clients/compare_vision.py MXNET_PYTHON zoo|gluoncv [NAME...]

MXNET_PYTHON has mxnet==1.9.1 and numpy==1.23.5. For `gluoncv`, both Pythons need
gluoncv==0.10.5.post0, and no PyTorch. The weights and images are random, so nothing is downloaded.
"""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import mxnet as mx
import numpy as np

sys.path.append(str(Path(__file__).parents[1]))
from recorded.areas.gluon_zoo import NAMES, randomise

IS_ORACLE = mx.nd.__name__.startswith("mxnet")
TOLERANCE = 1e-4  # as a share of the largest value
CLASSES = ["a", "b", "c"]
DETECTOR = {"classes": CLASSES, "pretrained_base": False}
# The arguments of each network, and the size of its images.
GLUONCV = {
    "resnet50_v1d": ({"classes": 3}, 96),
    "ssd_300_mobilenet0.25_custom": (DETECTOR, 300),
    "yolo3_darknet53_custom": (DETECTOR, 128),
    "deeplab_resnet50_ade": ({"pretrained_base": False, "crop_size": 64}, 64),
}


def build(library, name):
    if library == "zoo":
        return mx.gluon.model_zoo.vision.get_model(name), 299 if "inception" in name else 224
    import gluoncv

    arguments, size = GLUONCV[name]
    return gluoncv.model_zoo.get_model(name, pretrained=False, **arguments), size


def make_weights(net, images):
    """BatchNorm's statistics are near those of its input, so that no output saturates.

    Its shifts are positive, as with shifts of 0 a deep random network magnifies any rounding.
    """

    def calibrate(block, inputs):
        x, noise = inputs[0].asnumpy(), np.random.rand(2, inputs[0].shape[1])
        block.running_mean.set_data(mx.nd.array(x.mean((0, 2, 3)) + x.std() * (noise[0] - 0.5) / 4))
        block.running_var.set_data(mx.nd.array(x.var((0, 2, 3)) + x.var() * noise[1] + 1e-3))

    net.initialize(mx.init.Zero(), force_reinit=True)
    net(images)
    randomise(mx, net)
    for beta in net.collect_params(".*beta").values():
        beta.set_data(beta.data() + 1)
    blocks = []
    net.apply(blocks.append)
    norms = {block for block in blocks if isinstance(block, mx.gluon.nn.BatchNorm)}
    hooks = [block.register_forward_pre_hook(calibrate) for block in norms]
    net(images)
    for hook in hooks:
        hook.detach()


def listed(outputs):
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def predict(net, images):
    """A detector's classes, scores and boxes are joined into rows."""
    outputs = listed(net(images))
    return [mx.nd.concat(*outputs, dim=2)] if hasattr(net, "set_nms") else outputs


def difference(found, wanted):
    """As a share of the largest value. Each box is compared with the nearest, column by column,
    since two scores that differ only by rounding can come in either order."""
    assert found.shape == wanted.shape
    if wanted.shape[1:] != (100, 6):
        return np.abs(found - wanted).max() / (np.abs(wanted).max() or 1)
    assert len(np.unique(wanted[..., 1])) > 50, "the scores have saturated"
    gaps = np.abs(found[:, None] - wanted[:, :, None]) / np.abs(wanted).max((0, 1)).clip(1)
    return gaps.max(3).min(2).max()


def recipe(net, name, size):
    """Samples as GluonCV's training scripts prepare them, their batchify_fn, and a batch's loss."""
    from gluoncv import loss
    from gluoncv.data import batchify
    from gluoncv.data.transforms import presets

    data, T = mx.gluon.data, mx.gluon.data.vision.transforms
    images = mx.nd.array(np.random.randint(0, 256, (2, 90, 120, 3)), dtype="uint8")
    boxes = np.float32([[[5, 8, 60, 70, 0], [40, 20, 110, 85, 2]], [[30, 5, 90, 80, 1]] * 2])
    if name.startswith("ssd"):
        with mx.autograd.train_mode():
            anchors = net(mx.nd.zeros((1, 3, size, size)))[2]
        transform = presets.ssd.SSDDefaultTrainTransform(size, size, anchors)
        return (
            data.ArrayDataset(images, boxes).transform(transform),
            batchify.Tuple(*[batchify.Stack()] * 3),
            lambda x, *targets: loss.SSDMultiBoxLoss()(*net(x)[:2], *targets)[0][0],
        )
    if name.startswith("yolo"):
        transform = presets.yolo.YOLO3DefaultTrainTransform(size, size, net)
        return (
            data.ArrayDataset(images, boxes).transform(transform),
            batchify.Tuple(*[batchify.Stack()] * 6, batchify.Pad(axis=0, pad_val=-1)),
            lambda x, *targets: sum(net(x, targets[-1], *targets[:-1])),
        )
    transform = T.Compose([T.RandomResizedCrop(size), T.ToTensor(), T.Normalize(0.5, 0.25)])
    if name.startswith("deeplab"):
        labels = np.random.randint(-1, 150, (2, size, size)).astype("float32")
        criterion = loss.MixSoftmaxCrossEntropyLoss(aux=True)
    else:
        labels, criterion = np.float32([0, 2]), mx.gluon.loss.SoftmaxCELoss()
    samples = data.ArrayDataset(images, labels).transform_first(transform)
    return samples, None, lambda x, y: criterion(*listed(net(x)), y)


def train(net, name, size, folder):
    """The targets, and the losses of four steps. Each OpenCV resizes a little differently, so both
    sides train on MXNet's images."""
    net.apply(lambda block: isinstance(block, mx.gluon.nn.Dropout) and setattr(block, "_rate", 0))
    net.hybridize(False)
    np.random.seed(1)
    random.seed(1)
    samples, batchify_fn, loss_of = recipe(net, name, size)
    ((images, *targets),) = mx.gluon.data.DataLoader(samples, 2, batchify_fn=batchify_fn)
    targets = [each.as_in_context(mx.cpu()) for each in targets]
    if IS_ORACLE:
        mx.nd.save(f"{folder}/images", images)
    (images,), losses = mx.nd.load(f"{folder}/images"), []
    net.hybridize()
    settings = {"learning_rate": 1e-5 if name.startswith("yolo") else 1e-4, "momentum": 0.9}
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", settings)
    for _ in range(4):
        with mx.autograd.record():
            loss = loss_of(images, *targets)
        loss.backward()
        trainer.step(2)
        losses.append(loss.mean().asscalar())
    return {"targets": targets, "losses": [mx.nd.array(losses)]}


def results(library, name, folder):
    np.random.seed(0)
    net, size = build(library, name)
    images = mx.nd.array(np.random.randn(1 if library == "zoo" else 2, 3, size, size))
    if IS_ORACLE:
        make_weights(net, images)
        net.save_parameters(f"{folder}/weights")
    else:
        net.load_parameters(f"{folder}/weights")
    found = {"eager": predict(net, images)}
    net.hybridize()
    found["hybridized"] = predict(net, images)
    if library == "gluoncv":
        found.update(train(net, name, size, folder))
    arrays = {f"{key} {n}": x.asnumpy() for key in found for n, x in enumerate(found[key])}
    return arrays, list(net._collect_params_with_prefix())


def compare(python, library, name):
    environment = {**os.environ, "PYTHONPATH": "", "MXNET_SUBGRAPH_BACKEND": "NONE"}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([python, __file__, library, name, folder], env=environment, check=True)
        (found, names), wanted = results(library, name, folder), dict(np.load(f"{folder}/out.npz"))
    assert names == wanted.pop("names").tolist() and found.keys() == wanted.keys()
    errors = {}
    for key, value in wanted.items():
        kind = key.split()[0]
        errors[kind] = np.maximum(difference(found[key], value), errors.get(kind, 0))
    print(name, *(f"{key} {error:.1e}" for key, error in errors.items()), sep="  ", flush=True)
    if "losses" in errors:
        print("  losses", found["losses 0"], "and in MXNet", wanted["losses 0"], flush=True)
    return all(error <= TOLERANCE for error in errors.values())


if __name__ == "__main__" and IS_ORACLE:
    arrays, names = results(*sys.argv[1:])
    np.savez(f"{sys.argv[3]}/out.npz", names=names, **arrays)
elif __name__ == "__main__":
    python, library, *chosen = sys.argv[1:]
    chosen = chosen or {"zoo": NAMES, "gluoncv": GLUONCV}[library]
    failed = [name for name in chosen if not compare(python, library, name)]
    sys.exit(f"these differ: {failed}" if failed else 0)
