"""KsponSpeech: headerless .pcm files with scripts/*.trn, or else with a CP949 .txt file beside each."""

import re
import unicodedata
from pathlib import Path

from asrtool.corpora.corpus import UNSPLIT, Corpus, Sets, report_dropped, walk
from asrtool.data.datadir import Utterance, as_id
from asrtool.data.tables import read_lines, read_text
from asrtool.errors import UserError
from asrtool.text.normalize import nfc

SETS = ("train", "dev", "eval_clean", "eval_other")
# Breath, laughter, overlap, noise and unintelligible speech; but not the end of a filler such as `club/`.
_TAG = re.compile(r"(?<![A-Za-z0-9])(?:[blonu]/)+(?![A-Za-z])")
_PAIR = re.compile(r"\((?P<spelling>[^()]*)\)(?:\s*/\s*)?\((?P<phonetic>[^()]*)\)")
# Any character but a letter, a digit, a space, % or what stands inside a number such as 3.5.
_OTHER = re.compile(r"(?!(?<=\d)[.,:/-]\d)[^\w\s%]|_")


def clean_transcript(marked: str, side: str) -> str:
    """Plain words, with the `phonetic` or the `spelling` side of each pair."""
    text = _PAIR.sub(lambda pair: pair[side], _TAG.sub(" ", nfc(marked))).replace("#", "샾")
    if side == "phonetic":
        text = text.replace("%", "퍼센트")
    return " ".join(_OTHER.sub(_without_mark, text).split())


def _without_mark(match: re.Match[str]) -> str:
    if match[0] in "/+":  # these end a word
        return " "
    return "" if unicodedata.category(match[0]).startswith("P") else match[0]


def read(corpus: Corpus) -> Sets:
    roots = [corpus.path, *sorted(corpus.path.glob("KsponSpeech*/"))]
    scripts = {
        name: path
        for name in SETS
        for pattern in (f"{name}.trn", f"*scripts/{name}.trn", f"KsponSpeech*/*scripts/{name}.trn")
        for path in corpus.path.glob(pattern)
    }
    if scripts:
        marked = {name: _read_script(corpus, path, roots) for name, path in scripts.items()}
    else:
        marked = {UNSPLIT: _read_text_files(corpus)}
    return {name: _utterances(name, pairs, corpus.transcript) for name, pairs in marked.items()}


def _read_script(corpus: Corpus, script: Path, roots: list[Path]) -> list[tuple[Path, str]]:
    pairs = []
    for number, line in enumerate(read_lines(script, corpus.text_encoding), 1):
        name, separator, text = (part.strip() for part in line.partition("::"))
        if separator:
            # Some copies lack the evaluation sets' top folder.
            places = (
                root / tail for root in roots for tail in (name, name.removeprefix("KsponSpeech_eval/"))
            )
            pairs.append((next(filter(Path.exists, places), corpus.path / name), text))
        elif name:
            corpus.faults.append(f"{script}:{number}: expected 'path.pcm :: transcript'; correct the line")
    return pairs


def _read_text_files(corpus: Corpus) -> list[tuple[Path, str]]:
    pairs = []
    for audio in (path for path in walk(corpus.path) if path.suffix.lower() == ".pcm"):
        try:
            pairs.append((audio, read_text(audio.with_suffix(".txt"), corpus.encoding or "cp949")))
        except FileNotFoundError:
            corpus.faults.append(f"{audio}: no .txt file is beside it; add one, or add scripts/train.trn")
        except UserError as error:
            corpus.faults.append(str(error))
    if not pairs and not corpus.faults:
        raise UserError(f"{corpus.path}: it holds no scripts/train.trn and no .pcm files; unpack the corpus")
    return pairs


def _utterances(name: str, pairs: list[tuple[Path, str]], side: str) -> list[Utterance]:
    # The corpus does not say who speaks.
    utterances = [
        Utterance(as_id(audio.stem), as_id(audio.stem), clean_transcript(text, side), audio=str(audio))
        for audio, text in pairs
    ]
    report_dropped([u.id for u in utterances if not u.text], f"utterances of {name} that have no words")
    return [u for u in utterances if u.text]
