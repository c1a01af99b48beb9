"""Train a tiny SSD to find discs, frames and crosses, and score its checkpoint."""

import logging

import numpy as np

import minigraph as mx

S = mx.sym
EDGE, CLASSES, MOST_SHAPES, BATCH, EPOCHS = 48, 3, 3, 16, 8
SIZES = [(0.22, 0.3), (0.4, 0.5)]  # of the anchors at each of the two scales


def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Images of shapes on noise, and rows of (class, corners) that are padded with -1."""
    images = np.random.uniform(0, 0.4, (count, 3, EDGE, EDGE)).astype("float32")
    labels = np.full((count, MOST_SHAPES, 5), -1, "float32")
    for image, rows in zip(images, labels, strict=True):
        taken, drawn = np.zeros((EDGE, EDGE), bool), 0
        for kind, side in np.random.randint((0, 10), (CLASSES, 25), (MOST_SHAPES, 2)):
            left, top = np.random.randint(0, EDGE - side + 1, 2)
            box = np.s_[top : top + side, left : left + side]
            if not taken[box].any():
                y, x = abs(np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j])
                shapes = np.hypot(x, y) <= 1.05, np.maximum(x, y) > 0.7, np.minimum(x, y) < 0.25
                image[:, *box][:, shapes[kind]] = np.random.uniform(0.5, 1, (3, 1))
                rows[drawn] = kind, *np.array([left, top, left + side, top + side]) / EDGE
                taken[box], drawn = True, drawn + 1
    return images, labels


def predictions() -> tuple[S.Symbol, S.Symbol, S.Symbol]:
    """The scores (batch, classes, anchors), the offsets, and the anchors."""

    def convolve(x: S.Symbol, name: str, filters: int, **others: object) -> S.Symbol:
        return S.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=filters, name=name, **others)

    def layer(x: S.Symbol, name: str, filters: int, stride: int) -> S.Symbol:
        x = convolve(x, name, filters, stride=(stride, stride), no_bias=True)
        return S.relu(S.BatchNorm(x, fix_gamma=False, name=f"{name}_norm"))

    def per_anchor(x: S.Symbol, name: str, count: int) -> S.Symbol:
        return S.flatten(S.transpose(convolve(x, name, count), axes=(0, 2, 3, 1)))

    net = layer(layer(S.Variable("data"), "stem0", 16, 2), "stem1", 32, 1)
    scores, offsets, anchors = [], [], []
    for scale, sizes in enumerate(SIZES):
        net = layer(layer(net, f"down{scale}", 32, 2), f"body{scale}", 32, 1)
        scores.append(per_anchor(net, f"scores{scale}", len(sizes) * (CLASSES + 1)))
        offsets.append(per_anchor(net, f"offsets{scale}", len(sizes) * 4))
        anchors.append(S.contrib.MultiBoxPrior(net, sizes=sizes))
    by_anchor = S.reshape(S.concat(*scores), shape=(0, -1, CLASSES + 1))
    return S.transpose(by_anchor, axes=(0, 2, 1)), S.concat(*offsets), S.concat(*anchors)


def losses() -> S.Symbol:
    scores, offsets, anchors = predictions()
    wanted, mask, classes = S.contrib.MultiBoxTarget(
        anchors, S.Variable("label"), scores, negative_mining_ratio=3
    )
    classify = S.SoftmaxOutput(
        scores, classes, multi_output=True, use_ignore=True, ignore_label=-1, normalization="valid"
    )
    locate = S.MakeLoss(S.smooth_l1(mask * (offsets - wanted), scalar=1), normalization="valid")
    return S.Group([locate, classify])


def detector() -> S.Symbol:
    scores, offsets, anchors = predictions()
    return S.contrib.MultiBoxDetection(
        S.softmax(scores, axis=1), offsets, anchors, nms_threshold=0.3, name="detection"
    )


def score(detections: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Precision and recall. A hit is a confident box of the right class, with an IoU over 0.5."""
    hits = claims = 0
    for rows, truth in zip(detections, labels, strict=True):
        is_claim = (rows[:, :1] >= 0) & (rows[:, 1:2] > 0.5)
        overlaps = mx.nd.contrib.box_iou(mx.nd.array(rows[:, 2:]), mx.nd.array(truth[:, 1:]))
        hits += (is_claim & (overlaps.asnumpy() > 0.5) & (rows[:, :1] == truth[:, 0])).any(0).sum()
        claims += is_claim.sum()
    return hits / max(claims, 1), hits / (labels[..., 0] >= 0).sum()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    np.random.seed(0)
    mx.random.seed(0)

    batches = mx.io.NDArrayIter(*draw(1024), BATCH, shuffle=True, label_name="label")
    schedule = mx.lr_scheduler.CosineScheduler(EPOCHS * 1024 // BATCH, base_lr=0.01)
    module = mx.mod.Module(losses(), label_names=["label"])
    module.fit(
        batches,
        optimizer="adam",
        optimizer_params={"lr_scheduler": schedule},
        initializer=mx.init.Xavier(),
        eval_metric=mx.metric.Loss("offset-error", output_names=module.output_names[:1]),
        num_epoch=EPOCHS,
    )
    mx.model.save_checkpoint("ssd", EPOCHS, detector(), *module.get_params())

    images, labels = draw(256)
    held_out = mx.io.NDArrayIter(images, batch_size=BATCH)
    module = mx.mod.Module.load("ssd", EPOCHS, label_names=None)
    module.bind(held_out.provide_data, for_training=False)
    precision, recall = score(module.predict(held_out).asnumpy(), labels)
    print(f"Held-out precision: {precision:.1%}, and recall: {recall:.1%}")
