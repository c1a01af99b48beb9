"""Train a network to read a row of digits without being told where they are. Save it as reader-*.

An LSTM reads the picture's columns in both directions, and the CTC loss finds the alignment.
"""

import itertools
import logging

import numpy as np

import minigraph as mx

HEIGHT, WIDTH, MOST_DIGITS, BATCH = 5, 24, 4, 32
FONT = """
    ### .#. ### ### #.# ### ### ### ### ###
    #.# ##. ..# ..# #.# #.. #.. ..# #.# #.#
    #.# .#. ### ### ### ### ### .#. ### ###
    #.# .#. #.. ..# ..# ..# #.# .#. #.# ..#
    ### ### ### ### ..# ### ### .#. ### ###
"""
GLYPHS = (np.array(list("".join(FONT.split()))) == "#").reshape(HEIGHT, 10, 3).swapaxes(0, 1)


def pictures(count: int) -> mx.io.NDArrayIter:
    """Noisy rows of digits. Class 0 is CTC's blank and pads the labels, so digit d is d + 1."""
    images = np.random.normal(0, 0.1, (count, HEIGHT, WIDTH))
    labels = np.zeros((count, MOST_DIGITS))
    for image, label in zip(images, labels, strict=True):
        left = 0
        for place, digit in enumerate(np.random.randint(10, size=np.random.randint(2, 5))):
            left += np.random.randint(1, 4)
            image[:, left : left + 3] += GLYPHS[digit]
            label[place], left = digit + 1, left + 3
    return mx.io.NDArrayIter(images, labels, BATCH, shuffle=True, label_name="label")


def network() -> mx.sym.Symbol:
    """Its outputs are each column's probabilities, as (batch, columns, classes), and the loss."""
    columns = mx.sym.transpose(mx.sym.Variable("data"), axes=(2, 0, 1))
    cell = mx.rnn.FusedRNNCell(num_hidden=32, mode="lstm", bidirectional=True)
    features, _ = cell.unroll(WIDTH, columns, layout="TNC", merge_outputs=True)
    scores = mx.sym.FullyConnected(features, num_hidden=11, flatten=False, name="scores")
    loss = mx.sym.MakeLoss(mx.sym.CTCLoss(scores, mx.sym.Variable("label")), name="loss")
    probabilities = mx.sym.softmax(mx.sym.swapaxes(scores, 0, 1))
    return mx.sym.Group([mx.sym.BlockGrad(probabilities, name="probabilities"), loss])


def rows_read(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The share of rows whose likeliest classes, without repeats and blanks, are the label."""
    right = [
        [key for key, _ in itertools.groupby(best) if key] == label[label > 0].tolist()
        for label, best in zip(labels, probabilities.argmax(2), strict=True)
    ]
    return float(np.mean(right))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    np.random.seed(0)
    mx.random.seed(0)

    train, held_out = pictures(100 * BATCH), pictures(15 * BATCH)
    metric = mx.metric.np(rows_read, allow_extra_outputs=True)
    module = mx.mod.Module(network(), label_names=["label"])
    module.fit(
        train,
        held_out,
        eval_metric=metric,
        optimizer="adam",
        optimizer_params={"learning_rate": 0.01},
        initializer=mx.init.Xavier(),
        num_epoch=7,
    )
    # Reading needs no label, so the checkpoint leaves the loss out.
    mx.model.save_checkpoint("reader", 7, module.symbol[0], *module.get_params())
    print(f"Held-out rows read without a mistake: {module.score(held_out, metric)[0][1]:.1%}")
