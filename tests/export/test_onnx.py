"""`export --to onnx`. Each export takes seconds, so each model here stands for several kinds."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx_asr
import pytest
import soundfile
import tokenizers
import torch

from asrtool.checkpoints.model_dir import System, SystemConfig, save_system
from asrtool.config import parse_config
from asrtool.export import job, to_onnx
from asrtool.export.check import make_clips, score_clips
from asrtool.export.transcribe import Transcriber
from asrtool.features.spectral import compute_features
from asrtool.models.model import Model
from asrtool.search.decoding import search
from asrtool.tensors import Padded
from asrtool.text.imported_tokens import ImportedTokenizer
from asrtool.text.tokens import ImportedConfig, SubwordConfig, UnitConfig, build_tokenizer
from tests.tiny import ENCODERS, HEADS, SUBSAMPLERS, perturb

ROOT = Path(__file__).parents[2]
TEXT = "the café sat 한국어 on a mat"
NEMO = {"kind": "logmel", "style": "nemo"}


def random_system(features, subsampler, encoder, head):
    model = {"normalize": "utterance", "subsampler": SUBSAMPLERS[subsampler], **head}
    model["encoder"] = ENCODERS[encoder] | {"layers": 1} | ({"strides": [2]} if encoder == "lstm" else {})
    settings = {"features": features, "model": model, "decode": {"search": "greedy", "max_length_ratio": 20}}
    config = parse_config(SystemConfig, settings, "test")
    tokenizer = build_tokenizer(config.tokens, ["ab"])
    torch.manual_seed(0)
    return System(config, tokenizer, perturb(Model(config.model, config.features.dim, tokenizer.vocabulary)))


@torch.no_grad()
def greedy(system, clip):
    """The search alone: the engine would take a random model's loops out of its text."""
    frames = compute_features(torch.as_tensor(clip), system.config.features)
    encoded = system.model.encode(Padded(frames[None], torch.tensor([len(frames)])))
    return system.tokenizer.decode(search(system.model, encoded, system.config.decode)[0][0].tokens)


def exported(system, folder, precision="fp32"):
    save_system(system, folder / "model")
    job.export(folder / "model", folder / "onnx", "onnx", precision, False, False)
    return folder / "onnx"


@pytest.fixture(scope="module")
def own_ctc(tmp_path_factory):
    system = random_system({"kind": "fbank", "bins": 16}, "conv2d", "lstm", HEADS["ctc"])
    system.model.ctc.classifier.weight.data *= 10  # so that the text follows the audio
    folder = exported(system, tmp_path_factory.mktemp("own_ctc"))
    return system, folder


def test_the_manuals_example_and_the_script_run_without_torch(own_ctc, tmp_path):
    system, folder = own_ctc
    soundfile.write(tmp_path / "a.wav", clip := make_clips(system)[0].numpy(), 16000, "FLOAT")
    expected = greedy(system, clip)
    assert len(expected) > 5
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text("utf-8"), re.DOTALL)
    code = "import runpy, sys; sys.modules.update(torch=None, asrtool=None); sys.argv[1:] = ['a.wav']\n"
    code += next(example for example in examples if "InferenceSession" in example)
    code += "runpy.run_path('onnx/transcribe.py', run_name='__main__')"
    (tmp_path / "onnx").symlink_to(folder)
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.splitlines() == [expected, f"a {expected}"]


def test_audio_of_any_length_is_taken(own_ctc):
    system, folder = own_ctc
    model, clip = Transcriber(folder), make_clips(system)[0].numpy()
    assert [model.transcribe(clip[:count]) for count in (0, 1, 500)] == ["", "", ""]
    speech = np.random.default_rng(0).normal(0, 0.1, 15 * 16000)
    long = np.tile(np.concatenate([speech, np.zeros(16000)]), 3)
    pieces = list(model.cut(long))
    assert np.array_equal(np.concatenate(pieces), long)
    assert len(pieces) == 3 and not any(piece[-100:].any() for piece in pieces)
    with pytest.raises(ValueError, match="floats"):
        model.transcribe(np.zeros(9000, np.int16))


