"""A bonus for hypotheses that spell given phrases.

An Aho-Corasick automaton reads the UTF-8 bytes that the tokens stand for, not their ids, so a phrase counts
in any case and in any division into tokens. N is the number of its nodes, A of its symbols, and L is the
length of the longest token.
"""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from asrtool.lm.token_texts import token_texts
from asrtool.tensors import Padded, reorder
from asrtool.text.normalize import MAYBE_SPOKEN_MARK, caseless, punctuation_to_spaces
from asrtool.text.scripts import HANGUL, UNSPACED
from asrtool.text.tokens import Tokenizer

# A bonus makes up for how little the model expects a phrase, which goes with the log-probability of guessing
# its tokens. A fixed bonus that lifts a rare name would make a model of a few words write nothing else.
SHARE_OF_GUESS = 0.4
MOST_PER_BYTE = 1.0  # a short phrase sounds like many others
MOST_BONUS = 8.0  # more would pay for writing a long phrase that is not said
# Each phrase of a long list is less likely to be said, and more words sound like one, so the bonus shrinks.
SHORT_LIST, SHRINKING = 200, 0.25
CANDIDATES = 48  # of a hypothesis's next tokens are scored; the rest are too unlikely for a bonus to save

GAP = b" "  # between words, whether by spaces or by punctuation
NO_LETTER = b"\xff"  # UTF-8 never has it, so it ends every match
START = 1  # the node after a gap
PADDING, OTHER = 0, 1  # symbols: for no byte, and for the bytes that are in no phrase


def fold(text: str, kind: str = "") -> str:
    """The form in which text is matched, for tokens of this kind."""
    folded = caseless(re.sub(r"\s+", " ", punctuation_to_spaces(text, MAYBE_SPOKEN_MARK)))
    return unicodedata.normalize("NFD", folded) if kind == "grapheme" else folded


def _spell_tokens(tokenizer: Tokenizer, kind: str) -> list[bytes]:
    """The folded text of each token, which may be part of a character."""
    spellings = [fold(text, kind).encode(errors="surrogateescape") for text in token_texts(tokenizer)]
    spellings[tokenizer.vocabulary.end] = GAP + NO_LETTER
    return spellings


def _pattern(phrase: str) -> bytes:
    """A folded phrase, with the gaps that must be around it."""
    before = b"" if re.match(f"[{UNSPACED}]", phrase[0]) else GAP
    # Korean joins particles to the end of a name.
    after = b"" if re.match(f"[{UNSPACED}{HANGUL}]", phrase[-1]) else GAP
    return before + phrase.encode() + after


class _Trie(NamedTuple):
    """Each array is [N]. Node 0 is the root."""

    parent: np.ndarray
    byte: np.ndarray  # that leads from the parent
    depth: np.ndarray
    earned: np.ndarray  # by the phrase that ends here
    lent: np.ndarray  # for the bytes so far, less what a whole phrase on the way has earned


def _build_trie(bonuses: Mapping[bytes, float]) -> _Trie:
    nodes = {(0, GAP[0]): START}
    edges, earned, lent = [(0, 0, 0), (0, GAP[0], 1)], [0.0, 0.0], [0.0, 0.0]
    for pattern, bonus in sorted(bonuses.items()):  # a phrase comes before those that begin with it
        node, paid, first = 0, 0.0, pattern.startswith(GAP)
        for depth, byte in enumerate(pattern, 1):
            if (node, byte) not in nodes:
                nodes[node, byte] = len(edges)
                edges.append((node, byte, depth))
                earned.append(0)
                lent.append(0)
            node = nodes[node, byte]
            paid += earned[node]
            if depth < len(pattern):
                lent[node] = max(lent[node], bonus * (depth - first) / len(pattern.strip()) - paid)
        earned[node] = bonus
    parents, last_bytes, depths = np.array(edges).T
    return _Trie(parents, last_bytes, depths, np.array(earned), np.array(lent))


