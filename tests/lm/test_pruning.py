import math
from collections import Counter

import numpy as np
import pytest

from asrtool.lm.build import NgramConfig, word_ngrams
from asrtool.lm.ngrams import ROOT


def listed(ngrams):
    """{n-gram: its node}"""
    grams = {ROOT: ()}
    for node, (context, word) in enumerate(zip(*ngrams.split(slice(1, None)), strict=True), 1):
        grams[node] = (*grams[context], ngrams.words[word])
    return {gram: node for node, gram in grams.items()}


def counted(sentences):
    closed = [("<s>", *sentence.split(), "</s>") for sentence in sentences]
    return Counter(s[i : i + n] for s in closed for n in (1, 2, 3) for i in range(len(s) - n + 1))


def test_cut_offs_keep_just_the_frequent_ngrams(sentences):
    kept = listed(word_ngrams(sentences, NgramConfig(words=True, min_counts=(1, 2, 3))))
    assert set(kept) - {(), ("<unk>",)} == {gram for gram, n in counted(sentences).items() if n >= len(gram)}


def test_rare_words_become_unknown(sentences):
    ngrams = word_ngrams(sentences, NgramConfig(words=True, min_counts=(2, 1)))
    frequent = {gram[0] for gram, count in counted(sentences).items() if len(gram) == 1 and count > 1}
    assert set(ngrams.words) == frequent | {"<unk>"}
    assert ("<unk>", "</s>") in listed(ngrams)


@pytest.mark.parametrize("threshold", [1e-4, 4e-4])
def test_an_ngram_goes_if_its_relative_entropy_is_small(sentences, threshold):
    full = word_ngrams(sentences, NgramConfig(words=True))
    kept = listed(word_ngrams(sentences, NgramConfig(words=True, prune=threshold)))
    nodes, counts, size = listed(full), counted(sentences), len(full.words)
    total = sum(len(sentence.split()) + 1 for sentence in sentences)

    def after(context):
        return np.exp(full.follow(np.full(size, nodes[context]), np.arange(size))[1])

    verdicts = []
    for gram in [gram for gram in nodes if len(gram) == 3][::5]:
        before, shorter = after(gram[:2]), after(gram[1:2])
        backed_off = np.array([word == gram[2] or (*gram[:2], word) not in nodes for word in full.words])
        without = np.where(backed_off, shorter * before[backed_off].sum() / shorter[backed_off].sum(), before)
        entropy = counts[gram[:2]] / total * (before * np.log(before / without)).sum()
        verdicts.append(math.expm1(entropy) >= threshold)
        assert (gram in kept) == verdicts[-1]
    assert any(verdicts) and not all(verdicts)
