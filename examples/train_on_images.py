"""Pack a folder of images into .rec files, train a small ResNet on them, and score its checkpoint.

Give a folder with one folder of images for each class. Without one, some shapes are drawn first.
This needs the extra `image`.
"""

import logging
import sys
from pathlib import Path

import cv2
import numpy as np

import minigraph as mx

EDGE, CROP, EPOCHS = 28, 24, 5


def draw_shapes(folder: Path) -> Path:
    """Discs, frames and crosses of any colour, on noise."""
    for number in range(600):
        image = np.random.randint(0, 90, (48, 56, 3), np.uint8)
        centre, radius = np.random.randint(20, 32, 2), np.random.randint(9, 15)
        colour = np.random.randint(130, 256, 3).tolist()
        kind = ("disc", "frame", "cross")[number % 3]
        if kind == "disc":
            cv2.circle(image, centre.tolist(), radius, colour, cv2.FILLED)
        else:
            marker = cv2.MARKER_SQUARE if kind == "frame" else cv2.MARKER_CROSS
            cv2.drawMarker(image, centre.tolist(), colour, marker, 2 * radius, 3)
        (folder / kind).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / kind / f"{number}.jpg"), image)
    return folder


def pack(samples: list[tuple[int, Path]], prefix: str) -> None:
    """Small copies are stored, so that each epoch has less to decode."""
    with mx.recordio.MXIndexedRecordIO(f"{prefix}.idx", f"{prefix}.rec", "w") as records:
        for key, (label, path) in enumerate(samples):
            image = mx.image.resize_short(mx.image.imread(path, to_rgb=False), EDGE, interp=9)
            header = mx.recordio.IRHeader(0, label, key, 0)
            records.write_idx(key, mx.recordio.pack_img(header, image.asnumpy()))


def batches(prefix: str, **augmentation: object) -> mx.io.DataIter:
    return mx.io.ImageRecordIter(
        path_imgrec=f"{prefix}.rec",
        path_imgidx=f"{prefix}.idx",
        data_shape=(3, CROP, CROP),
        batch_size=30,
        scale=1 / 255,
        **augmentation,
    )


def resnet(classes: int) -> mx.sym.Symbol:
    def layer(x: mx.sym.Symbol, filters: int, kernel: int = 3, stride: int = 1) -> mx.sym.Symbol:
        window = {"kernel": (kernel,) * 2, "stride": (stride,) * 2, "pad": (kernel // 2,) * 2}
        x = mx.sym.Convolution(x, num_filter=filters, no_bias=True, **window)
        return mx.sym.BatchNorm(x, fix_gamma=False)

    net = mx.sym.relu(layer(mx.sym.Variable("data"), 16))
    for filters in 16, 32:
        residual = layer(mx.sym.relu(layer(net, filters, stride=2)), filters)
        net = mx.sym.relu(residual + layer(net, filters, kernel=1, stride=2))
    net = mx.sym.Pooling(net, global_pool=True, pool_type="avg")
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=classes), name="softmax")


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    np.random.seed(0)
    mx.random.seed(0)

    root = Path(sys.argv[1]) if sys.argv[1:] else draw_shapes(Path("shapes"))
    classes = sorted(folder for folder in root.glob("[!.]*") if folder.is_dir())
    samples = [
        (label, path)
        for label, folder in enumerate(classes)
        for path in sorted(folder.glob("[!.]*"))
        if path.suffix.lower() in (".jpg", ".jpeg", ".png", ".bmp", ".webp")
    ]
    if len(samples) < 5:
        sys.exit(f"{root} must have a folder of images for each class, and 5 images at least")
    np.random.shuffle(samples)
    pack(samples[: len(samples) // 5], "held-out")
    pack(samples[len(samples) // 5 :], "train")

    jitter = {"brightness": 0.2, "contrast": 0.2, "max_rotate_angle": 10, "fill_value": 45}
    mx.mod.Module(resnet(len(classes))).fit(
        batches("train", shuffle=True, rand_crop=True, rand_mirror=True, **jitter),
        optimizer_params={"learning_rate": 0.05, "momentum": 0.9},
        initializer=mx.init.Xavier(),
        epoch_end_callback=mx.callback.do_checkpoint("resnet", period=EPOCHS),
        num_epoch=EPOCHS,
    )

    held_out, module = batches("held-out"), mx.mod.Module.load("resnet", EPOCHS)
    module.bind(held_out.provide_data, held_out.provide_label, for_training=False)
    print(f"Held-out accuracy: {module.score(held_out, 'acc')[0][1]:.1%}")
