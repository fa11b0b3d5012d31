"""From a corpus of any kind to checked data directories."""

import logging
import os
import re
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from tqdm import tqdm

from asrtool.audio import commands
from asrtool.audio.recordings import file_version
from asrtool.corpora.auto import OWN_KINDS, kind_of
from asrtool.corpora.copies import find_copies
from asrtool.corpora.corpus import UNSPLIT, Corpus, Sets
from asrtool.corpora.splits import deal, plan_splits, role
from asrtool.data.archives import matrix_shape
from asrtool.data.audio import ReadOptions, inspect_audio
from asrtool.data.datadir import Utterance, is_data_dir, read_sound_entries
from asrtool.data.derived import data_output, staged_data_dir
from asrtool.data.parallel import settle_faults, try_utterances
from asrtool.data.scp import file_of
from asrtool.errors import UserError, name_some
from asrtool.files import locked
from asrtool.text.normalize import drop_punctuation, fold_case, is_turkic

logger = logging.getLogger(__name__)

_SYMBOL = re.compile(r"<[\w-]+>|\[[\w-]+\]")  # such as <noise>: kept as written
_UNDECODED = re.compile("[\udc80-\udcff]")  # how Python holds the bytes of a name that is not UTF-8


def prepare_corpus(
    kind: str,
    corpus: Corpus,
    data_root: Path,
    options: ReadOptions,
    split: bool | None = None,
    normalize: bool = False,
    overwrite: bool = False,
) -> Sets:
    """Write `data_root/<set>`, and return the sets. No table is written until everything is checked."""
    sets = _read(kind, corpus, options.skip_bad)
    if split is None:
        split = list(sets) == [UNSPLIT] and not corpus.origins
    donor, parts = plan_splits(list(sets)) if split else ("", {})
    outputs = {
        name: data_output(data_root / name, "prep", overwrite, corpus.origins.values())
        for name in [*parts.values(), *(name for name in sets if name != donor)]
    }

    sets = {name: _checked(name, utterances, corpus.faults, options) for name, utterances in sets.items()}
    settle_faults(corpus.faults, options.skip_bad)
    if empty := [name for name, utterances in sets.items() if not utterances]:
        raise UserError(
            f"{corpus.path}: there are no usable utterances for {', '.join(empty)}; check the corpus"
        )
    if normalize:
        sets = _normalized(sets)
    if wordless := [u.id for utterances in sets.values() for u in utterances if u.text == ""]:
        logger.warning(f"{len(wordless)} transcripts are empty, which means silence: {name_some(wordless)}")
    copies = find_copies([u for part in sets.values() for u in part]) if len(outputs) > 1 else []

    # Sets that two runs dealt must not be mixed, and a full disk must leave all the old ones.
    with locked(data_root / ".in-use"), ExitStack() as staged:
        if parts:
            earlier = {role: _earlier(data_root / name) for role, name in parts.items()}
            originals = {u.id: group[0].id for group in copies for u in group}
            dealt = deal(sets.pop(donor), earlier, originals)
            sets = {parts[role]: utterances for role, utterances in dealt.items()} | sets
        for name, utterances in sets.items():
            origin = corpus.origins.get(name if name not in parts.values() else donor)
            staged.enter_context(staged_data_dir(outputs[name], utterances, [origin] if origin else []))
    _report_leaks(sets, copies)
    return sets


def _read(kind: str, corpus: Corpus, skip_bad: bool) -> Sets:
    try:
        sets: Sets = import_module(f"asrtool.corpora.{kind}").read(corpus)
        if not any(sets.values()):
            settle_faults(corpus.faults, skip_bad)
            raise UserError(f"{corpus.path}: there are no usable utterances; check the corpus")
    except UserError as error:
        if kind in OWN_KINDS and (likely := kind_of(corpus.path)) not in (kind, "folder"):
            raise UserError(f"{error}\nIt looks like a corpus for `asrtool prep {likely}`") from None
        raise
    return sets


def _earlier(directory: Path) -> list[Utterance]:
    return read_sound_entries(directory, faults=[]) if is_data_dir(directory) else []


def _report_leaks(sets: Sets, copies: list[list[Utterance]]) -> None:
    homes = defaultdict(list)
    for name, utterances in sets.items() if copies else ():
        for u in utterances:
            homes[u.id, u.audio].append(name)
    leaks = []
    for group in copies:
        places = {role(name): f"{u.id} in {name}" for u in group for name in homes[u.id, u.audio]}
        if "train" in places and (held_out := places.get("test") or places.get("dev")):
            leaks.append(f"{held_out} is {places['train']}")
    if leaks:
        logger.warning(
            f"{len(leaks)} held-out utterances have the same audio as one in training; "
            f"remove one of each pair: {name_some(leaks, 20)}"
        )


def _normalized(sets: Sets) -> Sets:
    """By the rules of `score --normalize`, so that what a model learns to write is what is scored."""
    turkic = is_turkic(u.text or "" for utterances in sets.values() for u in utterances)

    def normalize(text: str) -> str:
        words = (w if _SYMBOL.fullmatch(w) else drop_punctuation(fold_case(w, turkic)) for w in text.split())
        return " ".join(" ".join(words).split())

    return {
        name: [replace(u, text=u.text and normalize(u.text)) for u in part] for name, part in sets.items()
    }


def _checked(
    name: str, utterances: list[Utterance], faults: list[str], options: ReadOptions
) -> list[Utterance]:
    """The utterances that can be read, with their real durations."""
    repeated = {key for key, count in Counter(u.id for u in utterances).items() if count > 1}
    for key in sorted(repeated):
        files = " and ".join(u.audio or "" for u in utterances if u.id == key)
        faults.append(f"{files} have the same id, {key}; remove or rename one")
    utterances = [u for u in utterances if u.id not in repeated]
    if utterances and all(u.features and u.audio and _is_absent(u.audio) for u in utterances):
        logger.warning(f"{name}: none of the audio is here, so only the features are kept")
        utterances = [replace(u, audio=None) for u in utterances]
    progress = tqdm(utterances, name, disable=None, leave=False)
    timed = try_utterances(lambda u: _duration(u, options), progress, faults)
    return [replace(u, duration=seconds) for u, seconds in timed]


def _is_absent(entry: str) -> bool:
    file = file_of(entry)
    return file is not None and not os.path.exists(file)


def _duration(utterance: Utterance, options: ReadOptions) -> float | None:
    if _UNDECODED.search(utterance.audio or ""):
        raise UserError(f"{utterance.audio}: this path is not UTF-8, so wav.scp cannot hold it; rename it")
    if utterance.features:
        matrix_shape(utterance.features)
    if utterance.audio and not commands.is_command(utterance.audio):
        return inspect_audio(utterance, options).seconds
    # Commands are slow, and `feats` runs them anyway.
    if utterance.audio and not options.allow_commands:
        known = commands.known_command(utterance.audio)
        commands.check_allowed(utterance.audio, allowed=known is not None)
        file_version(known.file if known else "")
    return utterance.duration
