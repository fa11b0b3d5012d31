"""Audio files with .txt files beside them: [train|dev|test/][SPEAKER/]NAME.wav and NAME.txt."""

from collections import defaultdict
from itertools import takewhile
from pathlib import Path

from asrtool.audio.folders import is_audio
from asrtool.corpora.corpus import SET_NAMES, UNSPLIT, Corpus, Sets, ids_of_files, report_dropped, walk
from asrtool.data.datadir import Utterance, as_id
from asrtool.data.tables import read_text
from asrtool.errors import UserError
from asrtool.text.normalize import nfc


def read(corpus: Corpus) -> Sets:
    texts = _transcripts(corpus)
    ids = ids_of_files(texts)
    named = {path: SET_NAMES.get(path.relative_to(corpus.path).parts[0].lower()) for path in texts}
    if "train" in named.values() and (strays := [path for path in texts if named[path] is None]):
        raise UserError(f"{strays[0]} is outside the train, dev and test folders; move it into one")
    by_set = all(named.values())
    speakers = _speakers({path: path.relative_to(corpus.path).parent.parts[by_set:] for path in texts})
    sets: Sets = defaultdict(list)
    for path, text in texts.items():
        utterance = Utterance(ids[path], speakers.get(path, ids[path]), text, audio=str(path))
        sets[(by_set and named[path]) or UNSPLIT].append(utterance)
    return dict(sets)


def _transcripts(corpus: Corpus) -> dict[Path, str]:
    files = list(walk(corpus.path))
    text_files = {nfc(str(path.with_suffix(""))): path for path in files if path.suffix.lower() == ".txt"}
    audio_files = list(filter(is_audio, files))
    if not audio_files:
        raise UserError(f"{corpus.path}: it holds no audio files; name a folder of audio and .txt files")
    texts, used = {}, set()
    for audio in audio_files:
        path = text_files.get(nfc(str(audio.with_suffix("")))) or text_files.get(nfc(str(audio)))
        used.add(path)
        try:
            if path is None:
                raise UserError(f"{audio}: it has no transcript; write one in {audio.stem}.txt beside it")
            texts[audio] = nfc(read_text(path, corpus.text_encoding))
        except UserError as error:
            corpus.faults.append(str(error))
    report_dropped(
        [str(path) for path in text_files.values() if path not in used], ".txt files with no audio"
    )
    return texts


def _speakers(folders: dict[Path, tuple[str, ...]]) -> dict[Path, str]:
    """The first folder, below any that all the files share, is the speaker."""
    levels = zip(*folders.values(), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {path: as_id(parts[shared]) for path, parts in folders.items() if len(parts) > shared}
