"""report.html: one page that needs no server and no network."""

import json
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from asrtool.scoring.clips import Clip
from asrtool.scoring.costs import CORRECT, DELETION, INSERTION, SUBSTITUTION, Step
from asrtool.scoring.scores import Score, Totals
from asrtool.scoring.summary import Summary

MOST_SPEAKERS = 200
MOST_CONFUSIONS = 50
FEW_BLOCKS = 10  # the bootstrap's interval is too narrow with fewer speakers or utterances than this


class Bars(NamedTuple):
    """A row of a chart, with a bar for each system."""

    name: str
    utterances: int
    totals: list[Totals]


def format_report(
    reference: str,
    scores: Sequence[Score],
    summaries: Sequence[Summary],
    speakers: Mapping[str, str],
    clips: Mapping[str, Clip],
) -> str:
    reference, *names = _short_names([reference, *(score.name for score in scores)])
    by_speaker = _chart(scores, lambda key, _: speakers[key]) if speakers else []
    by_length = _chart(scores, lambda _, length: _length_range(length))
    joiner = " " if scores[0].rules.unit in ("word", "mixed") else ""
    data = {"joiner": joiner, "utterances": _utterances(scores, speakers, clips, joiner)}
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html").render(
        reference=reference,
        names=names,
        summaries=summaries,
        totals=[score.totals for score in scores],
        tokens={"word": "words", "mixed": "tokens"}.get(scores[0].rules.unit, "characters"),
        few_blocks=FEW_BLOCKS,
        speaker_count=len(by_speaker),
        by_speaker=sorted(by_speaker, key=lambda bars: (-bars.totals[0].rate, bars.name))[:MOST_SPEAKERS],
        by_length=sorted(by_length, key=lambda bars: int(bars.name.partition("–")[0])),
        confusions={kind: _commonest(scores, kind) for kind in (SUBSTITUTION, DELETION, INSERTION)},
        embedded=sum(clip.url.startswith("data:") for clip in clips.values()),
        playable=len(clips),
        # With no "<" in it, a transcript cannot end the script element that holds it.
        data=json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _short_names(names: Sequence[str]) -> list[str]:
    """Paths without the folders that all of them share."""
    paths = [Path(name).absolute() for name in names]
    shared = os.path.commonpath([path.parent for path in paths])
    return list(names) if shared == os.sep else [str(path.relative_to(shared)) for path in paths]


def _length_range(length: int) -> str:
    """1–2, 3–4, 5–8, 9–16 and so on."""
    top = max(2, 1 << (length - 1).bit_length())
    return f"{top // 2 + 1 if top > 2 else 1}–{top}" if length else "0"


def _chart(scores: Sequence[Score], name_of: Callable[[str, int], str]) -> list[Bars]:
    """Pool the utterances under the name that their id and reference length give."""
    groups = [
        score.group(name_of(key, counts[0]) for key, counts in zip(score.ids, score.counts, strict=True))
        for score in scores
    ]
    rows = {name: [group.get(name, []) for group in groups] for name in set().union(*groups)}
    return [Bars(name, max(map(len, row)), list(map(Totals.of, row))) for name, row in rows.items()]


def _commonest(scores: Sequence[Score], kind: str) -> list[tuple[Step, list[int]]]:
    pooled = sum((score.confusions for score in scores), Counter())
    steps = sorted((step for step in pooled if step[0] == kind), key=lambda step: (-pooled[step], step))
    return [(step, [score.confusions[step] for score in scores]) for step in steps[:MOST_CONFUSIONS]]


def _utterances(
    scores: Sequence[Score], speakers: Mapping[str, str], clips: Mapping[str, Clip], joiner: str
) -> list[dict[str, Any]]:
    """What report.js lists. `results` holds null for a system that lacks the utterance."""
    results: dict[str, list[Any]] = {}
    for system, score in enumerate(scores):
        for key, counts, steps in zip(score.ids, score.counts, score.alignments, strict=True):
            result = {"total": counts[0], "errors": Totals(*counts).errors, "parts": _parts(steps, joiner)}
            results.setdefault(key, [None] * len(scores))[system] = result
    return [
        {"id": key, "speaker": speakers.get(key, ""), "clip": clips.get(key), "results": results[key]}
        for key in sorted(results)
    ]


def _parts(steps: Sequence[Step], joiner: str) -> list[str | Step]:
    """Each correct stretch as one string, and each other step as it is."""
    parts: list[str | Step] = []
    for correct, run in groupby(steps, key=lambda step: step[0] == CORRECT and step[1] == step[2]):
        stretch = list(run)
        parts += [joiner.join(step[1] for step in stretch)] if correct else stretch
    return parts
