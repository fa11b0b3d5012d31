"""`asrtool score`"""

import logging
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from asrtool.cli.options import AllowCommands, Channel, Track
from asrtool.cli.overwrite import Overwrite
from asrtool.errors import UserError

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
    normalizer: Annotated[
        Literal["english", "basic"] | None,
        Option(help="Whisper's, as in published rates. english also unifies numbers and spellings."),
    ] = None,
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
    overwrite: Overwrite = False,
    ref_format: Annotated[
        Literal["kaldi", "lines", "trn", "stm"] | None,
        Option(help="If REF's name does not say. lines have no ids, and are paired in order."),
    ] = None,
    hyp_format: Annotated[
        Literal["kaldi", "lines", "trn", "ctm"] | None, Option(help="If HYP's name does not say.")
    ] = None,
    channel: Channel = None,
    track: Track = None,
    allow_commands: AllowCommands = False,
) -> None:
    """Count word or character errors against a reference."""
    from asrtool.data.parallel import cores
    from asrtool.scoring.inputs import matching_paths, read_hypothesis, read_reference, read_speakers
    from asrtool.scoring.rules import Rules
    from asrtool.scoring.scores import score_system
    from asrtool.scoring.summary import add_statistics, format_json, format_lines, summarise
    from asrtool.scoring.word_map import WordMap

    if normalizer and (case_sensitive or normalize):
        option = "--case-sensitive" if case_sensitive else "--normalize"
        raise UserError(f"--normalizer has its own rules for case and punctuation; leave out {option}")
    if out:
        from asrtool.outputs import OutputFolder
        from asrtool.scoring.details import FILES, format_details

        inputs = [
            path for given in (ref, *hyps, word_map, utt2spk) if given for path in matching_paths(given)
        ]
        folder = OutputFolder(out, "score", overwrite, inputs)
        folder.check(FILES)
    mapping = WordMap.read(word_map, case_sensitive) if word_map else None
    rules = Rules(unit, case_sensitive, normalize, mapping, sclite, normalizer)
    reference = read_reference(ref, ref_format)
    systems, summaries = [], []
    for hyp in hyps:
        system = score_system(reference, read_hypothesis(hyp, reference, hyp_format), rules, mode, cores())
        summaries.append(summarise(system))
        if bootstrap or out:
            systems.append(system)
        for note in system.notes:
            logger.warning("%s: %s", system.name, note)
    if bootstrap or out:
        speakers = read_speakers(reference, utt2spk)
        add_statistics(summaries, systems, speakers)
    print(format_json(summaries) if as_json else format_lines(summaries), end="", flush=True)
    if out:
        from asrtool.data.audio import ReadOptions
        from asrtool.scoring.clips import gather_clips

        reading = ReadOptions(channel, allow_commands, track=track)
        clips = gather_clips(ref, systems, out, 60 * audio_minutes, reading)
        folder.write(format_details(reference.name, systems, summaries, speakers, clips))
        logger.info("Wrote %s", out / "report.html")
