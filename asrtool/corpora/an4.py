"""CMU's AN4. Ids and the dev set are ESPnet's, so that results compare."""

import re
from pathlib import Path

from asrtool.corpora.corpus import Corpus, Sets
from asrtool.data.datadir import Utterance
from asrtool.data.tables import read_lines

DEV_UTTERANCES = 100
_LINE = re.compile(r"(?:<s>)?(?P<text>.*?)(?:</s>)?\s*\((?P<name>\w+-\w+-\w+)\)")


def read(corpus: Corpus) -> Sets:
    root = corpus.find("etc/an4_train.transcription", "an4*")
    train = _read_part(corpus, root, "train", "an4_clstk")
    test = _read_part(corpus, root, "test", "an4test_clstk")
    return {"train": train[DEV_UTTERANCES:], "dev": train[:DEV_UTTERANCES], "test": test}


def _read_part(corpus: Corpus, root: Path, part: str, folder: str) -> list[Utterance]:
    path = root / "etc" / f"an4_{part}.transcription"
    utterances = []
    for number, line in enumerate(read_lines(path, corpus.text_encoding), 1):
        if match := _LINE.fullmatch(line.strip()):
            prompt, speaker, microphone = match["name"].split("-")
            audio = root / "wav" / folder / speaker / f"{match['name']}.wav"
            if audio.with_suffix(".sph").exists():  # as in the 1991 release
                audio = audio.with_suffix(".sph")
            key = f"{speaker}-{prompt}-{microphone}"
            utterances.append(
                Utterance(id=key, speaker=speaker, text=match["text"].strip(), audio=str(audio))
            )
        elif line.strip():
            corpus.faults.append(f"{path}:{number}: expected 'WORDS (an251-fash-b)'; download AN4 again")
    return sorted(utterances, key=lambda utterance: utterance.id)
