"""The file of `score --map`: `word replacement...` lines."""

import re
from dataclasses import dataclass
from pathlib import Path

from asrtool.data.tables import read_lines
from asrtool.errors import raise_faults
from asrtool.text.normalize import drop_punctuation, fold_case, nfc

# Other formats put a sign between a word and its replacement, where it would be read as a part of either.
_SEPARATOR = r"""(?x)
      \S \s* (?: [;|=→，；] | -> | (?<!\d), | ,(?!\d) ) \s* \S  # too,two and too => two, but not 1,000
    | \S: \s | ^ \S*[^\s\d] : \S+ $                             # too: two and too:two, but not 10:30
    | \s [-–—>/#:]+ \s                                          # too - two, and a comment after the words
    | ^ " \S .* "                                               # "too" "two"
"""
_TAG = r"<\S+>|\[\S+\]"  # such as <lang=en>, which is one word whatever it holds


@dataclass(frozen=True)
class WordMap:
    name: str
    replacements: dict[str, str]

    @classmethod
    def read(cls, path: Path, case_sensitive: bool) -> "WordMap":
        replacements: dict[str, str] = {}
        faults = []
        for number, line in enumerate(map(str.strip, read_lines(path)), 1):
            if not line:
                continue
            word, *others = (nfc(line) if case_sensitive else fold_case(line)).split()
            replacement = " ".join(others)
            if fault := _fault_in(line):
                faults.append(f"{path}:{number}: `{line}` {fault}")
            elif replacements.setdefault(word, replacement) != replacement:
                faults.append(f"{path}:{number}: {word} is also mapped on an earlier line; remove one")
        raise_faults(faults)
        return cls(path.name, replacements)

    def apply(self, text: str, normalize: bool) -> str:
        words = []
        for word in text.split():
            if word in self.replacements or not normalize:
                words.append(word)
            else:
                # `uh-huh,` is mapped whole if it can be, or else in the parts that its punctuation leaves.
                bare = word.rstrip(".,;:?!")
                words += [bare] if bare in self.replacements else drop_punctuation(word).split()
        return " ".join(self.replacements.get(word, word) for word in words)


def _fault_in(line: str) -> str | None:
    if re.search(_SEPARATOR, re.sub(_TAG, "tag", line)):
        return "is not `word replacement...`; put only spaces between them, as in `too two`"
    columns = re.split("\t+", line)
    if len(columns) > 2:
        return "has more than two columns; keep only the word and its replacement"
    if len(columns) == 2 and len(columns[0].split()) > 1:
        return "maps several words, and only single ones can be; swap the columns, as in `gonna going to`"
    return None
