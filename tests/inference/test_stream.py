"""Live audio is cut at its pauses, in whatever chunks it comes, and each utterance gets a file's text."""

import io
import json
import signal
import tracemalloc
from dataclasses import asdict
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from asrtool import Recognizer, UserError
from asrtool.checkpoints.model_dir import save_system
from asrtool.inference import stream as module
from asrtool.inference.stream import Stream
from tests.inference.test_speech import babbler
from tests.tones import RATE, speak, text_of, tone_system
from tests.voices import sentences


@pytest.fixture(scope="module")
def tones():
    """It stands for a model that does not stream. test_live.py has it as the one-way RNN that it is."""
    system = tone_system()
    system.model.encoder.streams = False
    return Recognizer(system)


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when a test says so."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def apart(clips, seconds=1.5):
    """The clips with silence around them, and the times of each."""
    gap = np.zeros(round(seconds * RATE), np.float32)
    parts = [gap, *(part for clip in clips for part in (clip, gap))]
    ends = np.cumsum([len(part) for part in parts]) / RATE
    return np.concatenate(parts), list(zip(ends[::2], ends[1::2], strict=False))


def follow(stream, samples, size=1600):
    chunks = (samples[first : first + size] for first in range(0, len(samples), size))
    return [event for chunk in chunks for event in stream.feed(chunk)] + stream.finish()


def finals(events):
    return [event for event in events if event.final]


def test_each_utterance_has_partial_results_and_then_a_final_one(tones, clock):
    clips, words = zip(*(speak(count, seed=count) for count in (4, 9, 6)), strict=True)
    samples, times = apart(clips)
    events = follow(tones.stream(), samples)
    assert [event.text for event in finals(events)] == list(map(text_of, words))
    assert np.array([(e.start, e.end) for e in finals(events)]) == pytest.approx(np.array(times), abs=0.04)
    for final in finals(events):
        *partials, last = [event for event in events if event.start == final.start]
        assert last is final and len(partials) >= 2
        assert all(final.text.startswith(partial.text) for partial in partials)


@pytest.mark.parametrize(("rate", "gain"), [(16000, 1), (8000, 1), (44100, 1e-3)])
def test_the_detector_ends_each_sentence_soon_after_it_is_said(rate, gain):
    samples, times = apart(sentences(3), 2)
    samples = gain * soxr.resample(
        samples + np.random.default_rng(0).normal(0, 1e-3, len(samples)), RATE, rate
    )
    stream, size = Recognizer(babbler()).stream(sample_rate=rate, partials=False), rate // 10
    heard = [
        (n / rate, event)
        for n in range(0, len(samples), size)
        for event in stream.feed(samples[n : n + size])
    ]
    assert stream.finish() == [] and len(heard) == len(times)
    for (now, event), (start, end) in zip(heard, times, strict=True):
        assert start - 0.1 < event.start < start + 0.5 and end - 0.6 < event.end < end + 0.3
        assert now < event.end + 1.1


@settings(max_examples=6)
@given(st.lists(st.floats(0, 1), max_size=30), st.sampled_from([8000, 22050]))
def test_final_results_do_not_depend_on_how_the_samples_arrive(places, rate):
    samples = (soxr.resample(apart(sentences(2), 1.2)[0], RATE, rate) * 30000).astype("<i2")
    recognizer, data = Recognizer(babbler()), samples.tobytes()
    whole = finals(follow(recognizer.stream(rate, piece_seconds=1), samples, len(samples)))
    stream, bounds = recognizer.stream(rate, piece_seconds=1), sorted([0, *places, 1])
    chunks = [data[round(a * len(data)) : round(b * len(data))] for a, b in pairwise(bounds)]
    assert (
        finals([event for chunk in chunks for event in stream.feed(chunk)] + stream.finish()) == whole != []
    )


def test_a_buffer_may_be_filled_again(tones):
    (samples, words), stream, buffer = speak(4), tones.stream(), np.empty(160, np.float32)
    for chunk in samples.reshape(-1, 160):
        buffer[:] = chunk
        stream.feed(buffer)
    assert stream.finish()[0].text == text_of(words)


