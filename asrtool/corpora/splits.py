"""Holding out dev and test sets, the same way on every run and machine."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable

from asrtool.corpora.corpus import SET_NAMES, Sets
from asrtool.data.datadir import Utterance
from asrtool.data.derived import shuffle_key
from asrtool.errors import UserError

logger = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 2500
MOST_OVERSHOOT = 1.5


def role(name: str) -> str | None:
    """train, dev or test, for a set with a name such as `dev-clean` or `eval_other`."""
    return SET_NAMES.get(re.split("[^a-z]", name.lower())[0])


def complete_splits(sets: Sets) -> tuple[Sets, str]:
    """Add whichever of dev and test is missing. Also gives the set that they were taken from."""
    donor = min((name for name in sets if role(name) == "train" or len(sets) == 1), default=None)
    if donor is None:
        raise UserError(f"none of the sets {', '.join(sets)} is for training; name one of them train")
    others = {name: utterances for name, utterances in sets.items() if name != donor}
    missing = [name for name in ("dev", "test") if name not in map(role, others)]
    rest, held_out = hold_out(sets[donor], missing) if missing else (sets[donor], {})
    return {donor if others else "train": rest, **held_out, **others}, donor


def hold_out(utterances: list[Utterance], names: list[str]) -> tuple[list[Utterance], Sets]:
    """The utterances that remain, and a set of about a tenth of them for each name."""
    group = _grouping(utterances, len(names) + 1)
    sizes = Counter(map(group, utterances))
    wanted = min(max(1, round(HELD_OUT_SHARE * len(utterances))), MOST_HELD_OUT)
    free = sorted(sizes, key=shuffle_key)
    free.remove(max(free, key=sizes.__getitem__))  # the largest always trains
    homes: dict[str, str] = {}
    for done, name in enumerate(names, 1):
        chosen = _fill(free, sizes, wanted)[: len(free) - (len(names) - done)]  # leave one for each later set
        homes |= dict.fromkeys(chosen, name)
        free = [key for key in free if key not in homes]
    held_out = {name: [u for u in utterances if homes.get(group(u)) == name] for name in names}
    return [u for u in utterances if group(u) not in homes], held_out


def _fill(free: list[str], sizes: Counter[str], wanted: int) -> list[str]:
    """Groups with about `wanted` utterances in all."""
    chosen, size = [], 0
    for key in free:
        if size < wanted and size + sizes[key] <= MOST_OVERSHOOT * wanted:
            chosen.append(key)
            size += sizes[key]
    # A few stray utterances are no test set, so take the smallest group that was too large.
    if size < wanted / 2 and (larger := [key for key in free if key not in chosen]):
        return [min(larger, key=sizes.__getitem__)]
    return chosen


def _person(speaker: str) -> str:
    """One name for `Bo`, `BO` and `Bo.`, whom a typed sheet must not put on both sides."""
    return unicodedata.normalize("NFKC", speaker).casefold().rstrip(".")


def _grouping(utterances: list[Utterance], least: int) -> Callable[[Utterance], str]:
    """What must stay on one side of a split: a speaker, or else a recording, or else an utterance."""

    def voice(u: Utterance) -> str:
        return _person(u.speaker) if u.speaker != u.id else u.recording or u.id

    for group in (voice, lambda u: u.recording or u.id, lambda u: u.id):
        if len(set(map(group, utterances))) >= least:
            if group is not voice:
                logger.warning(
                    f"there are fewer than {least} speakers, so the sets share them, "
                    "and error rates will not tell how new speakers fare"
                )
            return group
    raise UserError(f"{len(utterances)} utterances are too few to split; add more, or use --no-split")
