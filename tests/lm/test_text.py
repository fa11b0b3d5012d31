import gzip

import pytest

from asrtool.errors import UserError
from asrtool.lm.text import read_sentences
from asrtool.text.tokens import UnitConfig, build_tokenizer

CLEAN = ["BA KO'S TU", "MA DI", "MA DI"]
TABLE = "a-1 BA KO'S TU\na-2 MA DI\nb-1 MA DI\nb-2\nsp0.9-a-1 BA KO'S TU\nsp1.1-a-1 BA KO'S TU\n"
VARIANTS = {
    "gzip": gzip.compress("\n".join(CLEAN).encode(), mtime=0),
    "windows": "\ufeffBA\tKO'S  TU \r\n\r\nMA DI\r\n\ufeffMA DI\r\n".encode(),
    "utf-16": "\r\n".join(CLEAN).encode("utf-16"),
    "old mac": "\r".join(CLEAN).encode(),
    "written": "Ba, ko’s “tu”.\nma-di\n...\nMa — di?\n".encode(),
    "sphinx": "".join(f"<s> {line} </s>\n" for line in CLEAN).encode(),
    "kaldi": TABLE.encode(),
}


@pytest.fixture
def read(tokenizers, tmp_path):
    def write_and_read(contents, tokenizer=tokenizers["char"], words=False):
        (tmp_path / "corpus").write_bytes(contents)
        return read_sentences([tmp_path / "corpus"], tokenizer, words=words)

    return write_and_read


@pytest.mark.parametrize("kind", ["char", "bpe"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_as_the_clean_text(read, tokenizers, variant, kind):
    assert read(VARIANTS[variant], tokenizers[kind]) == CLEAN


def test_a_data_directory_gives_each_transcript_once(tokenizers, tmp_path):
    (tmp_path / "text").write_text(TABLE.replace("a-", "a").replace("1 ", "x ").replace("2", "y"))
    (tmp_path / "utt2spk").touch()
    assert read_sentences([tmp_path, tmp_path / "text"], tokenizers["char"]) == 2 * CLEAN


@pytest.mark.parametrize("lines", [["1 2 3", "2 1", "3 3"], ["112", "323", "1"], ["A 1", "B 2", "C 3"]])
def test_first_words_are_not_mistaken_for_ids(read, lines):
    assert read("\n".join(lines).encode(), build_tokenizer(UnitConfig(), ["ABC 123"])) == lines


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("BA да нет".encode(), "cannot spell 71.4% of the text, such as д, а"),
        ("BA KÖ".encode("latin-1"), "not UTF-8"),
        ("BA KO".encode("utf-16-le"), "UTF-16"),
        (b"\n \n", "no words"),
        (b"...\n", "only punctuation"),
        (b"\\data\\\nngram 1=3\n", "ARPA"),
    ],
)
def test_useless_text_is_refused(read, contents, cause):
    with pytest.raises(UserError, match=cause):
        read(contents)


def test_a_few_words_that_cannot_be_spelt_are_named(read, caplog):
    assert read(b"BA KO\n" * 10 + b"TU 42\n")[-1] == "TU 42"
    assert "such as 4, 2" in caplog.text


def test_a_script_without_spaces_loses_only_spaces_and_marks(read):
    tokenizer = build_tokenizer(UnitConfig(), ["今天天气很好，不冷"])
    assert read("“今天 天气”很好，很好。\n今天不热\n".encode(), tokenizer) == [
        "今天天气很好，很好",
        "今天不热",
    ]


def test_a_word_model_keeps_spaces_and_loses_sentence_marks_whatever_the_tokens(read):
    unspaced, written = (build_tokenizer(UnitConfig(), [text]) for text in ("今天气很好，", "Ba, k-o."))
    assert read("今天 天气 很好，\n".encode(), unspaced, words=True) == ["今天 天气 很好"]
    assert read(b"Ba, k-o.", written, words=True) == ["Ba k-o"]
    with pytest.raises(UserError, match="words are not divided"):
        read("今天天气很好很好很好".encode(), unspaced, words=True)


def test_word_tokens_take_whole_words(read, tokenizers):
    assert read(b"Ba, ko-tu. Bakokoko ba ko tu\n", tokenizers["word"]) == ["BA KO TU Bakokoko BA KO TU"]


def test_text_of_one_case_for_tokens_of_both_gets_a_warning(read, caplog):
    tokenizer = build_tokenizer(UnitConfig(), ["Ba bA"])
    read(b"Ba ba", tokenizer)
    assert not caplog.text
    read(b"BA BA", tokenizer)
    assert "all in one case" in caplog.text
