"""Sentences as numbers, and batches of them that are of about one length."""

from __future__ import annotations

import bisect
import itertools
import logging
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import MXNetError, require_choice, require_count
from minigraph.train.io import DataBatch, DataDesc, DataIter

__all__ = ["BucketSentenceIter", "encode_sentences"]


def encode_sentences(
    sentences: Iterable[Iterable[Any]],
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Any = "\n",
    start_label: int = 0,
    unknown_token: Any = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    """Return the sentences with a number for each word, and the vocabulary.

    With no `vocab`, words are numbered from `start_label` as they come. With one, a word that it
    lacks is an error, or stands for `unknown_token`, which is added to it if need be.
    """
    words = {invalid_key: invalid_label} if vocab is None else vocab
    used = {invalid_label, *words.values()}
    free = (label for label in itertools.count(start_label) if label not in used)

    def encode(word: Any) -> int:
        if word not in words and vocab is not None:
            if not unknown_token:
                raise MXNetError(f"the vocabulary has no {word!r}", "give an unknown_token")
            word = unknown_token
        if word not in words:
            words[word] = next(free)
        return words[word]

    return [list(map(encode, sentence)) for sentence in sentences], words


class BucketSentenceIter(DataIter):
    """Shuffled batches for a language model, in which each word's label is the next word.

    A sentence is padded with `invalid_label` to the first of the lengths in `buckets` that holds
    it. By default these are the lengths that fill a batch. Sentences that are too long are left
    out, and so in each epoch are those that remain after a bucket's last whole batch.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        super().__init__(batch_size)
        require_count(batch_size, "batch_size")
        require_choice(layout[:2], ("NT", "TN"), "layout")
        self.data_name, self.label_name, self.invalid_label = data_name, label_name, invalid_label
        self.dtype, self.layout, self.major_axis = dtype, layout, layout.index("N")
        if buckets is None or not len(buckets):
            counts = Counter(map(len, sentences))
            buckets = [length for length, count in counts.items() if length and count >= batch_size]
        for length in buckets:
            require_count(length, "a bucket's length")
        lengths = sorted(map(int, buckets))
        groups: list[list[Any]] = [[] for _ in range(len(lengths) + 1)]
        for sentence in sentences:
            groups[bisect.bisect_left(lengths, len(sentence))].append(sentence)
        too_long = len(groups.pop())
        filled = {length: group for length, group in zip(lengths, groups, strict=True) if group}
        if not filled:
            raise MXNetError(
                f"no sentence fits the buckets, which are {lengths}",
                "give buckets that are long enough, or use a smaller batch_size",
            )
        if too_long:
            logging.warning("Left out %d sentences of over %d words", too_long, lengths[-1])
        self.buckets, self.default_bucket_key = list(filled), max(filled)
        self.data = [self._padded(group, length) for length, group in filled.items()]
        self.idx = [
            (bucket, start)
            for bucket, rows in enumerate(self.data)
            for start in range(0, len(rows) - batch_size + 1, batch_size)
        ]
        self.provide_data, self.provide_label = self._described(self.default_bucket_key)
        self.reset()

    def reset(self) -> None:
        self.curr_idx = 0
        random.shuffle(self.idx)
        for rows in self.data:
            np.random.shuffle(rows)

    def __length_hint__(self) -> int:
        return len(self.idx) - self.curr_idx

    def next(self) -> DataBatch:
        if self.curr_idx == len(self.idx):
            raise StopIteration
        bucket, start = self.idx[self.curr_idx]
        self.curr_idx += 1
        words, length = self.data[bucket][start : start + self.batch_size], self.buckets[bucket]
        data, label = (
            [nd.array(rows.T if self.major_axis else rows, dtype=self.dtype)]
            for rows in (words, self._padded(words[:, 1:], length))
        )
        return DataBatch(data, label, 0, None, length, *self._described(length))

    def _padded(self, sentences: Any, length: int) -> Any:
        rows = np.full((len(sentences), length), self.invalid_label, self.dtype)
        for row, sentence in zip(rows, sentences, strict=True):
            row[: len(sentence)] = sentence
        return rows

    def _described(self, length: int) -> tuple[list[DataDesc], list[DataDesc]]:
        shape = (length, self.batch_size) if self.major_axis else (self.batch_size, length)
        data, label = (
            [DataDesc(name, shape, layout=self.layout)]
            for name in (self.data_name, self.label_name)
        )
        return data, label