@pytest.mark.parametrize("pause", [0.8, None])
def test_endless_speech_is_cut_between_words_in_bounded_memory(tones, pause):
    samples, words = speak(200)
    tracemalloc.start()
    events = follow(tones.stream(pause_seconds=pause, partials=False, piece_seconds=3), samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert " ".join(event.text for event in events) == text_of(words)
    assert all(before.end == after.start for before, after in pairwise(events))
    assert peak < samples.nbytes / 3


def test_endless_silence_gives_nothing_and_is_not_kept(tones):
    stream = tones.stream()
    tracemalloc.start()
    assert not any(stream.feed(np.zeros(RATE)) for _ in range(100))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert stream.finish() == [] and held < 4 * 5 * RATE


@pytest.mark.parametrize("cost", [0.05, 0.3, 0.8])
def test_partial_results_never_put_a_slow_model_behind_real_time(tones, clock, cost):
    """`cost` is the seconds that the model takes for a second of audio."""
    engine, (samples, _) = tones.engine(), apart([speak(12, seed)[0] for seed in range(6)])

    def decode(cuts):
        clock.now += cost * sum(cut.seconds for cut in cuts)
        return engine.decode(cuts)

    stream, events, delays = Stream(engine, RATE, decode=decode), [], []
    for end in range(1600, len(samples), 1600):
        clock.now = max(clock.now, end / RATE)
        events += stream.feed(samples[end - 1600 : end])
        delays.append(clock.now - end / RATE)
    longest = 1.5 + finals(events)[0].end  # with the quiet around it
    assert len(finals(events)) == 6 < len(events) and max(delays) < 2 * cost * longest


def test_a_final_result_without_words_takes_back_the_partial_one(tones, clock):
    engine, (samples, _) = tones.engine(), speak(4)
    nothing = tones.transcribe(np.zeros(RATE))
    stream = Stream(engine, RATE, decode=lambda cuts: [nothing] if clock.now else engine.decode(cuts))
    assert stream.feed(samples)[0].text
    clock.now = 1
    assert [(event.text, event.final) for event in stream.finish()] == [("", True)]


def test_mistakes_are_named(tones):
    for arguments, message in ({"sample_rate": 16}, "in Hz"), ({"pause_seconds": 0}, "above 0"):
        with pytest.raises(UserError, match=message):
            tones.stream(**arguments)
    stream = tones.stream()
    for samples, message in (np.zeros((9, 2)), "one channel"), (np.full(9, np.nan), "NaN"):
        with pytest.raises(UserError, match=message):
            stream.feed(samples)
    assert stream.feed(np.zeros(0)) == stream.finish() == stream.finish() == []
    with pytest.raises(UserError, match="finished"):
        stream.feed(np.zeros(9))


@pytest.fixture
def pipe(command, tones, tmp_path, monkeypatch):
    """Runs `asrtool stream` on bytes, and gives its events."""
    save_system(tones.system, tmp_path / "model")

    def run(data, *options):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))
        return list(map(json.loads, command("stream", tmp_path / "model", *options).splitlines()))

    return run


def encoded(samples, format, rate=RATE):
    soundfile.write(file := io.BytesIO(), samples, rate, "PCM_16", format=format)
    return file.getvalue()


def test_the_command_takes_bare_samples_or_a_wav_header(pipe, tones):
    samples = soxr.resample(apart([speak(4)[0], speak(5)[0]])[0], RATE, 24000)
    data = encoded(samples, "RAW")
    expected = [asdict(event) for event in follow(tones.stream(24000, partials=False), data)]
    assert len(expected) == 2 and list(expected[0]) == ["text", "final", "start", "end"]
    assert pipe(data, "--rate", 24000, "--no-partials") == expected
    assert [event for event in pipe(encoded(samples, "WAV", 24000)) if event["final"]] == expected
    assert pipe(b"") == []


@pytest.mark.parametrize(("channels", "format"), [(2, "WAV"), (1, "FLAC")])
def test_the_command_refuses_what_is_not_mono_pcm(pipe, channels, format):
    with pytest.raises(UserError, match="16-bit mono PCM"):
        pipe(encoded(np.zeros((RATE, channels)), format))


def test_ctrl_c_ends_the_utterance_that_is_being_heard(pipe, monkeypatch):
    feed, (samples, words) = Stream.feed, speak(4)
    monkeypatch.setattr(Stream, "feed", lambda *given: signal.raise_signal(signal.SIGINT) or feed(*given))
    (event,) = pipe(encoded(samples, "RAW"), "--no-partials")
    assert event["final"] and event["text"] == text_of(words[:1])
