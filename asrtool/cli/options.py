"""Options of every command that reads audio."""

from typing import Annotated

import typer

Channel = Annotated[
    int | None, typer.Option("--channel", min=0, help="Read this channel (from 0), not the average of all.")
]
AllowCommands = Annotated[
    bool,
    typer.Option("--allow-commands", help="Run any command in wav.scp, not only the known read-only forms."),
]
SkipBad = Annotated[
    bool, typer.Option("--skip-bad", help="Leave out and list the utterances that cannot be read.")
]
