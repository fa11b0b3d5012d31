import sys
from pathlib import Path
from typing import Annotated

import typer

from asrtool.cli.model_options import (
    Beam,
    ChunkSeconds,
    Cmd,
    DecodeOverrides,
    Device,
    Ensemble,
    Hotwords,
    Inputs,
    Language,
    Lm,
    Merge,
    ModelDir,
    Nj,
    NoLm,
    PieceSeconds,
    Precision,
    Shard,
    TrustCode,
    choose_lm,
    decode_overrides,
)
from asrtool.cli.options import AllowCommands, Channels, SkipBad, Track
from asrtool.cli.overwrite import Overwrite
from asrtool.cli.subtitle_options import LINE_LENGTH, READING_SPEED, LineLength, ReadingSpeed


def decode(
    model: ModelDir,
    inputs: Inputs,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write DIR/text, not standard output.")
    ] = None,
    format: Annotated[
        str, typer.Option(help="text; or, with times, ctm, json, srt or vtt, which go beside DIR/text.")
    ] = "text",
    line_length: LineLength = LINE_LENGTH,
    reading_speed: ReadingSpeed = READING_SPEED,
    search: Annotated[
        str | None, typer.Option(help="beam, greedy, or rescore (CTC's n-best by the decoder).")
    ] = None,
    beam: Beam = None,
    ctc_weight: Annotated[float | None, typer.Option(help="CTC's share of the score: 0 none, 1 all.")] = None,
    lm: Lm = None,
    no_lm: NoLm = False,
    lm_weight: Annotated[float | None, typer.Option(help="Weight of the language model's score.")] = None,
    prior_share: Annotated[
        float | None,
        typer.Option(help="With a language model over words, how much of the tokens' priors to take away."),
    ] = None,
    word_bonus: Annotated[
        float | None, typer.Option(help="Added for each word, with a language model over words.")
    ] = None,
    token_lm_share: Annotated[
        float | None, typer.Option(help="With two language models, the share of the one over tokens.")
    ] = None,
    hotwords: Hotwords = None,
    hotword_boost: Annotated[float | None, typer.Option(help="Multiplies the hotwords' bonuses.")] = None,
    ensemble: Ensemble = None,
    nbest: Annotated[
        int | None, typer.Option(help="Give this many hypotheses, as `id rank score text`.")
    ] = None,
    penalty: Annotated[
        float | None, typer.Option(help="Added for each token; above 0 favours longer text.")
    ] = None,
    per_token: Annotated[
        bool | None,
        typer.Option("--per-token/--no-per-token", help="Rank by the mean score of a token, not the sum."),
    ] = None,
    min_length_ratio: Annotated[float | None, typer.Option(help="Fewest tokens to an encoder frame.")] = None,
    max_length_ratio: Annotated[float | None, typer.Option(help="Most tokens to an encoder frame.")] = None,
    batch_seconds: Annotated[
        float | None, typer.Option(help="Audio in a batch, padding included. A GPU's default is larger.")
    ] = None,
    piece_seconds: PieceSeconds = None,
    chunk_seconds: ChunkSeconds = None,
    vad: Annotated[
        bool | None,
        typer.Option("--vad/--no-vad", help="Leave out audio in which no speech is detected. [default: on]"),
    ] = None,
    language: Language = None,
    task: Annotated[
        str | None, typer.Option(help="For Whisper: transcribe, or translate into English.")
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(metavar="TEXT", help="For Whisper: text whose names and style it follows.")
    ] = None,
    overrides: DecodeOverrides = None,
    precision: Precision = "auto",
    device: Device = "auto",
    nj: Nj = 1,
    cmd: Cmd = "local",
    shard: Shard = None,
    merge: Merge = False,
    channel: Channels = None,
    track: Track = None,
    allow_commands: AllowCommands = False,
    skip_bad: SkipBad = False,
    trust_code: TrustCode = False,
    overwrite: Overwrite = False,
) -> None:
    """Transcribe audio of any length, as lines of `id text`.

    Search options default to the `decode` section of the model's config, and its tuned.yaml.
    """
    from asrtool.checkpoints.sources import locate
    from asrtool.data.audio import ReadOptions
    from asrtool.inference.inputs import read_inputs
    from asrtool.inference.job import DecodeJob
    from asrtool.inference.recognizer import Recognizer
    from asrtool.inference.subtitles import SubtitleStyle
    from asrtool.inference.writers import Output
    from asrtool.jobs.run import Sharding, run_job
    from asrtool.outputs import OutputFolder
    from asrtool.runtime.device import LARGE_GPU_SECONDS, count_gpus
    from asrtool.runtime.precision import check_precision

    output = Output(format, out, style=SubtitleStyle(line_length, reading_speed))
    # A machine that only submits or merges needs no GPU.
    gpus = count_gpus(device) if cmd == "local" and not merge else 0
    sharding = Sharding(nj, cmd, shard, merge, sys.argv[1:], gpus)
    model = locate(model)
    if sharding.works_here:
        recognizer = Recognizer.load(model, device, precision, trust_code)
    else:  # the weights are not used, but the batches are planned for the shards' device
        check_precision(precision)
        recognizer = Recognizer.load(model, "cpu", "fp32", trust_code)
        if gpus or device.startswith("cuda"):
            recognizer.least_batch_seconds = LARGE_GPU_SECONDS
    engine = recognizer.engine(
        ReadOptions(channel, allow_commands, skip_bad, track),
        decode_overrides(overrides),
        search=search,
        beam=beam,
        ctc_weight=ctc_weight,
        lm=choose_lm(lm, no_lm),
        lm_weight=lm_weight,
        prior_share=prior_share,
        word_bonus=word_bonus,
        token_lm_share=token_lm_share,
        hotwords=hotwords,
        hotword_boost=hotword_boost,
        ensemble=ensemble,
        nbest=nbest,
        penalty=penalty,
        per_token=per_token,
        min_length_ratio=min_length_ratio,
        max_length_ratio=max_length_ratio,
        batch_seconds=batch_seconds,
        piece_seconds=piece_seconds,
        chunk_seconds=chunk_seconds,
        vad=vad,
        language=language,
        task=task,
        prompt=prompt,
        word_times=format != "text",
    )
    utterances = read_inputs(inputs, engine.reader.config, channel)
    protected = [*inputs, *(path / "text" for path in inputs), *filter(None, [hotwords])]
    folder = OutputFolder(out, "decode", overwrite, protected) if out else None
    run_job(DecodeJob(model, precision, engine, utterances, output, folder), out, sharding)
