"""The option of every command that writes files."""

from typing import Annotated

import typer

Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace files that this command did not write, or that were changed."),
]
