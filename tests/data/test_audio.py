import os
import random
import struct
import subprocess

import numpy as np
import pytest
import soundfile

from asrtool.audio import ffmpeg
from asrtool.data.audio import ReadOptions, count_samples, read_audio, split_array
from asrtool.data.datadir import Utterance, at_speed, read_data_dir
from asrtool.errors import UserError

# name: libsndfile's format and subtype, or FFmpeg's options
FORMATS = {
    "u8.wav": ("WAV", "PCM_U8"),
    "16.wav": ("WAV", "PCM_16"),
    "24.wav": ("WAV", "PCM_24"),
    "32.wav": ("WAV", "PCM_32"),
    "float.wav": ("WAV", "FLOAT"),
    "extensible.wav": ("WAVEX", "PCM_24"),
    "rf64.wav": ("RF64", "PCM_16"),
    "a.aiff": ("AIFF", "PCM_16"),
    "a.sph": ("NIST", "PCM_16"),
    "ulaw.sph": ("NIST", "ULAW"),
    "a.flac": ("FLAC", "PCM_16"),
    "a.mp3": ("MP3", "MPEG_LAYER_III"),
    "a.ogg": ("OGG", "VORBIS"),
    "a.opus": ("OGG", "OPUS"),
    "untagged.mp3": "-q:a 2 -write_xing 0",
    "a.m4a": "",
    "faststart.m4a": "-movflags faststart",
    "a.webm": "-ar 48000",
}
COMPRESSED = [name for name in FORMATS if not name.endswith((".wav", ".aiff", ".sph"))]


@pytest.fixture(scope="module")
def encoded(tmp_path_factory, voice, program):
    folder = tmp_path_factory.mktemp("formats")

    def make(name):
        path = folder / name
        if path.exists():
            return path
        if isinstance(FORMATS[name], str):
            command = [program("ffmpeg"), "-v", "error", "-i", make("16.wav"), *FORMATS[name].split(), path]
            subprocess.run(command, check=True)
        else:
            soundfile.write(path, voice(), 16000, format=FORMATS[name][0], subtype=FORMATS[name][1])
        return path

    return make


def clip(path, **fields):
    return Utterance("u1", "s", audio=str(path), **fields)


