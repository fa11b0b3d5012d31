"""On the tone language, where every word's time is known and a model built by hand reads any utterance."""

import json
import signal
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from asrtool.errors import Stopped, UserError
from asrtool.features.augment import SpliceConfig
from asrtool.features.spectral import compute_features
from asrtool.search.ctc import greedy_ctc
from asrtool.tensors import pad
from asrtool.text.tokens import RESERVED, UnitConfig, UnitTokenizer
from asrtool.training import splicing
from asrtool.training.splicing import Excerpt, Splicer, choose_join, cut_at_words
from tests.runs import before_step, model_bytes
from tests.tones import WORD_SECONDS, speak, text_of, tone_system

SYSTEM = tone_system()


def spoken(count, seed):
    samples, words = speak(count, seed)
    return compute_features(torch.from_numpy(samples), SYSTEM.config.features), words


def cut(features, text):
    return cut_at_words(SYSTEM, SYSTEM.model.encode(pad([features])), features, SYSTEM.targets(text))


def whole(index, features, tokens=()):
    return Excerpt(index, 0, len(features), np.array(tokens))


def heard_in(features):
    return list(greedy_ctc(SYSTEM.model.ctc(SYSTEM.model.encode(pad([features]))), 0)[0].tokens)


def test_cuts_fall_in_the_pauses_between_words():
    features, words = spoken(9, seed=0)
    stretches = cut(features, text_of(words))
    assert [text for text, _ in stretches] == [word for word, _ in words]
    assert stretches[-1][1] == len(features)
    for (_, frame), (_, start), (_, following) in zip(stretches, words, words[1:], strict=False):
        assert start + WORD_SECONDS <= frame / 100 <= following


def test_no_cut_is_made_beside_a_word_that_the_model_does_not_hear():
    features, words = spoken(5, seed=0)
    said = [word for word, _ in words]
    said[2] = next(word for word in ("high", "low", "mid") if word not in said[1:4])
    assert [text for text, _ in cut(features, " ".join(said))] == [said[0], " ".join(said[1:4]), said[4]]


def test_an_empty_transcript_is_one_stretch():
    features, _ = spoken(0, seed=0)
    assert cut(features, "") == [("", len(features))]


