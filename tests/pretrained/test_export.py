"""`export --to transformers`, against the names and shapes that transformers itself saved."""

import json
import logging

import pytest
import safetensors.torch
import tokenizers
import torch

from asrtool.checkpoints.model_dir import System, SystemConfig, save_system
from asrtool.checkpoints.sources import load_model
from asrtool.config import load_config
from asrtool.errors import UserError
from asrtool.export import restoring
from asrtool.models.model import Model
from asrtool.text.tokens import build_tokenizer
from tests.pretrained.sources import audio
from tests.pretrained.tiny_whisper import IDS, write_whisper

NAMES = ["whisper", "granite", "wav2vec2", "wav2vec2_xls_r", "wav2vec2_hubert"]
NAMES += ["parakeet_ctc", "parakeet_rnnt", "parakeet_tdt"]
# transformers has these when the config asks, and an export always does.
OPTIONAL = {"parakeet": ".bias", "wav2vec2": ".conv.bias", "granite": ("ctc_head.weight", "ctc_head.bias")}


def tuned(source, folder, *overrides, text=None):
    """As full fine-tuning leaves it: every weight has moved, also the biases that the source lacked."""
    system = load_model(source)
    config = load_config(SystemConfig, system.config.settings(), overrides)
    tokenizer = build_tokenizer(config.tokens, [text]) if text else system.tokenizer
    torch.manual_seed(0)
    model = Model(config.model, config.features.dim, tokenizer.vocabulary) if overrides else system.model
    for weight in model.parameters():
        weight.data = weight + 0.1 * torch.randn_like(weight)
    save_system(System(config, tokenizer, model), folder)
    return folder


def weights_in(folder):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    return {name: x for name, x in weights.items() if not name.endswith("num_batches_tracked")}


def transcribe(folder):
    from asrtool import Recognizer

    text, score = Recognizer.load(folder).transcribe(audio(), vad=False, beam=1).nbest[0]
    return text, pytest.approx(score, abs=1e-3)


@pytest.mark.parametrize("name", ["whisper", "parakeet_ctc"])
def test_an_untouched_model_comes_back_as_it_was(command, checkpoint, tmp_path, name):
    command("export", source := checkpoint(name), tmp_path / "out", "--to", "transformers")
    torch.testing.assert_close(weights_in(tmp_path / "out"), weights_in(source), rtol=0, atol=0)


@pytest.mark.parametrize("name", NAMES)
def test_a_tuned_model_has_transformers_weights_and_its_own_results(command, checkpoint, tmp_path, name):
    source, out = checkpoint(name), tmp_path / "out"
    command("export", model := tuned(source, tmp_path / "model"), out, "--to", "transformers")
    assert transcribe(out) == transcribe(model)
    ours, theirs = weights_in(out), weights_in(source)
    assert all(key.endswith("masked_spec_embed") for key in theirs.keys() - ours.keys())
    assert all(key.endswith(OPTIONAL[name.split("_")[0]]) for key in ours.keys() - theirs.keys())
    resized = ("original0", "original1", "rel_pos_emb.weight")  # the config gives their new sizes
    assert all(ours[key].shape == theirs[key].shape or key.endswith(resized) for key in ours.keys() & theirs)


def test_whisper_keeps_what_generation_needs(command, checkpoint, tmp_path):
    source = write_whisper(checkpoint, language="german", suppress_tokens=[5], alignment_heads=[[1, 0]])
    command("export", source, tmp_path / "out", "--to", "transformers")
    generation = json.loads((tmp_path / "out/generation_config.json").read_text())
    assert generation["lang_to_id"] == {f"<|{code}|>": IDS[code] for code in ("en", "de", "ko")}
    assert generation["task_to_id"] == {task: IDS[task] for task in ("transcribe", "translate")}
    assert generation["no_timestamps_token_id"] == IDS["notimestamps"]
    assert load_model(tmp_path / "out").config == load_model(source).config


