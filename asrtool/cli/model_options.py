"""Arguments that the commands with a config or a model share."""

from pathlib import Path
from typing import Annotated

import typer

Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a config key, such as train.epochs=10. Repeatable."
    ),
]
Device = Annotated[str, typer.Option(help="auto (the GPU when there is one), cpu, cuda or cuda:N.")]
ModelDir = Annotated[Path, typer.Argument(help="A model directory, such as EXP_DIR/model.")]
Inputs = Annotated[
    list[Path],
    typer.Argument(metavar="INPUT...", help="Data directories, or audio files (the id is the stem)."),
]
