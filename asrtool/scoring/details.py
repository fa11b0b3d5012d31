"""The files of `score --out`. Each holds every system, so that a new run leaves nothing of the last."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from asrtool.errors import UserError
from asrtool.files import write_text
from asrtool.scoring.clips import Clip
from asrtool.scoring.costs import CORRECT, DELETION, INSERTION, SUBSTITUTION, Step
from asrtool.scoring.report import format_report
from asrtool.scoring.scores import Score, Totals
from asrtool.scoring.summary import Summary, format_json, format_lines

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


def protect_inputs(directory: Path, inputs: Iterable[Path]) -> None:
    outputs = {directory.resolve() / name for name in FILES}
    for path in inputs:
        if path.resolve() in outputs:
            raise UserError(f"{path}: the results would overwrite this input; choose another --out")


def write_details(
    directory: Path,
    reference: str,
    scores: Sequence[Score],
    summaries: Sequence[Summary],
    speakers: Mapping[str, str],
    clips: Mapping[str, Clip],
) -> None:
    contents = (
        format_lines(summaries),
        format_json(summaries),
        _format_csv(_speaker_rows(scores, speakers)),
        _format_csv(_utterance_rows(scores, speakers)),
        _format_csv(_error_rows(scores)),
        "".join(_alignment_blocks(scores)),
        format_report(reference, scores, summaries, speakers, clips),
    )
    for name, text in zip(FILES, contents, strict=True):
        write_text(directory / name, text)


def _format_csv(rows: Iterable[Sequence[object]]) -> str:
    def as_text(cell: object) -> object:
        # A spreadsheet would run these as formulas. The apostrophe marks a cell as text.
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")) else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    return text.getvalue()


def _count_cells(totals: Totals) -> list[float]:
    return [round(value, 2) for value in totals.as_dict().values()]


def _speaker_rows(scores: Sequence[Score], speakers: Mapping[str, str]) -> Iterator[Sequence[object]]:
    yield "system", "speaker", "utterances", *COUNT_COLUMNS
    for score in scores:
        for speaker, counts in sorted(score.group(speakers.get(key, key) for key in score.ids).items()):
            yield score.name, speaker, len(counts), *_count_cells(Totals.of(counts))


def _utterance_rows(scores: Sequence[Score], speakers: Mapping[str, str]) -> Iterator[Sequence[object]]:
    yield "system", "utterance", "speaker", *COUNT_COLUMNS, "reference", "hypothesis"
    for score in scores:
        for key, counts, *texts in sorted(
            zip(score.ids, score.counts, score.references, score.hypotheses, strict=True)
        ):
            yield score.name, key, speakers.get(key, key), *_count_cells(Totals(*counts)), *texts


def _error_rows(scores: Sequence[Score]) -> Iterator[Sequence[object]]:
    yield "system", "kind", "count", "reference", "hypothesis"
    for score in scores:
        for (kind, said, heard), count in sorted(
            score.confusions.items(), key=lambda item: (-item[1], item[0])
        ):
            yield score.name, KIND_NAMES[kind], count, said, heard


def _alignment_blocks(scores: Sequence[Score]) -> Iterator[str]:
    for score in scores:
        yield f"# {score.name}\n\n"
        for key, counts, steps in sorted(zip(score.ids, score.counts, score.alignments, strict=True)):
            heading = "{errors} / {total}, {ins} ins, {del} del, {sub} sub".format_map(
                Totals(*counts).as_dict()
            )
            yield f"{key} [ {heading} ]\n{format_alignment(steps)}\n"


def _width(text: str) -> int:
    """Columns in a terminal, where CJK characters take two and combining marks none."""
    if text.isascii():
        return len(text)
    spacing = [char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf")]
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)


def format_alignment(steps: Sequence[Step]) -> str:
    """The reference above the hypothesis, with the kind of each error below, wrapped."""
    labels: tuple[str, ...] = ("REF:", "HYP:", "    ")
    paragraphs, used = [[labels]], 0
    for kind, said, heard in steps:
        width = max(_width(said), _width(heard), 1)
        if used and used + width > LINE_WIDTH:
            paragraphs.append([labels])
            used = 0
        cells = (said or "*" * width, heard or "*" * width, "" if kind == CORRECT else kind)
        paragraphs[-1].append(tuple(cell + " " * (width - _width(cell)) for cell in cells))
        used += width + 1
    return "".join(
        " ".join(line).rstrip() + "\n" for columns in paragraphs for line in zip(*columns, strict=True)
    )
