import json
from pathlib import Path

import pytest
import soundfile
import torch

from asrtool import Recognizer, UserError
from asrtool.checkpoints.sources import load_model
from asrtool.config import differences
from asrtool.training.config import ExperimentConfig
from asrtool.training.finetune import freeze, load_experiment
from tests.pretrained.sources import audio

CONFIG = """
augment: {specaugment: null}
decode: {vad: false}
train:
  epochs: 1
  precision: fp32
  attention_plots: 0
  optimizer: {lr: 1e-9}
  schedule: {final: 1}
  must_beat_source: false
"""


@pytest.fixture
def tune(checkpoint, command, tmp_path):
    """Fine-tunes a tiny checkpoint on two clips. Gives it before and after."""

    def run(name, *overrides, text="ABC DE"):
        soundfile.write(tmp_path / "a.wav", audio().repeat(2), 16000)
        (tmp_path / "wav.scp").write_text(f"u1 {tmp_path}/a.wav\nu2 {tmp_path}/a.wav\n")
        (tmp_path / "text").write_text(f"u1 {text}\nu2 {text}\n")
        (tmp_path / "tune.yaml").write_text(CONFIG)
        source = checkpoint(name)
        settings = ["--init", source, *(word for override in overrides for word in ("--set", override))]
        command("feats", tmp_path, tmp_path / "feats", "--config", tmp_path / "tune.yaml", *settings)
        command("train", tmp_path / "tune.yaml", tmp_path / "feats", tmp_path, tmp_path / "exp", *settings)
        return load_model(source), load_model(tmp_path / "exp/model")

    return run


def changed(source, tuned):
    before = dict(source.model.named_parameters())
    weights = tuned.model.named_parameters()
    return {
        n
        for n, x in weights
        if n not in before or x.shape != before[n].shape or not x.allclose(before[n], atol=1e-6)
    }


def test_the_sources_settings_tokens_statistics_and_weights_are_the_start(tune):
    source, tuned = tune("espnet_conformer_legacy")
    assert list(differences(source.config.settings(), tuned.config.settings())) == [
        "decode.piece_seconds",
        "decode.vad",
    ]
    assert tuned.tokenizer.pieces == source.tokenizer.pieces
    assert torch.equal(tuned.model.normalizer.deviation, source.model.normalizer.deviation)
    assert not changed(source, tuned)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("whisper", ["decode.language=ko"]),
        ("whisper", ["decode.language=en", "model.subsampler.window=null"]),
        ("parakeet_ctc", ["decode.search=beam"]),
        (
            "parakeet_tdt",
            ["model.transducer.dropout=0"],
        ),
    ],
)
def test_each_source_learns_a_transcript(name, settings, tune, tmp_path):
    tune(name, *settings, "train.epochs=40", "train.optimizer.lr=0.03", "model.encoder.dropout=0", text="BC")
    records = [json.loads(line) for line in (tmp_path / "exp/log.jsonl").read_text().splitlines()]
    assert records[-1]["dev_loss"] < records[0]["dev_loss"] / 3
    assert Recognizer.load(tmp_path / "exp/model").transcribe(tmp_path / "a.wav", vad=False).text == "bc"


@pytest.mark.parametrize(
    "overrides", [["model.subsampler.window=null", "decode.language=ko"], ["tokens={kind: char}"]]
)
def test_a_run_that_does_not_help_gives_the_untouched_source(overrides, tune, tmp_path, caplog):
    source, kept = tune("whisper", "train.must_beat_source=true", *overrides, text="FADE")
    assert not changed(source, kept)
    assert kept.tokenizer.pieces == source.tokenizer.pieces
    assert set(differences(source.config.settings(), kept.config.settings())) <= {"decode.language"}
    assert json.loads((tmp_path / "exp/source.json").read_text())["kept"] == "source"
    assert "is the source, unchanged" in caplog.text


@pytest.mark.parametrize(
    ("name", "overrides", "seconds"),
    [
        ("parakeet_ctc", [], 20),
        ("espnet_transformer", [], 1.1),
        ("espnet_transformer", ["decode.piece_seconds=7"], 7),
    ],
)
def test_a_decoder_that_has_heard_only_short_clips_gets_short_pieces(name, overrides, seconds, tune):
    assert tune(name, *overrides)[1].config.decode.piece_seconds == seconds


def test_a_tuned_whisper_writes_no_timestamps(tune):
    _, tuned = tune("whisper", "decode.language=en", "model.decoder.prompt.timestamps=13")
    assert tuned.config.model.decoder.prompt.timestamps is None


