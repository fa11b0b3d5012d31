"""From a corpus of any kind to checked data directories."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from tqdm import tqdm

from asrtool.audio import commands
from asrtool.audio.recordings import file_version
from asrtool.corpora.corpus import UNSPLIT, Corpus, Sets
from asrtool.corpora.splits import complete_splits
from asrtool.data.archives import matrix_shape
from asrtool.data.audio import ReadOptions, inspect_audio
from asrtool.data.datadir import Utterance
from asrtool.data.derived import check_not_input, write_derived_dir
from asrtool.data.parallel import settle_faults, try_utterances
from asrtool.errors import UserError, name_some
from asrtool.files import claim_output

logger = logging.getLogger(__name__)

_SYMBOL = re.compile(r"<[\w-]+>|\[[\w-]+\]")  # such as <noise>: kept as written


def prepare_corpus(
    kind: str,
    corpus: Corpus,
    data_root: Path,
    options: ReadOptions,
    split: bool | None = None,
    normalize: Callable[[str], str] | None = None,
) -> Sets:
    """Write `data_root/<set>`, and return the sets. Nothing is written until everything is checked."""
    sets = import_module(f"asrtool.corpora.{kind}").read(corpus)
    sets = {name: _checked(name, utterances, corpus.faults, options) for name, utterances in sets.items()}
    settle_faults(corpus.faults, options.skip_bad)
    if (empty := [name for name, utterances in sets.items() if not utterances]) or not sets:
        which = f" for {', '.join(empty)}" if sets else ""
        raise UserError(f"{corpus.path}: there are no usable utterances{which}; check the corpus")
    if normalize:
        sets = {name: [_normalized(u, normalize) for u in utterances] for name, utterances in sets.items()}
    if wordless := [u.id for utterances in sets.values() for u in utterances if u.text == ""]:
        logger.warning(f"{len(wordless)} transcripts are empty, which means silence: {name_some(wordless)}")

    origins = dict(corpus.origins)
    if (list(sets) == [UNSPLIT] and not origins) if split is None else split:
        sets, donor = complete_splits(sets)
        origins = {name: origins.get(name, origins[donor]) for name in sets} if origins else {}
    for name in sets:
        check_not_input(data_root / name, corpus.origins.values())
        claim_output(data_root / name, "prep")
    for name, utterances in sets.items():
        write_derived_dir(data_root / name, utterances, [origins[name]] if origins else [], "prep")
    return sets


def _normalized(utterance: Utterance, normalize: Callable[[str], str]) -> Utterance:
    if not utterance.text:
        return utterance
    words = (word if _SYMBOL.fullmatch(word) else normalize(word) for word in utterance.text.split())
    return replace(utterance, text=" ".join(" ".join(words).split()))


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
    if not commands.is_command(entry):
        return not os.path.exists(entry)
    known = commands.known_command(entry)
    return known is not None and not os.path.exists(known.file)


def _duration(utterance: Utterance, options: ReadOptions) -> float | None:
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
