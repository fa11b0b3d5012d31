"""Holding out dev and test sets that stay put as a corpus grows.

A speaker's name draws a lot, which is the same whoever else there is. What an earlier run dealt stays where
it is. The others matter only where the lots would leave a set empty, or far too large.
"""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from asrtool.corpora.corpus import SET_NAMES, Sets
from asrtool.data.datadir import Utterance
from asrtool.data.derived import shuffle_key
from asrtool.errors import UserError, name_some

logger = logging.getLogger(__name__)

LOTS = ("test", "dev", *["train"] * 8)
LARGEST_SHARE, MOST_HELD_OUT = 1 / 3, 2500
SMALLEST_SHARE, ENOUGH_HELD_OUT = 1 / 40, 100

Grouping = Callable[[Utterance], str]


@dataclass
class _Group:
    """Utterances that stay on one side of a split."""

    key: str
    earlier: str | None  # its set in an earlier run
    home: str
    utterances: list[Utterance] = field(default_factory=list)


def role(name: str) -> str | None:
    """train, dev or test, for a set with a name such as `dev-clean` or `eval_other`."""
    return SET_NAMES.get(re.split("[^a-z]", name.lower())[0])


def plan_splits(names: list[str]) -> tuple[str, dict[str, str]]:
    """The set to divide, and the sets to make of it, by role: train, and whichever others are missing."""
    donor = min((name for name in names if role(name) == "train" or len(names) == 1), default=None)
    if donor is None:
        raise UserError(f"none of the sets {', '.join(names)} is for training; name one of them train")
    others = [name for name in names if name != donor]
    missing = {name: name for name in ("dev", "test") if name not in map(role, others)}
    return donor, {"train": donor if others else "train", **missing}


def deal(utterances: list[Utterance], earlier: Sets, originals: Mapping[str, str]) -> Sets:
    """Divide the utterances among the roles in `earlier`, which gives what each had before, if anything.

    `originals` gives, for the id of an utterance whose audio is a copy, the id of the first with that audio.
    """
    groups = _groups(utterances, earlier, _grouping(utterances, len(earlier), originals))
    most = min(LARGEST_SHARE * len(utterances), MOST_HELD_OUT)
    least = min(SMALLEST_SHARE * len(utterances), ENOUGH_HELD_OUT)
    for name in earlier:
        size = sum(len(group.utterances) for group in groups if group.home == name)
        for group in groups:
            drawn = not group.earlier and name != "train" and _lot(group.key) == name
            if drawn and size + len(group.utterances) <= most:
                group.home, size = name, size + len(group.utterances)
    for name in earlier:
        _top_up(name, groups, least, most)
    sets = {name: [u for group in groups if group.home == name for u in group.utterances] for name in earlier}
    _report_shared_speakers(sets)
    return sets


def _lot(key: str) -> str:
    return LOTS[int.from_bytes(shuffle_key(key)) % len(LOTS)]


def _groups(utterances: list[Utterance], earlier: Sets, key_of: Grouping) -> list[_Group]:
    """In random order, each in its earlier set or else in train."""
    was: dict[Hashable, str] = {
        mark: name for name, part in earlier.items() for u in part for mark in _marks(u)
    }
    homes = {u.id: next((was[mark] for mark in _marks(u) if mark in was), None) for u in utterances}
    homes_of_key = defaultdict(set)
    for name, part in earlier.items():
        for u in (*part, *(u for u in utterances if homes[u.id] == name)):
            homes_of_key[key_of(u)].add(name)
    groups: dict[tuple[str, str | None], _Group] = {}
    for u in utterances:
        # A new utterance joins its group. If the sets share that, it trains.
        known = homes_of_key[key := key_of(u)]
        home = homes[u.id] or ("train" if len(known) > 1 else min(known, default=None))
        groups.setdefault((key, home), _Group(key, home, home or "train")).utterances.append(u)
    return sorted(groups.values(), key=lambda group: (shuffle_key(group.key), group.home))


def _marks(utterance: Utterance) -> list[Hashable]:
    """It is known again by its names, though its file has moved, or by its file, though it was renamed."""
    audio = (utterance.audio or utterance.features, utterance.start, utterance.channel)
    return [(utterance.id, utterance.speaker), audio] if audio[0] else [(utterance.id, utterance.speaker)]


def _top_up(name: str, groups: list[_Group], least: float, most: float) -> None:
    """Give one more group to a set that has next to nothing. Every other set keeps its largest."""
    size = sum(len(group.utterances) for group in groups if group.home == name)
    if size >= least:
        return
    largest = {group.home: group for group in sorted(groups, key=lambda group: len(group.utterances))}
    spare = [group for group in groups if group.home != name and group is not largest[group.home]]
    if size:
        spare = [g for g in spare if not g.earlier and g.home == "train" and size + len(g.utterances) <= most]

    def cost(group: _Group) -> tuple[bool, bool, float]:
        total = size + len(group.utterances)
        return group.earlier is not None, group.home != "train", max(least / total, total / most, 1)

    if spare:
        chosen = min(spare, key=cost)
        chosen.home = name
        if chosen.earlier:
            logger.warning(
                f"{chosen.key} moves from {chosen.earlier} to {name}, which would be empty; "
                "train again before you score"
            )


def _voice(utterance: Utterance) -> str | None:
    """Its speaker or, where speakers are unknown, its recording."""
    if utterance.speaker == utterance.id:
        return utterance.recording
    # One name for `Bo`, `BO` and `Bo.`, whom a typed sheet must not put on both sides.
    return unicodedata.normalize("NFKC", utterance.speaker).casefold().rstrip(".")


def _grouping(utterances: list[Utterance], least: int, originals: Mapping[str, str]) -> Grouping:
    """What must stay on one side of a split: a speaker, or else a recording, or else an utterance."""

    def clip(u: Utterance) -> str:
        return originals.get(u.id, u.id)

    for grouping in (lambda u: _voice(u) or clip(u), lambda u: u.recording or clip(u), clip, lambda u: u.id):
        if len(set(map(grouping, utterances))) >= least:
            return grouping
    raise UserError(f"{len(utterances)} utterances are too few to split; add more, or use --no-split")


def _report_shared_speakers(sets: Sets) -> None:
    counts = Counter(name for part in sets.values() for name in {_voice(u) or u.id for u in part})
    if shared := sorted(name for name, count in counts.items() if count > 1):
        cause = (
            f"there are fewer than {len(sets)} speakers, so the sets share them"
            if len(counts) < len(sets)
            else f"the sets of an earlier run share {name_some(shared)} (delete them to deal afresh)"
        )
        logger.warning(f"{cause}, and error rates will not tell how new speakers fare")
