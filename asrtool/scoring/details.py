"""The files of `score --out`. Each holds every system, so that a new run leaves nothing of the last."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence

from asrtool.scoring.clips import Clip
from asrtool.scoring.costs import CORRECT, DELETION, INSERTION, SUBSTITUTION, Step
from asrtool.scoring.report import format_report
from asrtool.scoring.scores import ScoredSystem, Totals
from asrtool.scoring.summary import Summary, format_json, format_lines
from asrtool.text.scripts import display_width

FILES = (
    "summary.txt",
    "summary.json",
    "speakers.csv",
    "utterances.csv",
    "errors.csv",
    "alignments.txt",
    "report.html",
)
COUNT_COLUMNS = ("rate", "errors", "total", "sub", "del", "ins")
KIND_NAMES = {SUBSTITUTION: "sub", DELETION: "del", INSERTION: "ins"}
LINE_WIDTH = 120


def format_details(
    reference: str,
    systems: Sequence[ScoredSystem],
    summaries: Sequence[Summary],
    speakers: Mapping[str, str],
    clips: Mapping[str, Clip],
) -> dict[str, str]:
    """The contents of each of `FILES`."""
    contents = (
        format_lines(summaries),
        format_json(summaries),
        _format_csv(_speaker_rows(systems, speakers)),
        _format_csv(_utterance_rows(systems, speakers)),
        _format_csv(_error_rows(systems)),
        "".join(_alignment_blocks(systems)),
        format_report(reference, systems, summaries, speakers, clips),
    )
    return dict(zip(FILES, contents, strict=True))


def _format_csv(rows: Iterable[Sequence[object]]) -> str:
    def as_text(cell: object) -> object:
        # A spreadsheet would run these as formulas. The apostrophe marks a cell as text.
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")) else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    return text.getvalue()


def _count_cells(totals: Totals) -> list[float]:
    return [round(value, 2) for value in totals.as_dict().values()]


def _speaker_rows(systems: Sequence[ScoredSystem], speakers: Mapping[str, str]) -> Iterator[Sequence[object]]:
    yield "system", "speaker", "utterances", *COUNT_COLUMNS
    for system in systems:
        for speaker, counts in sorted(system.group(speakers.get(key, key) for key in system.ids).items()):
            yield system.name, speaker, len(counts), *_count_cells(Totals.of(counts))


def _utterance_rows(
    systems: Sequence[ScoredSystem], speakers: Mapping[str, str]
) -> Iterator[Sequence[object]]:
    yield "system", "utterance", "speaker", *COUNT_COLUMNS, "reference", "hypothesis"
    for system in systems:
        for key, counts, *texts in sorted(
            zip(system.ids, system.counts, system.references, system.hypotheses, strict=True)
        ):
            yield system.name, key, speakers.get(key, key), *_count_cells(Totals(*counts)), *texts


def _error_rows(systems: Sequence[ScoredSystem]) -> Iterator[Sequence[object]]:
    yield "system", "kind", "count", "reference", "hypothesis"
    for system in systems:
        for (kind, said, heard), count in sorted(
            system.confusions.items(), key=lambda item: (-item[1], item[0])
        ):
            yield system.name, KIND_NAMES[kind], count, said, heard


def _alignment_blocks(systems: Sequence[ScoredSystem]) -> Iterator[str]:
    for system in systems:
        yield f"# {system.name}\n\n"
        for key, counts, steps in sorted(zip(system.ids, system.counts, system.alignments, strict=True)):
            heading = "{errors} / {total}, {ins} ins, {del} del, {sub} sub".format_map(
                Totals(*counts).as_dict()
            )
            yield f"{key} [ {heading} ]\n{format_alignment(steps)}\n"


def format_alignment(steps: Sequence[Step]) -> str:
    """The reference above the hypothesis, with the kind of each error below, wrapped."""
    labels: tuple[str, ...] = ("REF:", "HYP:", "    ")
    paragraphs, used = [[labels]], 0
    for kind, said, heard in steps:
        width = max(display_width(said), display_width(heard), 1)
        if used and used + width > LINE_WIDTH:
            paragraphs.append([labels])
            used = 0
        cells = (said or "*" * width, heard or "*" * width, "" if kind == CORRECT else kind)
        paragraphs[-1].append(tuple(cell + " " * (width - display_width(cell)) for cell in cells))
        used += width + 1
    return "".join(
        " ".join(line).rstrip() + "\n" for columns in paragraphs for line in zip(*columns, strict=True)
    )
