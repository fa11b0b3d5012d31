"""LibriSpeech and Mini LibriSpeech: PART/SPEAKER/CHAPTER/*.flac. Each part that is present is a set."""

from collections import defaultdict

from asrtool.corpora.corpus import Sets, Source, walk
from asrtool.data.datadir import Utterance
from asrtool.data.tables import read_table
from asrtool.errors import UserError


def read(source: Source) -> Sets:
    sets: Sets = defaultdict(list)
    chapters = defaultdict(list)
    for path in walk(source.path, {".flac", ".txt"}):
        if path.suffix == ".flac" or path.name.endswith(".trans.txt"):
            chapters[path.parent].append(path)
    for chapter, paths in chapters.items():
        texts: dict[str, str] = {}
        for path in paths:
            if path.suffix == ".txt":
                texts |= read_table(path, source.text_encoding, source.faults)
        for path in paths:
            if path.suffix == ".flac" and path.stem not in texts:
                source.faults.append(f"{path}: no .trans.txt beside it lists it; unpack this part again")
        sets[chapter.parent.parent.name] += [
            Utterance(id=key, speaker=key.split("-")[0], text=text, audio=str(chapter / f"{key}.flac"))
            for key, text in texts.items()
        ]
    if not any(sets.values()):
        raise UserError(f"{source.path}: it holds no *.trans.txt; name the folder of the unpacked corpus")
    return dict(sets)
