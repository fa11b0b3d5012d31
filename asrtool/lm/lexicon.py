"""A word n-gram model that reads text a token at a time, by walking a prefix tree of its words.

The tree is over the UTF-8 bytes of lower-case text, so a word may be divided into tokens in any way. Many
texts are read at once, as the rows of arrays. N is the number of the tree's nodes, A of its symbols, and R of
the tokens' readings.
"""

import re
import unicodedata
from collections.abc import Iterable
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from asrtool.lm.arpa import UNSEEN
from asrtool.lm.ngrams import END, START, UNKNOWN
from asrtool.lm.token_texts import token_texts
from asrtool.lm.words import LETTER_LOG_PROB, WordLm
from asrtool.text.normalize import caseless
from asrtool.text.scripts import UNSPACED

OUTSIDE, BETWEEN_WORDS = 0, 1  # nodes: for a word that the tree lacks, and the root
NO_WORD = -1
GAP = " "
MOST_READINGS = 64  # of one token
HASH_FACTOR = 0x9E3779B97F4A7C15  # odd, so that multiplying by it modulo 2**64 loses nothing
_SIGN = re.compile(r"[^\w\s']")


class Prefixes(NamedTuple):
    """Texts that have been read so far."""

    text: np.ndarray  # a hash of the words and letters, whatever their tokens
    context: np.ndarray  # the n-gram that the finished words end in
    node: np.ndarray  # of the unfinished word
    letters: np.ndarray  # in the unfinished word
    words: np.ndarray  # how many have been begun
    log_prob: np.ndarray  # of the finished words

    def take(self, rows: np.ndarray) -> "Prefixes":
        return Prefixes(*(column[rows] for column in self))


class _Tree(NamedTuple):
    children: np.ndarray  # [N, A]
    look_ahead: np.ndarray  # [N]: the best unigram log-probability of the words that begin so
    word: np.ndarray  # [N]: the one that ends here
    other_form: np.ndarray  # [words]: the next that is spelt alike, as `The` is to `the`


