import gzip
import re

import pytest
import tokenizers as library
import torch

from asrtool.errors import UserError
from asrtool.lm import WordLm, load_lm
from asrtool.lm.build import NgramConfig, write_ngrams
from asrtool.lm.fusion import NgramScorer
from asrtool.text.imported_tokens import ImportedTokenizer
from asrtool.text.tokens import ImportedConfig, UnitConfig, build_tokenizer
from tests.lm.arpas import CPU, arpa_text, by_definition, fused_scores, no_audio, pieces, random_table

TABLE = {
    ("<s>",): (-99, -0.5),
    ("</s>",): (-1, 0),
    ("<unk>",): (-0.3, 0.2),
    ("BA",): (-0.8, -0.25),
    ("KO",): (-2.5, -0.1),
    ("MA'S",): (-1.5, 0),
    ("<s>", "BA"): (-0.2, 0),
    ("BA", "<unk>"): (-0.01, 0),
    ("BA", "MA'S"): (-0.7, 0),
}
CLEAN = arpa_text(TABLE)
TRIED = ["BA MA'S", "KO BA", ""]


@pytest.fixture
def load(tokenizers, tmp_path):
    def write_and_load(contents, kind="char"):
        (tmp_path / "lm").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return load_lm(tmp_path / "lm", tokenizers[kind], CPU)

    return write_and_load


