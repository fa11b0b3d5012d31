"""sclite's markup: `{ alternatives / that may nest / @ }`, `(optional)` words and `word;tags`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from asrtool.errors import UserError

NULL_WORD = "@"
MOST_PATHS = 32
_WORD = re.compile(r"\s*(\{|\S+)")
_WORD_IN_BRACES = re.compile(r"\s*([{/}]|[^\s{/}]+)")
_TAGS = re.compile(r"(?<=[^\\]);.*")


@dataclass(frozen=True)
class Skippable:
    """A token that is correct when the other side leaves it out."""

    token: str


@dataclass(frozen=True)
class Choice:
    alternatives: tuple[tuple["Item", ...], ...]


Item = str | Skippable | Choice


class Network(tuple[Item, ...]):
    """A transcript that holds markup. One without is a plain sequence of tokens."""


def few_paths(items: Sequence[Item]) -> list[list[str]]:
    """Every way to read the items. Empty if there are many, or if one holds an optional word."""
    paths: list[list[str]] = [[]]
    for item in items:
        if isinstance(item, str):
            for path in paths:
                path.append(item)
            continue
        endings = [few_paths(choice) for choice in item.alternatives] if isinstance(item, Choice) else [[]]
        paths = [path + ending for path in paths for choice in endings for ending in choice]
        if not all(endings) or len(paths) > MOST_PATHS:
            return []
    return paths


def may_hold_markup(text: str) -> bool:
    return "{" in text or "(" in text or ";" in text or NULL_WORD in text


def parse_markup(text: str, split: Callable[[str], Sequence[str]], as_sclite: bool) -> Sequence[Item]:
    """Read the markup, and make the words between it into tokens with `split`.

    Brackets and a semicolon that ends a word are also punctuation, so only `as_sclite` reads them as markup.
    """
    groups: list[list[list[Item]]] = [[[]]]  # the alternatives so far, of the whole and of each open brace
    words: list[str] = []  # those since the last markup, split together because a number may span them
    position = 0
    while match := (_WORD if len(groups) == 1 else _WORD_IN_BRACES).match(text, position):
        word, position = match[1], match.end()
        if word not in (("{", NULL_WORD) if len(groups) == 1 else ("{", "/", "}", NULL_WORD)):
            word = _without_tags(word, as_sclite)
            if not (as_sclite and len(word) > 2 and word[0] == "(" and word[-1] == ")"):
                words.append(word)
                continue
        groups[-1][-1] += split(" ".join(words))
        words.clear()
        if word == "{":
            groups.append([[]])
        elif word == "/":
            groups[-1].append([])
        elif word == "}":
            choice = Choice(tuple(map(tuple, groups.pop())))
            groups[-1][-1].append(choice)
        elif word == NULL_WORD:
            groups[-1][-1].append(Choice(((),)))
        else:
            groups[-1][-1] += map(Skippable, split(word[1:-1]))
    if len(groups) > 1:
        raise UserError("a { is never closed; write alternatives as { a / b / @ }")
    items = [*groups[0][0], *split(" ".join(words))]
    return items if all(isinstance(item, str) for item in items) else Network(items)


def _without_tags(word: str, as_sclite: bool) -> str:
    if ";" in word and (as_sclite or ";" in word[:-1]):
        return _TAGS.sub("", word).replace("\\;", ";")
    return word