def test_lora_changes_the_blocks_matrices_by_a_low_rank_and_trains_a_new_head(tune):
    overrides = ["train.lora={rank: 1}", "train.optimizer.lr=0.01", "train.epochs=2", "tokens={kind: char}"]
    source, tuned = tune("parakeet_ctc", *overrides, "train.source_share=1")  # a new head has no way back
    head = {"ctc.classifier.weight", "ctc.classifier.bias"}
    adapted = changed(source, tuned) - head
    assert len(adapted) > 10 and all(name.startswith("encoder.blocks.") for name in adapted)
    for name in adapted:
        change = tuned.model.get_parameter(name) - source.model.get_parameter(name)
        assert torch.linalg.matrix_rank(change, atol=1e-5) == 1
    assert tuned.model.ctc.classifier.bias[0] != source.model.ctc.classifier.bias[-1]  # the blank's


def test_hotwords_reach_a_transducer_that_predicts_durations(checkpoint):
    recognizer, samples = Recognizer.load(checkpoint("parakeet_tdt")), audio().repeat(2)
    assert "fade" not in recognizer.transcribe(samples, vad=False, beam=10).text.split()
    assert (
        "fade" in recognizer.transcribe(samples, vad=False, hotwords=["fade"], hotword_boost=10).text.split()
    )


@pytest.mark.parametrize("name", ["parakeet_ctc", "parakeet_tdt", "whisper"])
def test_the_recipes_configs_fit_their_kinds_of_model_and_any_corpus(name, checkpoint):
    path, source = Path(__file__).parents[2] / f"egs/finetune/conf/{name}.yaml", checkpoint(name)
    config, _ = load_experiment(ExperimentConfig, path, (), source)
    assert config.train.lora and config.train.must_beat_source
    for row in config.by_corpus.values():
        overrides = [f"{key}={json.dumps(value)}" for key, value in row.items()]
        changed_config, start = load_experiment(ExperimentConfig, path, overrides, source)
        freeze(start.model.requires_grad_(), changed_config.train.freeze)
        assert changed_config.train != config.train


def test_a_new_vocabulary_keeps_the_rows_of_shared_tokens(tune):
    source, tuned = tune("espnet_transformer", "train.new_tokens=true", text="EXE B")
    assert tuned.tokenizer.pieces[3:] == ["<space>", "B", "E", "X"]
    for name in changed(source, tuned):
        old, new = source.model.get_parameter(name), tuned.model.get_parameter(name)
        for row, piece in enumerate(tuned.tokenizer.pieces[:-1]):
            torch.testing.assert_close(new[row], old[source.tokenizer.pieces.index(piece)])
    assert len(changed(source, tuned)) == 5


def test_an_encoder_goes_under_a_new_head(tune):
    source, tuned = tune("parakeet_tdt", "model.transducer=null", "model.ctc={}", "tokens={kind: char}")
    assert changed(source, tuned) == {"ctc.classifier.weight", "ctc.classifier.bias"}


def test_a_factor_raises_the_rate_of_the_weights_that_it_names(tune):
    source, tuned = tune("parakeet_ctc", "train.optimizer.lr_factors={ctc: 1e6}")
    assert changed(source, tuned) == {"ctc.classifier.weight", "ctc.classifier.bias"}


def test_frozen_parts_keep_their_weights_and_statistics(tune):
    source, tuned = tune("parakeet_ctc", "train.freeze=[subsampler, '*.blocks.0']", "train.optimizer.lr=0.01")
    before, after = source.model.state_dict(), tuned.model.state_dict()
    moved = {".".join(name.split(".")[:3]) for name in before if not torch.equal(before[name], after[name])}
    assert {name for name in moved if not name.startswith(("ctc", "encoder.input"))} == {"encoder.blocks.1"}


@pytest.mark.parametrize(
    ("name", "settings", "text", "cause"),
    [
        ("parakeet_ctc", ["features.bins=20"], "A", "features.bins = 16"),
        ("parakeet_ctc", ["model.encoder.heads=1"], "A", "model.encoder.heads = 2"),
        ("parakeet_ctc", ["train.freeze=[decoder]"], "A", "no weight matches 'decoder'"),
        ("parakeet_ctc", ["train.freeze=['*']"], "A", "nothing would be trained"),
        ("parakeet_ctc", [], "A XYZ", "cannot spell 50.0% of the training words: xyz"),
        ("parakeet_ctc", ["train.lora={}", "train.freeze=encoder"], "A", "no linear layer to adapt"),
        ("whisper", [], "A", "decode.language"),
        ("whisper", ["decode.language=en", "model.ctc={}"], "A", "new tokens"),
    ],
)
def test_what_would_spoil_the_weights_is_refused(name, settings, text, cause, tune):
    with pytest.raises(UserError, match=cause):
        tune(name, *settings, text=text)