VARIANTS = {
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "spaces": CLEAN.replace("\t", "  ").replace("\n\n", "\n").rstrip(),
    "cmu": "About: \\data\\\n\\1-grams:\np_1 wd_1\n" + CLEAN.replace("<unk>", "<UNK>"),
    "irstlm": "\n" + CLEAN.replace("ngram 2=3", "ngram  2=   4").replace("-0.2\t", "-1\t<s> <s>\n-0.2\t"),
    "srilm": CLEAN.replace("-99", "-inf").replace("-0.25", "-2.5e-01"),
    "empty order": CLEAN.replace("2=3", "2=3\nngram 3=0").replace("\\end", "\\3-grams:\n\n\\end"),
    "lower case": CLEAN.lower(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_score_as_the_clean_file(load, variant):
    expected = [by_definition(TABLE, sentence.split()) for sentence in TRIED]
    assert load(VARIANTS[variant]).log_probs(TRIED) == pytest.approx(expected, abs=1e-5)


FAULTS = {
    "no \\end\\": CLEAN[:-30],
    "cut short": gzip.compress(CLEAN.encode())[:-20],
    "header counts [6, 3] n-grams of each order, and it holds [6, 2]": CLEAN.replace("-0.2\t<s> BA\n", ""),
    "lm:16: a word here is not among the 1-grams": CLEAN.replace("BA MA'S", "BA TU"),
    "lm:10: expected a log-probability": CLEAN.replace("-2.5", "-2,5"),
    "lm:11: expected a log-probability": CLEAN.replace("-1.5", "nan"),
    "lm:10: this word is listed twice": CLEAN.replace("KO", "BA"),
    "lacks <s> or </s>": CLEAN.replace("</s>", "TU"),
    "is not UTF-8": CLEAN.replace("KO", "KÖ").encode("latin-1"),
    "compile-lm": "iARPA\n" + CLEAN,
    "for a binary model": b"mmap lm format version 5\n\0\1",
    "not an ARPA file": "BA KO\n",
    "cannot spell most of its words": CLEAN.replace("BA", "да").replace("KO", "нет"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_file_is_refused_with_its_cause(load, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        load(FAULTS[cause])


def test_a_file_cut_anywhere_is_refused(load):
    for length in range(len(CLEAN) - 1):
        with pytest.raises(UserError):
            load(CLEAN[:length])


def test_case_and_punctuation_of_a_hypothesis_do_not_matter(load):
    lm = load(CLEAN)
    assert lm.log_probs(["Ba, ma’s.", "“ko” - ba?"]) == lm.log_probs(["BA MA'S", "KO BA"])
    assert lm.log_probs([]) == []


def test_a_model_that_lacks_most_written_words_gets_one_warning(load, sentences, caplog):
    lm = load(CLEAN)
    lm.check_language(["BA KO", *("天" * length for length in range(99))])
    assert not caplog.text
    lm.check_language(sentences)
    lm.check_language(sentences)
    assert caplog.text.count("lacks most words") == 1


@pytest.mark.parametrize("has_unknown", [True, False])
def test_an_unknown_word_is_neither_favoured_nor_ruled_out(load, has_unknown):
    contents = arpa_text(
        {gram: values for gram, values in TABLE.items() if has_unknown or "<unk>" not in gram}
    )
    rarest, unknown, apart, joined = load(contents).log_probs(["BA KO", "BA U", "KO KO", "KOKO"])
    assert rarest - 10 < unknown < rarest
    assert joined < apart


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize("made_for", ["char", "bpe", "small_bpe", "unigram"])
def test_a_file_over_tokens_serves_only_their_model(sentences, tokenizers, tmp_path, made_for, ours):
    source, path = tokenizers[made_for], tmp_path / "lm"
    if ours:
        write_ngrams(sentences[:100], source, NgramConfig(order=2), path)
    else:
        path.write_text(arpa_text(random_table([pieces(source, text) for text in sentences[:100]], 2)))
    assert isinstance(load_lm(path, source, CPU), NgramScorer)
    for other in tokenizers.keys() - {made_for}:
        with pytest.raises(UserError, match="another model's tokens"):
            load_lm(path, tokenizers[other], CPU)


@pytest.mark.parametrize("kind", ["char", "bpe", "unigram"])
def test_words_that_are_all_tokens_too_are_still_words(load, kind):
    assert isinstance(load(arpa_text(random_table([("A", "B", "K"), ("O", "A")], 2)), kind), WordLm)


def test_tokens_of_a_script_without_spaces_are_told_from_its_words(tmp_path):
    tokenizer = build_tokenizer(UnitConfig(), ["今天天气很好", "天气不好"])
    for split, kind in (([*"今天天气很好"], NgramScorer), (["今天", "天气", "很", "好"], WordLm)):
        (tmp_path / "lm").write_text(arpa_text(random_table([split], 2)), "utf-8")
        assert isinstance(load_lm(tmp_path / "lm", tokenizer, CPU), kind)


def test_a_word_file_is_fused_with_word_tokens(load, tokenizers):
    scorer = load(CLEAN.lower(), "word")
    known, rarest, missing = fused_scores(scorer, tokenizers["word"], ["KO BA", "BA KO", "BA TU"])
    assert known == pytest.approx(by_definition(TABLE, ["KO", "BA"]), abs=1e-5)
    assert missing < rarest + 0.3  # by KO's own back-off weight
    with pytest.raises(UserError, match="has only 0 of the model's"):
        load(CLEAN.replace("BA", "X").replace("KO", "Y").replace("MA'S", "Z"), "word")


def test_pieces_that_arpa_cannot_hold_keep_their_own_scores(kenlm, tmp_path):
    awkward = ["<pad>", "a", " ", "<s>", "</s>", "a\tb", "\n", "\\end\\", "<UNK>", "\xa0", "#", "b"]
    inner = library.Tokenizer(library.models.Unigram([(piece, -1.0) for piece in awkward], 8))
    tokenizer = ImportedTokenizer(ImportedConfig(blank=0, start=0, end=0), inner)
    write_ngrams(["a b<s>", "a</s>\\end\\#"] * 3, tokenizer, NgramConfig(order=3), tmp_path / "lm")
    scorer = load_lm(tmp_path / "lm", tokenizer, CPU)
    state = scorer.advance(scorer.start(no_audio(1), 1), torch.tensor([[0]]), torch.tensor([[1]]))
    after_a = scorer.score(state, None)[0, 0].exp()
    assert after_a.sum().item() == pytest.approx(1, abs=1e-5)
    assert set(after_a.topk(2).indices.tolist()) == {awkward.index(" "), awkward.index("</s>")}
    assert kenlm.Model(str(tmp_path / "lm")).order == 3