def test_the_graph_names_no_path_of_this_machine(own_ctc):
    assert str(ROOT).encode() not in (own_ctc[1] / "model.onnx").read_bytes()


def test_onnx_asr_runs_a_transducer_with_durations(tmp_path):
    head = {"transducer": HEADS["transducer_lstm"]["transducer"] | {"durations": [0, 1, 3]}}
    system = random_system(NEMO, "none", "conformer", head)
    for layer in (system.model.transducer.from_frames, system.model.transducer.classifier):
        layer.weight.data *= 3
    system.model.transducer.duration.bias.data[0] -= 1  # or it never leaves a frame
    folder, clips = exported(system, tmp_path), [clip.numpy() for clip in make_clips(system)]
    expected = [greedy(system, clip) for clip in clips]
    assert len(set(expected)) == len(clips)
    assert onnx_asr.load_model("nemo-conformer-tdt", folder).recognize(clips) == expected

    ours = Transcriber(folder)
    features = compute_features(torch.from_numpy(clips[0]), system.config.features).numpy()
    (frames,) = ours.encode(features.T[None], np.array([len(features)]))
    assert ours.text(ours.search_transducer(frames)) == expected[0]


def test_onnx_asr_runs_ctc_in_int8(tmp_path):
    system = random_system(NEMO, "none", "transformer", HEADS["ctc"])
    folder, clips = exported(system, tmp_path, "int8"), [clip.numpy() for clip in make_clips(system)]
    assert b"MatMulInteger" in (folder / "model.onnx").read_bytes()
    theirs = onnx_asr.load_model(json.loads((folder / "config.json").read_text())["model_type"], folder)
    texts = theirs.recognize(clips)
    assert texts == [theirs.recognize(clip) for clip in clips]
    ours, clips = Transcriber(folder), make_clips(system)
    found = to_onnx.score_clips(system, folder, clips)
    assert texts == [ours.text(ours.search_ctc(scores.numpy())) for scores in found]
    best, expected = (torch.cat(scores).argmax(1) for scores in (found, score_clips(system, clips)))
    assert len(expected.unique()) > 2 and (best == expected).float().mean() > 0.95


@pytest.mark.parametrize(
    ("features", "subsampler"),
    [(NEMO, "conv2d"), (NEMO | {"bins": 64}, "depthwise8"), (NEMO | {"sample_rate": 8000}, "depthwise8")],
)
def test_a_model_that_onnx_asr_would_misread_takes_samples(features, subsampler):
    assert "transcribe.py" in to_onnx.usage(
        random_system(features, subsampler, "conformer", HEADS["ctc"]), Path()
    )


def bytes_tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({piece: n for n, piece in enumerate(alphabet)}, []))
    inner.pre_tokenizer, inner.decoder = (
        tokenizers.pre_tokenizers.ByteLevel(),
        tokenizers.decoders.ByteLevel(),
    )
    inner.add_special_tokens(["<blank>", "<|nospeech|>"])
    return ImportedTokenizer(ImportedConfig(blank=256, start=256, end=256), inner)


@pytest.mark.parametrize("kind", ["char", "word", "grapheme", "bpe", "bytes"])
def test_the_vocabulary_spells_what_the_tokenizer_does(own_ctc, tmp_path, kind):
    if kind == "bytes":
        tokenizer = bytes_tokenizer()
    else:
        tokenizer = build_tokenizer((SubwordConfig if kind == "bpe" else UnitConfig)(kind=kind), [TEXT])
    for name in ("config.json", "model.onnx"):
        (tmp_path / name).symlink_to(own_ctc[1] / name)
    (tmp_path / "vocab.txt").write_text(to_onnx.vocabulary_lines(tokenizer), "utf-8")
    model, tokens = Transcriber(tmp_path), range(tokenizer.vocabulary.size)
    assert model.text(tokenizer.encode(TEXT)) == TEXT
    tokens = (
        np.random.default_rng(0).permutation([token for token in tokens if token != model.blank]).tolist()
    )
    assert model.text(tokens) == tokenizer.decode(tokens)
