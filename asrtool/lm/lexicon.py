"""A word n-gram model that reads text a token at a time, by walking a prefix tree of its words.

The tree is over letters, so a word may be divided into tokens in any way. Many texts are read at once, as the
rows of arrays. The tokens have R readings, which their gaps divide into P parts.
"""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from asrtool.lm.ngrams import END, START
from asrtool.lm.prefix_tree import NO_WORD, OUTSIDE, PADDING, ROOT, PrefixTree
from asrtool.lm.readings import GAP, fold, token_readings
from asrtool.lm.token_prior import token_log_priors
from asrtool.lm.words import SPECIAL, WordLm, letter_log_prob
from asrtool.text.normalize import bare_words

HASH_FACTOR = 0x9E3779B97F4A7C15  # odd, so that multiplying by it modulo 2**64 loses nothing


class Prefixes(NamedTuple):
    """Texts that have been read so far."""

    text: np.ndarray  # a hash of the words and letters, whatever their tokens
    context: np.ndarray  # the n-gram that the finished words end in
    node: np.ndarray  # of the unfinished word
    letters: np.ndarray  # in the unfinished word
    words: np.ndarray  # how many have been begun
    log_prob: np.ndarray  # of the finished words


class _Parts(NamedTuple):
    """Each array is [P], but for the symbols."""

    symbols: np.ndarray  # [bytes of the longest, P]
    lengths: np.ndarray
    letters: np.ndarray
    # The hash of a text and a part is the text's times `shifts`, plus `hashes`.
    shifts: np.ndarray
    hashes: np.ndarray

    @classmethod
    def of(cls, parts: Sequence[bytes], symbol_of: np.ndarray) -> Self:
        lengths = np.array(list(map(len, parts)))
        symbols = np.full((lengths.max(), len(parts)), PADDING, np.uint8)
        symbols.T[np.arange(len(symbols)) < lengths[:, None]] = symbol_of[list(b"".join(parts))]
        letters = np.array([sum(byte & 0xC0 != 0x80 for byte in part) for part in parts])
        powers = [pow(HASH_FACTOR, place, 2**64) for place in range(len(symbols) + 1)]
        hashes = [sum(map(int.__mul__, reversed(part), powers)) % 2**64 for part in parts]
        return cls(
            symbols, lengths, letters, np.array(powers, np.uint64)[lengths], np.array(hashes, np.uint64)
        )


