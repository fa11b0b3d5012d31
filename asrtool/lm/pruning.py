"""Making an n-gram model smaller, by count cut-offs and by relative entropy (Stolcke 1998)."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from asrtool.lm.ngrams import ROOT, Ngrams, Nodes

LEAST_MASS = 1e-7  # what rounding leaves of the probability of the words that a context does not list


def prune(ngrams: Ngrams, counts: np.ndarray, min_counts: Sequence[int], threshold: float) -> Ngrams:
    """Drop each n-gram that is rarer than its length's `min_counts`, or that does too little.

    That is one without which the perplexity would rise by a share below `threshold`. Unigrams stay, and so do
    the context and the suffix of any n-gram that stays.

    `counts` has each node's count in the text. The probabilities after each context still sum to 1.
    """
    nodes, total = ngrams.nodes, counts[ngrams.level(1)].sum()
    kept, backoffs = np.arange(len(counts)) < ngrams.ends[1], nodes.backoffs.copy()
    for length in range(ngrams.order, 1, -1):
        level, below = ngrams.level(length), ngrams.level(length - 1)
        contexts = ngrams.split(level)[0] - below.start
        by_context = partial(np.bincount, contexts, minlength=below.stop - below.start)
        own, shorter = np.exp(nodes.log_probs[level]), np.exp(nodes.log_probs[nodes.suffixes[level]])
        # The words that a context does not list have this much probability, after its suffix and after it.
        rest_shorter = (1 - by_context(shorter)).clip(min=LEAST_MASS).astype(np.float32)
        rest = np.exp(nodes.backoffs[below]) * rest_shorter

        wanted = counts[level] >= min_counts[length - 1]
        if threshold:
            backoff = np.log((rest[contexts] + own) / (rest_shorter[contexts] + shorter))
            loss = own * (np.log(own / shorter) - backoff)
            loss += rest[contexts] * (nodes.backoffs[below][contexts] - backoff)
            # Kneser-Ney's short n-grams do not say how likely a context is, but the counts do.
            wanted &= loss * (by_context(counts[level]) / total)[contexts] >= np.log1p(threshold)
        kept[level] |= wanted
        kept[below.start + contexts[kept[level]]] = kept[nodes.suffixes[level][kept[level]]] = True
        dropped = ~kept[level]
        spared = rest + by_context(own * dropped)
        backoffs[below] = np.log(spared / (rest_shorter + by_context(shorter * dropped)))
    return _select(ngrams, kept, backoffs)


def _select(ngrams: Ngrams, kept: np.ndarray, backoffs: np.ndarray) -> Ngrams:
    old, new = np.flatnonzero(kept), kept.cumsum(dtype=np.int32) - 1
    contexts, words = ngrams.split(old)
    keys = ngrams.key(new[contexts], words)
    keys[ROOT] = ngrams.nodes.keys[ROOT]
    nodes = Nodes(keys, ngrams.nodes.log_probs[old], backoffs[old], new[ngrams.nodes.suffixes[old]])
    # A length with no n-grams left is no longer a level.
    return Ngrams(ngrams.words, nodes, tuple(dict.fromkeys(int(new[end - 1]) + 1 for end in ngrams.ends)))
