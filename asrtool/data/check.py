"""A data directory's faults, and a summary of what it holds."""

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tqdm import tqdm

from asrtool.data.archives import matrix_shape, read_matrix
from asrtool.data.audio import AudioInfo, ReadOptions, inspect_audio
from asrtool.data.datadir import Utterance, read_sound_entries
from asrtool.data.parallel import try_utterances
from asrtool.errors import name_some

HISTOGRAM_EDGES = (0, 1, 2, 3, 5, 10, 15, 20, 30, 60, math.inf)
BAR_WIDTH = 40
FRAMES_AT_ONCE = 2**16


@dataclass
class Findings:
    utterances: list[Utterance]  # those whose lines are sound
    faults: list[str]
    seconds: list[float] = field(default_factory=list)
    rates: Counter[int] = field(default_factory=Counter)
    channels: Counter[int] = field(default_factory=Counter)
    bins: Counter[int] = field(default_factory=Counter)


def check_data_dir(path: Path, options: ReadOptions, tables_only: bool = False) -> Findings:
    faults: list[str] = []
    # A directory with no transcripts can be decoded, but one that has some should have all.
    utterances = read_sound_entries(path, faults, need_text=(path / "text").exists())
    found = Findings(utterances, faults)
    if not tables_only:
        _read_audio(found, options)
        _read_features(found, path)
    if not found.rates:
        found.seconds = [u.duration for u in utterances if u.duration is not None]
    return found


def _read_audio(found: Findings, options: ReadOptions) -> None:
    def decode(utterance: Utterance) -> AudioInfo:
        return inspect_audio(utterance, options, decode=True)

    with_audio = tqdm([u for u in found.utterances if u.audio], "Audio", disable=None, leave=False)
    for _, info in try_utterances(decode, with_audio, found.faults):
        found.seconds.append(info.seconds)
        found.rates[info.rate] += 1
        found.channels[info.channels] += 1


def _read_matrix(utterance: Utterance) -> tuple[int, int]:
    """Its shape, once every value has been read."""
    frames, bins = matrix_shape(utterance.features or "")
    for first in range(0, frames, FRAMES_AT_ONCE):
        read_matrix(utterance.features or "", slice(first, first + FRAMES_AT_ONCE))
    return frames, bins


def _read_features(found: Findings, path: Path) -> None:
    with_features = tqdm([u for u in found.utterances if u.features], "Features", disable=None, leave=False)
    examples: dict[int, str] = {}
    for utterance, (frames, bins) in try_utterances(_read_matrix, with_features, found.faults):
        if frames:
            found.bins[bins] += 1
            examples.setdefault(bins, utterance.id)
    if len(examples) > 1:
        widths = name_some([f"{bins} ({key})" for bins, key in examples.items()])
        found.faults.append(f"{path / 'feats.scp'}: widths differ: {widths}; make all features in one way")


def summary(found: Findings) -> str:
    texts = [u.text for u in found.utterances if u.text is not None]
    rows = {
        "utterances": str(len(found.utterances)),
        "speakers": str(len({u.speaker for u in found.utterances})),
        "transcripts": f"{len(texts)} ({texts.count('')} empty)" if texts else "none",
        "hours": f"{sum(found.seconds) / 3600:.3f}" if found.seconds else "unknown",
        "sample rates": _counts(found.rates, " Hz"),
        "channels": _counts(found.channels),
        "feature bins": _counts(found.bins),
    }
    if 0 < len(found.seconds) < len(found.utterances):
        rows["hours"] += f" (in the {len(found.seconds)} utterances of known length)"
    if found.seconds:
        least, median, most = np.percentile(found.seconds, [0, 50, 100])
        rows["seconds"] = f"shortest {least:.2f}, median {median:.2f}, longest {most:.2f}"
    lines = [f"{name:<13}{value}" for name, value in rows.items() if value]
    return "\n".join(lines + _histogram(found.seconds))


def _counts(counter: Counter[int], unit: str = "") -> str:
    return ", ".join(f"{value}{unit} ({count})" for value, count in counter.most_common())


def _histogram(seconds: list[float]) -> list[str]:
    if not seconds:
        return []
    counts, edges = np.histogram(seconds, HISTOGRAM_EDGES)
    used = np.flatnonzero(counts)
    lines = [""]
    for index in range(used[0], used[-1] + 1):
        low, high = edges[index : index + 2]
        label = f"{low:g}-{high:g} s" if high < math.inf else f"{low:g}+ s"
        bar = "#" * math.ceil(BAR_WIDTH * counts[index] / counts.max())
        lines.append(f"{label:>8} {counts[index]:>8} {bar}".rstrip())
    return lines
