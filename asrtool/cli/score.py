"""`asrtool score`"""

import logging
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from asrtool.cli.options import AllowCommands, Channel

logger = logging.getLogger(__name__)


def score(
    ref: Annotated[Path, Argument(metavar="REF", help="A data directory, or a Kaldi text, trn or stm file.")],
    hyps: Annotated[
        list[Path],
        Argument(
            metavar="HYP",
            help="Each a decode directory, a Kaldi text, trn or ctm file, or a quoted pattern of shards.",
        ),
    ],
    unit: Annotated[
        Literal["word", "char", "char-space", "mixed"],
        Option(
            help="char leaves spaces out, char-space counts them; mixed is CJK characters and other words."
        ),
    ] = "word",
    sclite: Annotated[bool, Option("--sclite", help="Use sclite's costs and markup.")] = False,
    case_sensitive: Annotated[bool, Option("--case-sensitive", help="Do not fold case.")] = False,
    normalize: Annotated[bool, Option("--normalize", help="Drop punctuation.")] = False,
    word_map: Annotated[
        Path | None, Option("--map", help="`word replacement...` lines, applied to both sides.")
    ] = None,
    mode: Annotated[
        Literal["strict", "present", "all"],
        Option(help="A missing hypothesis is an error (strict), left out (present) or deleted words (all)."),
    ] = "strict",
    bootstrap: Annotated[
        bool,
        Option(
            "--bootstrap", help="Add 95% intervals, and test each system's significance against the first."
        ),
    ] = False,
    utt2spk: Annotated[Path | None, Option(help="Speakers, when REF does not give them.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    out: Annotated[
        Path | None, Option(help="Write report.html, tables and alignments here. Implies --bootstrap.")
    ] = None,
    audio_minutes: Annotated[
        float, Option(min=0, help="How much audio to put inside the report, worst utterances first.")
    ] = 10,
    ref_format: Annotated[
        Literal["kaldi", "trn", "stm"] | None, Option(help="If REF's name does not say.")
    ] = None,
    hyp_format: Annotated[
        Literal["kaldi", "trn", "ctm"] | None, Option(help="If HYP's name does not say.")
    ] = None,
    channel: Channel = None,
    allow_commands: AllowCommands = False,
) -> None:
    """Count word or character errors against a reference."""
    from asrtool.data.parallel import cores
    from asrtool.scoring.inputs import read_hypothesis, read_reference, read_speakers
    from asrtool.scoring.rules import Rules, WordMap
    from asrtool.scoring.scores import score_system
    from asrtool.scoring.summary import add_statistics, format_json, format_lines, summarise

    if out:
        from asrtool.scoring.details import protect_inputs

        protect_inputs(out, [path for path in (ref, *hyps, word_map, utt2spk) if path])
    mapping = WordMap.read(word_map, case_sensitive) if word_map else None
    rules = Rules(unit, case_sensitive, normalize, mapping, sclite)
    reference = read_reference(ref, ref_format)
    scores, summaries = [], []
    for hyp in hyps:
        system = score_system(reference, read_hypothesis(hyp, reference, hyp_format), rules, mode, cores())
        summaries.append(summarise(system))
        if bootstrap or out:
            scores.append(system)
        for note in system.notes:
            logger.warning("%s: %s", system.name, note)
    if bootstrap or out:
        speakers = read_speakers(reference, utt2spk)
        add_statistics(summaries, scores, speakers)
    print(format_json(summaries) if as_json else format_lines(summaries), end="", flush=True)
    if out:
        from asrtool.data.audio import ReadOptions
        from asrtool.scoring.clips import gather_clips
        from asrtool.scoring.details import write_details

        clips = gather_clips(ref, scores, out, 60 * audio_minutes, ReadOptions(channel, allow_commands))
        write_details(out, reference.name, scores, summaries, speakers, clips)
        logger.info("Wrote %s", out / "report.html")
