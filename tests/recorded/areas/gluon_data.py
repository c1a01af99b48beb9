"""Gluon's data sets, samplers, batches and transforms."""

import collections
import functools
import importlib
import random

import numpy as np


def _flat(batch):
    if isinstance(batch, list | tuple):
        return [array for each in batch for array in _flat(each)]
    values = batch.asnumpy() if hasattr(batch, "asnumpy") else np.asarray(batch)
    return [np.array(values.dtype.name), values]


def _batches(mx, **options):
    data = mx.gluon.data
    images = mx.nd.arange(42).reshape((7, 2, 3)).astype("uint8")
    fields = images, mx.nd.arange(7), list(range(7)), np.arange(14.0).reshape(7, 2)
    samples = data.ArrayDataset(*fields).transform(lambda a, b, c, d: (a, (b, c), d))
    loader, results = data.DataLoader(samples, 3, **options), []
    np.random.seed(3)
    for _ in range(3):
        results += [np.array(len(loader)), *_flat(list(loader))]
    return results


def _subsets(mx):
    data, spaced = mx.gluon.data, mx.gluon.contrib.data.IntervalSampler
    whole = data.SimpleDataset(range(11))
    parts = [whole.shard(4, index) for index in range(4)]
    parts += [whole.take(3), whole.take(30), whole.take(None), whole.filter(lambda x: x % 3)]
    parts += [whole.sample(data.SequentialSampler(3, 5)), whole.sample(spaced(11, 4))]
    parts += [whole.transform_first(lambda x: -x, lazy=False), spaced(11, 4, rollover=False)]
    parts.append(data.ArrayDataset(whole, whole).transform_first(lambda x: x * x))
    return [np.array([*iter(part)]) for part in parts]


def _vocabulary(mx):
    if mx.__name__ == "mxnet":
        text = importlib.import_module("mxnet.contrib.text")
        count, make = text.utils.count_tokens_from_str, text.vocab.Vocabulary
    else:
        count, make = (
            getattr(mx.gluon.contrib.data.text, x) for x in ("count_tokens_from_str", "Vocabulary")
        )
    words = "b a  c <unk> B\nd c c e e <pad>"
    counts = count(words, to_lower=True, counter_to_update=collections.Counter(z=2))
    choices = {}, {"min_freq": 2}, {"most_freq_count": 2, "reserved_tokens": ["<pad>", "e"]}
    results = []
    for vocabulary in (make(counts, **each) for each in choices):
        results += [vocabulary.idx_to_token, vocabulary.to_indices(["a", "c", "?"])]
        results += [vocabulary.to_tokens([2, 0]), vocabulary.to_indices("e")]
    return [np.array(each) for each in results]


def _tensor(T, *later):
    return T.Compose([T.ToTensor(), *later])


# Those that draw from Python's or NumPy's generator draw what they do in MXNet.
TRANSFORMS = {
    "tensor": lambda T: _tensor(T, T.Normalize((0.1, 0.2, 0.3), 0.5), T.Cast("float64")),
    "resize": lambda T: T.Resize((6, 4), interpolation=0),
    "resize short": lambda T: T.Compose([T.Cast(), T.Resize(5, keep_ratio=True)]),
    "resize square": lambda T: T.Compose([T.Cast(), T.Resize(5)]),
    "crop": lambda T: T.CropResize(1, 2, 5, 3),
    "crop and resize": lambda T: T.Compose([T.Cast(), T.CropResize(1, 2, 5, 3, (4, 6), 1)]),
    "centre": lambda T: T.CenterCrop((4, 6)),
    "random crop": lambda T: T.Compose([T.Cast(), T.RandomResizedCrop(4, (0.3, 0.9))]),
    "rotate": lambda T: _tensor(T, T.Rotate(30, zoom_in=True)),
    "random rotation": lambda T: _tensor(T, T.RandomRotation((10, 80), rotate_with_proba=0.6)),
    "random apply": lambda T: T.RandomApply(T.CenterCrop(2), 0.5),
}


def _transform(mx, name):
    transform = TRANSFORMS[name](mx.gluon.data.vision.transforms)
    random.seed(1)
    np.random.seed(1)
    image = mx.nd.array(np.random.randint(0, 256, (8, 10, 3)), dtype="uint8")
    results = [transform(image) for _ in range(2)]
    transform.hybridize()
    return _flat([*results, transform(image)])


SCENARIOS = {
    **{
        f"batches {last}": functools.partial(_batches, last_batch=last, shuffle=last != "keep")
        for last in ("keep", "discard", "rollover")
    },
    "subsets": _subsets,
    "vocabulary": _vocabulary,
    **{name: functools.partial(_transform, name=name) for name in TRANSFORMS},
}
