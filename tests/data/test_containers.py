import io
import logging
import os
import resource
import subprocess
import tempfile
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile

from asrtool.audio import samples as spooling
from asrtool.audio.folders import is_audio
from asrtool.data.audio import ReadOptions, count_samples, read_audio, read_bytes
from asrtool.data.datadir import Utterance, utterances_of_files, write_data_dir
from asrtool.errors import UserError

PICTURE = "-f lavfi -i color=s=16x16:r=2:d=9"


def read(entry, **options):
    utterance, reading = Utterance("u1", "s", audio=str(entry)), ReadOptions(**options)
    samples = read_audio(utterance, 16000, reading)
    assert count_samples(utterance, 16000, reading) == len(samples)
    return samples


def start_of(wanted, samples):
    """The second at which `wanted` is heard."""
    size = len(samples) + len(wanted)
    first = int(np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(wanted, size).conj()).argmax())
    assert abs(np.corrcoef(samples[first:][: len(wanted)], wanted)[0, 1]) > 0.7
    return first / 16000


@pytest.fixture
def ffmpeg(wav, program, monkeypatch):
    """Makes the file that the arguments end with, beside a.wav."""
    monkeypatch.chdir(wav.parent)

    def make(arguments):
        subprocess.run([program("ffmpeg"), "-v", "error", *arguments.split()], check=True)
        return wav.with_name(arguments.split()[-1])

    return make


@pytest.mark.parametrize(
    "output", ["a.mkv", "a.mp4", "a.ts", "-c:a aac a.flv", "-c:a mp3 a.avi", "-r 25 a.mpg"]
)
def test_sound_that_starts_after_the_picture_keeps_its_time(ffmpeg, voice, output):
    path = ffmpeg(f"{PICTURE} -itsoffset 7.5 -i a.wav -c:v {'flv1' if 'flv' in output else 'mpeg4'} {output}")
    assert start_of(voice()[:16000], read(path)) == pytest.approx(7.5, abs=0.1)


@pytest.mark.parametrize(
    "output",
    [
        "a.webm",
        "-live 1 a.webm",
        "a.mka",
        "a.m4a",
        "a.ts",
        "-c:a mp3 a.avi",
        "-page_duration 200000 a.opus",
        "-page_duration 200000 a.ogg",
    ],
)
def test_a_drop_out_is_silence(ffmpeg, voice, output):
    samples = read(ffmpeg(f"-i a.wav -af asetpts=PTS+gte(T\\,1)*10/TB {output}"))
    assert start_of(voice()[32000:44000], samples) == pytest.approx(12, abs=0.1)


def test_the_default_track_is_read_unless_another_is_chosen(ffmpeg, wav, caplog):
    caplog.set_level(logging.INFO)
    maps = "-map 0 -map 1 -disposition:a:0 0 -disposition:a:1 default -c:a flac"
    path = ffmpeg(f"-f lavfi -i anullsrc=d=1 -i a.wav {maps} a.mkv")
    assert np.array_equal(read(path), read(wav))
    assert caplog.text.count("reading track 1 of 2") == 1
    assert not read(path, track=0).any()
    for file, count in (path, 2), (wav, 1):
        with pytest.raises(UserError, match=f"no audio track 2 among {count}"):
            read(file, track=2)


@pytest.mark.parametrize(
    ("suffix", "first", "second"),
    [
        ("mp3", "-ar 22050", "-ar 44100"),
        ("mp3", "-ar 44100 -write_xing 0", "-ar 8000 -ac 2 -write_xing 0 -write_id3v1 1 -metadata title=a"),
        ("mp3", "-ac 1", "-ac 2 -metadata comment=" + "x" * 5000),
        ("mp2", "-ar 32000", "-ar 48000 -ac 2"),
        ("aac", "-ar 16000", "-ar 44100 -ac 2 -write_id3v2 1"),
        ("ts", "-c:a ac3 -ar 48000 -ac 2", "-c:a ac3 -ar 48000 -ac 6"),
        ("opus", "-ac 1", "-ac 2"),
        ("ogg", "-ar 16000", "-ar 44100 -ac 2"),
    ],
    ids=lambda text: text[:12],
)
def test_joined_files_may_change_format(ffmpeg, voice, suffix, first, second):
    parts = ffmpeg(f"-i a.wav -t 1.5 {first} 1.{suffix}"), ffmpeg(f"-i a.wav -ss 1.5 {second} 2.{suffix}")
    Path(f"a.{suffix}").write_bytes(b"".join(map(Path.read_bytes, parts)))
    samples = read(f"a.{suffix}")
    assert start_of(voice()[4000:20000], samples) == pytest.approx(0.25, abs=0.1)
    assert start_of(voice()[28000:44000], samples) == pytest.approx(1.75, abs=0.3)