class Lexicon:
    """A token has several readings where it may or may not end a word: `北京`, or the hyphen in `e-mail`."""

    def __init__(self, lm: WordLm, hotwords: Iterable[str] = ()) -> None:
        """The words of the `hotwords` count as no rarer than the language model's rarest."""
        self.lm, self.ngrams = lm, lm.ngrams
        ids = [
            index for index, word in enumerate(lm.ngrams.words) if word not in (START, END, UNKNOWN, UNSEEN)
        ]
        words = _fold("\n".join(lm.ngrams.words[index] for index in ids)).split("\n")
        texts = list(map(_fold, token_texts(lm.tokenizer)))
        marks = set(filter(_is_punctuation, _SIGN.findall("".join(words))))
        extra = sorted(
            {word for phrase in hotwords for word in _readings(_fold(phrase), set())[0].split()} - {*words}
        )

        vocabulary, spaced = lm.tokenizer.vocabulary, any(GAP in text for text in texts)
        readings = [
            (token, reading)
            for token, text in enumerate(texts)
            if token == vocabulary.blank or token not in (vocabulary.start, vocabulary.end)
            for reading in ([""] if token == vocabulary.blank else _readings(text, marks, spaced))
        ]
        self.tokens = np.array([token for token, _ in readings])  # [R]
        self.is_first_reading = np.diff(self.tokens, prepend=-1) > 0

        # Symbol 0 is for the bytes that no token has.
        used = sorted(set(_encode("".join(reading for _, reading in readings))))
        symbol_of = np.zeros(256, np.uint8)
        symbol_of[used] = 1 + np.arange(len(used))
        unigrams = lm.ngrams.nodes.log_probs[lm.ngrams.level(1)]
        self._rarest = float(unigrams[lm.unseen])
        self._tree = _build_tree(
            [*words, *extra], np.array(ids + [lm.unseen] * len(extra)), unigrams, symbol_of
        )

        # The gaps divide a reading into parts, which are rows of the tables below.
        divided = [reading.split(GAP) for _, reading in readings]
        self._part_counts = np.array(list(map(len, divided)))  # [R]
        self._first_part = self._part_counts.cumsum() - self._part_counts
        parts = [_encode(part) for reading in divided for part in reading]
        self._lengths = np.array(list(map(len, parts)))
        self._symbols = np.zeros((self._lengths.max(), len(parts)), np.uint8)
        self._symbols.T[np.arange(len(self._symbols)) < self._lengths[:, None]] = symbol_of[
            list(b"".join(parts))
        ]
        self._letters = np.array([sum(byte & 0xC0 != 0x80 for byte in part) for part in parts])
        self._shifts = np.array([pow(HASH_FACTOR, len(part), 2**64) for part in parts], np.uint64)
        self._hashes = np.array(list(map(_hash, parts)), np.uint64)

    def start(self, count: int) -> Prefixes:
        """So many empty texts."""
        context = self.ngrams.as_context(np.full(count, self.lm.id_of(START) + 1))
        letters, words = np.zeros((2, count), np.int64)
        return Prefixes(
            np.ones(count, np.uint64), context, np.full(count, BETWEEN_WORDS), letters, words, np.zeros(count)
        )

    def read(self, prefixes: Prefixes, rows: np.ndarray, readings: np.ndarray) -> None:
        """Add a reading to each of these rows, in place."""
        parts, left = self._first_part[readings], self._part_counts[readings] - 1
        while len(rows):
            self._spell(prefixes, rows, parts)
            more = np.flatnonzero(left)
            rows, parts, left = rows[more], parts[more] + 1, left[more] - 1
            self._end_words(prefixes, rows)

    def finish(self, prefixes: Prefixes) -> Prefixes:
        """The texts as whole sentences."""
        rows = np.arange(len(prefixes.text))
        ended = prefixes.take(rows)
        self._end_words(ended, rows)
        ended.log_prob[:] += self.ngrams.follow(ended.context, np.full(len(rows), self.lm.id_of(END)))[1]
        return ended

    def estimate(self, prefixes: Prefixes) -> np.ndarray:
        """Log-probabilities that look ahead to the end of the unfinished word."""
        unknown = self._rarest + LETTER_LOG_PROB * prefixes.letters
        return prefixes.log_prob + np.where(
            prefixes.node == OUTSIDE, unknown, self._tree.look_ahead[prefixes.node]
        )

    def _spell(self, prefixes: Prefixes, rows: np.ndarray, parts: np.ndarray) -> None:
        written = np.flatnonzero(self._lengths[parts])
        rows, parts = rows[written], parts[written]
        prefixes.text[rows] = prefixes.text[rows] * self._shifts[parts] + self._hashes[parts]
        prefixes.letters[rows] += self._letters[parts]
        prefixes.words[rows] += prefixes.node[rows] == BETWEEN_WORDS
        for place, symbols in enumerate(self._symbols, 1):
            if not len(rows):
                break
            prefixes.node[rows] = self._tree.children[prefixes.node[rows], symbols[parts]]
            longer = np.flatnonzero(self._lengths[parts] > place)
            rows, parts = rows[longer], parts[longer]

    def _end_words(self, prefixes: Prefixes, rows: np.ndarray) -> None:
        rows = rows[prefixes.node[rows] != BETWEEN_WORDS]
        words = self._tree.word[prefixes.node[rows]]
        unknown = words == NO_WORD
        # Many rows ask the same, and look-ups in order are faster too.
        questions = self.ngrams.key(prefixes.context[rows], np.where(unknown, self.lm.unseen, words))
        distinct, places = np.unique(questions, return_inverse=True)
        ngrams, log_probs = self._follow_best_form(*np.divmod(distinct, len(self.ngrams.words)))
        prefixes.context[rows] = self.ngrams.as_context(ngrams)[places]
        prefixes.log_prob[rows] += log_probs[places] + LETTER_LOG_PROB * unknown * prefixes.letters[rows]
        prefixes.text[rows] = prefixes.text[rows] * np.uint64(HASH_FACTOR) + np.uint64(ord(GAP))
        prefixes.node[rows], prefixes.letters[rows] = BETWEEN_WORDS, 0

    def _follow_best_form(self, contexts: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ngrams, log_probs = self.ngrams.follow(contexts, words)
        others = self._tree.other_form[words]
        if len(rows := np.flatnonzero(others != NO_WORD)):
            other_ngrams, other_log_probs = self._follow_best_form(contexts[rows], others[rows])
            better = other_log_probs > log_probs[rows]
            ngrams[rows[better]], log_probs[rows[better]] = other_ngrams[better], other_log_probs[better]
        return ngrams, log_probs


def _fold(text: str) -> str:
    """Decomposed, since a token may hold an accent or a jamo without the rest of its character."""
    return unicodedata.normalize("NFD", caseless(text.replace("’", "'")))


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _is_punctuation(character: str) -> bool:
    return character != "'" and unicodedata.category(character).startswith("P")


def _hash(data: bytes) -> int:
    return sum(byte * pow(HASH_FACTOR, place, 2**64) for place, byte in enumerate(reversed(data))) % 2**64


def _readings(text: str, marks: set[str], spaced: bool = True) -> list[str]:
    """A token's text with each choice of gaps. `marks` are the punctuation that the words have in them."""

    def choices(character: str) -> list[str]:
        if character.isspace():
            return [GAP]
        if _is_punctuation(character):
            return [GAP, character] if character in marks else [GAP]
        return (
            [character]
            if spaced and not re.match(f"[{UNSPACED}]", character)
            else [character, GAP + character]
        )

    every = islice(product(*map(choices, text)), MOST_READINGS)
    return list(dict.fromkeys(re.sub(" +", GAP, "".join(chosen)) for chosen in every))


def _build_tree(
    spellings: list[str], words: np.ndarray, unigrams: np.ndarray, symbol_of: np.ndarray
) -> _Tree:
    """A level at a time. `words` has each spelling's id, and `unigrams` each id's log-probability."""
    encoded = list(map(_encode, spellings))
    lengths = np.array(list(map(len, encoded)), np.int64)
    firsts, symbols = lengths.cumsum() - lengths, symbol_of[np.frombuffer(b"".join(encoded), np.uint8)]
    width, size = int(symbol_of.max()) + 1, BETWEEN_WORDS + 1
    nodes, edges, look_ahead = np.full(len(words), BETWEEN_WORDS), [], [np.zeros(size, np.float32)]
    for depth in range(lengths.max()):
        rows = np.flatnonzero(lengths > depth)
        level, places = np.unique(nodes[rows] * width + symbols[firsts[rows] + depth], return_inverse=True)
        nodes[rows] = size + places
        size += len(level)
        edges.append(level)
        look_ahead.append(np.full(len(level), -np.inf, np.float32))
        np.maximum.at(look_ahead[-1], places, unigrams[words[rows]])
    children = np.zeros((size, width), np.int32)
    children.ravel()[np.concatenate(edges)] = np.arange(BETWEEN_WORDS + 1, size)

    order = np.argsort(nodes, kind="stable")
    nodes, words = nodes[order], words[order]
    alike = nodes[1:] == nodes[:-1]
    word, other_form = np.full(size, NO_WORD), np.full(len(unigrams), NO_WORD)
    word[nodes[np.append(True, ~alike)]] = words[np.append(True, ~alike)]
    other_form[words[:-1][alike]] = words[1:][alike]
    return _Tree(children, np.concatenate(look_ahead), word, other_form)
