import json
import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from asrtool.cli.model_options import Device, Inputs, ModelDir
from asrtool.cli.options import AllowCommands, Channel, SkipBad
from asrtool.errors import UserError, name_some

if TYPE_CHECKING:
    from asrtool.recognizer import Transcript

log = logging.getLogger(__name__)


def decode(
    model: ModelDir,
    inputs: Inputs,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write DIR/text, not standard output.")
    ] = None,
    search: Annotated[
        str | None, typer.Option(help="beam, greedy, or rescore (CTC's n-best by the decoder).")
    ] = None,
    beam: Annotated[int | None, typer.Option(help="Hypotheses kept at each step.")] = None,
    ctc_weight: Annotated[float | None, typer.Option(help="CTC's share of the score: 0 none, 1 all.")] = None,
    nbest: Annotated[
        int | None, typer.Option(help="Give this many hypotheses, as `id rank score text`.")
    ] = None,
    penalty: Annotated[
        float | None, typer.Option(help="Added for each token; above 0 favours longer text.")
    ] = None,
    min_length_ratio: Annotated[float | None, typer.Option(help="Fewest tokens to an encoder frame.")] = None,
    max_length_ratio: Annotated[float | None, typer.Option(help="Most tokens to an encoder frame.")] = None,
    batch_seconds: Annotated[float | None, typer.Option(help="Audio in a batch, padding included.")] = None,
    precision: Annotated[str, typer.Option(help="auto, fp32 or bf16.")] = "auto",
    device: Device = "auto",
    channel: Channel = None,
    allow_commands: AllowCommands = False,
    skip_bad: SkipBad = False,
) -> None:
    """Transcribe audio, as lines of `id text`.

    Search options default to the `decode` section of the model's config.
    """
    from tqdm import tqdm

    from asrtool.data.audio import ReadOptions
    from asrtool.data.tables import format_table
    from asrtool.files import write_text
    from asrtool.recognizer import Recognizer

    if out and any((out / name).exists() for name in ("wav.scp", "feats.scp", "utt2spk")):
        raise UserError(f"--out {out}: this is a data directory, whose text would be lost; name another")
    recognizer = Recognizer.load(model, device, precision)
    config = recognizer.configure(
        search=search,
        beam=beam,
        ctc_weight=ctc_weight,
        nbest=nbest,
        penalty=penalty,
        min_length_ratio=min_length_ratio,
        max_length_ratio=max_length_ratio,
        batch_seconds=batch_seconds,
    )
    started, options = time.monotonic(), ReadOptions(channel, allow_commands, skip_bad)
    batches = recognizer.plan(recognizer.read_inputs(inputs), config, options)
    transcripts: dict[str, Transcript] = {}
    for batch in recognizer.decode(tqdm(batches, "decode", leave=False, disable=None), config, options):
        transcripts |= batch
    speed = _report(transcripts, time.monotonic() - started)

    text = format_table(transcripts)
    if out is None:
        print(_format_nbest(transcripts) if config.nbest > 1 else text, end="")
        return
    (out / "nbest").unlink(missing_ok=True)
    if config.nbest > 1:
        write_text(out / "nbest", _format_nbest(transcripts))
    write_text(out / "speed.json", json.dumps(speed) + "\n")
    write_text(out / "text", text)


def _format_nbest(transcripts: dict[str, "Transcript"]) -> str:
    return "".join(
        f"{key} {rank} {score:.4f} {text}".rstrip() + "\n"
        for key in sorted(transcripts)
        for rank, (text, score) in enumerate(transcripts[key].nbest, 1)
    )


def _report(transcripts: dict[str, "Transcript"], wall_seconds: float) -> dict[str, float]:
    if cut := [key for key, transcript in transcripts.items() if transcript.truncated]:
        log.warning(
            f"{len(cut)} transcripts met a length limit (--max-length-ratio, --min-length-ratio or "
            f"model.decoder.max_tokens) and may lack words: {name_some(sorted(cut))}"
        )
    seconds = sum(transcript.seconds for transcript in transcripts.values())
    log.info(
        f"decoded {len(transcripts)} utterances, {seconds:.1f} s of audio, in {wall_seconds:.2f} s: "
        f"{seconds / wall_seconds:.0f} times real time"
    )
    return {
        "utterances": len(transcripts),
        "audio_seconds": round(seconds, 2),
        "wall_seconds": round(wall_seconds, 3),
        "times_real_time": round(seconds / wall_seconds, 1),
    }
