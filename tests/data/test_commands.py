import os

import numpy as np
import pytest
import soundfile

from asrtool.audio.commands import absolute_entry, known_command
from asrtool.data.audio import ReadOptions, read_audio
from asrtool.data.datadir import Utterance
from asrtool.errors import UserError


def read(line, **options):
    return read_audio(Utterance("u1", "s", audio=line), 16000, ReadOptions(**options))


@pytest.fixture
def samples(tmp_path, voice, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.wav", "a.flac", "a b.flac"):
        soundfile.write(name, (voice() * 32768).astype(np.int16), 16000)
    expected = soundfile.read("a.wav", dtype="int16")[0]
    soundfile.write("a.sph", np.stack([0 * expected, expected], axis=1), 16000, format="NIST")
    (tmp_path / "a.raw").write_bytes(expected.tobytes())
    return expected / 32768


@pytest.mark.parametrize(
    "line",
    [
        "flac -c -d -s a.flac |",
        "flac -cds 'a b.flac'|",
        r"/usr/local/bin/flac --decode --stdout a\ b.flac |",
        "sph2pipe -f wav -p -c 2 a.sph |",
        "/opt/kaldi/tools/sph2pipe_v2.5/sph2pipe -c 2 -f wav a.sph |",
        "sox a.flac -t wav - |",
        'sox  "a b.flac"  -r 16k -c 1 -b 16 -e signed-integer -t wav - |',
        "sox -t raw -r 16000 -e signed -b 16 -c 1 a.raw -t wav - |",
        "sox -D a.sph -t wav - remix 2 |",
        "ffmpeg -i a.flac -f wav -ar 16000 -ab 16 -ac 1 - |",
        "ffmpeg -nostdin -v error -i a.wav -acodec pcm_s16le -f wav pipe:1 |",
    ],
)
def test_known_forms_run_by_default(samples, program, line):
    if line.startswith(("sox", "ffmpeg")):
        program(line.split()[0])
    assert np.array_equal(read(line), samples)


@pytest.mark.parametrize(
    "line",
    [
        "touch made |",
        "| touch made",
        "flac -c -d -s a.flac; touch made |",
        "flac -c -d -s $(touch made) |",
        'flac -c -d -s "`touch made`" |',
        "flac -c -d -s a.flac > made |",
        "flac -c -d -s a.flac | tee made |",
        "flac -d -s a.flac -o made |",
        "flac -d a.flac |",
        "flac -cds --delete-input-file a.flac |",
        "sph2pipe -f wav a.sph made |",
        "sox a.wav -t wav made |",
        "sox '|touch made' -t wav - |",
        "sox a.wav -t wav - noiseprof made |",
        "sox a.wav -t wav - spectrogram -o made |",
        "sox list.m3u -t wav - |",
        "sox file://a.wav -t wav - |",
        "sox 'a.wav -t wav - |",
        "ffmpeg -i a.wav -f wav made -f wav - |",
        "ffmpeg -f concat -i a.wav -f wav - |",
        "ffmpeg -report -i a.wav -f wav - |",
        "|",
    ],
)
def test_any_other_command_is_refused(samples, line):
    before = set(os.listdir())
    with pytest.raises(UserError, match=r"^u1: .*--allow-commands"):
        read(line)
    assert set(os.listdir()) == before


def test_a_program_that_comes_with_the_data_is_not_run(samples, tmp_path, program):
    program("sox")
    (tmp_path / "sox").write_text("#!/bin/sh\ntouch made\n")
    (tmp_path / "sox").chmod(0o755)
    assert np.array_equal(read("./sox a.wav -t wav - |"), samples)
    assert not (tmp_path / "made").exists()


def test_the_input_must_be_a_regular_file(samples):
    os.mkfifo("fifo")
    with pytest.raises(UserError, match="not a regular file"):
        read("sox fifo -t wav - |")


def test_allowed_commands_run_and_their_status_counts(samples):
    assert np.array_equal(read("cat a.wav | cat |", allow_commands=True), samples)
    for line in ("cat a.wav; exit 3 |", "(cat a.wav; exit 3) | cat |"):
        with pytest.raises(UserError, match="exit status 3"):
            read(line, allow_commands=True)
    for line in ("true |", "head -c 5000 a.wav |"):
        with pytest.raises(UserError, match=r"empty|cut short"):
            read(line, allow_commands=True)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
@pytest.mark.parametrize("form", ["sox {} -t wav - |", "ffmpeg -i {} -f wav - |"])
def test_a_cut_off_input_is_not_converted_in_part(samples, name, form):
    os.truncate(name, os.path.getsize(name) // 2)
    with pytest.raises(UserError, match="cut short"):
        read(form.format(name))


def test_a_known_command_gets_an_absolute_input():
    entry = absolute_entry("sox a.wav -t wav - speed 0.9 |", "/my (data)")
    assert entry == "sox '/my (data)/a.wav' -t wav - speed 0.9 |"
    assert known_command(entry).file == "/my (data)/a.wav"
