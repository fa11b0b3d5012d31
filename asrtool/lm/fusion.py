"""An n-gram model as a scorer for the beam search: a few look-ups a step, of fixed shapes.

A hypothesis's state is the node of its longest context. Let total(c) be the sum of the back-off weights of
context c and all its suffixes. Then the log-probabilities of all W words after c are total(c) plus a sum,
over c and its suffixes, of gains that are zero except for the words that the file lists after each. The
contexts with most words have that sum ready as a dense row. The others, which have at most M words, add their
gains to a suffix's row.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from asrtool.lm.ngrams import ROOT, START, Ngrams
from asrtool.tensors import Padded

DENSE_VALUES = 2**24  # 64 MB


class ScorerTables(NamedTuple):
    """For S states and N nodes."""

    chains: Tensor  # [S, order]: each context and its suffixes, down to the root, which also pads
    totals: Tensor  # [S]
    rows: Tensor  # [dense contexts, W]
    row_of: Tensor  # [S]
    spans: Tensor  # [S, 2]: the first and the number of the nodes whose gains a context adds
    steps: Tensor  # [M]: 0, 1, 2, ...
    words: Tensor  # [N]
    gains: Tensor  # [N]
    state_of: Tensor  # [N]

    @classmethod
    def of(cls, ngrams: Ngrams, dense_values: int = DENSE_VALUES) -> Self:
        size, suffixes, states = len(ngrams.words), ngrams.nodes.suffixes, ngrams.ends[-2]
        chains = _chains(ngrams)
        totals = ngrams.nodes.backoffs[chains].sum(1, dtype=float)
        contexts, words, gains = _gains(ngrams, totals)
        widths = np.bincount(contexts[1:], minlength=states)
        dense = _choose_dense(ngrams, widths, max(dense_values // size, 1))
        row_of = (dense.cumsum() - 1)[np.where(dense[chains], chains, ROOT).max(1)]
        rows = np.zeros((dense.sum(), size), np.float32)
        listed = np.flatnonzero(dense[contexts[1:]]) + 1
        rows[row_of[contexts[listed]], words[listed]] = gains[listed]
        for length in range(1, ngrams.order):
            nodes = np.flatnonzero(dense[ngrams.level(length)]) + ngrams.level(length).start
            rows[row_of[nodes]] += rows[row_of[suffixes[nodes]]]
        sparse_widths = np.where(dense, 0, widths)
        spans = np.stack([1 + widths.cumsum() - widths, sparse_widths], 1)
        steps, state_of = np.arange(sparse_widths.max()), ngrams.as_context(np.arange(len(words)))
        tables = map(torch.from_numpy, (chains, totals, rows, row_of, spans, steps, words, gains, state_of))
        return cls(*(table.float() if table.is_floating_point() else table.int() for table in tables))


class NgramScorer:
    def __init__(
        self, ngrams: Ngrams, columns: Sequence[int], tables: ScorerTables, device: torch.device
    ) -> None:
        """`columns` has each token's word."""
        self.size, self.columns = len(ngrams.words), torch.tensor(columns, device=device)
        self.first_state = ngrams.words.index(START) + 1 if ngrams.order > 1 else ROOT
        self.keys = torch.from_numpy(ngrams.nodes.keys).to(device)
        self.tables = ScorerTables(*(table.to(device) for table in tables))

    def start(self, encoded: Padded, beam: int) -> Tensor:
        return self.keys.new_full((len(encoded.lengths), beam), self.first_state)

    def score(self, state: Tensor, shortlist: Tensor | None) -> Tensor:
        tables = self.tables
        rows = F.embedding(tables.row_of.take(state), tables.rows)  # [B, K, W]
        if len(tables.steps):
            first, width = F.embedding(F.embedding(state, tables.chains), tables.spans).split(1, 3)
            nodes = ((first + tables.steps) * (tables.steps < width)).flatten()  # the root pads, with no gain
            words = tables.words.index_select(0, nodes).view(*state.shape, -1)
            rows.scatter_add_(2, words.long(), tables.gains.index_select(0, nodes).view_as(words))
        columns = self.columns.expand(*state.shape, -1) if shortlist is None else self.columns.take(shortlist)
        return rows.gather(2, columns).add_(tables.totals.take(state)[..., None])

    def advance(self, state: Tensor, parent: Tensor, token: Tensor) -> Tensor:
        contexts = F.embedding(state.gather(1, parent), self.tables.chains)  # [B, K, order]
        wanted = torch.add(self.columns.take(token)[..., None], contexts, alpha=self.size)
        # The last key that is not greater: there is always one, as the root's is the least.
        places = torch.searchsorted(self.keys, wanted, right=True).sub_(1)
        return self.tables.state_of.take(places.mul_(self.keys.take(places) == wanted).amax(2)).long()


def _chains(ngrams: Ngrams) -> np.ndarray:
    chain = [np.arange(ngrams.ends[-2], dtype=np.int32)]
    for _ in range(ngrams.order - 1):
        chain.append(ngrams.nodes.suffixes[chain[-1]])
    return np.stack(chain, 1)


def _gains(ngrams: Ngrams, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's context, its word, and what it adds to that word's log-probability by backing off."""
    contexts, words = ngrams.split(slice(None))
    contexts[ROOT] = ROOT
    relative = ngrams.nodes.log_probs - totals[contexts]
    return contexts, words, relative - relative[ngrams.nodes.suffixes]


def _choose_dense(ngrams: Ngrams, widths: np.ndarray, most: int) -> np.ndarray:
    """[states]: at most `most` of the widest contexts. A chosen one's suffixes are chosen too."""
    widths = widths.copy()
    for length in reversed(range(1, ngrams.order)):
        level = ngrams.level(length)
        np.maximum.at(widths, ngrams.nodes.suffixes[level], widths[level].copy())
    dense = widths > (np.sort(widths)[-most - 1] if most < len(widths) else 0)
    dense[ROOT] = True
    return dense
