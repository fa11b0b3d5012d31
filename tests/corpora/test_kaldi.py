import subprocess

import pytest

from asrtool.data.tables import read_table
from asrtool.errors import UserError


def test_a_clean_copy(prep, files, tmp_path, monkeypatch):
    messy = {"mine/wav.scp": "\ufeffb\t./b.wav\r\n\r\na sox a.wav -t wav - |", "mine/text": "b café  x\r\na"}
    monkeypatch.chdir(corpus := files({"a.wav": 1, "b.wav": 2, "mine/utt2dur": "a 1\nb 7"} | messy))
    assert list(prep("kaldi", "mine")) == ["mine"]
    assert {path.name: path.read_bytes().decode() for path in (tmp_path / "data/mine").glob("[!.]*")} == {
        "wav.scp": f"a sox {corpus}/a.wav -t wav - |\nb {corpus}/b.wav\n",
        "text": "a\nb café x\n",
        "utt2spk": "a a\nb b\n",
        "spk2utt": "a a\nb b\n",
        "utt2dur": "a 1.0\nb 2.0\n",
    }
    files({"mine/wav.scp": "b b.wav", "mine/text": "b 한글".encode("cp949")})
    assert [u.text for u in prep("kaldi", "mine", "--encoding", "cp949")["mine"]] == ["한글"]


def test_an_utterance_that_text_lacks_is_a_fault_that_can_be_skipped(prep, files, monkeypatch):
    monkeypatch.chdir(corpus := files({"a.wav": 1, "wav.scp": "a a.wav\nb a.wav", "text": "a yes"}))
    with pytest.raises(UserError, match="id b is not in text"):
        prep("kaldi", corpus)
    assert [u.id for u in prep("kaldi", corpus, "--skip-bad")["corpus"]] == ["a"]


def test_the_source_is_never_the_output(command, files):
    corpus = files({"a.wav": 1})
    files({"train/wav.scp": f"a\t{corpus}/a.wav"})
    with pytest.raises(UserError, match="also an input"):
        command("prep", "kaldi", corpus / "train", corpus)
    assert [path.name for path in (corpus / "train").iterdir()] == ["wav.scp"]


def test_other_commands_need_consent_and_are_not_run(prep, files, tmp_path):
    corpus = files({"wav.scp": f"a touch {tmp_path}/made |"})
    with pytest.raises(UserError, match="--allow-commands"):
        prep("kaldi", corpus)
    assert prep("kaldi", corpus, "--allow-commands")["corpus"][0].audio == f"touch {tmp_path}/made |"
    assert not (tmp_path / "made").exists()


def test_feature_settings_reach_every_split(prep, files, tmp_path):
    corpus = files({"a.txt": "[ 1 2 ]", "features.yaml": "features: {bins: 2}\n"})
    files({"feats.scp": "".join(f"u{n} {corpus}/a.txt\n" for n in range(5))})
    assert list(prep("kaldi", corpus, "--split")) == ["train", "dev", "test"]
    assert [path.read_text() for path in tmp_path.glob("data/*/features.yaml")] == [
        "features: {bins: 2}\n"
    ] * 3


KALDI_FEATURES = """
features: {kind: external, bins: 13}
tokens: {kind: word}
augment: {specaugment: null}
model:
  subsampler: {kind: conv2d, channels: [8, 8]}
  encoder: {kind: conformer, layers: 1, dim: 32, heads: 2, feed_forward: 32, dropout: 0}
  ctc: {}
train: {epochs: 60, batch_seconds: 1, precision: fp32, optimizer: {kind: muon, lr: 2e-2}, average: 1}
"""


def test_a_model_trains_and_decodes_on_kaldis_features_with_no_audio(
    prep, command, files, real_data, program
):
    takes = {"an251": "YES", "an253": "GO", "an254": "YES"}
    folder = real_data / "an4/wav/an4_clstk/fash"
    corpus = files(
        {"wav.scp": "".join(f"{key} {folder}/{key}-fash-b.wav\n" for key in takes), "c.yaml": KALDI_FEATURES}
        | {"text": "".join(f"{key} {text}\n" for key, text in takes.items())}
    )
    output = f"ark,scp:{corpus}/mfcc.ark,{corpus}/feats.scp"
    subprocess.run([program("compute-mfcc-feats"), "--dither=0", f"scp:{corpus}/wav.scp", output], check=True)
    files({"wav.scp": "".join(f"{key} /gone/{key}.wav\n" for key in takes)})
    assert all(u.audio is None for u in prep("kaldi", corpus)["corpus"])
    data, exp = corpus.parent / "data/corpus", corpus.parent / "exp"
    command("train", corpus / "c.yaml", data, data, exp)
    command("decode", exp / "model", data, "--out", exp / "decoded")
    assert read_table(exp / "decoded/text") == takes


def test_relative_paths_that_start_at_another_folder_are_explained(prep, command, files, monkeypatch):
    corpus = files({"s5/wav/a.wav": 1, "s5/data/train/wav.scp": "a wav/a.wav\nb sox wav/a.wav -t wav - |"})
    for run in (lambda path: prep("kaldi", path), lambda path: command("data", "check", path)):
        with pytest.raises(UserError, match=f"its relative paths start at {corpus}/s5;"):
            run(corpus / "s5/data/train")
    monkeypatch.chdir(corpus / "s5")
    assert len(prep("kaldi", "data/train")["train"]) == 2