class Lexicon:
    def __init__(self, lm: WordLm, hotwords: Iterable[str] = ()) -> None:
        """The words of the `hotwords` count as no rarer than the language model's rarest."""
        self.lm, self.ngrams, self.token_log_priors = lm, lm.ngrams, token_log_priors(lm)
        self.tokenizer = lm.tokenizer
        ids = [index for index, word in enumerate(lm.ngrams.words) if word not in SPECIAL]
        words = [fold(lm.ngrams.words[index]) for index in ids]
        unigrams = lm.ngrams.nodes.log_probs[lm.ngrams.level(1)]
        self._rarest, self._letter_log_prob = float(unigrams[lm.unseen]), letter_log_prob(words)
        words += sorted(set(bare_words(fold(" ".join(hotwords)))).difference(words))
        ids += [lm.unseen] * (len(words) - len(ids))

        pairs = dict.fromkeys(token_readings(lm.tokenizer, set("".join(words))))
        tokens, readings = zip(*pairs, strict=True)
        self.tokens = np.array(tokens)  # [R]
        self.distinct_tokens = np.unique(tokens)
        self._is_later = np.diff(tokens, prepend=-1) == 0  # [R]: another reading of its token comes first
        # [R]: it is another reading of its token, with a gap in front
        self._adds_gap = np.array([text[:1] == GAP and (token, text[1:]) in pairs for token, text in pairs])
        self._gaps = np.array([reading.count(GAP) for reading in readings])  # [R]
        self._first_part = np.arange(len(readings)) + self._gaps.cumsum() - self._gaps  # [R]

        spellings, writable = [word.encode() for word in words], bytes(set(b"".join(readings)))
        kept = [not spelling.translate(None, writable) for spelling in spellings]
        self._tree = PrefixTree.of(list(compress(spellings, kept)), np.array(ids, int)[kept], unigrams)
        self._parts = _Parts.of(GAP.join(readings).split(GAP), self._tree.symbol_of)

    def start(self, count: int) -> Prefixes:
        """So many empty texts."""
        context = self.ngrams.as_context(np.full(count, self.lm.id_of(START) + 1))
        letters, words = np.zeros((2, count), np.int64)
        return Prefixes(
            np.ones(count, np.uint64), context, np.full(count, ROOT), letters, words, np.zeros(count)
        )

    def is_redundant(self, prefixes: Prefixes, readings: np.ndarray, unread: np.ndarray) -> np.ndarray:
        """Whether another reading of each row's token would give the same text.

        A gap adds nothing between words, and no reading adds anything in the rows that are left `unread`.
        """
        return np.where(unread, self._is_later[readings], self._adds_gap[readings] & (prefixes.node == ROOT))

    def read(self, prefixes: Prefixes, rows: np.ndarray, readings: np.ndarray) -> None:
        """Add a reading to each of these rows, in place."""
        parts, left = self._first_part[readings], self._gaps[readings]
        self._spell(prefixes, rows, parts)
        while len(more := left.nonzero()[0]):
            rows, parts, left = rows[more], parts[more] + 1, left[more] - 1
            self._end_words(prefixes, rows)
            self._spell(prefixes, rows, parts)

    def finish(self, prefixes: Prefixes) -> Prefixes:
        """The texts as whole sentences."""
        rows = np.arange(len(prefixes.text))
        ended = Prefixes(*map(np.copy, prefixes))
        self._end_words(ended, rows)
        ended.log_prob[:] += self.ngrams.follow(ended.context, np.full(len(rows), self.lm.id_of(END)))[1]
        return ended

    def estimate(self, prefixes: Prefixes) -> np.ndarray:
        """Log-probabilities that look ahead to the end of the unfinished word."""
        unknown = self._rarest + self._letter_log_prob * prefixes.letters
        known = self._tree.look_ahead[prefixes.node]
        return prefixes.log_prob + np.where(prefixes.node == OUTSIDE, unknown, known)

    def _spell(self, prefixes: Prefixes, rows: np.ndarray, parts: np.ndarray) -> None:
        table = self._parts
        written = table.lengths[parts].nonzero()[0]
        if not len(written):
            return
        rows, parts = rows[written], parts[written]
        nodes, longest = prefixes.node[rows], table.lengths[parts].max()
        prefixes.node[rows] = self._tree.walk(nodes, table.symbols[:longest].take(parts, 1))
        prefixes.words[rows] += nodes == ROOT
        prefixes.letters[rows] += table.letters[parts]
        prefixes.text[rows] = prefixes.text[rows] * table.shifts[parts] + table.hashes[parts]

    def _end_words(self, prefixes: Prefixes, rows: np.ndarray) -> None:
        rows = rows[prefixes.node[rows] != ROOT]
        words = self._tree.word[prefixes.node[rows]]
        unknown = words == NO_WORD
        # Many rows ask the same, and look-ups in order are faster too.
        questions = self.ngrams.key(prefixes.context[rows], np.where(unknown, self.lm.unseen, words))
        distinct, places = np.unique(questions, return_inverse=True)
        ngrams, log_probs = self._follow_best_form(*np.divmod(distinct, len(self.ngrams.words)))
        prefixes.context[rows] = self.ngrams.as_context(ngrams)[places]
        guessed_letters = unknown * prefixes.letters[rows]
        prefixes.log_prob[rows] += log_probs[places] + self._letter_log_prob * guessed_letters
        prefixes.text[rows] = prefixes.text[rows] * np.uint64(HASH_FACTOR) + np.uint64(GAP[0])
        prefixes.node[rows], prefixes.letters[rows] = ROOT, 0

    def _follow_best_form(self, contexts: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ngrams, log_probs = self.ngrams.follow(contexts, words)
        others = self._tree.other_form[words]
        if len(rows := np.flatnonzero(others != NO_WORD)):
            other_ngrams, other_log_probs = self._follow_best_form(contexts[rows], others[rows])
            better = other_log_probs > log_probs[rows]
            ngrams[rows[better]], log_probs[rows[better]] = other_ngrams[better], other_log_probs[better]
        return ngrams, log_probs
