import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asrtool.config import parse_config
from asrtool.errors import UserError
from asrtool.text.tokens import SubwordConfig, UnitConfig, build_tokenizer, load_tokenizer

every_kind = pytest.mark.parametrize("kind", ["char", "word", "grapheme", "unigram", "bpe"])
subword_kinds = pytest.mark.parametrize("kind", ["unigram", "bpe"])
# sentencepiece keeps U+2581 and U+2585 for itself.
letters = st.characters(categories=["L", "M", "N", "P", "S", "Cf"], exclude_characters="▁▅")
sentences = st.lists(st.text(letters, min_size=1, max_size=6), min_size=1, max_size=4).map(" ".join)


def config(kind, **settings):
    return (SubwordConfig if kind in ("unigram", "bpe") else UnitConfig)(kind=kind, **settings)


@every_kind
@settings(max_examples=25)
@given(texts=st.lists(sentences, min_size=1, max_size=5))
def test_training_text_round_trips_through_a_saved_tokenizer(tmp_path_factory, kind, texts):
    build_tokenizer(config(kind), texts).save(tmp_path_factory.getbasetemp())
    tokenizer = load_tokenizer(config(kind), tmp_path_factory.getbasetemp())
    for text in texts:
        assert tokenizer.decode(tokenizer.encode(text)) == unicodedata.normalize("NFC", text)


@every_kind
def test_rare_and_easily_normalised_text_round_trips(kind):
    rare = ["ㅋㅋ", "น้ำ", "m²", "می\u200cخواهم", "quiz", "długi " * 1000 + "ß"]
    tokenizer = build_tokenizer(config(kind), ["red fox"] * 2000 + rare)
    assert [tokenizer.decode(tokenizer.encode(text)) for text in rare] == rare


@every_kind
def test_each_symbol_is_one_token(kind):
    symbols = ["<noise>", "[laughter]", "[웃음]"]
    tokenizer = build_tokenizer(config(kind, symbols=symbols), ["a <noise> b", "b a"])
    assert [len(tokenizer.encode(symbol)) for symbol in symbols] == [1, 1, 1]
    text = "[laughter] a <noise> [웃음] b"
    assert tokenizer.decode(tokenizer.encode(text)) == text


@every_kind
def test_no_text_gives_a_reserved_id(kind):
    text = "a <blank> <sos/eos> <unk> <space> b"
    tokenizer = build_tokenizer(config(kind), [text, "a b"])
    vocabulary = tokenizer.vocabulary
    assert not {vocabulary.blank, vocabulary.start, vocabulary.end} & set(tokenizer.encode(text))
    assert tokenizer.decode(tokenizer.encode("a Ж b")) == "a <unk> b"
    assert tokenizer.decode(tokenizer.encode("a <unk> b")) == "a <unk> b"
    assert tokenizer.encode("") == []


@every_kind
def test_the_order_of_the_text_does_not_matter(kind):
    texts = ["the red fox", "a lazy dog", "the dog and the fox"]
    assert build_tokenizer(config(kind), texts).pieces == build_tokenizer(config(kind), texts[::-1]).pieces


def test_graphemes_are_jamo_that_recompose():
    tokenizer = build_tokenizer(config("grapheme"), ["한 그 é ㅋ"])
    pieces = [tokenizer.pieces[index] for index in tokenizer.encode("한é")]
    assert pieces == ["\u1112", "\u1161", "\u11ab", "é"]
    assert tokenizer.decode(tokenizer.encode("간 흐ㅋ")) == "간 흐ㅋ"  # syllables that training never had


@subword_kinds
def test_a_size_too_large_gives_the_real_size_and_a_notice(kind, caplog):
    tokenizer = build_tokenizer(config(kind, size=5000), ["red fox"])
    assert f"the text gives {tokenizer.vocabulary.size} tokens" in caplog.text


@subword_kinds
@pytest.mark.parametrize("size", [1, 4, 11])
def test_a_size_too_small_gives_the_minimum(kind, size):
    with pytest.raises(UserError, match="the minimum is 12"):
        build_tokenizer(config(kind, size=size, symbols=["<n>"]), ["red fox <n>"])
    assert build_tokenizer(config(kind, size=12, symbols=["<n>"]), ["red fox <n>"]).vocabulary.size == 12


@every_kind
def test_damaged_files(tmp_path, kind):
    build_tokenizer(config(kind), ["red fox"]).save(tmp_path)
    for contents in (b"", b"\xff\x00junk"):
        for path in tmp_path.iterdir():
            path.write_bytes(contents)
        with pytest.raises(UserError, match="damaged"):
            load_tokenizer(config(kind), tmp_path)


def test_bad_settings():
    with pytest.raises(UserError, match="cannot be a symbol"):
        parse_config(UnitConfig, {"symbols": ["two words"]}, "a.yaml")
    with pytest.raises(UserError, match="every training transcript is empty"):
        build_tokenizer(UnitConfig(), ["", " "])
