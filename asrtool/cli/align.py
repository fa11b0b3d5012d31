from pathlib import Path
from typing import Annotated

import typer

from asrtool.cli.model_options import Device, ModelDir, PieceSeconds, Precision
from asrtool.cli.options import AllowCommands, Channel, SkipBad
from asrtool.errors import UserError, name_some


def align(
    model: ModelDir,
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An audio file, or a data directory.")],
    text: Annotated[
        Path | None,
        typer.Argument(help="For an audio file: what is said in it. A data directory has its own `text`."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write there, not to standard output.")
    ] = None,
    format: Annotated[str, typer.Option(help="ctm, json, srt or vtt.")] = "ctm",
    piece_seconds: PieceSeconds = None,
    precision: Precision = "auto",
    device: Device = "auto",
    channel: Channel = None,
    allow_commands: AllowCommands = False,
    skip_bad: SkipBad = False,
) -> None:
    """Find when each word of a known text is said, in audio of any length."""
    from tqdm import tqdm

    from asrtool.data.audio import ReadOptions
    from asrtool.data.datadir import Utterance
    from asrtool.data.parallel import map_utterances
    from asrtool.data.tables import read_text
    from asrtool.features.source import FeatureSource
    from asrtool.inference.recognizer import Recognizer
    from asrtool.inference.segmenting import source_of_utterance
    from asrtool.inference.transcript import Transcript
    from asrtool.inference.writers import Output

    if format == "text":
        raise UserError("--format text has no times; use ctm, json, srt or vtt")
    if source.is_dir() == (text is not None):
        raise UserError(f"{source}: give an audio file and then its text file, or a data directory alone")
    output, script = Output(format, out, channel), read_text(text) if text else None
    recognizer = Recognizer.load(model, device, precision)
    recognizer.check_aligns()
    config = recognizer.configure(piece_seconds=piece_seconds)
    utterances = recognizer.read_inputs([source], channel)
    if script is not None and not script.split():
        raise UserError(f"{text}: the file is empty; put in it the words that are said")
    if script is None and (missing := [u.id for u in utterances if u.text is None]):
        raise UserError(f"{source / 'text'}: no line for {name_some(missing)}; add `id words` for each")
    output.check(utterances)
    reader = FeatureSource(recognizer.system.config.features, ReadOptions(channel, allow_commands, skip_bad))

    def align_one(utterance: Utterance) -> Transcript:
        words = script or utterance.text or ""
        return recognizer.align_source(source_of_utterance(utterance, reader), words, config)

    bar = tqdm(utterances, "align", leave=False, disable=None)
    output.publish(map_utterances(align_one, bar, skip_bad, workers=1))
