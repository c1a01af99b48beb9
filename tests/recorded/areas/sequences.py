"""The operators on padded sequences, and CTC."""

import numpy as np
from recorded.operators import scenarios


def _padded(name, axes=(0, 1), **attrs):
    def recipe(S, d):
        shape, axis = d.shape(d.int(2, 4), 2, 5), d.pick(*axes)
        lengths = d.given(d.shape(shape[1 - axis], 1, shape[axis]), d.pick("float32", "int32"))
        apply = getattr(S, name)
        return S.Group(
            [
                apply(d.var(shape), S.BlockGrad(lengths), True, axis=axis, **attrs),
                apply(d.var(shape), axis=axis),
            ]
        )

    return recipe


def _ctc(find, blank, frames=False, lengths=False):
    def recipe(S, d):
        steps, batch, classes, width = d.int(7, 12), 5, d.int(3, 6), 3
        first, kind = int(blank == "first"), d.pick("float32", "int32")
        labels = d.random.randint(first, classes - 1 + first, (batch, width))
        counts = d.random.randint(0, width + 1, batch)
        if not lengths:
            labels[np.arange(width) >= counts[:, None]] = first - 1
        inputs = {"data": d.var((steps, batch, classes), -4, 4), "label": d.given(labels, kind)}
        if frames:
            inputs["data_lengths"] = d.given(d.shape(batch, 5, steps))
        if lengths:
            inputs["label_lengths"] = d.given(counts, kind)
        settings = {"use_data_lengths": frames, "use_label_lengths": lengths, "blank_label": blank}
        return find(S)(**inputs, **settings)

    return recipe


RECIPES = {
    "mask": _padded("SequenceMask", value=-1.5),
    "last": _padded("SequenceLast"),
    "reverse": _padded("SequenceReverse", axes=[0]),
    "ctc": _ctc(lambda S: S.CTCLoss, "first"),
    "ctc with frames": _ctc(lambda S: S.ctc_loss, "last", frames=True),
    "ctc with lengths": _ctc(lambda S: S.contrib.CTCLoss, "first", lengths=True),
    "ctc with both": _ctc(lambda S: S.contrib.ctc_loss, "last", frames=True, lengths=True),
}
SCENARIOS = scenarios(RECIPES)
