import pytest

from asrtool.text.normalize import bare_words, caseless, drop_punctuation, fold_case, fold_pair, is_turkic


@pytest.mark.parametrize(
    ("reference", "hypothesis"),
    [
        ("Işık", "ışık"),
        ("Irmak ve IRMAK", "ırmak ve ırmak"),
        ("IŞIK İzmir", "Işık izmir"),
        ("Instagram'ı Iğdır", "instagram'ı ığdır"),
        ("I met Yıldız In Iaşi", "i met yıldız in iaşi"),
        ("STRASSE IŞIK İZMİR", "Straße ışık İzmir"),
    ],
)
def test_texts_that_differ_in_case_alone_fold_alike(reference, hypothesis):
    assert len({*fold_pair(reference, hypothesis)}) == len({*fold_pair(hypothesis, hypothesis)}) == 1


@pytest.mark.parametrize(("reference", "hypothesis"), [("Maße", "Masse"), ("Sık", "sik"), ("İlik", "ılık")])
def test_different_words_stay_different(reference, hypothesis):
    assert len({*fold_pair(reference, hypothesis)}) == 2


def test_a_corpus_shows_whether_capital_i_is_dotless():
    turkish, english = ["Irmak akıyor", "bir iki"], ["I think Yıldız is in Istanbul", *["it is his"] * 9]
    assert fold_case(turkish[0], is_turkic(turkish)) == "ırmak akıyor"
    assert fold_case(english[0], is_turkic(english)) == "i think yıldız is in istanbul"
    assert fold_case("Işık") == "ışık"


@pytest.mark.parametrize("word", ["Işık", "İzmir", "Straße", "ΟΔΟΣ"])
def test_the_key_of_a_word_is_that_of_its_letters_in_any_case(word):
    assert (
        caseless(word) == "".join(map(caseless, word)) == caseless(word.upper()) == caseless(fold_case(word))
    )


def test_punctuation_that_is_said_is_kept_unless_words_must_be_bare():
    text = "“It’s the dogs' 3.5%, well-known…”"
    assert drop_punctuation(text).split() == ["It's", "the", "dogs'", "3.5%", "well", "known"]
    assert bare_words(text) == ["It's", "the", "dogs", "3", "5", "well", "known"]
