"""Which of the files in a folder are audio."""

from pathlib import Path

import soundfile

from asrtool.audio.sndfile import HEADERLESS

AUDIO_SUFFIXES = frozenset(
    {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".mp4", ".webm", ".mka"}
    | {".mkv", ".mov", ".avi", ".wv", ".sph", ".gsm", ".aif", ".aiff", ".au", ".caf"}
    | {".wma", ".amr", ".3gp", ".mpg", *HEADERLESS}
)


def is_audio(path: Path) -> bool:
    """Whether a decoder knows the file. One that is named as audio counts too, so its damage is reported."""
    suffix = path.suffix.lower()
    if suffix in AUDIO_SUFFIXES:
        return True
    if suffix == ".txt" or not path.is_file():
        return False
    from asrtool.audio.ffmpeg import has_audio  # slow to import, and most corpora never need it

    with path.open("rb") as file:
        if has_audio(file, path.name):
            return True
    try:
        return soundfile.info(bytes(path)).frames > 0
    except (soundfile.SoundFileError, TypeError):  # TypeError: the name ends in .raw
        return False