@pytest.mark.parametrize("kind", ["char", "word", "bpe"])
@pytest.mark.parametrize("name", ["wav2vec2_xls_r", "parakeet_tdt"])
def test_tokens_that_were_learnt_here_go_along(command, checkpoint, tmp_path, name, kind):
    text, out = "the cat a|b sat on the mat", tmp_path / "out"
    model = tuned(checkpoint(name), tmp_path / "model", f"tokens={{kind: {kind}}}", text=text)
    command("export", model, out, "--to", "transformers")
    ids = load_model(model).tokenizer.encode(text)
    assert load_model(out).tokenizer.decode(ids) == text
    if name.startswith("parakeet"):
        theirs = tokenizers.Tokenizer.from_file(str(out / "tokenizer.json"))
        assert theirs.decode([0, *ids]) == theirs.decode(theirs.encode(text).ids) == text


def test_it_says_what_is_left_behind(command, checkpoint, tmp_path, caplog):
    model = tuned(checkpoint("parakeet_tdt"), tmp_path / "model", "model.ctc={}", "decode.search=beam")
    (model / "lm.arpa").touch()
    with caplog.at_level(logging.WARNING):
        command("export", model, tmp_path / "out", "--to", "transformers")
    assert all(part in caplog.text for part in ("CTC head", "lm.arpa", "beam search"))


@pytest.mark.parametrize(
    ("name", "override", "to", "message"),
    [
        ("whisper", "decode.beam=2", "onnx", "no CTC or transducer head.*--to transformers"),
        ("whisper", "model.subsampler.window=null", "transformers", "window null"),
        ("parakeet_ctc", "model.normalize=global", "transformers", "model.normalize.*--to onnx"),
        ("parakeet_ctc", "model.subsampler={kind: conv2d}", "transformers", "conv2d subsampler"),
        ("parakeet_ctc", "features={kind: external, bins: 16}", "onnx", "another tool"),
        ("parakeet_rnnt", "model.transducer.predictor={kind: stateless}", "transformers", "stateless"),
        ("granite", "model.encoder.conditioning.classes=5", "transformers", "keep its 5 tokens"),
    ],
)
def test_what_cannot_be_written_is_refused(command, checkpoint, tmp_path, name, override, to, message):
    model = tuned(checkpoint(name), tmp_path / "model", override)
    with pytest.raises(UserError, match=message):
        command("export", model, tmp_path / "out", "--to", to)
    assert not (tmp_path / "out").exists()


def test_a_wrong_export_is_caught_and_leaves_the_earlier_one(command, checkpoint, tmp_path, monkeypatch):
    source, out = checkpoint("parakeet_ctc"), tmp_path / "out"
    command("export", checkpoint("granite"), out, "--to", "transformers")
    before = {file: file.read_bytes() for file in out.iterdir()}
    monkeypatch.setattr(restoring.Restoring, "channels_last", lambda *_: None)
    with pytest.raises(UserError, match="scores differ"):
        command("export", source, out, "--to", "transformers")
    assert {file: file.read_bytes() for file in out.iterdir()} == before


def test_it_replaces_only_its_own_files_and_leaves_none_stale(command, checkpoint, tmp_path):
    source, out = checkpoint("wav2vec2"), tmp_path / "out"
    command("export", checkpoint("whisper"), out, "--to", "transformers")
    (out / "notes.txt").write_text("mine")
    command("export", source, out, "--to", "transformers")
    assert not (out / "tokenizer.json").exists() and (out / "notes.txt").exists()
    (out / "config.json").write_text("mine")
    with pytest.raises(UserError, match="would be lost"):
        command("export", source, out, "--to", "transformers")
    command("export", source, out, "--to", "transformers", "--overwrite")
    with pytest.raises(UserError, match="the model itself"):
        command("export", source, source, "--to", "transformers", "--overwrite")
