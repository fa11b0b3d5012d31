import pytest
import soundfile

from asrtool.config import load_config, read_yaml
from asrtool.data.audio import ReadOptions, read_audio
from asrtool.data.datadir import Utterance, read_data_dir, write_data_dir
from asrtool.errors import UserError
from asrtool.training.by_corpus import Measures, choose_overrides, measure
from asrtool.training.config import ExperimentConfig

TABLE = """
by_corpus:
  hours < 1: {train.epochs: 1, model.encoder.dim: 8}
  hours < 1 and characters > 100: {tokens: {kind: char}}
  sample_rate < 16000: {features.sample_rate: 8000}
"""


def test_audio_and_its_perturbed_features_measure_alike(small_corpus, command, tmp_path):
    command("feats", small_corpus.audio, tmp_path, "--perturb", "--set", "augment.speeds=[0.9, 1.1]")
    utterances = read_data_dir(small_corpus.audio)
    measures = measure(small_corpus.audio, ReadOptions())
    assert measures == measure(tmp_path, ReadOptions())
    assert measures.hours == pytest.approx(sum(u.end - u.start for u in utterances) / 3600, rel=1e-3)
    assert measures.words == len({word for u in utterances for word in u.text.split()})
    (tmp_path / "wav.scp").unlink()
    assert measure(tmp_path, ReadOptions()).hours == pytest.approx(measures.hours, rel=0.02)


def test_features_and_training_follow_the_training_set_and_set_wins(small_corpus, command, tmp_path, caplog):
    config, phone, run = tmp_path / "config.yaml", tmp_path / "phone", tmp_path / "run"
    config.write_text(small_corpus.config.read_text() + TABLE)
    utterances = read_data_dir(small_corpus.audio)[:4]
    for u in utterances:
        soundfile.write(tmp_path / f"{u.id}.wav", read_audio(u, 8000), 8000)
    write_data_dir(phone, [Utterance(u.id, u.id, u.text, f"{tmp_path}/{u.id}.wav") for u in utterances])
    command("feats", phone, tmp_path / "train", "--config", config)
    command("feats", small_corpus.audio, tmp_path / "dev", "--config", config, "--train-dir", phone)
    command("train", config, tmp_path / "train", tmp_path / "dev", run, "--set", "model.encoder.dim=12")

    assert "by_corpus sets train.epochs=1, model.encoder.dim=8, features.sample_rate=8000" in caplog.text
    stored = load_config(ExperimentConfig, run / "settings.yaml")
    assert (stored.train.epochs, stored.model.encoder.dim, stored.tokens.kind) == (1, 12, "word")
    assert read_yaml(run / "model/config.yaml")["features"]["sample_rate"] == 8000


@pytest.mark.parametrize("condition", ["hour > 1", "hours = 1", "hours > 99 and words", "hours > many"])
def test_a_condition_that_means_nothing_is_named(condition):
    with pytest.raises(UserError, match="is no condition; compare one of hours, words"):
        choose_overrides({condition: {}}, Measures(1, 1, 1, 16000))
