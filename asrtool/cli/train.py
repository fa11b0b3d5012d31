import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from asrtool.cli.model_options import Device, Init, Overrides, TrustCode
from asrtool.cli.options import AllowCommands, Channel, SkipBad
from asrtool.cli.overwrite import Overwrite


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
    unit: Annotated[
        Literal["word", "char"] | None,
        typer.Option(help="What the log and `tune` count errors by. [default: train.dev_unit]"),
    ] = None,
    channel: Channel = None,
    allow_commands: AllowCommands = False,
    skip_bad: SkipBad = False,
    trust_code: TrustCode = False,
    overwrite: Overwrite = False,
) -> None:
    """Train a model, with the config's language model and tuning. The same command resumes a stopped run."""
    from asrtool.data.parallel import cores
    from asrtool.training import experiment
    from asrtool.training.config import ExperimentConfig
    from asrtool.training.finetune import load_experiment
    from asrtool.training.ranks import is_leader, run_processes, under_torchrun

    if nj > 1 and not under_torchrun():
        # A mistake in the config is then reported once, and not by every process.
        load_experiment(ExperimentConfig, config, overrides or (), init, trust_code=trust_code)
        run_processes(nj, max(1, cores() // nj), device, sys.argv[1:])
        return
    result = experiment.train(
        config,
        train_dir,
        dev_dir,
        exp_dir,
        overrides=overrides or (),
        init=init,
        device=device,
        unit=unit,
        channel=channel,
        allow_commands=allow_commands,
        skip_bad=skip_bad,
        trust_code=trust_code,
        overwrite=overwrite,
    )
    if is_leader():
        print(result.model)
