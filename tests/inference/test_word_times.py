"""Tokens to words, for every tokenizer and every head."""

import numpy as np
import pytest
import tokenizers
import torch

from asrtool import Recognizer
from asrtool.checkpoints.model_dir import System, SystemConfig
from asrtool.config import parse_config
from asrtool.inference.word_times import group_tokens
from asrtool.models.model import Model
from asrtool.text.imported_tokens import ImportedTokenizer
from asrtool.text.tokens import ImportedConfig, SubwordConfig, UnitConfig, build_tokenizer
from tests.tiny import ENCODERS, HEADS, SUBSAMPLERS
from tests.tones import speak

TEXT = "the cat's 한국어 café, <unk> sat"


def byte_tokenizer():
    """As Whisper's: a token may be a part of a character."""
    alphabet = ["<|end|>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({piece: n for n, piece in enumerate(alphabet)}, []))
    inner.pre_tokenizer, inner.decoder = (
        tokenizers.pre_tokenizers.ByteLevel(),
        tokenizers.decoders.ByteLevel(),
    )
    return ImportedTokenizer(ImportedConfig(blank=0, start=0, end=0), inner)


@pytest.mark.parametrize("kind", ["char", "word", "grapheme", "unigram", "bpe", "bytes"])
def test_each_word_gets_the_tokens_that_spell_it(kind):
    config = SubwordConfig(kind=kind, size=24) if kind in ("unigram", "bpe") else None
    tokenizer = (
        byte_tokenizer() if kind == "bytes" else build_tokenizer(config or UnitConfig(kind=kind), [TEXT])
    )
    tokens = tokenizer.encode(TEXT)
    words, firsts = group_tokens(tokenizer, tokens)
    assert words == TEXT.split()
    assert [tokenizer.decode(tokens[a:b]) for a, b in zip(firsts, [*firsts[1:], None], strict=True)] == words


def test_each_chinese_character_is_a_word():
    tokenizer = build_tokenizer(UnitConfig(), ["你好，ok吗"])
    assert group_tokens(tokenizer, tokenizer.encode("你好，ok吗")) == (
        ["你", "好，", "ok", "吗"],
        [0, 1, 3, 5],
    )


DURATIONS = {"transducer": HEADS["transducer_lstm"]["transducer"] | {"durations": [0, 1, 2]}}


@pytest.mark.parametrize(
    ("heads", "options"),
    [
        (HEADS["ctc"] | HEADS["transformer"], {"search": "rescore"}),
        (HEADS["ctc"] | HEADS["transformer"], {"ctc_weight": 0, "min_length_ratio": 1}),
        (HEADS["transducer_stateless"], {"min_length_ratio": 0.5}),
        (DURATIONS, {"search": "greedy", "max_length_ratio": 3}),
    ],
    ids=["rescored", "more than CTC fits", "transducer", "durations"],
)
def test_words_are_the_texts_in_order_and_inside_the_audio(heads, options):
    model = {"subsampler": SUBSAMPLERS["conv2d"], "encoder": ENCODERS["conformer"], **heads}
    settings = {"features": {"bins": 20}, "tokens": {"kind": "word"}, "model": model}
    config = parse_config(SystemConfig, settings | {"decode": {"beam": 2, "vad": False, **options}}, "test")
    tokenizer = build_tokenizer(config.tokens, ["a bb ccc"])
    torch.manual_seed(0)
    recognizer = Recognizer(System(config, tokenizer, Model(config.model, 20, tokenizer.vocabulary).eval()))
    if transducer := recognizer.system.model.transducer:
        transducer.classifier.bias.data[tokenizer.encode("bb")] += 1  # or it might write nothing
    samples = speak(2)[0]
    found = recognizer.transcribe([speak(3)[0], samples], word_times=True)[1]
    assert found.text and found.text == recognizer.transcribe(samples).text
    for transcript in (found, recognizer.align(samples, "A — bb, Ccc!")):
        assert [word.text for word in transcript.words] == transcript.text.split()
        times = [time for word in transcript.words for time in (word.start, word.end)]
        assert (np.diff([0, *times, transcript.seconds]) >= 0).all()
        assert all(word.start < word.end and 0 <= word.confidence <= 1 for word in transcript.words)
