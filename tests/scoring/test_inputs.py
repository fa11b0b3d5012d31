import subprocess
import sys

import pytest

from asrtool.errors import UserError

STM = """;; a comment
call A ann 0 2 <O,F> a b
call A bob 3 5 c { d / @ }
call A x 5 7 IGNORE_TIME_SEGMENT_IN_SCORING
"""
CTM = "call a 0.1 0.5 a 0.9\ncall a 1.7 0.4 b\ncall a 1.9 0.4 c\ncall a 6 0.5 noise\n"


def test_the_command_prints_kaldis_lines_and_its_advice(asrtool, write):
    write("data/text", "u1 A\nu2 B C D E F G H I J\n")
    write("decode/text", "u2 b c d e f g h i j\nu1 a.\n")
    write("decode/shards/1/text", "u1 stale\n")
    done = asrtool("score", "data", "decode")
    assert done.stdout.splitlines() == [
        "%WER 10.00 [ 1 / 10, 0 ins, 0 del, 1 sub ]",
        "%SER 50.00 [ 1 / 2 ]",
        "Scored 2 sentences, 0 not present in hyp.",
        "Applied: words, case folded, punctuation kept, unit costs.",
    ]
    assert "--normalize" in done.stderr


def test_a_pipe_is_read_once(asrtool, write):
    assert "[ 1 / 2," in asrtool("score", write("ref", "u1 a b\n"), "/dev/stdin", input="u1 a\n").stdout


def test_the_summary_imports_nothing_heavy(write):
    command = [sys.executable, "-X", "importtime", "-m", "asrtool", "score", write("ref", "u1 a\n"), "ref"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip().split(".")[0] for line in log.splitlines()}
    assert "rapidfuzz" in imported
    assert not imported & {"torch", "numpy", "jinja2", "soundfile", "matplotlib", "yaml", "tqdm", "kaldiio"}


def test_a_missing_hypothesis_is_an_error_unless_a_mode_says_otherwise(score, counts, write):
    files = write("ref", "u1 a b\nu2 c d e\n"), write("hyp", "u1 a x\nu9 z\n")
    with pytest.raises(UserError, match=r"no hypothesis for 1 of 2 utterances: u2.*--mode all"):
        score(*files)
    assert counts(*files, "--mode", "present") == (2, 1, 0, 0)
    assert counts(*files, "--mode", "all") == (5, 1, 3, 0)
    result = score(*files, "--mode", "present")
    assert result["missing"] == 1 and result["partial"] and "u9" in result["notes"][0]


def test_shards_are_one_system_and_other_files_are_several(score, counts, write):
    write("ref", "u1 a\nu2 b\n")
    write("text.1", "u1 a\n")
    write("text.2", "u2 x\n")
    assert counts("ref", "text.*") == (2, 1, 0, 0)
    assert [(one["system"], one["rate"]) for one in score("ref", "text.*", "ref")] == [
        ("text.*", 50),
        ("ref", 0),
    ]
    write("text.3", "u2 b\n")
    with pytest.raises(UserError, match=r"text\.3: u2 also in an earlier file"):
        score("ref", "text.*")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n").rstrip(),
        lambda text: "\n".join(reversed(text.replace(" ", "\t").splitlines())),
    ],
)
def test_nist_files_as_people_save_them(counts, write, save):
    assert counts(write("ref.stm", save(STM)), write("hyp.ctm", save(CTM))) == (3, 0, 0, 0)
    reference = write("a.ref", save(";; a comment\na { b / c } (S-1)\n(S-2)\n"))
    assert counts(reference, write("a.hyp", save("a c (s-1)\nx (s-2)\n"))) == (2, 0, 0, 1)


def test_trn_is_recognised_in_utf_16(counts, write, tmp_path):
    (tmp_path / "a.ref").write_text("a b (s-1)\r\nc (s-2)\r\n", "utf-16")
    assert counts("a.ref", write("a.hyp", "a x (s-1)\nc (s-2)\n")) == (3, 1, 0, 0)


def test_formats_can_be_mixed(counts, write):
    assert counts(write("ref", "call a b c\n"), write("hyp.ctm", CTM)) == (3, 0, 0, 1)
    assert counts(write("ref.trn", "so; (uh) b (u1)\n"), write("hyp", "u1 so; b\n")) == (3, 0, 1, 0)


def test_channels_a_and_b_are_1_and_2(counts, write):
    reference = write("ref.stm", "call A ann 0 2 a\ncall B bob 0 2 b\n")
    assert counts(reference, write("hyp.ctm", "call 2 0 1 b\ncall 1 0 1 a\n")) == (2, 0, 0, 0)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "cause"),
    [
        ("hello world\ngood day", "hello word\ngood day", "start with words"),
        ("the cat\nthe dog", "the cat\nthe dog", "start with words"),
        ("Well, it is\n1984 it was", "Well, it is\n1984 it was", "start with words"),
        ("down\ngo\nno\nup", "down\ngo\nno\nup", "start with words"),
        ("今天很好", "今天很好", "start with words"),
        ("1\n00:00:01,000 --> 00:00:02,000\nHello you", "1\n00:00:01,000 --> 00:00:02,000\nHello", "words"),
        ("u1,a b\nu2,c d", "u1,a b\nu2,c x", "several columns"),
        ("u1\tann\ta b\nu2\tbob\tc", "u1 a b\nu2 c", "more than two columns"),
        ("u1|a b", "u1|a b", "several columns"),
        ("utt_id\ttext\nu1\ta\nu2\tb", "utt_id\ttext\nu1\ta\nu2\tb", "heading"),
    ],
)
@pytest.mark.parametrize("mode", ["strict", "all"])
def test_a_first_word_is_not_taken_for_an_id(score, write, reference, hypothesis, cause, mode):
    with pytest.raises(UserError, match=f"ref.txt: .*{cause}"):
        score(write("ref.txt", reference), write("hyp.txt", hypothesis), "--mode", mode)


