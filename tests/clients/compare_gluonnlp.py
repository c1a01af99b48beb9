"""Compare GluonNLP 0.10, unedited, under MXNet 1.9.1 and under minigraph. Nothing is downloaded.

In one environment that has mxnet and gluonnlp, and then in another that has only gluonnlp:

    python compare_gluonnlp.py FOLDER [CASE...]
    python -m minigraph compare_gluonnlp.py FOLDER [CASE...]

The first run saves random weights and its results in FOLDER. The second loads both, and fails if a
result is further from MXNet's than TOLERANCE times its largest value.
"""

import sys
import warnings
from pathlib import Path

import gluonnlp as nlp
import mxnet as mx
import numpy as np

TOLERANCE, WORDS, STEPS = 1e-4, 30, 5
IS_REAL = not hasattr(mx, "stands_in")


def flat(values):
    if isinstance(values, list | tuple):
        return [each for value in values for each in flat(value)]
    return [] if values is None else [values]


def words(random, *shape):
    return mx.nd.array(random.randint(1, WORDS, shape))


def bert(random):
    sizes = {"units": 16, "hidden_size": 32, "num_heads": 4, "max_length": 12}
    encoder = nlp.model.BERTEncoder(num_layers=2, output_attention=True, **sizes)
    net = nlp.model.BERTModel(encoder, WORDS, 2, units=16, embed_size=16)
    lengths, masked = mx.nd.array([8, 5, 3]), mx.nd.array([[1, 6], [0, 4], [2, 1]])
    inputs = words(random, 3, 8), words(random, 3, 8) % 2, lengths, masked
    loss, hidden, follows = mx.gluon.loss.SoftmaxCELoss(), words(random, 3, 2), lengths % 2
    return net, inputs, lambda y: loss(y[-1], hidden) + loss(y[-2], follows)


def bert_classifier(random):
    encoder = nlp.model.BERTEncoder(num_layers=1, units=16, hidden_size=32, num_heads=2)
    parts = {"use_decoder": False, "use_classifier": False}
    net = nlp.model.BERTClassifier(nlp.model.BERTModel(encoder, WORDS, 2, 16, 16, **parts), 3)
    inputs = words(random, 3, 6), words(random, 3, 6) % 2, mx.nd.array([6, 2, 4])
    return net, inputs, lambda y: mx.gluon.loss.SoftmaxCELoss()(y, mx.nd.arange(3))


def transformer(random):
    sizes = {"units": 16, "hidden_size": 32, "num_heads": 2, "max_length": 9}
    net = nlp.model.TransformerEncoder(num_layers=1, **sizes)
    inputs = mx.nd.array(random.randn(2, 5, 16)), None, mx.nd.array([5, 3])
    loss = nlp.loss.MaskedSoftmaxCELoss()
    labels = words(random, 2, 5) % 16
    return net, inputs, lambda y: loss(y[0], labels, inputs[2])


def language_model(random):
    """Its weights are tied, and wrapped for a dropout that is too rare to strike."""
    rates = {"weight_drop": 1e-12, "drop_h": 0, "drop_i": 0, "drop_e": 0, "dropout": 0}
    net = nlp.model.train.AWDRNN("lstm", WORDS, 8, 12, 2, tie_weights=True, **rates)
    labels = words(random, 5, 3)
    return net, (words(random, 5, 3),), lambda y: mx.gluon.loss.SoftmaxCELoss()(y[0], labels)


def character_encoder(random):
    net = nlp.model.ConvolutionalEncoder(6, (4, 5), (2, 3), output_size=7)
    return net, (mx.nd.array(random.randn(8, 3, 6)),), lambda y: y.square().sum(1)


def run(case, weights, hybrid):
    """The outputs, each step's loss and gradient norm, and the last outputs."""
    net, inputs, loss_of = case(np.random.RandomState(0))
    if not weights.exists():
        net.initialize(mx.init.Normal(0.2))
        net(*inputs)
        net.save_parameters(str(weights))
    net.load_parameters(str(weights))
    net.hybridize(hybrid, static_alloc=True)
    results, params = flat(net(*inputs)), net.collect_params()
    trainer = mx.gluon.Trainer(params, "bertadam", {"learning_rate": 0.003, "wd": 0.01})
    for _ in range(STEPS):
        with mx.autograd.record():
            loss = loss_of(net(*inputs))
        loss.backward()
        trainer.allreduce_grads()
        results += [loss, nlp.utils.clip_grad_global_norm(params.values(), 1)]
        trainer.update(1)
    return [x.asnumpy() for x in results + flat(net(*inputs))]


CASES = bert, bert_classifier, transformer, language_model, character_encoder

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, worst = Path(sys.argv[1]), 0
    folder.mkdir(exist_ok=True)
    for case in (each for each in CASES if each.__name__ in sys.argv[2:] or not sys.argv[2:]):
        for mode in "eager", "hybridized":
            found = run(case, folder / f"{case.__name__}.params", mode == "hybridized")
            path = folder / f"{case.__name__}-{mode}.npz"
            if IS_REAL:
                np.savez(path, *found)
                continue
            pairs = list(zip(found, np.load(path).values(), strict=True))
            assert all(ours.shape == theirs.shape for ours, theirs in pairs)
            error = np.max([abs(ours - theirs).max() / abs(theirs).max() for ours, theirs in pairs])
            print(f"{case.__name__}, {mode}: {len(pairs)} results within {error:.1e}")
            worst = np.maximum(worst, error)
    sys.exit(0 if worst <= TOLERANCE else 1)
