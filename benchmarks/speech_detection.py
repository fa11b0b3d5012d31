"""What is lost of single words in noise, and what is written for sounds without speech.

    python benchmarks/speech_detection.py words DATA MODEL...     # AN4's one-word utterances in pink noise
    python benchmarks/speech_detection.py sounds DATA MODEL...    # DATA/nonspeech

The thresholds were chosen on every other ESC-10 sound and one piece of music, so those are counted apart.
"""

import re
import sys
from pathlib import Path

import numpy as np

from asrtool import Recognizer
from asrtool.data.audio import read_audio
from asrtool.data.datadir import Utterance

RATE = 16000


def one_word_utterances(an4: Path) -> list[tuple[np.ndarray, str]]:
    paths, found = {path.stem: path for path in an4.glob("wav/*/*/*")}, []
    for transcription in an4.glob("etc/*.transcription"):
        for word, key in re.findall(r"^(?:<s> )?(\w+) (?:</s> )?\((.+)\)", transcription.read_text(), re.M):
            found.append((key, word))
    return [
        (read_audio(Utterance(key, key, audio=str(paths[key])), RATE), word) for key, word in sorted(found)
    ]


def in_pink_noise(samples: np.ndarray, decibels: float, random: np.random.Generator) -> np.ndarray:
    spectrum = np.fft.rfft(random.normal(size=len(samples)))
    noise = np.fft.irfft(np.pad(spectrum[1:] / np.sqrt(np.arange(1, len(spectrum))), (1, 0)), len(samples))
    return samples + noise * samples.std() / noise.std() * 10 ** (-decibels / 20)


def words(recognizer: Recognizer, data: Path) -> None:
    utterances, random = one_word_utterances(data / "an4"), np.random.default_rng(0)
    for decibels in (5, 0):
        heard = recognizer.transcribe([in_pink_noise(samples, decibels, random) for samples, _ in utterances])
        empty = [transcript for transcript in heard if not transcript.text]
        lost = sum(transcript.nonspeech_seconds > 0 for transcript in empty)
        print(
            f"  {decibels} dB: of {len(heard)}, {len(empty)} are empty, and {lost} were taken for non-speech"
        )


def sounds(recognizer: Recognizer, data: Path) -> None:
    effects, music = (sorted(data.glob(f"nonspeech/{folder}/*.opus")) for folder in ("esc10", "music"))
    for name, paths in {"chosen on": effects[::2] + music[2:], "the rest": effects[1::2] + music[:2]}.items():
        texts = {p.stem: t.text for p, t in zip(paths, recognizer.transcribe(paths), strict=True) if t.text}
        print(f"  {name}: text for {len(texts)} of {len(paths)}: {texts}", flush=True)


if __name__ == "__main__":
    measure = {"words": words, "sounds": sounds}[sys.argv[1]]
    for model in sys.argv[3:]:
        print(model)
        measure(Recognizer.load(model), Path(sys.argv[2]))
