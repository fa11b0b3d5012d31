"""AISHELL-1: wav/{train,dev,test}/SPEAKER/*.wav and one transcript file."""

from asrtool.audio.folders import is_audio
from asrtool.corpora.corpus import Corpus, Sets, report_dropped, walk
from asrtool.data.datadir import Utterance
from asrtool.data.tables import read_table
from asrtool.errors import UserError

TRANSCRIPT = "transcript/aishell_transcript_v0.8.txt"


def read(corpus: Corpus) -> Sets:
    root = corpus.find(TRANSCRIPT, "data_aishell")
    texts = read_table(root / TRANSCRIPT, corpus.text_encoding, corpus.faults)
    folders = [root / "wav" / name for name in ("train", "dev", "test") if (root / "wav" / name).is_dir()]
    if not folders:
        raise UserError(f"{root / 'wav'}: it has no train, dev or test; unpack each S*.tar.gz in it")
    sets: Sets = {folder.name: [] for folder in folders}
    untranscribed = []
    for folder in folders:
        for path in filter(is_audio, walk(folder)):
            if path.stem not in texts:
                untranscribed.append(path.stem)
                continue
            # The spaces between words are an annotator's, and systems are scored by character.
            text = "".join(texts.pop(path.stem).split())
            sets[folder.name].append(Utterance(path.stem, path.parent.name, text, audio=str(path)))
    report_dropped(untranscribed, "recordings that have no transcript")
    report_dropped(list(texts), "transcripts that have no recording (is every S*.tar.gz unpacked?)")
    return sets
