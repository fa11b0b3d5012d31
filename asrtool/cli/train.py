import sys
from pathlib import Path
from typing import Annotated

import typer

from asrtool.cli.model_options import Device, Init, Overrides
from asrtool.cli.options import AllowCommands, Channel, SkipBad


def train(
    config: Annotated[Path, typer.Argument(metavar="YAML", help="The experiment's config.")],
    train_dir: Annotated[Path, typer.Argument(help="A data directory, with features or only audio.")],
    dev_dir: Annotated[Path, typer.Argument(help="Held-out data, scored after each epoch.")],
    exp_dir: Annotated[Path, typer.Argument(help="Gets model/, checkpoints/, log.jsonl and pictures.")],
    overrides: Overrides = None,
    init: Init = None,
    device: Device = "auto",
    nj: Annotated[
        int, typer.Option(min=1, help="Train in this many processes on this machine, with a GPU each.")
    ] = 1,
    channel: Channel = None,
    allow_commands: AllowCommands = False,
    skip_bad: SkipBad = False,
) -> None:
    """Train a model. The same command resumes a run that was stopped."""
    from asrtool.data.audio import ReadOptions
    from asrtool.data.parallel import cores
    from asrtool.training import experiment
    from asrtool.training.config import ExperimentConfig
    from asrtool.training.finetune import load_experiment
    from asrtool.training.ranks import joined, run_processes, under_torchrun

    settings, start = load_experiment(ExperimentConfig, config, overrides or (), init)
    if nj > 1 and not under_torchrun():
        run_processes(nj, max(1, cores() // nj), device, sys.argv[1:])
        return
    options = ReadOptions(channel, allow_commands, skip_bad)
    with joined(device) as (ranks, place):
        model = experiment.train(settings, train_dir, dev_dir, exp_dir, place, options, ranks, start)
    if ranks.leads:
        print(model)
