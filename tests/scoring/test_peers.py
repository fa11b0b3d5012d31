"""Published answers, and Kaldi and sclite themselves."""

import random
import re
import subprocess

import pytest

SCLITE_FILES = "formats/sclite/"
ANSWERS = [
    ("hypotheses/test-clean.ref", "hypotheses/test-clean.rnnt.hyp", (52576, 1501, 225, 195)),
    ("hypotheses/test-clean.ref", "hypotheses/test-clean.rnnt-lm.hyp", (52576, 1084, 187, 196)),
    (SCLITE_FILES + "csrnab.ref", SCLITE_FILES + "csrnab.hyp", (1406, 131, 12, 26)),
    (SCLITE_FILES + "lvc_ref.stm", SCLITE_FILES + "lvc_hyp.ctm", (1779, 540, 226, 171)),
]


@pytest.mark.parametrize("options", [[], ["--sclite"]])
@pytest.mark.parametrize(("reference", "hypothesis", "answer"), ANSWERS)
def test_published_answers(real_data, counts, reference, hypothesis, answer, options):
    assert counts(real_data / reference, real_data / hypothesis, *options) == answer


def test_whole_calls_have_kaldis_counts(real_data, counts):
    calls = real_data / "hypotheses/earnings21"
    assert counts(f"{calls}.ref", f"{calls}.hyp") == (34419, 3381, 869, 1671)


def test_sclites_own_test_file(real_data, counts):
    files = real_data / SCLITE_FILES / "tests"
    assert counts(f"{files}.ref", f"{files}.hyp", "--sclite") == (266, 76, 20, 40)  # from sclite -D


def test_an4_has_kaldis_counts(real_data, counts, write):
    lines = (real_data / "an4/etc/an4_test.transcription").read_text().splitlines()
    reference = write(
        "ref.trn", "\n".join(re.sub(r"\((\w+)-(\w+)-b\)", r"(\2-\1-b)", line) for line in lines)
    )
    assert counts(reference, real_data / "espnet-an4/test.text") == (773, 126, 22, 4)


@pytest.mark.parametrize(("model", "errors"), [("parakeet-ctc-0.6b", 41), ("parakeet-tdt-0.6b-v3", 42)])
def test_normalized_model_output(real_data, score, model, errors):
    reference = real_data / "LibriSpeech/test-other/*/*/*.trans.txt"
    result = score(reference, real_data / f"hypotheses/test-other-50.{model}.hyp", "--normalize")
    assert (result["errors"], result["total"]) == (errors, 1045)


def random_text(rng, markup=0.0, lengths=(0, 14)):
    def item():
        if rng.random() >= markup:
            return rng.choice("abcd")
        if rng.random() < 0.4:
            return f"({rng.choice('abcd')})"
        paths = [random_text(rng, markup / 4, (1, 2)) if rng.random() < 0.75 else "@" for _ in range(2)]
        return f"{{ {' / '.join(paths)} }}"

    return " ".join(item() for _ in range(rng.randint(*lengths)))


@pytest.mark.parametrize("seed", range(3))
def test_random_pairs_give_kaldis_lines(program, asrtool, write, seed):
    rng = random.Random(seed)
    write("ref", "".join(f"u{n:04} {random_text(rng)}\n" for n in range(1000)))
    write("hyp", "".join(f"u{n:04} {random_text(rng)}\n" for n in range(1000 - 7 * seed)))
    mode = ["strict", "present", "all"][seed]
    command = [program("compute-wer"), f"--mode={mode}", "ark:ref", "ark:hyp"]
    expected = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert asrtool("score", "ref", "hyp", "--mode", mode).stdout.splitlines()[:3] == expected


def sclite_counts(program, *arguments):
    command = [program("sctk"), "sclite", *arguments, "-D", "-o", "rsum", "stdout"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.search(r"Sum +\| *\d+ +(\d+) *\| *\d+ +(\d+) +(\d+) +(\d+)", table).groups()))


@pytest.mark.parametrize("markup", [(0, 0), (0.25, 0), (0.25, 0.2)])
def test_random_pairs_give_sclites_counts(program, counts, write, markup):
    rng = random.Random(0)
    for name, share in zip(("ref.trn", "hyp.trn"), markup, strict=True):
        write(name, "".join(f"{random_text(rng, share)} (s_{n})\n" for n in range(600)))
    expected = sclite_counts(program, "-r", "ref.trn", "-h", "hyp.trn", "-i", "spu_id")
    assert counts("ref.trn", "hyp.trn", "--sclite") == expected


def test_random_timed_words_give_sclites_counts(program, counts, write):
    """With gaps, overlaps, ignored segments and midpoints that fall on a boundary."""
    rng = random.Random(0)
    segments, words = [], []
    for start in range(0, 600, 2):
        text = "IGNORE_TIME_SEGMENT_IN_SCORING" if rng.random() < 0.1 else random_text(rng, 0.1, (0, 6))
        segments.append(f"call A ann {start + 0.1:.2f} {start + rng.randint(10, 25) / 10:.2f} <O> {text}\n")
        for tenths in sorted(rng.sample(range(20), 5)):
            words.append(f"call A {start + tenths / 10:.2f} {rng.choice([0.2, 0.4])} {rng.choice('abcd')}\n")
    write("ref.stm", "".join(segments))
    write("hyp.ctm", "".join(words))
    expected = sclite_counts(program, "-r", "ref.stm", "stm", "-h", "hyp.ctm", "ctm")
    assert counts("ref.stm", "hyp.ctm", "--sclite") == expected
