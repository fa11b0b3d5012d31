import pytest

from asrtool.data.audio import ReadOptions
from asrtool.data.datadir import read_data_dir
from asrtool.errors import UserError
from asrtool.training.by_corpus import Measures, choose_overrides, measure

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


@pytest.mark.parametrize("condition", ["hour > 1", "hours = 1", "hours > 99 and words", "hours > many"])
def test_a_condition_that_means_nothing_is_named(condition):
    with pytest.raises(UserError, match="is no condition; compare one of hours, words"):
        choose_overrides({condition: {}}, Measures(1, 1, 1, 16000))