def test_a_spliced_utterance_says_its_tokens_and_is_no_longer_than_the_one_it_replaces():
    corpus = [spoken(3 + seed, seed) for seed in range(6)]
    stretches = [cut(features, text_of(words)) for features, words in corpus]
    splicer = Splicer(SpliceConfig(probability=1), SYSTEM, "aaabbb", stretches)
    random, texts = np.random.default_rng(0), set()
    for index in list(range(6)) * 10:
        read = []
        excerpt = whole(index, corpus[index][0])
        features, tokens = splicer.splice(excerpt, lambda i, r=read: r.append(i) or corpus[i][0], random)
        assert heard_in(features) == list(tokens)
        assert len(features) <= len(corpus[index][0])
        assert {donor // 3 for donor in read} == {index // 3}
        texts.add(tuple(tokens))
    assert len(texts) > 40


def test_excerpts_say_their_tokens_and_together_are_the_utterance():
    features, words = spoken(24, seed=0)
    text, random = text_of(words), np.random.default_rng(0)
    splicer = Splicer(SpliceConfig(excerpt_seconds=3), SYSTEM, "a", [cut(features, text)])
    draws = [splicer.excerpts(whole(0, features, SYSTEM.targets(text)), random) for _ in range(20)]
    for excerpts in draws:
        parts = [features[excerpt.start : excerpt.start + excerpt.frames] for excerpt in excerpts]
        assert torch.equal(torch.cat(parts), features)
        assert list(map(heard_in, parts)) == [list(excerpt.tokens) for excerpt in excerpts]
    assert np.median([excerpt.frames for draw in draws for excerpt in draw]) == pytest.approx(300, rel=0.2)
    assert len({tuple(excerpt.start for excerpt in draw) for draw in draws}) > 10


@pytest.mark.parametrize(
    ("kind", "units"), [("word", ["高音", "低", "中间"]), ("char", "高低中"), ("char", "高A中")]
)
def test_spliced_chinese_has_spaces_where_the_transcripts_do(kind, units):
    tokenizer = UnitTokenizer(UnitConfig(kind=kind), [*RESERVED, *units])
    system, (features, words) = replace(SYSTEM, tokenizer=tokenizer), spoken(12, seed=0)
    tokens, encoded = SYSTEM.targets(text_of(words)), SYSTEM.model.encode(pad([features]))
    join = choose_join([tokenizer.decode(tokens)])
    stretches = cut_at_words(system, encoded, features, tokens, join)
    assert len(stretches) > 3 and join(text for text, _ in stretches) == tokenizer.decode(tokens)
    splicer = Splicer(SpliceConfig(probability=1), system, "a", [stretches], join)
    random = np.random.default_rng(0)
    spliced = list(
        filter(None, (splicer.splice(whole(0, features), lambda _: features, random) for _ in range(20)))
    )
    heard = greedy_ctc(SYSTEM.model.ctc(SYSTEM.model.encode(pad([matrix for matrix, _ in spliced]))), 0)
    assert [list(found.tokens) for found in heard] == [list(tokens) for _, tokens in spliced]


@pytest.mark.parametrize(("rarity", "share"), [(0, 0.1), (0.5, 0.25), (1, 0.5)])
def test_rare_words_are_drawn_more_often_even_without_speakers(rarity, share):
    stretches = [[("high" if index else "low", 10)] for index in range(10)]
    splicer = Splicer(SpliceConfig(probability=1, rarity=rarity), SYSTEM, "0123456789", stretches)
    random = np.random.default_rng(0)
    features = torch.zeros(10, 1)
    drawn = Counter(splicer.splice(whole(0, features), lambda _: features, random)[1][0] for _ in range(1000))
    assert drawn[SYSTEM.targets("low")[0]] / 1000 == pytest.approx(share, abs=0.04)


def test_a_run_that_stops_between_cuts_ends_as_an_unbroken_one(small_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(splicing, "SURE", 0)  # this model is sure of nothing
    plain = ["train.schedule={kind: warmup, steps: 3}", "model.ctc.spelling=0.3", "train.epochs=4"]
    settings = [*plain, "augment.splice={excerpt_seconds: 1}"]
    for epochs in (2, 3, 4):
        small_corpus.fit(tmp_path / "parts", *settings, f"train.epochs={epochs}")
    unbroken = model_bytes(small_corpus.fit(tmp_path / "whole", *settings).parent)
    assert model_bytes(tmp_path / "parts") == unbroken
    assert model_bytes(small_corpus.fit(tmp_path / "plain", *plain).parent) != unbroken


def test_a_run_resumes_late_in_an_epoch_of_excerpts(small_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(splicing, "SURE", 0)
    settings = ["augment.splice={excerpt_seconds: 1}", "train.batch_seconds=1"]
    unbroken = small_corpus.fit(tmp_path / "whole", *settings).parent
    steps = json.loads((unbroken / "log.jsonl").read_text().splitlines()[-1])["steps"]
    assert steps > 2 * 16 + 2  # the second epoch has more steps than whole utterances would give
    before_step(monkeypatch, steps - 2, lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Stopped):
        small_corpus.fit(tmp_path / "parts", *settings)
    assert model_bytes(small_corpus.fit(tmp_path / "parts", *settings).parent) == model_bytes(unbroken)


def test_a_model_that_cannot_time_words_is_refused(small_corpus, tmp_path):
    with pytest.raises(UserError, match="needs a CTC or transducer head"):
        small_corpus.fit(tmp_path, "augment.splice={}", "model.ctc=null")
