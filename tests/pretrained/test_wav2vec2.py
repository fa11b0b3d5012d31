"""What is particular to the wav2vec2 family: its letters, its older files, and checkpoints without a head."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import soundfile
import torch
from torch.testing import assert_close

from asrtool import Recognizer, UserError
from asrtool.checkpoints.model_dir import save_system
from asrtool.checkpoints.sources import load_model
from asrtool.tensors import Padded
from tests.pretrained.sources import audio
from tests.tiny import BINS, random_frames, tiny_model


def pretrained_only(files, weights):
    del files["vocab.json"], weights["lm_head.weight"], weights["lm_head.bias"]
    weights["quantizer.codevectors"] = torch.ones(2)


def test_letters_round_trip_and_special_tokens_are_not_text(checkpoint, tmp_path):
    source = load_model(checkpoint("wav2vec2"))
    save_system(source, tmp_path / "model")
    for tokenizer in (source.tokenizer, load_model(tmp_path / "model").tokenizer):
        assert tokenizer.encode("ab  c'z") == [5, 6, 4, 7, 8, 3]
        assert tokenizer.decode([1, 4, 5, 0, 6, 4, 4, 7, 2]) == "AB C"


def test_a_vocabulary_from_the_usual_fine_tuning_script_loads(checkpoint):
    def change(files, _):
        files["vocab.json"] = {"|": 0, "a": 1, "ä": 2, "ch": 3, "c": 4, "[UNK]": 5, "[PAD]": 6}
        files["added_tokens.json"] = {"<s>": 7, "</s>": 8}
        files["tokenizer_config.json"] = {"unk_token": "[UNK]", "pad_token": {"content": "[PAD]"}}

    tokenizer = load_model(checkpoint("wav2vec2_xls_r", change)).tokenizer
    assert tokenizer.vocabulary.blank == 6
    assert tokenizer.encode("Äch x") == [2, 3, 0, 5]
    assert tokenizer.decode([7, 2, 3, 6, 0, 5, 8]) == "äch <unk>"


def test_an_older_pickled_checkpoint_gives_the_same_weights(checkpoint):
    folder = checkpoint("wav2vec2")
    expected = {name: x.clone() for name, x in load_model(folder).model.state_dict().items()}
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    for new, old in (("original0", "weight_g"), ("original1", "weight_v")):
        weights = {name.replace(f"parametrizations.weight.{new}", old): x for name, x in weights.items()}
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert_close(load_model(folder).model.state_dict(), expected)


def test_a_checkpoint_without_a_head_opens_only_for_training(checkpoint):
    folder = checkpoint("wav2vec2_hubert", pretrained_only)
    with pytest.raises(UserError, match="fine-tune it first"):
        Recognizer.load(folder)
    assert load_model(folder, need_head=False).headless


def test_the_recipes_config_trains_a_head_for_such_a_checkpoint(checkpoint, command, tmp_path):
    source, data = checkpoint("wav2vec2_xls_r", pretrained_only), tmp_path / "data"
    data.mkdir()
    soundfile.write(data / "a.wav", audio(), 16000)
    (data / "wav.scp").write_text(f"u1 {data}/a.wav\nu2 {data}/a.wav\n")
    (data / "text").write_text("u1 où es\nu2 où es\n")
    config = Path(__file__).parents[2] / "egs/finetune/conf/wav2vec2.yaml"
    overrides = ["train.epochs=4", "train.optimizer.lr=0.01", "train.precision=fp32", "decode.vad=false"]
    settings = [word for override in overrides for word in ("--set", override)]
    command("train", config, data, data, tmp_path / "exp", "--init", source, *settings)

    tuned = load_model(tmp_path / "exp/model")
    assert tuned.tokenizer.decode(tuned.tokenizer.encode("où es")) == "où es"
    untouched = load_model(source, need_head=False).model.subsampler
    assert_close(tuned.model.subsampler.state_dict(), untouched.state_dict())
    epochs = [json.loads(line) for line in (tmp_path / "exp/log.jsonl").read_text().splitlines()]
    assert epochs[-1]["dev_loss"] < 0.8 * epochs[0]["dev_loss"]


def test_augmentation_gets_the_front_ends_frames_and_never_samples():
    model, features = tiny_model(subsampler="waveform", encoder="wav2vec2"), random_frames([20], BINS)
    silenced = model.encode(features, lambda x: Padded(torch.zeros_like(x.values), x.lengths))
    frames = model.subsampler(features)
    assert_close(silenced, model.encoder(Padded(torch.zeros_like(frames.values), frames.lengths)))