@pytest.mark.parametrize(
    "output",
    [
        *(f"{PICTURE} -c:a mp3 a.avi", "a.wv", "a.m4b", "a.wma", "a.tta", "a.voc", "a.sox", "a.spx"),
        *("-ar 8000 -c:a gsm_ms b.wav", "-ar 8000 a.gsm", "-c:a adpcm_ms b.wav", "-c:a mp3 b.wav"),
        *(
            "-ar 8000 a.ul",
            "-ar 8000 a.al",
            "a.g722",
            "-ac 8 -c:a pcm_s16le a.mkv",
            "-ac 4 -c:a pcm_s24le a.mov",
        ),
    ],
)
def test_what_ffmpeg_writes_is_audio_and_is_read_whole(ffmpeg, voice, output):
    path = ffmpeg(f"-i a.wav {output}")
    assert is_audio(path)
    assert start_of(voice()[30000:44000], read(path)) == pytest.approx(1.875, abs=0.15)


def test_joined_wav_files_are_not_read_in_part(wav):
    wav.with_name("both.wav").write_bytes(2 * wav.read_bytes())
    with pytest.raises(UserError, match="several WAV files"):
        read(wav.with_name("both.wav"))


@pytest.mark.parametrize("name", ["a.avi", "a.wma", "a.ts", "a.mkv", "a.wv"])
def test_damage_is_no_drop_out(ffmpeg, name):
    data = ffmpeg(f"-stream_loop 3 -i a.wav {name}").read_bytes()
    middle = len(data) // 2 + 1
    hole = data[:middle] + bytes(6000) + data[middle + 6000 :]
    for n, damaged in enumerate([hole] if name == "a.ts" else [hole, data[:middle]]):  # it states no length
        Path(f"{n}{name}").write_bytes(damaged)
        with pytest.raises(UserError, match="damaged"):
            read(f"{n}{name}")


def test_pauses_in_amr_keep_their_length(tmp_path):
    speech, comfort_noise, no_data = b"\x3c" + bytes(31), b"\x44" + bytes(5), b"\x7c"
    (tmp_path / "a.amr").write_bytes(b"#!AMR\n" + (speech * 10 + comfort_noise + no_data * 39) * 2)
    assert len(read(tmp_path / "a.amr")) == pytest.approx(32000, abs=320)


@pytest.mark.parametrize("name", ["a.sw", "a.raw"])
def test_raw_samples_of_unknown_rate_are_refused(name, tmp_path, voice):
    (tmp_path / name).write_bytes((voice() * 32768).astype("<i2").tobytes())
    with pytest.raises(UserError, match="no header"):
        read(tmp_path / name)


def test_shortened_ulaw_sphere_names_sph2pipe(tmp_path):
    fields = "channel_count -i 2\nsample_rate -i 8000\nsample_coding -s27 ulaw,embedded-shorten-v2.00\n"
    (tmp_path / "a.sph").write_bytes(f"NIST_1A\n   1024\n{fields}end_head\n".ljust(1024).encode() + b"ajkg\2")
    with pytest.raises(UserError, match="sph2pipe"):
        read(tmp_path / "a.sph")


