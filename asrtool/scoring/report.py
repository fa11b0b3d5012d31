"""report.html: one page that needs no server and no network."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from asrtool.scoring.clips import Clip
from asrtool.scoring.costs import CORRECT, DELETION, INSERTION, SUBSTITUTION, Step
from asrtool.scoring.scores import ScoredSystem, Totals
from asrtool.scoring.summary import SIGNIFICANT, Summary, format_p, too_few_to_test
from asrtool.text.scripts import CJK, UNSPACED

MOST_SPEAKERS = 200
MOST_CONFUSIONS = 50


class Bars(NamedTuple):
    """A row of a chart, with a bar for each system."""

    name: str
    utterances: int
    totals: list[Totals]


class Subset(NamedTuple):
    """A choice of the Show menu: the utterances whose amount is not zero, the largest amount first."""

    label: str
    order: str  # what the Sort menu calls that order
    amounts: list[int]

    @property
    def size(self) -> int:
        return sum(map(bool, self.amounts))


def format_report(
    reference: str,
    systems: Sequence[ScoredSystem],
    summaries: Sequence[Summary],
    speakers: Mapping[str, str],
    clips: Mapping[str, Clip],
) -> str:
    names = short_names([system.name for system in systems])
    unit = systems[0].rules.unit
    joiner = " " if unit in ("word", "mixed") else ""
    utterances = _utterances(systems, speakers, clips, joiner)
    subsets = _subsets(utterances, names)
    by_speaker = _chart(systems, lambda key, _: speakers[key]) if speakers else []
    by_length = _chart(systems, lambda _, length: _length_range(length))
    data = {
        "unit": unit,
        "joiner": joiner,
        "tokenName": {"word": "words", "mixed": "tokens"}.get(unit, "characters"),
        "unspaced": UNSPACED + (CJK if unit == "mixed" else ""),
        "names": names,
        "utterances": utterances,
        "subsets": {key: subset._asdict() for key, subset in subsets.items()},
    }
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html").render(
        reference=short_names([reference])[0],
        names=names,
        summaries=summaries,
        totals=[system.totals for system in systems],
        tokens=data["tokenName"],
        utterance_count=len(utterances),
        subsets=subsets,
        speaker_count=len(by_speaker),
        by_speaker=sorted(by_speaker, key=lambda bars: (-bars.totals[0].rate, bars.name))[:MOST_SPEAKERS],
        by_length=sorted(by_length, key=lambda bars: int(bars.name.partition("–")[0])),
        confusions={kind: _commonest(systems, kind) for kind in (SUBSTITUTION, DELETION, INSERTION)},
        embedded=sum(clip.url.startswith("data:") for clip in clips.values()),
        playable=len(clips),
        significant=SIGNIFICANT,
        format_p=format_p,
        too_few_to_test=too_few_to_test,
        # With no "<" in it, a transcript cannot end the script element that holds it.
        data=json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c"),
    )


def short_names(paths: Sequence[str]) -> list[str]:
    """What tells the paths apart: `a` and `b`, for exp/a/decode/text and exp/b/decode."""
    whole = [Path(path).absolute() for path in paths]
    parts = [(path.parent if path.name == "text" else path).parts for path in whole]
    while len(set(parts)) > 1 and len({path[-1] for path in parts}) == 1:
        parts = [path[:-1] for path in parts]
    for length in range(1, max(map(len, parts))):
        names = ["/".join(path[-length:]) for path in parts]
        if len(set(names)) == len(set(parts)):
            return names
    return list(paths)


def _length_range(length: int) -> str:
    """1–2, 3–4, 5–8, 9–16 and so on."""
    top = max(2, 1 << (length - 1).bit_length())
    return f"{top // 2 + 1 if top > 2 else 1}–{top}" if length else "0"


def _chart(systems: Sequence[ScoredSystem], name_of: Callable[[str, int], str]) -> list[Bars]:
    """Pool the utterances under the name that their id and reference length give."""
    groups = [
        system.group(name_of(key, counts[0]) for key, counts in zip(system.ids, system.counts, strict=True))
        for system in systems
    ]
    rows = {name: [group.get(name, []) for group in groups] for name in set().union(*groups)}
    return [Bars(name, max(map(len, row)), list(map(Totals.of, row))) for name, row in rows.items()]


def _commonest(systems: Sequence[ScoredSystem], kind: str) -> list[tuple[Step, list[int]]]:
    pooled = sum((system.confusions for system in systems), Counter())
    steps = sorted((step for step in pooled if step[0] == kind), key=lambda step: (-pooled[step], step))
    return [(step, [system.confusions[step] for system in systems]) for step in steps[:MOST_CONFUSIONS]]


def _utterances(
    systems: Sequence[ScoredSystem], speakers: Mapping[str, str], clips: Mapping[str, Clip], joiner: str
) -> list[dict[str, Any]]:
    """What the page lists. `results` holds None for a system that lacks the utterance."""
    results: dict[str, list[Any]] = {}
    for index, system in enumerate(systems):
        for key, counts, steps in zip(system.ids, system.counts, system.alignments, strict=True):
            result = {"total": counts[0], "errors": Totals(*counts).errors, "packed": _pack(steps, joiner)}
            results.setdefault(key, [None] * len(systems))[index] = result
    return [
        {"id": key, "speaker": speakers.get(key, ""), "clip": clips.get(key), "results": results[key]}
        for key in sorted(results)
    ]


def _pack(steps: Sequence[Step], joiner: str) -> list[str | Step]:
    """Each correct stretch as one string, and each other step as it is."""
    packed: list[str | Step] = []
    for correct, run in groupby(steps, key=lambda step: step[0] == CORRECT and step[1] == step[2]):
        stretch = list(run)
        packed += [joiner.join(step[1] for step in stretch)] if correct else stretch
    return packed


def _subsets(utterances: Sequence[dict[str, Any]], names: Sequence[str]) -> dict[str, Subset]:
    """The keys number the systems from 1, as the page does."""
    results = [utterance["results"] for utterance in utterances]  # [utterances, systems]
    in_all = [sum(result["errors"] for result in row if result) for row in results]
    subsets = {"errors": Subset("with errors", "most errors", in_all)}
    for index, name in enumerate(names if len(names) > 1 else []):
        own = [row[index]["errors"] if row[index] else 0 for row in results]
        subsets[f"errors-{index + 1}"] = Subset(f"with errors in {name}", "most errors", own)
    for index, name in enumerate(names[1:], 1):
        more = [row[index]["errors"] - row[0]["errors"] if row[index] and row[0] else 0 for row in results]
        for verdict, sign in ("worse", 1), ("better", -1):
            label = f"where {name} is {verdict} than {names[0]}"
            amounts = [max(sign * difference, 0) for difference in more]
            subsets[f"{verdict}-{index + 1}"] = Subset(label, "largest difference", amounts)
    return subsets
