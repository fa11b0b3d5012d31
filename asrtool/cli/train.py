from pathlib import Path
from typing import Annotated

import typer

from asrtool.cli.model_options import Device, Overrides
from asrtool.cli.options import AllowCommands, Channel, SkipBad


def train(
    config: Annotated[Path, typer.Argument(metavar="YAML", help="The experiment's config.")],
    train_dir: Annotated[Path, typer.Argument(help="A data directory, with features or only audio.")],
    dev_dir: Annotated[Path, typer.Argument(help="Held-out data, scored after each epoch.")],
    exp_dir: Annotated[Path, typer.Argument(help="Gets model/, checkpoints/, log.jsonl and pictures.")],
    overrides: Overrides = None,
    device: Device = "auto",
    channel: Channel = None,
    allow_commands: AllowCommands = False,
    skip_bad: SkipBad = False,
) -> None:
    """Train a model. The same command resumes a run that was stopped."""
    from asrtool.config import load_config
    from asrtool.data.audio import ReadOptions
    from asrtool.hardware import choose_device
    from asrtool.training import experiment
    from asrtool.training.config import ExperimentConfig

    settings = load_config(ExperimentConfig, config, overrides or ())
    options = ReadOptions(channel, allow_commands, skip_bad)
    print(experiment.train(settings, train_dir, dev_dir, exp_dir, choose_device(device), options))
