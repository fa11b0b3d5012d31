"""A streaming model follows live audio chunk by chunk, and `chunk_seconds` gives a file the same text."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import soundfile
import soxr
import torch
from torch.testing import assert_close

from asrtool import Recognizer, UserError
from asrtool.checkpoints.model_dir import System, SystemConfig, save_system
from asrtool.config import parse_config
from asrtool.features.spectral import compute_features
from asrtool.models.live import LiveEncoder
from asrtool.models.model import Model
from asrtool.tensors import pad
from tests.inference.test_stream import apart, finals, follow
from tests.tiny import ENCODERS, SUBSAMPLERS, perturb
from tests.tones import RATE, speak, text_of, tone_system


@pytest.fixture(scope="module")
def tones():
    return Recognizer(tone_system())


def babbler(**changes):
    """Random weights, so that any change of its input changes its text."""
    model = {"subsampler": SUBSAMPLERS["conv2d_extra"], "encoder": ENCODERS["conformer_streaming"], "ctc": {}}
    settings = {
        "features": {"bins": 16},
        "tokens": {"kind": "word"},
        "model": model | {"normalize": "level"} | changes,
    }
    config = parse_config(SystemConfig, settings | {"decode": {"vad": False, "beam": 2}}, "test")
    torch.manual_seed(1)
    tokenizer = tone_system().tokenizer
    network = perturb(Model(config.model, 16, tokenizer.vocabulary)).requires_grad_(False)
    features = compute_features(torch.from_numpy(speak(4)[0]), config.features)
    classifier, encoded = network.ctc.classifier, network.encode(pad([features])).values[0]
    classifier.weight *= 30 / encoded.std(0)
    classifier.bias[:] = -classifier.weight @ encoded.mean(0)
    classifier.bias[1:3] = -1e4
    logits = classifier(encoded)  # more words than anyone can say would be taken for a loop
    classifier.bias[0] += (logits[:, 3:].amax(1) - logits[:, 0]).quantile(0.85)
    return Recognizer(System(config, tokenizer, network))


def test_each_word_is_shown_within_a_chunk_and_no_audio_is_encoded_twice(tones, monkeypatch):
    frames, step = [], LiveEncoder.step
    monkeypatch.setattr(
        LiveEncoder, "step", lambda self, states: frames.append(self.chunk) or step(self, states)
    )
    samples, words = speak(9)
    stream = tones.stream()
    timed = [
        ((n + 160) / RATE, e) for n in range(0, len(samples), 160) for e in stream.feed(samples[n : n + 160])
    ]
    assert [event.text for _, event in timed] == [text_of(words[: n + 1]) for n in range(9)]
    assert all(0 < now - start < 0.2 for (now, _), (_, start) in zip(timed, words, strict=True))
    assert [(event.text, event.final) for event in stream.finish()] == [(text_of(words), True)]
    assert sum(frames) < len(samples) / 160 + 16


@pytest.mark.parametrize("rate", [16000, 22050])
def test_final_results_do_not_depend_on_how_the_samples_arrive(rate):
    recognizer, samples = babbler(), apart([speak(2)[0], speak(9)[0], speak(1)[0]], 0.9)[0]
    samples = soxr.resample(samples, RATE, rate) * soxr.resample(1.0 * (samples != 0), RATE, rate).round()
    whole, *others = (
        finals(follow(recognizer.stream(rate, piece_seconds=2.5), samples, size))
        for size in (10**6, 4999, 333)
    )
    assert others == [whole, whole] and len(whole) == 4 and len(whole[1].text.split()) > 2


def test_speech_without_a_pause_is_cut_between_words(tones):
    samples, words = speak(24)
    events = finals(follow(tones.stream(piece_seconds=3), samples))
    assert " ".join(event.text for event in events) == text_of(words) and len(events) > 2
    assert all(before.end == after.start for before, after in pairwise(events))


def test_the_command_decodes_a_file_as_a_stream_would(command, tmp_path):
    recognizer, samples = babbler(), speak(4)[0]
    save_system(recognizer.system, tmp_path / "model")
    soundfile.write(tmp_path / "a.wav", samples, RATE, "FLOAT")
    texts = [recognizer.transcribe(samples).text]
    for seconds in (0.04, 0.4):
        (event,) = follow(recognizer.stream(partials=False, chunk_seconds=seconds), samples)
        printed = command("decode", tmp_path / "model", tmp_path / "a.wav", "--chunk-seconds", seconds)
        assert printed == f"a {event.text}\n"
        texts.append(event.text)
    assert len(set(texts)) == 3


def test_streams_that_wait_for_the_model_share_a_batch_and_a_bad_one_fails_alone(monkeypatch):
    decoder, sizes, step, started = babbler().engine().chunk_decoder, [], LiveEncoder.step, threading.Event()
    states = [decoder.encoder.add(decoder.encoder.start(), torch.randn(30, 16)) for _ in range(5)]
    states[2].features[0] = torch.nan
    states = [decoder.start()._replace(encoder=state) for state in states]
    alone = list(map(decoder.step, states))

    def slow_step(self, states):
        sizes.append(len(states))
        started.set()
        while len(sizes) == 1 and len(decoder._waiting) < 4:
            time.sleep(0.001)
        return step(self, states)

    monkeypatch.setattr(LiveEncoder, "step", slow_step)
    with ThreadPoolExecutor(5) as pool:
        first = pool.submit(decoder.step, states[0])
        started.wait()
        others = list(pool.map(decoder.step, states[1:]))
    assert sizes == [1, 4]
    for found, expected in zip([first.result(), *others], alone, strict=True):
        assert_close(found.chunks, expected.chunks, atol=1e-4, rtol=0, equal_nan=True)
        assert decoder.search.so_far(found.search) == decoder.search.so_far(expected.search)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"encoder": ENCODERS["lstm"]}, "model.encoder.streaming"),
        ({"normalize": "utterance"}, "model.normalize"),
    ],
)
def test_a_model_that_cannot_stream_says_why_and_still_follows_live_audio(changes, cause):
    recognizer, samples = babbler(**changes), speak(2)[0]
    with pytest.raises(UserError, match=cause):
        recognizer.transcribe(samples, chunk_seconds=0.64)
    assert [e.text for e in finals(follow(recognizer.stream(), samples))] == [
        recognizer.transcribe(samples).text
    ]


def test_damaged_weights_are_named_and_a_blip_gives_nothing():
    recognizer = babbler()
    assert follow(recognizer.stream(), np.array([0.1, -0.1] * 100)) == []
    recognizer.system.model.encoder.input.bias[0] = torch.nan
    with pytest.raises(UserError, match="not finite"):
        recognizer.stream().feed(speak(2)[0])
