import numpy as np
import pytest
import soundfile
import soxr

from asrtool.audio import channels
from asrtool.data.audio import ReadOptions, read_audio, split_array, split_channels
from asrtool.data.datadir import Utterance, ctm_names, read_data_dir, write_data_dir
from asrtool.errors import UserError

RATE = 16000
SIZE = 8 * RATE


def syllables(seed, pitch):
    """Voiced bursts of many pitches and loudnesses, with pauses."""
    random, parts = np.random.default_rng(seed), []
    while sum(map(len, parts)) < SIZE:
        time = np.arange(random.integers(2000, 5000)) / RATE
        phase = 2 * np.pi * pitch * random.uniform(0.8, 1.25) * (time + random.uniform(-0.3, 0.3) * time**2)
        voiced = sum(np.sin(k * phase) * random.uniform(0.2, 1) / k for k in range(1, 14))
        parts += [voiced * np.hanning(len(time)) * random.uniform(0.3, 1), np.zeros(random.integers(3000))]
    return np.concatenate(parts)[:SIZE]


@pytest.fixture(scope="module", params=["synthetic", "real"])
def speakers(request):
    if request.param == "synthetic":
        pair = syllables(0, 120), syllables(1, 190)
    else:
        paths = sorted((request.getfixturevalue("real_data") / "LibriSpeech").rglob("*.flac"))
        pair = (np.resize(soundfile.read(path)[0], SIZE) for path in (paths[0], paths[-1]))
    return [0.05 * speech / speech.std() for speech in pair]


def noise(decibels, seed):
    return np.random.default_rng(seed).normal(0, 0.05 * 10 ** (decibels / 20), SIZE)


def late(samples, count):
    return np.concatenate([np.zeros(count), samples[: len(samples) - count]])


def in_room(samples, seed):
    """With as much echo as direct sound."""
    response = np.random.default_rng(seed).normal(size=8000) * np.exp(-np.arange(8000) / 1200)
    response /= np.linalg.norm(response)
    response[10 * seed] += 1
    return np.fft.irfft(np.fft.rfft(samples, 2 * SIZE) * np.fft.rfft(response, 2 * SIZE))[:SIZE] / 1.4


