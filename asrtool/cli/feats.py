import sys
from pathlib import Path
from typing import Annotated

import typer

from asrtool.cli.model_options import Cmd, Init, Merge, Nj, Overrides, Shard, TrustCode
from asrtool.cli.options import AllowCommands, Channel, SkipBad, Track
from asrtool.cli.overwrite import Overwrite
from asrtool.errors import UserError


def feats(
    data_dir: Annotated[Path, typer.Argument(help="A data directory with a wav.scp.")],
    out_dir: Annotated[Path, typer.Argument(help="Becomes a data directory with feats.scp and its archive.")],
    config: Annotated[
        Path | None, typer.Option(metavar="YAML", help="An experiment's config. [default: 80 filterbanks]")
    ] = None,
    overrides: Overrides = None,
    init: Init = None,
    train_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The training set, for a config's by_corpus. [default: DATA_DIR]"),
    ] = None,
    perturb: Annotated[
        bool, typer.Option("--perturb", help="For training data: store each of the config's augment.speeds.")
    ] = False,
    compress: Annotated[
        bool, typer.Option("--compress", help="Kaldi's lossy format: a quarter of the size.")
    ] = False,
    nj: Nj = 1,
    cmd: Cmd = "local",
    shard: Shard = None,
    merge: Merge = False,
    channel: Channel = None,
    track: Track = None,
    allow_commands: AllowCommands = False,
    skip_bad: SkipBad = False,
    trust_code: TrustCode = False,
    overwrite: Overwrite = False,
) -> None:
    """Compute features and store them in a Kaldi archive."""
    import torch

    from asrtool.data.audio import ReadOptions
    from asrtool.data.datadir import read_data_dir
    from asrtool.features.extract import FeatsJob
    from asrtool.features.source import FeatureSource, with_speeds
    from asrtool.jobs.run import Sharding, run_job
    from asrtool.training.config import FeatsConfig
    from asrtool.training.finetune import load_experiment

    reading = ReadOptions(channel, allow_commands, skip_bad, track)
    settings, _ = load_experiment(
        FeatsConfig,
        config,
        overrides or (),
        init,
        train_dir=train_dir or data_dir,
        reading=reading,
        trust_code=trust_code,
    )
    utterances = read_data_dir(data_dir)
    if out_dir.resolve() == data_dir.resolve():
        raise UserError(f"{out_dir}: this is the input, which is never changed; name another OUT_DIR")
    if not all(utterance.audio for utterance in utterances):
        raise UserError(f"{data_dir}: there is no wav.scp, so no audio to compute features from")
    if perturb:
        utterances = with_speeds(utterances, sorted({1.0, *settings.augment.speeds}))
    source = FeatureSource(settings.features, reading)
    source.audio_config()
    torch.set_num_threads(1)  # the cores go to utterances instead
    job = FeatsJob(utterances, source, out_dir, compress, overwrite)
    run_job(job, out_dir, Sharding(nj, cmd, shard, merge, sys.argv[1:]))
