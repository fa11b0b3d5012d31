"""A language model's text: read from files and data directories, and written as the model would write it."""

import codecs
import io
import logging
import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from asrtool.data.datadir import without_speed
from asrtool.data.tables import check_plain_text, read_table
from asrtool.errors import UserError, name_some
from asrtool.lm.arpa import open_bytes
from asrtool.lm.ngrams import END, START, UNKNOWN
from asrtool.text.normalize import nfc
from asrtool.text.scripts import HAN_AND_KANA, LONGEST_WORD, UNSPACED
from asrtool.text.spelling import Speller, Spelling
from asrtool.text.tokens import Tokenizer

log = logging.getLogger(__name__)

MOST_UNSPELT, MOST_UNSPELT_BY_WORD_TOKENS = 0.1, 0.5  # of a text's characters
LINES_TO_JUDGE = 10_000
SENTENCE_MARKS = '.,;:!?¿¡…"“”„«»()。，、；：！？「」（）।؟،'
_UNDIVIDED = f"[{HAN_AND_KANA}]{{8}}|[{UNSPACED}]{{{LONGEST_WORD}}}"  # too long to be one word


def read_sentences(
    paths: Sequence[Path], tokenizer: Tokenizer, held_out: bool = False, words: bool = False
) -> list[str]:
    """Held-out text may have any share of unknown tokens, as it does beside a small Chinese corpus.

    For a language model over `words`, spaces stay and the punctuation around words goes, whatever the tokens.
    """
    return [line for path in paths for line in _respell(path, _read(path), tokenizer, held_out, words)]


def _read(path: Path) -> list[str]:
    if path.is_dir():
        if not (path / "text").is_file():
            raise UserError(f"{path}: this directory has no `text`; give a data directory or a text file")
        return _once_each(list(read_table(path / "text").items()))
    with open_bytes(path) as file:
        check_plain_text(path, start := file.peek())
        encoding = "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
        try:
            lines = [nfc(line).lstrip("\ufeff").strip() for line in io.TextIOWrapper(file, encoding)]
        except UnicodeDecodeError:
            raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    lines = list(filter(None, lines))
    if any("\0" in line for line in lines):
        raise UserError(f"{path}: it has a zero byte, so it is UTF-16 or not text; save it as UTF-8")
    if "\\data\\" in lines[:100]:
        raise UserError(f"{path}: this is an ARPA file, not text; to score a text with it, add --evaluate")
    if not _starts_with_ids(path, lines):
        return lines
    log.warning("%s: leaving out each line's first word, such as %s, as an id", path, lines[0].split()[0])
    return _once_each([(key, "".join(rest)) for key, *rest in (line.split(None, 1) for line in lines)])


def _starts_with_ids(path: Path, lines: list[str]) -> bool:
    """Ids are nearly all different, are not words of the text, and have a digit or a joining mark."""
    rows = [line.split() for line in lines[:LINES_TO_JUDGE]]
    ids = {row[0] for row in rows} - {word for row in rows for word in row[1:]}
    is_table = path.name == "text" and any(path.with_name(name).exists() for name in ("utt2spk", "wav.scp"))
    if is_table and len(ids) == len(rows) > 0:
        return True
    ids = {key for key in ids if re.search(r"[\d_]|\w-\w", key)}
    with_id = [row for row in rows if row[0] in ids]
    # Tables that were joined may repeat an id. A list of single words has no ids.
    varied, followed = 4 * len(ids) > len(rows), 2 * sum(len(row) > 1 for row in rows) > len(rows)
    return varied and followed and len(with_id) >= 0.9 * len(rows)


def _once_each(table: list[tuple[str, str]]) -> list[str]:
    """Speed-perturbed copies of an utterance count once."""
    return [text for _, text in dict.fromkeys((without_speed(key), text) for key, text in table)]


def _respell(path: Path, lines: list[str], tokenizer: Tokenizer, held_out: bool, words: bool) -> list[str]:
    counts = Counter(chain.from_iterable(map(str.split, lines)))
    del counts[START], counts[END]
    if not counts:
        raise UserError(f"{path}: it has no words; give text with a sentence a line")
    speller = Speller(tokenizer)
    forms = {word: Spelling(word) if word == UNKNOWN else speller.spell(word) for word in counts}
    most = MOST_UNSPELT_BY_WORD_TOKENS if speller.by_words else MOST_UNSPELT
    _check_lost(path, counts, forms, math.inf if held_out else most)
    spelt = {word: form.text for word, form in forms.items()}
    if not words:
        _check_case(path, "".join(text for text in spelt.values() if text != UNKNOWN), tokenizer)
    elif not speller.by_words:
        _check_divided(path, counts)
        spelt = {word: text.strip(SENTENCE_MARKS) for word, text in spelt.items()}
    if changed := [f"{word} as {text or 'nothing'}" for word, text in spelt.items() if text != word]:
        log.info("%s: in the model's case and punctuation, reading %s", path, name_some(changed, 3))
    spelt |= {START: "", END: ""}
    space = " " if words else speller.space
    sentences = (space.join(filter(None, map(spelt.__getitem__, line.split()))) for line in lines)
    if not (kept := list(filter(None, sentences))):
        raise UserError(f"{path}: it has only punctuation; give text with a sentence a line")
    return kept


def _check_lost(path: Path, counts: Counter[str], forms: dict[str, Spelling], most: float) -> None:
    lost: Counter[str] = Counter()
    for word, form in forms.items():
        for unit in form.lost:
            lost[unit] += counts[word] * len(unit)
    share = lost.total() / sum(len(word) * count for word, count in counts.items())
    names = name_some([unit if unit.isprintable() else ascii(unit) for unit, _ in lost.most_common()])
    fault = f"{path}: the model's tokens cannot spell {100 * share:.3g}% of the text, such as {names}"
    if share > most:
        raise UserError(f"{fault}; write the text as the model's transcripts are written")
    if lost:
        log.warning("%s; those become unknown tokens", fault)


def _check_divided(path: Path, counts: Counter[str]) -> None:
    sizes = {word: len(word) * count for word, count in counts.items()}
    phrases = list(filter(re.compile(_UNDIVIDED).search, counts))
    if 2 * sum(map(sizes.__getitem__, phrases)) > sum(sizes.values()):
        raise UserError(
            f"{path}: its words are not divided, as in {phrases[0][:LONGEST_WORD]}; put spaces between them, "
            "or make the language model over tokens"
        )


def _check_case(path: Path, letters: str, tokenizer: Tokenizer) -> None:
    """Tokens of both cases can spell text of one, but the model is unlikely to write such text."""
    pieces = "".join(piece for piece in tokenizer.pieces if not piece.startswith(("<", "[")))
    both = not (pieces.isupper() or pieces.islower()) and pieces.upper() != pieces.lower()
    if both and (letters.isupper() or letters.islower()):
        log.warning(
            "%s: the text is all in one case, and the model's tokens have both; unless the model writes just "
            "so, an LM over its tokens will do harm: give text with case and punctuation, or use --words",
            path,
        )