@pytest.mark.parametrize(
    "writer",
    [{}, {"write_function": "soundfile", "write_kwargs": {"format": "flac"}}],
    ids=["kaldi", "espnet"],
)
def test_audio_in_an_archive(wav, tmp_path, writer):
    samples, ark, scp = soundfile.read(wav, dtype="int16")[0], tmp_path / "a.ark", tmp_path / "a.scp"
    kaldiio.save_ark(str(ark), {"a": (16000, samples), "b": (16000, samples[::-1])}, str(scp), **writer)
    first, second = (line.split()[1] for line in scp.read_text().splitlines())
    assert np.array_equal(read(first), read(wav)) and np.array_equal(read(second), read(wav)[::-1])
    os.truncate(ark, ark.stat().st_size - 100)
    for entry, cause in (second, "cut short"), (f"{ark}:1", "no audio starts"):
        with pytest.raises(UserError, match=cause):
            read(entry)


def test_sox_may_overstate_its_length_and_always_dithers_alike(wav, tmp_path, program, monkeypatch):
    line = f"sox {wav} -t wav -r 8k -b 16 -e signed - |"
    program("sox")
    assert np.array_equal(read(line), read(line.replace("8k", "8000")))
    # What sox does with an MP3, which not every build of it can read.
    (tmp_path / "sox").write_text('#!/bin/sh\nhead -c 32044 "$1"\n')
    (tmp_path / "sox").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert np.array_equal(read(line.replace("8k", "16k")), read(wav)[:16000])


@pytest.mark.parametrize("output", ["b.wav", "a.mp3", "a.m4a"])
def test_bytes_file_objects_and_latin_1_names(ffmpeg, tmp_path, output):
    path = ffmpeg(f"-i a.wav {output}")
    for given in (path.read_bytes(), io.BytesIO(path.read_bytes())):
        assert np.array_equal(read_bytes(given)[0][:, 0], read(path))
    named = path.with_stem(os.fsdecode(b"caf\xe9"))
    named.write_bytes(path.read_bytes())
    (utterance,) = utterances_of_files([named])
    assert utterance.id == "caf%E9" and np.array_equal(read(utterance.audio), read(path))
    with pytest.raises(UserError, match="not UTF-8"):
        write_data_dir(tmp_path, [utterance])


def test_a_full_temporary_folder_is_named(ffmpeg, monkeypatch):
    path, limits = ffmpeg("-i a.wav a.m4a"), resource.getrlimit(resource.RLIMIT_FSIZE)
    monkeypatch.setattr(spooling, "MOST_BYTES_IN_MEMORY", 1000)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50000, limits[1]))
    try:
        with pytest.raises(UserError, match=f"^u1: the temporary folder {tempfile.gettempdir()} .*TMPDIR"):
            read(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_other_files_in_a_folder_are_not_audio(ffmpeg, wav):
    ffmpeg(f"{PICTURE} -frames:v 1 cover.jpg")
    Path("notes.csv").write_text("audio,text\n" * 50)
    Path("broken.wav").write_text("<html>")
    Path("memo").write_bytes(wav.read_bytes())
    assert sorted(path.name for path in Path().iterdir() if is_audio(path)) == ["a.wav", "broken.wav", "memo"]


EVERYDAY_SECONDS = {
    "late.mkv": 10.1,
    "late.mp4": 10.1,
    "gap-video.mkv": 19.6,
    "gap-live.webm": 19.6,
    "gap-audio.webm": 19.6,
    "tracks.mkv": 5.1,
    "video.avi": 5.1,
    "gsm.wav": 5.1,
    "raw.gsm": 5.1,
    "memo.amr": 6.1,
    "phone.3gp": 6.1,
    "joined.mp3": 9.6,
    "rate.mp3": 9.7,
    "mono-stereo.mp3": 9.7,
    "surround.ts": 9.7,
    "mulaw.ul": 5.1,
}


@pytest.mark.parametrize("name", EVERYDAY_SECONDS)
def test_everyday_files_are_read_whole(real_data, name):
    samples = read(real_data / "everyday/containers" / name)
    assert len(samples) / 16000 == pytest.approx(EVERYDAY_SECONDS[name], abs=0.1)
    if name.startswith(("late", "gap")):
        silent = slice(4 * 16000) if name.startswith("late") else slice(6 * 16000, 15 * 16000)
        assert not samples[silent].any()
