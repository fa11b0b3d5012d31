"""A back-off n-gram model as one sorted table, in which many words are looked up at once.

Each n-gram is a node, and node 0 is the empty context. A node's key is `context's node * W + last word`, for
W words. Nodes are in the order of their keys, so a longer n-gram has a greater node, word w's unigram is node
w + 1, and the n-grams that extend one context are neighbours. Logarithms are natural.
"""

import math
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
ROOT = 0
LN_10 = math.log(10)
NEVER = -99 * LN_10  # ARPA's way to write a probability of zero


class Nodes(NamedTuple):
    keys: np.ndarray  # [N], int64
    log_probs: np.ndarray  # [N]
    backoffs: np.ndarray  # [N]
    suffixes: np.ndarray  # [N]: the node of the longest proper suffix that has one

    def then(self, longer: "Nodes") -> "Nodes":
        joined = (np.concatenate(pair, dtype=pair[0].dtype) for pair in zip(self, longer, strict=True))
        return Nodes(*joined)


class Corpus(NamedTuple):
    """Sentences end to end, each between its <s> and </s>."""

    ids: np.ndarray
    starts: np.ndarray  # where each <s> is

    @classmethod
    def of(cls, sentences: Iterable[Sequence[int]], start: int, end: int) -> "Corpus":
        ids, starts = array("i"), array("q")
        for sentence in sentences:
            starts.append(len(ids))
            ids.extend((start, *sentence, end))
        return cls(np.frombuffer(ids, np.int32), np.frombuffer(starts, np.int64))


@dataclass(frozen=True)
class Ngrams:
    words: list[str]
    nodes: Nodes
    ends: tuple[int, ...]  # the n-grams of n words are the nodes from ends[n - 1] up to ends[n]

    @classmethod
    def empty(cls, words: list[str]) -> "Ngrams":
        zero = np.zeros(1, np.float32)
        return cls(words, Nodes(np.array([-1], np.int64), zero, zero, np.zeros(1, np.int32)), (1,))

    def with_level(self, level: Nodes) -> "Ngrams":
        """The model with these n-grams, which are one word longer than its own."""
        return Ngrams(self.words, self.nodes.then(level), (*self.ends, self.ends[-1] + len(level.keys)))

    @property
    def order(self) -> int:
        return len(self.ends) - 1

    def level(self, length: int) -> slice:
        return slice(self.ends[length - 1], self.ends[length])

    def key(self, contexts: np.ndarray, words: np.ndarray) -> np.ndarray:
        return contexts.astype(np.int64) * len(self.words) + words

    def split(self, nodes: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The context and the last word of each node."""
        return np.divmod(self.nodes.keys[nodes], len(self.words))

    def find(self, contexts: np.ndarray, words: np.ndarray) -> np.ndarray:
        """The node of each context followed by its word, or ROOT where the model has none."""
        keys, wanted = self.nodes.keys, self.key(contexts, words)
        places = keys.searchsorted(wanted, "right") - 1  # never below 0, as the root's key is the least
        return np.where(keys[places] == wanted, places, ROOT)

    def follow(self, contexts: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The longest n-gram that each word ends after its context, and the word's log-probability."""
        found, log_probs = words.astype(np.int64) + 1, np.zeros(len(words))  # unless a longer one is listed
        pending = np.arange(len(words))
        while len(longer := contexts.nonzero()[0]):
            pending, contexts = pending[longer], contexts[longer]
            nodes = self.find(contexts, words[pending])
            listed = nodes != ROOT
            found[pending[listed]] = nodes[listed]
            log_probs[pending] += self.nodes.backoffs[contexts] * ~listed
            contexts = np.where(listed, ROOT, self.nodes.suffixes[contexts])
        return found, log_probs + self.nodes.log_probs[found]

    def as_context(self, nodes: np.ndarray) -> np.ndarray:
        """The part of each n-gram that the next word depends on."""
        return np.where(nodes < self.ends[-2], nodes, self.nodes.suffixes[nodes])

    def score(self, corpus: Corpus) -> np.ndarray:
        """Each word's log-probability after those before it in its sentence. That of <s> is zero."""
        ids, starts = corpus
        longest = np.zeros(len(ids), np.int64)  # the longest context that ends at each word
        nodes = ids + 1
        for _ in range(self.order - 1):
            longest = np.maximum(longest, nodes)
            before = np.roll(nodes, 1)
            before[starts] = ROOT
            nodes = np.where(before == ROOT, ROOT, self.find(before, ids))
        _, log_probs = self.follow(np.roll(longest, 1), ids)
        log_probs[starts] = 0
        return log_probs
