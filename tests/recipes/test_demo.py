"""The demo corpus, and the real commands run through the stages."""

import re
from pathlib import Path

import soundfile

from asrtool.data.tables import read_table, write_table

CORPUS = Path(__file__).parents[2] / "egs/demo/corpus"
SPLITS = ("train", "dev", "test")


def test_the_corpus_is_small_and_holds_out_voices_but_not_words():
    assert sum(path.stat().st_size for path in CORPUS.rglob("*")) < 3_000_000
    voices = [voice for split in SPLITS for voice in set(read_table(CORPUS / split / "utt2spk").values())]
    assert len(voices) == len(set(voices))
    train, dev, test = (set(" ".join(read_table(CORPUS / s / "text").values()).split()) for s in SPLITS)
    assert dev | test <= train
    assert 19 < sum(soundfile.info(path).duration for path in CORPUS.glob("audio/*")) / 60 < 21


def one_voice_a_split(corpus):
    for split in SPLITS:
        voice = min(read_table(CORPUS / split / "wav.scp"))
        for path in (CORPUS / split).iterdir():
            table = {key: value for key, value in read_table(path).items() if key.split("-")[0] == voice}
            write_table(corpus / split / path.name, table)
    (corpus / "audio").symlink_to(CORPUS / "audio")


def test_from_audio_to_the_results_table(project, asrtool):
    one_voice_a_split(project.cwd / "a corpus")
    options = ["--work", "my work", "--test-sets", "test", "--ngpu", 0, "--set", "train.epochs=1"]
    done = project.run("--corpus", "a corpus", *options)

    work = project.cwd / "my work"
    exp = work / "exp/conformer"
    assert read_table(exp / "decode_test/text").keys() == read_table(work / "data/test/text").keys()
    assert done.stdout == (exp / "results.md").read_text()
    name, *figures = re.findall(r"[\w.]+", done.stdout.splitlines()[2])
    rate, errors, total, sub, deletions, insertions = figures[:6]
    line = f"%WER {rate} [ {errors} / {total}, {insertions} ins, {deletions} del, {sub} sub ]"
    assert name == "test" and line in asrtool("score", work / "data/test", exp / "decode_test").stdout

    for made in ("model", "curves.png", "decode_test/score/report.html"):
        assert (exp / made).exists() and str(exp / made) in done.stderr
    assert len(list(work.glob("log/*.log"))) == 6
