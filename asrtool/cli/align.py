from pathlib import Path
from typing import Annotated

import typer

from asrtool.cli.model_options import Device, ModelDir, PieceSeconds, Precision, TrustCode
from asrtool.cli.options import AllowCommands, Channel, SkipBad, Track
from asrtool.cli.overwrite import Overwrite
from asrtool.cli.subtitle_options import LINE_LENGTH, READING_SPEED, LineLength, ReadingSpeed
from asrtool.errors import UserError


def align(
    model: ModelDir,
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An audio file, or a data directory.")],
    text: Annotated[
        Path | None,
        typer.Argument(help="For an audio file: its text, SRT or VTT. A data directory has its own `text`."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write there, not to standard output.")
    ] = None,
    format: Annotated[str, typer.Option(help="ctm, json, srt or vtt.")] = "ctm",
    line_length: LineLength = LINE_LENGTH,
    reading_speed: ReadingSpeed = READING_SPEED,
    piece_seconds: PieceSeconds = None,
    precision: Precision = "auto",
    device: Device = "auto",
    channel: Channel = None,
    track: Track = None,
    trust_code: TrustCode = False,
    allow_commands: AllowCommands = False,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
) -> None:
    """Find when each word of a known text is said, in audio of any length.

    Text that is not spoken is left out, and speech that the text lacks is passed over. The log names both.
    """
    from asrtool.data.audio import ReadOptions
    from asrtool.data.datadir import read_data_dir, utterances_of_files
    from asrtool.features.source import match_features
    from asrtool.inference.alignment import align_one, align_utterances, log_gaps, read_script
    from asrtool.inference.recognizer import Recognizer
    from asrtool.inference.subtitles import SubtitleStyle
    from asrtool.inference.writers import Output
    from asrtool.outputs import OutputFolder

    if format == "text":
        raise UserError("--format text has no times; use ctm, json, srt or vtt")
    if source.is_dir() == (text is not None):
        raise UserError(f"{source}: give an audio file and then its text file, or a data directory alone")
    output = Output(format, out, style=SubtitleStyle(line_length, reading_speed))
    script = read_script(text) if text else None
    reading = ReadOptions(channel, allow_commands, skip_bad, track)
    recognizer = Recognizer.load(model, device, precision, trust_code)
    engine = recognizer.engine(reading, search="greedy", piece_seconds=piece_seconds)
    if script:
        utterances = utterances_of_files([source])
    else:
        utterances = match_features(
            source, read_data_dir(source, need_text=True), engine.reader.config, channel
        )
    output.check(utterances)
    folder = out and OutputFolder(out, "align", overwrite, inputs=[source, text or source])
    if folder:
        folder.check(output.names(utterances))

    if script:
        results = [(utterances[0], align_one(engine, utterances[0], script))]
    else:
        results = [(u, found.transcript) for u, found in align_utterances(engine, utterances)]
    log_gaps({utterance.id: transcript for utterance, transcript in results})
    if folder:
        folder.write(output.files(results))
    else:
        print(*output.files(results).values(), end="")
