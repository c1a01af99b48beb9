"""Train an LSTM language model in buckets of sentence length, and save it as language-*.

The sentences are made up. In each, the verb agrees with a subject that may be many words back.
"""

import logging
import random

import numpy as np

import minigraph as mx

BUCKETS, BATCH, PADDING = [4, 7, 10, 13], 32, 0
NOUNS, VERBS = ["cat", "dog", "bird", "horse", "goat"], ["sleep", "run", "sing", "eat"]


def sentence() -> list[str]:
    """Such as: the cats near the dog behind the goats sleep ."""
    plural = random.random() < 0.5
    words = ["the", random.choice(NOUNS) + "s" * plural]
    for _ in range(random.randint(0, 3)):
        noun = random.choice(NOUNS) + random.choice(["", "s"])
        words += [random.choice(["near", "behind", "beside"]), "the", noun]
    return [*words, random.choice(VERBS) + "s" * (not plural), "."]


def network(length: int) -> tuple[mx.sym.Symbol, list[str], list[str]]:
    words = mx.sym.Embedding(mx.sym.Variable("data"), input_dim=len(vocab), output_dim=16)
    outputs, _ = cell.unroll(length, words, layout="NTC", merge_outputs=True)
    scores = mx.sym.FullyConnected(outputs.reshape((-3, -1)), num_hidden=len(vocab), name="scores")
    label = mx.sym.Variable("softmax_label").reshape((-1,))
    net = mx.sym.SoftmaxOutput(scores, label, use_ignore=True, ignore_label=PADDING, name="softmax")
    return net, ["data"], ["softmax_label"]


def agreement(module: mx.mod.BucketingModule, batches: mx.io.DataIter) -> float:
    """How often the model finds the right verb likelier than its form of the other number."""
    other = {vocab[verb + a]: vocab[verb + b] for verb in VERBS for a, b in [("", "s"), ("s", "")]}
    wins = []
    for (output,), _, batch in module.iter_predict(batches):
        pairs = zip(output.asnumpy(), batch.label[0].asnumpy().astype(int).ravel(), strict=True)
        wins += [row[word] > row[other[word]] for row, word in pairs if word in other]
    return float(np.mean(wins))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    random.seed(0)
    np.random.seed(0)
    mx.random.seed(0)

    text = [sentence() for _ in range(4000)]
    sentences, vocab = mx.rnn.encode_sentences(text, invalid_label=PADDING, start_label=1)
    train, held_out = (
        mx.rnn.BucketSentenceIter(part, BATCH, BUCKETS, invalid_label=PADDING)
        for part in (sentences[:3500], sentences[3500:])
    )
    cell = mx.rnn.FusedRNNCell(num_hidden=32, num_layers=2, mode="lstm")

    module = mx.mod.BucketingModule(network, default_bucket_key=train.default_bucket_key)
    module.fit(
        train,
        held_out,
        eval_metric=mx.metric.Perplexity(ignore_label=PADDING),
        optimizer="adam",
        optimizer_params={"learning_rate": 0.01},
        initializer=mx.init.Xavier(),
        num_epoch=10,
    )
    module.save_checkpoint("language", 10)
    print(f"Held-out verbs that agree with their subject: {agreement(module, held_out):.1%}")
