"""A prefix tree over the bytes of words, as arrays. It has N nodes, and A symbols that stand for bytes."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

OUTSIDE, ROOT = 0, 1  # the first is the node of all text that begins no word
NO_WORD = -1
PADDING, OTHER = 0, 1  # symbols: for no byte, and for the bytes that no word has


class PrefixTree(NamedTuple):
    symbol_of: np.ndarray  # [256]
    children: np.ndarray  # [N, A]
    look_ahead: np.ndarray  # [N]: the best unigram log-probability of the words that begin so
    word: np.ndarray  # [N]: the one that ends here
    other_form: np.ndarray  # by word: the next one that is spelt alike, as `The` is to `the`

    @classmethod
    def of(cls, spellings: Sequence[bytes], words: np.ndarray, unigrams: np.ndarray) -> Self:
        """`words` has each spelling's word, and `unigrams` each word's log-probability."""
        lengths = np.array(list(map(len, spellings)), np.int64)
        firsts, letters = lengths.cumsum() - lengths, np.frombuffer(b"".join(spellings), np.uint8)
        used = np.bincount(letters, minlength=256) > 0
        symbol_of, width = OTHER + used.cumsum() * used, OTHER + used.sum() + 1

        # An edge is `parent * A + symbol`. The tree grows a level at a time.
        nodes, edges = np.full(len(words), ROOT), np.zeros(0, np.int64)
        look_ahead = np.zeros(ROOT + 1, np.float32)
        for depth in range(lengths.max(initial=0)):
            rows = np.flatnonzero(lengths > depth)
            taken = nodes[rows] * width + symbol_of[letters[firsts[rows] + depth]]
            level, places = np.unique(taken, return_inverse=True)
            nodes[rows], edges = len(look_ahead) + places, np.append(edges, level)
            look_ahead = np.pad(look_ahead, (0, len(level)), constant_values=-np.inf)
            np.maximum.at(look_ahead, nodes[rows], unigrams[words[rows]])
        children = np.zeros((len(look_ahead), width), np.int32)
        children.flat[edges] = np.arange(ROOT + 1, len(look_ahead))
        children[:, PADDING] = np.arange(len(look_ahead))

        word, other_form = np.full(len(look_ahead), NO_WORD), np.full(len(unigrams), NO_WORD)
        for node, own in zip(nodes.tolist(), words.tolist(), strict=True):
            word[node], other_form[own] = own, word[node]
        return cls(symbol_of, children, look_ahead, word, other_form)

    def walk(self, nodes: np.ndarray, symbols: np.ndarray) -> np.ndarray:
        """Where each of the nodes leads by its column of the symbols [steps, nodes]."""
        for step in symbols:
            nodes = self.children.take(nodes * self.children.shape[1] + step)
        return nodes