def error_ratio(samples, expected):
    return np.linalg.norm(samples - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_sound(encoded, voice, name):
    samples = read_audio(clip(encoded(name)), 16000)
    assert samples.dtype == np.float32
    assert count_samples(clip(encoded(name)), 16000) == len(samples)
    assert 48000 <= len(samples) < 50000  # some encoders pad
    delay = 1105 if name == "untagged.mp3" else 0  # LAME's, which only the tag would tell
    assert error_ratio(samples[delay : delay + 48000], voice()) < (0.25 if name in COMPRESSED else 0.03)


@pytest.mark.parametrize("name", FORMATS)
def test_a_cut_off_file_is_never_read_in_part(encoded, tmp_path, name):
    data, cuts = encoded(name).read_bytes(), random.Random(0)
    for size in (0, 3, 30, len(data) - 5, *(cuts.randrange(len(data)) for _ in range(10))):
        path = tmp_path / f"{size}{name}"
        path.write_bytes(data[:size])
        for function in (read_audio, count_samples):
            with pytest.raises(UserError, match=f"^u1: {path}: "):
                function(clip(path), 16000)


@pytest.mark.parametrize("name", FORMATS)
def test_a_corrupted_file_gives_audio_or_a_message(encoded, tmp_path, name):
    noise = random.Random(1)
    for trial in range(12):
        data = bytearray(encoded(name).read_bytes())
        data[noise.randrange(100 if trial % 2 else len(data))] = noise.randrange(256)
        path = tmp_path / f"{trial}{name}"
        path.write_bytes(data)
        try:
            samples = read_audio(clip(path), 16000)
        except UserError as error:
            assert str(error).startswith("u1: ")
        else:
            assert np.isfinite(samples).all()


@pytest.mark.parametrize("name", COMPRESSED)
def test_a_hole_in_the_middle_is_found(encoded, tmp_path, name):
    data = encoded(name).read_bytes()
    middle = len(data) * 2 // 3
    (tmp_path / name).write_bytes(data[:middle] + bytes(1200) + data[middle + 1200 :])
    with pytest.raises(UserError, match="damaged"):
        read_audio(clip(tmp_path / name), 16000)


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_files_joined_with_cat_are_read_to_the_end(encoded, tmp_path, name):
    (tmp_path / name).write_bytes(encoded(name).read_bytes() * 2)
    assert len(read_audio(clip(tmp_path / name), 16000)) == pytest.approx(96000, abs=4000)


@pytest.mark.parametrize("length", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_header_with_no_length_is_read_to_the_end(wav, length):
    expected, data = read_audio(clip(wav), 16000), bytearray(wav.read_bytes())
    data[4:8] = data[40:44] = struct.pack("<I", length)
    wav.with_name("piped.wav").write_bytes(data)
    assert np.array_equal(read_audio(clip(wav.with_name("piped.wav")), 16000), expected)


def test_a_flac_header_with_no_length_is_read_to_the_end(encoded, tmp_path):
    data = bytearray(encoded("a.flac").read_bytes())
    data[22:26] = bytes(4)
    (tmp_path / "a.flac").write_bytes(data)
    assert np.array_equal(
        read_audio(clip(tmp_path / "a.flac"), 16000), read_audio(clip(encoded("a.flac")), 16000)
    )


@pytest.mark.parametrize("rate", [8000, 44100, 48000])
def test_other_rates_are_resampled(tmp_path, voice, rate):
    soundfile.write(tmp_path / "a.wav", voice(rate), rate)
    assert error_ratio(read_audio(clip(tmp_path / "a.wav"), 16000), voice()) < 0.01


@pytest.mark.parametrize("speed", [0.9, 1.1])
def test_speed_is_what_sox_makes(wav, program, speed):
    subprocess.run([program("sox"), wav, wav.with_name("b.wav"), "speed", str(speed)], check=True)
    utterance = at_speed(clip(wav), speed)
    assert error_ratio(read_audio(utterance, 16000), soundfile.read(wav.with_name("b.wav"))[0]) < 0.01
    assert count_samples(utterance, 16000) == round(48000 / speed)


def test_channels_are_mixed_unless_one_is_chosen(tmp_path, voice):
    soundfile.write(tmp_path / "a.wav", np.stack([0 * voice(), voice()], axis=1), 16000, "FLOAT")
    utterance = clip(tmp_path / "a.wav")
    assert np.array_equal(read_audio(utterance, 16000), voice())
    assert np.array_equal(read_audio(utterance, 16000, ReadOptions(channel=1)), voice())
    with pytest.raises(UserError, match="no channel 2 among 2"):
        count_samples(utterance, 16000, ReadOptions(channel=2))


@pytest.mark.parametrize(
    ("start", "end", "first", "stop"),
    [(1, None, 16000, 48000), (2.01, 3.5, 32160, 48000), (0, 2.01, 0, 32160)],
)
def test_segment_times_are_rounded_and_clipped(wav, start, end, first, stop):
    segment = clip(wav, recording="r", start=start, end=end, duration=99.0)
    assert np.array_equal(read_audio(segment, 16000), read_audio(clip(wav), 16000)[first:stop])
    assert count_samples(segment, 16000) == stop - first


@pytest.mark.parametrize(("start", "end"), [(0, 3.51), (3.1, 3.2), (4, None)])
def test_a_segment_further_past_the_end_is_an_error(wav, start, end):
    with pytest.raises(UserError, match=r"^u1: .*past the recording's end at 3 s"):
        read_audio(clip(wav, start=start, end=end), 16000)


@pytest.mark.parametrize("name", COMPRESSED)
def test_segments_in_any_order_are_slices_of_the_whole(encoded, name):
    whole = read_audio(clip(encoded(name)), 16000)
    for start in (2.2, 0.1, 1.3, 0.7):
        segment = read_audio(clip(encoded(name), recording="r", start=start, end=start + 0.5), 16000)
        assert error_ratio(segment[200:-200], whole[round(start * 16000) :][200:7800]) < 0.02


def test_segments_of_a_long_mp3_are_exact_and_print_nothing(real_data, capfd):
    path = real_data / "long/669-129074.mp3"
    whole = read_audio(clip(path), 16000)
    for start in [0, len(whole) - 8000, *random.Random(0).sample(range(len(whole) - 8000), 20)]:
        segment = read_audio(clip(path, recording="r", start=start / 16000, end=start / 16000 + 0.5), 16000)
        np.testing.assert_allclose(segment[200:-200], whole[start:][200:7800], atol=1e-4)
    assert capfd.readouterr().err == ""


def test_a_thousand_segments_decode_their_recording_once(encoded, tmp_path, monkeypatch):
    calls, decode = [], ffmpeg.decode
    monkeypatch.setattr(ffmpeg, "decode", lambda *given: calls.append(given) or decode(*given))
    (tmp_path / "a.m4a").write_bytes(encoded("a.m4a").read_bytes())
    for index in range(1000):
        segment = clip(tmp_path / "a.m4a", recording="r", start=index / 400, end=index / 400 + 0.1)
        assert len(read_audio(segment, 16000)) == 1600
    assert len(calls) == 1


@pytest.mark.parametrize("frames", [0, 1, 441, 2646, 44100])
def test_short_and_silent_audio(tmp_path, frames):
    soundfile.write(tmp_path / "a.wav", np.zeros(frames), 44100)
    samples = read_audio(clip(tmp_path / "a.wav"), 16000)
    assert np.array_equal(samples, np.zeros(round(frames * 160 / 441)))
    assert count_samples(clip(tmp_path / "a.wav"), 16000) == len(samples)


def test_headerless_pcm_ignores_an_odd_byte(tmp_path):
    (tmp_path / "a.pcm").write_bytes(struct.pack("<3h", -1, 16384, -32768) + b"\7")
    assert read_audio(clip(tmp_path / "a.pcm"), 16000).tolist() == [-1 / 32768, 0.5, -1]


def test_what_is_not_audio(tmp_path):
    (tmp_path / "page.wav").write_text("<html>Not found</html>")
    os.mkfifo(tmp_path / "fifo.wav")
    for name, cause in [("no.wav", "no such file"), ("page.wav", "not audio"), ("fifo.wav", "not a regular")]:
        with pytest.raises(UserError, match=f"^u1: {tmp_path / name}: {cause}"):
            read_audio(clip(tmp_path / name), 16000)


def test_a_playlist_is_not_followed(wav):
    wav.with_name("list.wav").write_text("ffconcat version 1.0\nfile a.wav\n")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(UserError, match="not audio"):
        patch.chdir(wav.parent)
        read_audio(clip(wav.with_name("list.wav")), 16000)


def test_the_limits_on_duration_and_rate(encoded, wav, tmp_path):
    data = bytearray(encoded("a.flac").read_bytes())
    data[22:26] = struct.pack(">I", 25 * 3600 * 16000)
    (tmp_path / "a.flac").write_bytes(data)
    with pytest.raises(UserError, match="limit of 24 hours"):
        read_audio(clip(tmp_path / "a.flac"), 16000)
    soundfile.write(wav, np.zeros(100), 1)
    with pytest.raises(UserError, match="1 Hz"):
        read_audio(clip(wav), 16000)


@pytest.mark.parametrize("samples", [np.array([0, np.nan]), np.zeros(3, np.int16), np.zeros((2, 2, 2))])
def test_arrays_that_are_not_audio(samples):
    with pytest.raises(UserError):
        split_array(samples, 16000, 16000)


@pytest.mark.parametrize("suffix", ["wav", "sph", "mp3", "opus"])
def test_lhotse_stereo_files_agree_with_ffmpeg(real_data, program, suffix):
    path = real_data / f"formats/lhotse/stereo.{suffix}"
    command = [program("ffmpeg"), "-v", "error", "-i", path, "-ar", "8000", "-f", "f32le", "-"]
    expected = np.frombuffer(subprocess.run(command, capture_output=True).stdout, "<f4").reshape(-1, 2)
    for channel in (0, 1):
        samples = read_audio(clip(path), 8000, ReadOptions(channel=channel))
        assert abs(len(samples) - len(expected)) <= 1
        assert error_ratio(samples[:8000], expected[:8000, channel]) < 0.15


def test_lhotse_sox_lines(real_data, program):
    program("sox")
    overshooting, *others = read_data_dir(real_data / "formats/lhotse/mini_librispeech2", need_text=True)
    allowed = ReadOptions(allow_commands=True)
    assert [len(read_audio(u, 16000, allowed)) for u in others] == [111200, 155360]
    with pytest.raises(UserError, match="--allow-commands"):
        read_audio(others[0], 16000)
    with pytest.raises(UserError, match=r"from 1 to 20\.89 s lies past the recording's end at 19\.89 s"):
        read_audio(overshooting, 16000, allowed)
