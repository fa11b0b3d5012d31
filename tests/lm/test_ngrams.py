import math
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from asrtool.lm import load_lm
from asrtool.lm.arpa import read_arpa
from asrtool.lm.build import NgramConfig, token_ngrams, word_ngrams, write_ngrams
from asrtool.lm.fusion import NgramScorer, ScorerTables
from asrtool.lm.ngrams import Corpus
from asrtool.lm.units import TokenNgrams, load_ngrams
from asrtool.tensors import map_tensors, reorder
from tests.lm.arpas import CPU, arpa_text, by_definition, fused_scores, no_audio, pieces, random_table

LN_10 = math.log(10)


def kneser_ney(sentences, order):
    """Chen and Goodman's formulas, one n-gram at a time."""
    closed = [("<s>", *sentence.split(), "</s>") for sentence in sentences]
    raw = Counter(s[i : i + n] for s in closed for n in range(1, order + 1) for i in range(len(s) - n + 1))
    del raw[("<s>",)]
    followed = Counter(gram[1:] for gram in raw)
    counts = {g: c if len(g) == order or g[0] == "<s>" else followed[g] for g, c in raw.items()}
    seen = Counter((len(gram), count) for gram, count in counts.items())
    size = sum(len(gram) == 1 for gram in counts) + 1

    def discount(gram):
        n, k = len(gram), min(counts[gram], 3)
        return k - (k + 1) * seen[n, 1] / (seen[n, 1] + 2 * seen[n, 2]) * seen[n, k + 1] / seen[n, k]

    def probability(context, word):
        shorter = probability(context[1:], word) if context else 1 / size
        grams = [gram for gram in counts if gram[:-1] == context]
        own = counts[(*context, word)] - discount((*context, word)) if (*context, word) in counts else 0
        total = sum(counts[gram] for gram in grams)
        return (own + sum(map(discount, grams)) * shorter) / total if total else shorter

    return probability


@pytest.mark.parametrize("at_once", [50, 10**6])
def test_the_estimate_equals_the_formulas(sentences, monkeypatch, at_once):
    monkeypatch.setattr("asrtool.lm.kneser_ney.COUNTED_AT_ONCE", at_once)
    ngrams, probability = word_ngrams(sentences[:380], NgramConfig()), kneser_ney(sentences[:380], 3)
    for sentence in sentences[375:385]:
        words = ("<s>", *(word if word in ngrams.words else "<unk>" for word in sentence.split()), "</s>")
        start, *ids, end = map(ngrams.words.index, words)
        expected = [math.log(probability(words[max(i - 2, 0) : i], words[i])) for i in range(1, len(words))]
        assert ngrams.score(Corpus.of([ids], start, end))[1:] == pytest.approx(expected, abs=1e-5)


PRUNINGS = st.sampled_from([{}, {"min_counts": [1, 1, 2]}, {"min_counts": [3]}, {"prune": 0.003}])


@given(st.lists(st.text("ABK", min_size=1, max_size=6), min_size=1, max_size=12), st.integers(1, 9), PRUNINGS)
def test_probabilities_sum_to_one_after_any_context_of_a_tiny_text(tokenizers, texts, order, pruning):
    tokenizer = tokenizers["char"]
    ngrams = token_ngrams(texts * 2 if order % 2 else texts, tokenizer, NgramConfig(order=order, **pruning))
    scorer = NgramScorer(*TokenNgrams.of(ngrams, tokenizer), ScorerTables.of(ngrams), CPU)
    rows = scorer.score(torch.arange(ngrams.ends[-2])[None], None)
    assert rows.isfinite().all()
    assert_close(rows.exp().sum(2), torch.ones(rows.shape[:2]))