def music(seed):
    notes = np.repeat(np.random.default_rng(seed).uniform(200, 900, 16), SIZE // 16)
    return 0.03 * np.sin(2 * np.pi * np.cumsum(notes) / RATE) * np.tile(np.exp(-np.arange(8000) / 3000), 16)


def likeness(found, wanted):
    """Their correlation, at the best delay and polarity."""
    products = np.fft.irfft(np.fft.rfft(found, 2 * SIZE) * np.fft.rfft(wanted, 2 * SIZE).conj())
    return abs(products).max() / np.linalg.norm(found) / np.linalg.norm(wanted)


def split(columns, **options):
    return split_array(np.stack(columns, axis=1), RATE, RATE, ReadOptions(**options))


FIRST_HALF = np.arange(SIZE) < SIZE // 2
SAME_SOUND = {
    "equal": lambda a: [a, a],
    "inverted": lambda a: [a, -a],
    "nearly inverted": lambda a: [a + noise(-25, 0), -0.98 * a + noise(-25, 1)],
    "inverted and quieter": lambda a: [-0.4 * a, a],
    "delayed by 0.5 ms": lambda a: [a, late(a, 8)],
    "delayed by 3 ms": lambda a: [late(a, 48), 0.7 * a],
    "delayed by 20 ms": lambda a: [a, late(a, 320)],
    "one silent": lambda a: [0 * a, a],
    "one hissing": lambda a: [noise(-25, 0), a],
    "centre of 5.1": lambda a: [0 * a, 0 * a, a, 0 * a, 0 * a, 0 * a],
    "5.1 with music": lambda a: [music(0) / 3, music(1) / 3, a, 0 * a, music(2) / 5, music(3) / 5],
    "music behind": lambda a: [a + music(0), a + music(1)],
}


@pytest.mark.parametrize("kind", SAME_SOUND)
def test_channels_of_one_sound_give_that_sound_once(speakers, kind):
    found = split(SAME_SOUND[kind](speakers[0]))
    assert list(found) == [None]
    assert likeness(found[None], speakers[0]) > 0.95
    assert found[None].std() > 0.15 * speakers[0].std()


def test_a_short_inverted_part_does_not_cancel(speakers):
    a, part = speakers[0], slice(2 * RATE, 3 * RATE)
    other = a.copy()
    other[part] *= -1
    np.testing.assert_allclose(split([a, other])[None][part], a[part], atol=1e-6)


@pytest.mark.parametrize("gain", [1, 0.5])
def test_a_conversation_in_a_room_is_decoded_once(speakers, gain):
    a, b = speakers[0] * FIRST_HALF, speakers[1] * ~FIRST_HALF
    left, right = in_room(a, 1) + 0.7 * in_room(b, 2), 0.7 * in_room(a, 3) + in_room(b, 4)
    assert list(split([left + noise(-30, 0), gain * right + noise(-30, 1)])) == [None]


@pytest.mark.parametrize("turns", [True, False])
@pytest.mark.parametrize(
    ("leak", "hiss", "gain"), [(0, -99, 1), (0, -12, 1), (0.1, -35, 1), (0.03, -30, 0.2)]
)
def test_the_sides_of_a_call_are_told_apart(speakers, turns, leak, hiss, gain):
    a, b = (speakers[0] * FIRST_HALF, speakers[1] * ~FIRST_HALF) if turns else speakers
    call = [a + leak * b + noise(hiss, 0), gain * (b + leak * late(a, 400) + noise(hiss, 1))]
    found = split(call)
    assert list(found) == [0, 1]
    assert likeness(found[0], a) > 0.9 and likeness(found[1], b) > 0.9
    assert list(split(call, channel="mean")) == [None]


@pytest.mark.parametrize("leak", [0.2, 0.05])
def test_crosstalk_is_not_heard_twice(speakers, leak):
    a, b = speakers[0] * FIRST_HALF, speakers[1] * ~FIRST_HALF
    call = [a + leak * b + noise(-50, 0), b + leak * late(a, 400) + noise(-50, 1)]
    other_turn = slice(SIZE // 2 + RATE // 2, None)
    assert split(call)[0][other_turn].std() < 0.1 * call[0][other_turn].std()
    np.testing.assert_allclose(split(call, channel=0)[0], call[0], atol=1e-7)


def test_each_decodes_even_equal_channels_apart(speakers):
    assert list(split([speakers[0]] * 2, channel="each")) == [0, 1]


@pytest.mark.parametrize("call", [False, True])
def test_spans_of_a_long_recording_are_slices_of_the_whole(speakers, call, tmp_path, monkeypatch):
    monkeypatch.setattr(channels, "EXCERPTS", 4)
    monkeypatch.setattr(channels, "EXCERPT_STEPS", 20)
    a, b = speakers[0] * FIRST_HALF, speakers[1] * ~FIRST_HALF
    columns = [a + 0.1 * b, b + 0.1 * a] if call else [a + b, a - b]
    soundfile.write(tmp_path / "a.wav", np.stack(columns, axis=1), RATE)
    whole = split_channels(Utterance("u", "s", audio=str(tmp_path / "a.wav")))
    assert len(whole) == 1 + call
    for first in range(0, SIZE - RATE, 9973):
        span = Utterance("u", "s", None, str(tmp_path / "a.wav"), "r", first / RATE, first / RATE + 1)
        for part, signal in zip(split_channels(span), whole, strict=True):
            np.testing.assert_array_equal(read_audio(part, RATE), read_audio(signal, RATE)[first:][:RATE])


def test_a_call_is_told_apart_at_any_rate(speakers):
    for rate in (8000, 44100):
        call = soxr.resample(np.stack(speakers, axis=1), RATE, rate)
        assert list(split_array(call, rate, RATE)) == [0, 1]


def test_everyday_files(real_data):
    def signals(name):
        return split_channels(Utterance("u", "s", audio=str(real_data / "everyday" / name)))

    for name in ("channels/two-speakers.flac", "tables/call.wav"):
        assert [signal.channel for signal in signals(name)] == [0, 1]
    for name in ("channels/inverted.flac", "channels/inverted-98.m4a"):
        (mix,) = signals(name)
        assert likeness(read_audio(mix, RATE), read_audio(mix, RATE, ReadOptions(channel=0))) > 0.99


def test_a_data_directory_keeps_channels_tracks_and_ctm_names(tmp_path, directory):
    utterances = [
        Utterance("a", "s", None, "/a.mkv", "r1", channel=1, track=2, file_and_channel=("call", "B")),
        Utterance("b", "s", None, "/b.wav", "r2", channel="mean", file_and_channel=("talk", "1")),
    ]
    write_data_dir(tmp_path, utterances)
    assert read_data_dir(tmp_path) == utterances
    assert ctm_names(utterances[0]) == ("call", "B")
    assert ctm_names(Utterance("u", "s", channel=1)) == ("u", "2")
    with pytest.raises(UserError, match="leave out --channel 0"):
        read_audio(utterances[0], RATE, ReadOptions(channel=0))
    faulty = directory(wav_scp="u a.wav", utt2channel="u left")
    (faulty / "reco2file_and_channel").write_text("u call")
    with pytest.raises(UserError, match=r"(?s)utt2channel:1: .*reco2file_and_channel:1: "):
        read_data_dir(faulty)