def _build_tables(trie: _Trie, symbol_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The next node and the bonus, [N, A] each, with the failure links already followed."""
    symbol, earned = symbol_of[trie.byte], trie.earned.copy()
    moves = np.zeros((len(symbol), symbol_of.max() + 1), np.int32)
    for depth in range(1, trie.depth.max() + 1):
        level = np.flatnonzero(trie.depth == depth)
        edges = trie.parent[level], symbol[level]
        failure = moves[edges]  # the parent's row is still that of its own failure link
        moves[edges] = level
        moves[level] = moves[failure]
        earned[level] += earned[failure]
    bonuses = (earned + trie.lent).astype(np.float32)[moves]
    bonuses -= trie.lent[:, None]
    after_gap = np.flatnonzero(trie.byte == GAP[0])
    for nodes, idle in ((np.arange(len(moves)), PADDING), (after_gap, symbol_of[GAP[0]])):
        moves[nodes, idle], bonuses[nodes, idle] = nodes, 0
    return moves, bonuses


@dataclass(frozen=True, eq=False)
class HotwordScorer:
    """Gives each phrase's bonus each time that a hypothesis has it. A state is the nodes [B, K].

    The bonus is lent as the letters come, which keeps a phrase in the beam, and taken back if it fails.
    """

    spellings: Tensor  # [V, L], symbols
    moves: Tensor  # [N, A]
    bonuses: Tensor  # [N, A]
    greatest: float  # of the phrases' bonuses

    @classmethod
    def build(cls, phrases: Mapping[str, int], tokenizer: Tokenizer, kind: str, device: torch.device) -> Self:
        """`phrases` gives each one's `Speller.count_tokens`. `kind` is that of the tokens' config."""
        counts = {_pattern(fold(phrase, kind).strip()): count for phrase, count in phrases.items()}
        per_token = SHARE_OF_GUESS * math.log(tokenizer.vocabulary.size)
        scale = min(1, SHORT_LIST / len(counts)) ** SHRINKING
        bonuses = {
            pattern: scale * min(per_token * count, MOST_PER_BYTE * len(pattern.strip()), MOST_BONUS)
            for pattern, count in counts.items()
        }
        trie, tokens = _build_trie(bonuses), _spell_tokens(tokenizer, kind)
        used = np.unique(trie.byte[1:])
        symbol_of = np.full(256, OTHER)
        symbol_of[used] = OTHER + 1 + np.arange(len(used))
        lengths = np.array([len(token) for token in tokens])
        spellings = np.full((len(tokens), lengths.max()), PADDING, np.int32)
        spellings[np.arange(lengths.max()) < lengths[:, None]] = symbol_of[list(b"".join(tokens))]
        tables = [torch.from_numpy(x).to(device) for x in (spellings, *_build_tables(trie, symbol_of))]
        return cls(tables[0], tables[1], tables[2], float(trie.earned.max()))

    def to(self, device: torch.device) -> Self:
        spellings, moves, bonuses = (table.to(device) for table in (self.spellings, self.moves, self.bonuses))
        return type(self)(spellings, moves, bonuses, self.greatest)

    def start(self, encoded: Padded, beam: int) -> Tensor:
        return self.moves.new_full((len(encoded.lengths), beam), START)

    def score(self, state: Tensor, shortlist: Tensor | None) -> Tensor:
        if shortlist is None:
            shortlist = torch.arange(len(self.spellings), device=state.device).expand(*state.shape, -1)
        return self.read(state[..., None].expand_as(shortlist), shortlist)[1]

    def advance(self, state: Tensor, parent: Tensor, token: Tensor) -> Tensor:
        return self.read(reorder(state, parent), token)[0]

    def read(self, nodes: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Where each token leads from its node, and its bonus."""
        nodes, moves = nodes.flatten(), self.moves.flatten()
        edges = self.spellings.index_select(0, tokens.flatten()).T.contiguous()  # [L, tokens]
        for edge in edges:
            nodes = moves.index_select(0, edge.add_(nodes, alpha=self.moves.size(1)))
        bonuses = self.bonuses.flatten().index_select(0, edges.flatten()).view_as(edges).sum(0)
        return nodes.view_as(tokens), bonuses.view_as(tokens)