@pytest.mark.parametrize("dense_values", [0, 2000, 2**24])
@pytest.mark.parametrize(("order", "dropped"), [(1, 0), (2, 0), (4, 0), (5, 0.4)])
def test_stepwise_scores_equal_the_definition_under_reordering(
    sentences, tokenizers, tmp_path, order, dropped, dense_values
):
    tokenizer = tokenizers["char"]
    table = random_table([pieces(tokenizer, sentence) for sentence in sentences[:60]], order, dropped=dropped)
    (tmp_path / "lm").write_text(arpa_text(table))
    lm = load_ngrams(tmp_path / "lm", tokenizer)
    scorer = NgramScorer(*lm, ScorerTables.of(lm.ngrams, dense_values), CPU)
    torch.manual_seed(0)
    state, totals, tokens = scorer.start(no_audio(3), 4), torch.zeros(3, 4), torch.zeros(3, 4, 0).long()
    for step in range(10):
        if step == 3:
            state, totals, tokens = map_tensors(lambda x: x[[0, 2]], (state, totals, tokens))
        scores, shortlist = (
            scorer.score(state, None),
            torch.randint(tokenizer.vocabulary.size, (*totals.shape, 5)),
        )
        assert_close(scorer.score(state, shortlist), scores.gather(2, shortlist))
        spelt = [[tokenizer.pieces[token] for token in row] for row in tokens.flatten(0, 1).tolist()]
        ended = (totals + scores[..., tokenizer.vocabulary.end]).flatten()
        assert ended.tolist() == pytest.approx([by_definition(table, row) for row in spelt], abs=1e-4)
        parent = torch.randint(4, totals.shape)
        # Likely tokens, or few hypotheses would reach a long n-gram.
        token = 3 + (reorder(scores, parent)[..., 3:] + 3 * torch.rand(*parent.shape, 1)).argmax(2)
        token[:, 0] = torch.randint(3, tokenizer.vocabulary.size, (len(token),))
        totals = reorder(totals, parent) + reorder(scores, parent).gather(2, token[..., None])[..., 0]
        tokens = torch.cat([reorder(tokens, parent), token[..., None]], 2)
        state = scorer.advance(state, parent, token)


@pytest.mark.parametrize("dropped", [0, 0.3, 0.8])
def test_a_pruned_file_scores_by_the_definition(sentences, tokenizers, tmp_path, dropped):
    table = random_table([sentence.split() for sentence in sentences], 4, dropped=dropped)
    (tmp_path / "lm").write_text(arpa_text(table))
    tried = [*sentences[:50], *(" ".join(reversed(sentence.split())) for sentence in sentences[:50]), ""]
    expected = [by_definition(table, sentence.split()) for sentence in tried]
    assert load_lm(tmp_path / "lm", tokenizers["char"], CPU).log_probs(tried) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("kind", ["char", "word", "bpe"])
@pytest.mark.parametrize("ours", [True, False])
def test_fused_scores_equal_kenlms(kenlm, sentences, tokenizers, tmp_path, kind, ours):
    tokenizer, path = tokenizers[kind], tmp_path / "lm.arpa"
    if ours:
        write_ngrams(sentences[:300], tokenizer, NgramConfig(), path)
    else:
        path.write_text(arpa_text(random_table([pieces(tokenizer, text) for text in sentences[:300]], 4)))
    peer, tried = kenlm.Model(str(path)), sentences[280:]
    expected = [LN_10 * sum(s[0] for s in peer.full_scores(" ".join(pieces(tokenizer, t)))) for t in tried]
    assert fused_scores(load_lm(path, tokenizer, CPU), tokenizer, tried) == pytest.approx(expected, abs=1e-4)


def assert_words_agree(kenlm, path, peer_path, sentences):
    ngrams, peer = read_arpa(path)[0], kenlm.Model(str(peer_path))
    ids = {word: index for index, word in enumerate(ngrams.words)}
    for sentence in sentences:
        corpus = Corpus.of([[ids.get(w, ids["<unk>"]) for w in sentence.split()]], ids["<s>"], ids["</s>"])
        expected = [LN_10 * score for score, _, _ in peer.full_scores(sentence)]
        assert ngrams.score(corpus)[1:] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("pruning", [{}, {"min_counts": [2]}, {"prune": 3e-4}])
def test_word_scores_equal_kenlms_on_our_file(kenlm, sentences, tokenizers, tmp_path, pruning):
    write_ngrams(
        sentences[:300], tokenizers["char"], NgramConfig(words=True, order=4, **pruning), tmp_path / "lm.arpa"
    )
    assert_words_agree(kenlm, tmp_path / "lm.arpa", tmp_path / "lm.arpa", sentences[250:])


def test_word_scores_equal_kenlms_on_the_cmu_toolkits_file(kenlm, real_data, tmp_path):
    path = real_data / "an4/etc/an4.lm"
    body = path.read_text().split("\n\\data\\\n")[1]
    # KenLM takes neither the preamble nor spaces between columns.
    body = body.replace("\t ", "\t").replace("0.0000 <s> </s>\n", "0.0000\t<s> </s>\n\n")
    (tmp_path / "lm.arpa").write_text("\\data\\\n" + body)
    assert_words_agree(kenlm, path, tmp_path / "lm.arpa", ["", "ENTER TWO ZERO", "YES NONSENSE A"])
