"""Reading through libsndfile: WAV, FLAC, Ogg, SPHERE and the like, by seeking."""

import os
from typing import BinaryIO

import numpy as np
import soundfile

from asrtool.audio.containers import check_logged_sizes, read_at
from asrtool.audio.faults import cut_short
from asrtool.audio.limits import check_audio_size
from asrtool.audio.samples import Recording, spooled_copy

# A lossy decoder needs some audio before a segment, to reach the state that it would have had.
RUN_UP_SECONDS = 0.5
# Mono files with no header, whose suffix gives their rate and encoding by convention.
HEADERLESS = {
    ".pcm": (16000, "PCM_16"),
    **dict.fromkeys([".ul", ".ulaw", ".mulaw"], (8000, "ULAW")),
    **dict.fromkeys([".al", ".alaw"], (8000, "ALAW")),
}


def open_headerless(file: BinaryIO, path: str) -> soundfile.SoundFile | None:
    convention = HEADERLESS.get(os.path.splitext(path)[1].lower())
    if convention is None or read_at(file, 0, 4) in (b"RIFF", b""):
        return None
    rate, encoding = convention
    return soundfile.SoundFile(os.fsencode(path), "r", rate, 1, encoding, "LITTLE", "RAW")


def open_sound(file: BinaryIO, path: str) -> soundfile.SoundFile | None:
    """None for audio that libsndfile cannot read, or not to its end. With a `path` it reads faster."""
    file.seek(0)
    try:
        sound = soundfile.SoundFile(os.fsencode(path) if path else file, "r")
    except (soundfile.SoundFileError, TypeError):  # TypeError: the name ends in .raw
        return None
    if sound.subtype.startswith("MPEG"):  # it guesses the length, and stops there
        sound.close()
        return None
    if sound.format in ("AIFF", "AU", "CAF", "RF64", "W64") and path:
        check_logged_sizes(sound.extra_info)
    return sound


def recording_of(sound: soundfile.SoundFile) -> Recording:
    check_audio_size(sound.frames, sound.samplerate, sound.channels)
    run_up = round(RUN_UP_SECONDS * sound.samplerate) if sound.format == "OGG" else 0
    position = 0

    def read(start: int, stop: int) -> np.ndarray:
        nonlocal position
        first = start if start == position else max(0, start - run_up)
        try:
            if first != position:
                sound.seek(first)
            samples = _read_floats(sound, stop - first)
        except soundfile.LibsndfileError as error:
            raise cut_short(error.error_string) from None
        position = first + len(samples)
        if position < stop:
            raise cut_short(f"it ends before the {sound.frames / sound.samplerate:.2f} s that it promises")
        return samples[start - first :]

    recording = Recording(sound.samplerate, sound.channels, sound.frames, read, sound.format == "FLAC")
    return recording if sound.seekable() else spooled_copy(recording)


def _read_floats(sound: soundfile.SoundFile, frames: int) -> np.ndarray:
    if sound.subtype != "PCM_16":
        return sound.read(frames, "float32", always_2d=True)
    # The same values, in a fifth of the time that libsndfile takes to convert them.
    return np.multiply(sound.read(frames, "int16", always_2d=True), np.float32(2**-15), dtype=np.float32)
