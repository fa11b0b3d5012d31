"""The automaton against a count of each phrase in the decoded text."""

import math
import random
import re

import pytest
import tokenizers
import torch
from hypothesis import given
from hypothesis import strategies as st

from asrtool.search import hotwords
from asrtool.search.beam import score_transcripts
from asrtool.search.hotwords import HotwordScorer
from asrtool.tensors import Padded, pad
from asrtool.text.imported_tokens import ImportedTokenizer
from asrtool.text.spelling import Speller
from asrtool.text.tokens import ImportedConfig, SubwordConfig, UnitConfig, build_tokenizer

TEXTS = ["a ab aba b, Ba abab. a-b", "cat catalogue Cat scat New York", "我在北京市 서울에서 café"]


def byte_level():
    inner = tokenizers.ByteLevelBPETokenizer()
    inner.train_from_iterator(TEXTS, 290, 1, False, ["<|end|>"])
    config = ImportedConfig(blank=0, start=0, end=0, leading_space=True)
    return ImportedTokenizer(config, tokenizers.Tokenizer.from_str(inner.to_str()))


TOKENIZERS = {kind: build_tokenizer(UnitConfig(kind=kind), TEXTS) for kind in ("char", "word", "grapheme")}
TOKENIZERS |= {"bpe": build_tokenizer(SubwordConfig(kind="bpe", size=60), TEXTS), "imported": byte_level()}


def scorer_of(kind, phrases):
    """With so many tokens, each phrase's bonus is its length in bytes, up to the limit."""
    return HotwordScorer.build(dict.fromkeys(phrases, 99), TOKENIZERS[kind], kind, torch.device("cpu"))


def bonuses(kind, phrases, transcripts):
    targets = pad([torch.tensor(tokens, dtype=torch.long) for tokens in transcripts])
    end = TOKENIZERS[kind].vocabulary.end
    return score_transcripts(scorer_of(kind, phrases), targets, targets, end).tolist()


@pytest.mark.parametrize("kind", TOKENIZERS)
@given(st.sets(st.from_regex(r"[ab]{1,3}( [ab]{1,2}){0,3}", fullmatch=True), min_size=1, max_size=6))
def test_the_total_is_a_bonus_for_each_occurrence_of_whole_words(kind, phrases):
    tokenizer, rng = TOKENIZERS[kind], random.Random(0)
    usable = [i for i, piece in enumerate(tokenizer.pieces) if re.fullmatch("[abB,.▁Ġ-]+|<space>", piece)]
    transcripts = [rng.choices(usable, k=rng.randrange(12)) for _ in range(40)]
    transcripts += [
        tokenizer.encode(f"{phrase} {phrase}")
        for phrase in phrases
        if Speller(tokenizer).count_tokens(phrase)
    ]
    texts = [" ".join(re.findall("[ab]+", tokenizer.decode(tokens).lower())) for tokens in transcripts]
    expected = [
        sum(min(len(p), hotwords.MOST_BONUS) * len(re.findall(rf"\b(?={p}\b)", text)) for p in phrases)
        for text in texts
    ]
    assert bonuses(kind, phrases, transcripts) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", ["char", "grapheme", "bpe", "imported"])
@pytest.mark.parametrize(
    ("phrase", "text", "counts"),
    [
        ("cat", "catalogue scat", False),
        ("CAT", "a Cat.", True),
        ("new-york", "New York", True),
        ("New York", "New", False),
        ("北京", "我在北京市", True),
        ("北京", "我在北市", False),
        ("서울", "서울에서", True),
        ("cafe\u0301", "café", True),
    ],
)
def test_edges_case_and_scripts(kind, phrase, text, counts):
    assert Speller(TOKENIZERS[kind]).count_tokens(phrase)
    (bonus,) = bonuses(kind, [phrase], [TOKENIZERS[kind].encode(text)])
    assert bonus > 2 if counts else bonus == pytest.approx(0, abs=1e-5)


def test_a_partial_match_is_lent_its_share_under_reordering():
    scorer, (c, a, t) = scorer_of("char", ["cat"]), TOKENIZERS["char"].encode("cat")
    state = scorer.start(Padded(torch.zeros(1, 1), torch.tensor([1])), 2)
    state = scorer.advance(state, torch.tensor([[0, 0]]), torch.tensor([[t, c]]))
    state = scorer.advance(state, torch.tensor([[1, 0]]), torch.tensor([[a, a]]))
    assert scorer.score(state, None)[0][:, [t, a]].tolist() == [[1, -2], [0, 0]]


def test_the_bonus_is_less_with_few_tokens_and_in_a_long_list():
    tokenizer, cpu = TOKENIZERS["word"], torch.device("cpu")
    alone = HotwordScorer.build({"catalogue": 1}, tokenizer, "word", cpu).greatest
    assert 0 < alone < math.log(tokenizer.vocabulary.size) / 2
    crowd = {f"word{number}": 1 for number in range(3200)}
    assert HotwordScorer.build(crowd, tokenizer, "word", cpu).greatest == pytest.approx(alone / 2)


@pytest.mark.parametrize(
    ("kind", "phrase"), [("char", "cat 2"), ("word", "cats"), ("bpe", "ß"), ("char", "?!")]
)
def test_what_the_tokens_cannot_spell(kind, phrase):
    assert Speller(TOKENIZERS[kind]).count_tokens(phrase) == 0
