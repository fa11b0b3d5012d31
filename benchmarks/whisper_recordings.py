"""What Whisper loses of recordings that are made from a data directory's sentences.

    python benchmarks/whisper_recordings.py turns DATA_DIR
    python benchmarks/whisper_recordings.py long DATA_DIR NONSPEECH PEER_PYTHON

`turns` joins short sentences of three speakers, and compares with those sentences decoded alone. `long` puts
pauses, NONSPEECH's sounds and its music between sentences, and compares with faster-whisper and its own
speech detector. Both tools are otherwise at their defaults, and detect the language.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from huggingface_hub import snapshot_download

from asrtool import Recognizer
from asrtool.data.audio import read_audio
from asrtool.data.datadir import Utterance, read_data_dir
from asrtool.scoring.alignment import align
from asrtool.scoring.costs import KALDI
from asrtool.scoring.rules import Rules
from asrtool.scoring.scores import count_errors
from asrtool.text.normalize import bare_words

RATE = 16000
TURN_SECONDS, MOST_TURN_PAUSE = 8, 0.5
RECORDING_SECONDS, BREAK_SECONDS = 300, (1, 10)
LEAST_FOUND = 1 / 3  # of a sentence's words; with fewer in their place, right or wrong, it is lost

FASTER_WHISPER = """
import sys
import soundfile
from faster_whisper import WhisperModel
model = WhisperModel(sys.argv[1], "cpu", compute_type="int8", cpu_threads=1)
for path in sys.argv[2:]:
    samples = soundfile.read(path, dtype="float32")[0]
    print(*(part.text for part in model.transcribe(samples, vad_filter=True)[0]))
"""


class Recording(NamedTuple):
    samples: np.ndarray
    sentences: list[Utterance]


def make_turns(utterances: list[Utterance], count: int, random: np.random.Generator) -> list[Recording]:
    """No sentence is used twice."""
    unused = [utterances[n] for n in random.permutation(len(utterances))]
    unused, recordings = [u for u in unused if u.duration <= TURN_SECONDS], []
    for _ in range(count):
        sentences, parts = [], []
        for _ in range(3):
            sentences.append(next(u for u in unused if u.speaker not in {s.speaker for s in sentences}))
            unused.remove(sentences[-1])
            parts += [read_audio(sentences[-1], RATE), silence(random.uniform(0, MOST_TURN_PAUSE))]
        recordings.append(Recording(np.concatenate(parts), sentences))
    return recordings


def make_long(utterances: list[Utterance], nonspeech: Path, random: np.random.Generator) -> Recording:
    """The sounds and the music are as loud as the sentence before them."""
    kinds = [[], *(sorted(nonspeech.glob(f"{folder}/*.opus")) for folder in ("esc10", "music"))]
    sentences, parts = [], []
    for index in random.permutation(len(utterances)):
        sentences.append(utterances[index])
        speech, pause = read_audio(sentences[-1], RATE), silence(random.uniform(*BREAK_SECONDS))
        if paths := kinds[len(sentences) % len(kinds)]:
            sound = read_audio(Utterance("sound", "sound", audio=str(random.choice(paths))), RATE)
            sound *= speech.std() / sound.std()
            pause = np.resize(np.roll(sound, random.integers(len(sound))), len(pause)).clip(-1, 1)
        parts += [speech, pause]
        if sum(map(len, parts)) >= RECORDING_SECONDS * RATE:
            break
    return Recording(np.concatenate(parts), sentences)


def silence(seconds: float) -> np.ndarray:
    return np.zeros(round(seconds * RATE), np.float32)


def lost_sentences(sentences: list[Utterance], text: str) -> list[str]:
    said = [bare_words(sentence.text.lower()) for sentence in sentences]
    steps = align([word for words in said for word in words], bare_words(text.lower()), KALDI)
    found = (bool(written) for _, word, written in steps if word)
    shares = [np.mean([next(found) for _ in words]) for words in said]
    return [sentence.id for sentence, share in zip(sentences, shares, strict=True) if share < LEAST_FOUND]


def report(name: str, recordings: list[Recording], texts: list[str]) -> None:
    references = [" ".join(sentence.text for sentence in each.sentences) for each in recordings]
    totals = count_errors(references, texts, Rules(normalize=True))
    pairs = zip(recordings, texts, strict=True)
    lost = [key for each, text in pairs for key in lost_sentences(each.sentences, text)]
    count = sum(len(each.sentences) for each in recordings)
    summary = f"{name}: WER {totals.rate:.2f}, {totals}; lost {len(lost)} of {count} sentences"
    print(summary, *lost, flush=True)


def faster_whisper(python: str, model: str, recordings: list[Recording]) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        paths, converted = [f"{scratch}/{n}.wav" for n in range(len(recordings))], f"{scratch}/model"
        for path, recording in zip(paths, recordings, strict=True):
            soundfile.write(path, recording.samples, RATE, "FLOAT")
        source = snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.safetensors"])
        converter = [python, "-m", "ctranslate2.converters.transformers", "--model", source]
        copied = ["--copy_files", "tokenizer.json", "preprocessor_config.json"]
        subprocess.run([*converter, "--output_dir", converted, *copied], check=True)
        command = [python, "-c", FASTER_WHISPER, converted, *paths]
        return subprocess.check_output(command, text=True).splitlines()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["turns", "long"])
    parser.add_argument("data", type=Path)
    parser.add_argument("nonspeech", type=Path, nargs="?")
    parser.add_argument("peer_python", nargs="?")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--count", type=int, help="of recordings: by default 50 of turns, or 2 long ones")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if given.kind == "long" and not given.peer_python:
        parser.error("long needs NONSPEECH and PEER_PYTHON")
    utterances, random = read_data_dir(given.data, need_text=True), np.random.default_rng(given.seed)
    recognizer = Recognizer.load(given.model)

    def transcribe(clips: list[np.ndarray]) -> list[str]:
        return [found.text for found in recognizer.transcribe(clips, RATE)]

    if given.kind == "turns":
        recordings = make_turns(utterances, given.count or 50, random)
        other = "alone"
        theirs = [" ".join(transcribe([read_audio(s, RATE) for s in each.sentences])) for each in recordings]
    else:
        recordings = [make_long(utterances, given.nonspeech, random) for _ in range(given.count or 2)]
        other, theirs = "faster-whisper", faster_whisper(given.peer_python, given.model, recordings)
    report(other, recordings, theirs)
    report("asrtool", recordings, transcribe([each.samples for each in recordings]))


if __name__ == "__main__":
    main()
