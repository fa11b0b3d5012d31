"""`asrtool data audit`, `segment` and `label`"""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from asrtool.cli.model_options import (
    DecodeOverrides,
    Device,
    Hotwords,
    Inputs,
    Language,
    Lm,
    ModelDir,
    NoLm,
    Precision,
    TrustCode,
    choose_lm,
    decode_overrides,
)
from asrtool.cli.options import AllowCommands, Channel, Channels, SkipBad, Track
from asrtool.cli.overwrite import Overwrite
from asrtool.errors import UserError

log = logging.getLogger(__name__)

LABELLED_BY = "labelled_by.json"

MaxSeconds = Annotated[float, typer.Option(min=2, help="The longest that a segment may be.")]
Case = Annotated[
    Literal["keep", "lower", "upper"],
    typer.Option(help="Write the text as it is, or in one case and without punctuation."),
]


def audit(
    model: ModelDir,
    data_dir: Path,
    clean: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the utterances whose reason is `ok` there.")
    ] = None,
    precision: Precision = "auto",
    device: Device = "auto",
    channel: Channel = None,
    track: Track = None,
    trust_code: TrustCode = False,
    allow_commands: AllowCommands = False,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
) -> None:
    """Rank the transcripts that are probably wrong: `id score reason`, the most suspect first."""
    from asrtool.curation.audit import audit
    from asrtool.data.audio import ReadOptions, with_choice
    from asrtool.data.datadir import read_data_dir
    from asrtool.data.derived import data_output, staged_data_dir
    from asrtool.features.source import match_features
    from asrtool.inference.recognizer import Recognizer

    output = clean and data_output(clean, "data audit", overwrite, [data_dir])
    stored = {utterance.id: utterance for utterance in read_data_dir(data_dir, need_text=True)}
    reading = ReadOptions(channel, allow_commands, skip_bad, track)
    engine = Recognizer.load(model, device, precision, trust_code).engine(reading, search="greedy")
    findings = audit(engine, match_features(data_dir, list(stored.values()), engine.reader.config, channel))
    for utterance, score, reason in findings:
        print(f"{utterance.id} {score:.2f} {reason}")
    kept = [with_choice(stored[found.utterance.id], reading) for found in findings if found.is_clean]
    log.info(f"{len(findings) - len(kept)} of {len(findings)} transcripts are probably wrong")
    if output:
        with staged_data_dir(output, kept, [data_dir]):
            log.info(f"{clean}: {len(kept)} utterances")


def segment(
    model: ModelDir,
    audio: Annotated[Path, typer.Argument(help="A recording of any length.")],
    text: Annotated[Path, typer.Argument(help="Roughly what is said in it, as plain text, SRT or VTT.")],
    out_dir: Path,
    max_seconds: MaxSeconds = 15,
    case: Case = "keep",
    precision: Precision = "auto",
    device: Device = "auto",
    channel: Channel = None,
    track: Track = None,
    trust_code: TrustCode = False,
    overwrite: Overwrite = False,
) -> None:
    """Cut a long recording and its text into training segments, without what is unspoken or unwritten."""
    from asrtool.curation.segment import segment
    from asrtool.curation.sentences import in_case
    from asrtool.data.audio import ReadOptions
    from asrtool.data.datadir import utterances_of_files
    from asrtool.data.derived import data_output, staged_data_dir
    from asrtool.inference.alignment import read_script
    from asrtool.inference.recognizer import Recognizer
    from asrtool.text.scripts import split_words

    if audio.is_dir():
        raise UserError(f"{audio}: this is a folder; give one recording at a time, and then `data combine`")
    output, script = data_output(out_dir, "data segment", overwrite, [audio, text]), read_script(text)
    recognizer = Recognizer.load(model, device, precision, trust_code)
    engine = recognizer.engine(ReadOptions(channel, track=track), search="greedy")
    segments, aligned = segment(engine, utterances_of_files([audio])[0], script, max_seconds)
    if not segments:
        raise UserError(
            f"{text}: none of its phrases is said whole in {audio}; check that they belong together"
        )
    words = sum(len(split_words(segment.text or "")) for segment in segments)
    with staged_data_dir(output, in_case(segments, case), []):
        kept = _describe_share([segment.duration or 0 for segment in segments], aligned.seconds)
    print(f"{out_dir}: {kept}, and {words} of the text's {len(split_words(script))} words")


def label(
    model: ModelDir,
    inputs: Inputs,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The data directory to write.")],
    min_confidence: Annotated[
        float, typer.Option(min=0, max=1, help="Keep a phrase if its words' mean confidence is this high.")
    ] = 0.8,
    max_seconds: MaxSeconds = 15,
    case: Case = "keep",
    lm: Lm = None,
    no_lm: NoLm = False,
    hotwords: Hotwords = None,
    language: Language = None,
    overrides: DecodeOverrides = None,
    precision: Precision = "auto",
    device: Device = "auto",
    channel: Channels = None,
    track: Track = None,
    trust_code: TrustCode = False,
    allow_commands: AllowCommands = False,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
) -> None:
    """Make a data directory of the speech that a model labels with confidence, from audio with no text."""
    import json

    from asrtool.curation.label import label
    from asrtool.curation.sentences import in_case
    from asrtool.data.audio import ReadOptions
    from asrtool.data.derived import data_output, staged_data_dir
    from asrtool.inference.inputs import read_inputs
    from asrtool.inference.recognizer import Recognizer

    output = data_output(out, "data label", overwrite, inputs)
    output.check([LABELLED_BY])
    recognizer = Recognizer.load(model, device, precision, trust_code)
    engine = recognizer.engine(
        ReadOptions(channel, allow_commands, skip_bad, track),
        decode_overrides(overrides),
        lm=choose_lm(lm, no_lm),
        hotwords=hotwords,
        language=language,
        word_times=True,
    )
    utterances = read_inputs(inputs, engine.reader.config, channel)
    segments, seconds = label(engine, utterances, min_confidence, max_seconds)
    if not segments:
        raise UserError(
            "the model is sure of no phrase in this audio; lower --min-confidence, or use another"
        )
    origin = {
        "model": str(model.resolve() if model.exists() else model),
        "min_confidence": min_confidence,
        "decode": engine.options.settings(),
    }
    with staged_data_dir(output, in_case(segments, case), []):
        output.write({LABELLED_BY: json.dumps(origin, indent=2, default=str) + "\n"})
    print(f"{out}: {_describe_share([segment.duration or 0 for segment in segments], seconds)}")


def _describe_share(durations: list[float], seconds: float) -> str:
    kept = sum(durations)
    return f"{len(durations)} segments, with {kept:.1f} of the audio's {seconds:.1f} s ({kept / seconds:.0%})"
