"""Text for language models, and the numbering of its words."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from minigraph.base import INT32, MXNetError, require_choice, require_count
from minigraph.formats.files import PathLike
from minigraph.formats.lines import bad_line, numbered_lines
from minigraph.gluon._published import dataset_file, folder
from minigraph.gluon.data.dataset import _DownloadedDataset
from minigraph.ndarray.ndarray import from_host
from minigraph.runtime.context import cpu

__all__ = ["Vocabulary", "WikiText2", "WikiText103", "count_tokens_from_str"]

_END_OF_LINE = "<eos>"
_SEGMENTS = {"train": "train", "validation": "valid", "test": "test"}


def count_tokens_from_str(
    source_str: str,
    token_delim: str = " ",
    seq_delim: str = "\n",
    to_lower: bool = False,
    counter_to_update: Counter[str] | None = None,
) -> Counter[str]:
    """How often each token occurs. The two delimiters are regular expressions."""
    counter = Counter() if counter_to_update is None else counter_to_update
    tokens = re.split(f"{token_delim}|{seq_delim}", source_str)
    counter.update(token.lower() if to_lower else token for token in tokens if token)
    return counter


class Vocabulary:
    """Numbers for tokens. The unknown token is 0, and the reserved ones follow.

    Then come the counted tokens, the most frequent first: at most `most_freq_count` of those that
    occur `min_freq` times or more.
    """

    def __init__(
        self,
        counter: Mapping[Any, int] | None = None,
        most_freq_count: int | None = None,
        min_freq: int = 1,
        unknown_token: Any = "<unk>",
        reserved_tokens: Sequence[Any] | None = None,
    ) -> None:
        require_count(min_freq, "min_freq")
        special, counts = [unknown_token, *(reserved_tokens or ())], counter or {}
        if len(taken := set(special)) < len(special):
            raise ValueError(f"the unknown and reserved tokens must all differ, not be {special}")
        common = [x for x, count in counts.items() if count >= min_freq and x not in taken]
        common.sort(key=lambda token: (-counts[token], token))
        self.unknown_token = unknown_token
        self.reserved_tokens = None if reserved_tokens is None else special[1:]
        self.idx_to_token = special + common[:most_freq_count]
        self.token_to_idx = {token: index for index, token in enumerate(self.idx_to_token)}

    def __len__(self) -> int:
        return len(self.idx_to_token)

    def to_indices(self, tokens: Any) -> Any:
        """The number of a token, or the numbers of a list of them."""
        find = self.token_to_idx.get
        return [find(x, 0) for x in tokens] if isinstance(tokens, list) else find(tokens, 0)

    def to_tokens(self, indices: Any) -> Any:
        """The inverse of `to_indices`."""
        if isinstance(indices, list):
            return [self.to_tokens(index) for index in indices]
        if not isinstance(indices, int | np.integer) or not 0 <= indices < len(self):
            raise ValueError(f"a token's number is from 0 to {len(self) - 1}, not {indices!r}")
        return self.idx_to_token[indices]


def _sentences(path: Path) -> Iterator[list[str]]:
    """The words of each line that has any. The text is never in memory as a whole."""
    for number, line in numbered_lines(path):
        if re.search("[\0\udc80-\udcff]", line):
            raise bad_line(path, number, line, "text in UTF-8")
        if words := line.split():
            yield words


class WikiText2(_DownloadedDataset):
    """Wikipedia articles. A sample is `seq_len` words as int32, and its label the word after each.

    `segment` is "train", "validation" or "test". `vocabulary` is `vocab`, or else is made from
    `frequencies`, the counts in this segment. `root` is ~/.mxnet/datasets/wikitext-2 by default.
    """

    _namespace = "wikitext-2"

    def __init__(
        self,
        root: PathLike | None = None,
        segment: str = "train",
        vocab: Any = None,
        seq_len: int = 35,
    ) -> None:
        require_choice(segment, _SEGMENTS, "segment")
        require_count(seq_len, "seq_len")
        self._segment, self.vocabulary, self._seq_len = segment, vocab, seq_len
        super().__init__(folder(root, "datasets", self._namespace), None)

    def _get_data(self) -> None:
        name, archive = f"wiki.{_SEGMENTS[self._segment]}.tokens", f"{self._namespace}-v1.zip"
        path = dataset_file(self._root, self._namespace, name, archive)
        self.frequencies = Counter(word for words in _sentences(path) for word in words)
        if not self.frequencies:
            raise MXNetError(f"{path} has no words")
        if self.vocabulary is None:
            self.vocabulary = Vocabulary(self.frequencies, reserved_tokens=[_END_OF_LINE])
        lines = (self.vocabulary.to_indices([*words, _END_OF_LINE]) for words in _sentences(path))
        numbers = np.fromiter((number for line in lines for number in line), INT32)
        size = (len(numbers) - 1) // self._seq_len * self._seq_len
        text = from_host(numbers, cpu())
        self._data, self._label = (text[x : x + size].reshape((-1, self._seq_len)) for x in (0, 1))


class WikiText103(WikiText2):
    """Like WikiText2, with 103 million words. Its usual folder is wikitext-103."""

    _namespace = "wikitext-103"