def test_ids_may_be_words_when_either_side_is_known_to_have_ids(counts, write):
    reference, hypothesis = write("ref.txt", "talk a b"), write("hyp.txt", "talk a x")
    assert counts(reference, hypothesis, "--ref-format", "kaldi") == (2, 1, 0, 0)
    assert counts(reference, write("cased.txt", "talk A x")) == (2, 1, 0, 0)
    assert counts(reference, write("decode/text", "talk a x")) == (2, 1, 0, 0)


@pytest.mark.parametrize(
    ("ids", "recordings"),
    [
        ("a b", []),
        ("utt_one", []),
        ("call lecture meeting talk", []),
        ("talk", ["talk.mp3"]),
        ("talk meeting", ["talk.MOV", "audio/meeting.wav"]),
    ],
)
def test_ids_may_be_words_that_are_in_order_or_name_recordings(counts, write, ids, recordings):
    for name in recordings:
        write(name, "")
    reference = write("ref", "".join(f"{key} a talk\n" for key in reversed(ids.split())))
    hypothesis = write("hyp", "".join(f"{key} a walk\n" for key in ids.split()))
    assert counts(reference, hypothesis) == (2 * len(ids.split()), len(ids.split()), 0, 0)


def test_lines_with_no_ids_are_paired_in_order(counts, write):
    reference = write("ref.txt", "the {cat}\r\n\r\nthe dog\r\nyes\r\n\r\n")
    assert counts(reference, write("hyp.txt", "a {cat}\nuh\nthe dog\n\n"), "--ref-format", "lines") == (
        5,
        1,
        1,
        1,
    )
    with pytest.raises(UserError, match="no id is in the reference"):
        counts(reference, write("decode/text", "u1 a\nu2\nu3 b\nu4 c\n"), "--ref-format", "lines")
    with pytest.raises(UserError, match="after line 3, and the reference after utterance 4"):
        counts(reference, write("hyp.txt", "a {cat}\nthe dog\nyes\n"), "--ref-format", "lines")
    assert counts(write("text", "u2 a\nu1 b c"), write("hyp", "a\nb"), "--hyp-format", "lines") == (
        3,
        0,
        1,
        0,
    )


def test_kaldi_text_that_ends_in_brackets_is_not_taken_for_trn(counts, write):
    assert counts(write("ref", "u1 a (laughs)\nu2 b (laughs)\n"), write("hyp", "u1 a\nu2 b\n")) == (
        4,
        0,
        2,
        0,
    )
    assert counts(write("ref", "u1 a (laughs)\n"), write("hyp", "u1 a\n"), "--ref-format", "kaldi") == (
        2,
        0,
        1,
        0,
    )


@pytest.mark.parametrize(
    ("reference", "hypothesis", "message"),
    [
        (("ref", ""), ("hyp", "u1 a"), "no utterances"),
        (("ref", "u1 a"), ("hyp", "u1 a\nu1 b"), "hyp:2: id u1 appears twice"),
        (("ref", "u1 a"), ("hyp", "other a"), "no id is in the reference"),
        (("ref.trn", "a (u1)\nb"), ("hyp", "u1 a"), r"ref.trn:2: no \(id\)"),
        (("ref.trn", "a (u1)\nb (u1)"), ("hyp", "u1 a"), "ref.trn:2: id u1 appears twice"),
        (("ref.trn", "{ a / b (u1)"), ("hyp", "u1 a"), "at u1: a { is never closed"),
        (("ref.stm", "call A ann 0,5 2 a"), ("hyp.ctm", CTM), "ref.stm:1: not `file channel"),
        (("ref.stm", "call A ann 3 2 a"), ("hyp.ctm", CTM), "ends before it starts"),
        (("ref.stm", STM), ("hyp.ctm", "call A 0 1 two words"), "hyp.ctm:1: not `file channel"),
        (("ref.stm", STM), ("hyp.ctm", "call A * * <ALT_BEGIN>"), "no <ALT_END>"),
        (("ref.stm", STM), ("hyp.ctm", "call 2 0 1 a"), "call channel 2"),
        (("ref.stm", STM + "other A ann 0 1 a"), ("hyp.ctm", CTM), "no hypothesis for 1 of 3"),
        (("ref.stm", STM), ("hyp", "call a b"), "give a ctm file"),
        (("ref", "call a"), ("hyp.ctm", CTM + "call b 0 1 x"), "two channels"),
    ],
)
def test_faults_name_their_cause(score, write, reference, hypothesis, message):
    with pytest.raises(UserError, match=message):
        score(write(*reference), write(*hypothesis))
