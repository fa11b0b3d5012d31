"""LibriSpeech and Mini LibriSpeech: PART/SPEAKER/CHAPTER/, with audio in any format. Each part is a set."""

from collections import defaultdict
from pathlib import Path

from asrtool.audio.folders import is_audio
from asrtool.corpora.corpus import Corpus, Sets, walk
from asrtool.data.datadir import Utterance
from asrtool.data.tables import read_table
from asrtool.errors import UserError

TRANSCRIPTS = ".trans.txt"


def read(corpus: Corpus) -> Sets:
    chapters = defaultdict(list)
    for path in walk(corpus.path):
        if path.name.endswith(TRANSCRIPTS) or is_audio(path):
            chapters[path.parent].append(path)
    sets: Sets = defaultdict(list)
    for chapter, paths in chapters.items():
        sets[chapter.parent.parent.name] += _read_chapter(corpus, chapter, paths)
    if not any(sets.values()):
        raise UserError(f"{corpus.path}: it holds no *{TRANSCRIPTS}; name the folder of the unpacked corpus")
    return dict(sets)


def _read_chapter(corpus: Corpus, chapter: Path, paths: list[Path]) -> list[Utterance]:
    texts: dict[str, str] = {}
    audio: dict[str, Path] = {}
    for path in paths:
        if path.name.endswith(TRANSCRIPTS):
            texts |= read_table(path, corpus.text_encoding, corpus.faults)
        elif path.stem not in audio or path.suffix == ".flac":  # the original, where a copy lies beside it
            audio[path.stem] = path
    for key in sorted(audio.keys() - texts.keys()):
        corpus.faults.append(f"{audio[key]}: no {TRANSCRIPTS} beside it lists it; unpack this part again")
    return [
        Utterance(key, key.split("-")[0], text, audio=str(audio.get(key) or chapter / f"{key}.flac"))
        for key, text in texts.items()
    ]
