"""Synthesise the demo corpus: python make_corpus.py OUT_DIR. Needs espeak-ng and opusenc.

The result is in corpus/, so the recipe does not run this. Each speaker is one espeak-ng variant with one
accent, and has one recording, cut by `segments`.
"""

import io
import random
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile
import soxr

from asrtool.data.tables import write_table

SEED = 1
SAMPLE_RATE = 16000
KILOBITS_PER_SECOND = 15
PAUSE_SECONDS = 0.1

# Variants that are small edits of one another, such as steph and steph2, stay in one split.
VOICES = {
    "train": """
        Alex Alicia Andrea Andy Annie Denis Diogo Gene Gene2 Henrique Hugo Jacky Lee Marco Mario Michael Mike
        Nguyen Storm adam anika antonio aunty belinda benjamin boris david ed edward edward2 f1 f2 grandma
        grandpa gustave iven iven2 iven3 iven4 klatt klatt2 klatt3 klatt4 m1 m5 m7 m8 marcelo michel miguel
        norbert pablo paul pedro sandro shelby steph steph2 steph3 travis zac
    """,
    "dev": "f4 f5 john m2 m6 max",
    "test": "f3 linda m3 m4 quincy rob robert victor",
}
UTTERANCES_PER_VOICE = 10
ACCENTS = ["en", "en-us", "en-gb-x-rp", "en-gb-x-gbclan", "en-gb-x-gbcwmd", "en-us-nyc", "en-gb-scotland"]

DIGIT = "zero one two three four five six seven eight nine"
# A phrase takes one word from each slot.
PHRASES = [
    ["switch turn", "on off", "the", "light radio heater"],
    ["open close", "the", "door window"],
    ["start stop play", "music radio timer"],
    ["go move", "left right up down forward back"],
    ["move turn", "left right up down forward back"],
    ["volume channel timer", DIGIT],
    ["yes no please cancel"],
    ["call", DIGIT, DIGIT, DIGIT],
    [DIGIT, DIGIT],
]


def sentence(rng: random.Random) -> str:
    """Phrases in any order, so that a word cannot be told from its place."""
    words: list[str] = []
    least = rng.randint(2, 6)
    while len(words) < least:
        words += [rng.choice(slot.split()) for slot in rng.choice(PHRASES)]
    return " ".join(words)


def speak(text: str, voice: str, rng: random.Random) -> np.ndarray:
    speed, pitch = rng.randint(150, 200), rng.randint(35, 65)
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), "-p", str(pitch), "-a", "60", text]
    wav = subprocess.run(command, check=True, capture_output=True).stdout
    samples = soxr.resample(*soundfile.read(io.BytesIO(wav)), SAMPLE_RATE)
    samples /= np.abs(samples).max()
    audible = np.flatnonzero(np.abs(samples) > 0.01)
    samples = np.pad(samples[audible[0] : audible[-1]], int(PAUSE_SECONDS * SAMPLE_RATE))
    # Whole hundredths of a second, so that the times in `segments` are exact.
    samples = np.pad(samples, (0, -len(samples) % (SAMPLE_RATE // 100)))
    # No microphone gives digital silence.
    hiss = np.random.default_rng(rng.getrandbits(32)).normal(0, 0.001, len(samples))
    return rng.uniform(0.4, 0.8) * samples + hiss


def write_opus(path: Path, samples: np.ndarray) -> None:
    wav = io.BytesIO()
    soundfile.write(wav, samples, SAMPLE_RATE, format="WAV")
    path.parent.mkdir(parents=True, exist_ok=True)
    options = [
        "--quiet",
        "--speech",
        "--serial",
        "1",
        "--padding",
        "0",
        "--bitrate",
        str(KILOBITS_PER_SECOND),
    ]
    subprocess.run(["opusenc", *options, "-", path], input=wav.getvalue(), check=True)


def make_split(corpus: Path, split: str, rng: random.Random) -> None:
    tables: dict[str, dict[str, str]] = defaultdict(dict)
    for index, variant in enumerate(VOICES[split].split()):
        speaker, voice = variant.lower(), f"{ACCENTS[index % len(ACCENTS)]}+{variant}"
        clips, start = [], 0.0
        for number in range(UTTERANCES_PER_VOICE):
            utterance, text = f"{speaker}-{number:02}", sentence(rng)
            clips.append(speak(text, voice, rng))
            end = start + len(clips[-1]) / SAMPLE_RATE
            tables["text"][utterance] = text
            tables["utt2spk"][utterance] = speaker
            tables["segments"][utterance] = f"{speaker} {start:.2f} {end:.2f}"
            start = end
        tables["wav.scp"][speaker] = f"audio/{speaker}.opus"
        write_opus(corpus / tables["wav.scp"][speaker], np.concatenate(clips))
    for name, table in tables.items():
        write_table(corpus / split / name, table)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for split in VOICES:
        make_split(Path(sys.argv[1]), split, random.Random(f"{SEED} {split}"))
